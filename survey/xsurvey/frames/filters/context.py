"""The `context` method: gathers what else is in each event's frame, for the network to weigh."""

from collections.abc import Iterator

import numpy as np

from xsurvey.frames.detector.events import padded
from xsurvey.frames.detector.nearby import Points, nearest
from xsurvey.frames.detector.pixels import take
from xsurvey.frames.detector.scene import Rates, Scene
from xsurvey.frames.filters.networks import Compiled
from xsurvey.frames.filters.own_charge import excused_owners
from xsurvey_kernels.frames.context import ContextNetwork, Neighbours

# Of tracks, and again of soft clusters. Past this rate of tracks the farther ones say little, and fewer are weighed.
MIN_NEIGHBOURS, MAX_NEIGHBOURS, CROWDED_RATE = 3, 24, 11
MIN_WEIGHT = 0.01  # a cluster that is less likely than this to be a particle's says nothing
FAR = 1500.0
EVENTS_AT_ONCE = 16_384
BATCH = 4096


def neighbours(scene: Scene, rates: Rates, events: np.ndarray) -> Iterator[tuple[np.ndarray, Neighbours]]:
    """In batches of whole events: the position in `events` that each pair belongs to, ascending, and the pairs."""
    clusters = scene.clusters
    centres = Points(clusters.frame, clusters.x, clusters.y)
    weight = (np.where(scene.is_track, 1, rates.particle_share) / rates.crowding(scene)).astype(np.float32)
    telling = [np.flatnonzero(kind & (weight >= MIN_WEIGHT)) for kind in (scene.is_track, scene.is_soft)]
    kinds = [(rows, take(centres, rows)) for rows in telling]
    count = int(np.clip(MAX_NEIGHBOURS * (CROWDED_RATE / rates.track_rate) ** 2, MIN_NEIGHBOURS, MAX_NEIGHBOURS))
    points, belongs_to = Points(scene.events.frame[events], *scene.true_position(events)), excused_owners(scene, rates)
    for start in range(0, len(events), EVENTS_AT_ONCE):
        batch = take(points, slice(start, start + EVENTS_AT_ONCE))
        found = [(nearest(batch, places, count), rows) for rows, places in kinds]
        owner, other = np.hstack([(start + owner, rows[row]) for (owner, row), rows in found])
        order = np.argsort(owner, kind="stable")
        order = order[belongs_to[other[order]] != events[owner[order]]]
        owner, other = owner[order], other[order]
        near = take(clusters, other)
        dx, dy = points.x[owner].astype(np.float32) - near.x, points.y[owner].astype(np.float32) - near.y
        cosine, sine = np.cos(near.angle), np.sin(near.angle)
        pairs = Neighbours(
            dx * cosine + dy * sine,
            dy * cosine - dx * sine,
            *(near.length, near.width, near.skew, near.size, near.energy, near.peak, near.on_border),
            np.minimum(scene.isolation[other], np.float32(FAR)),
            weight[other],
            np.full_like(dx, rates.track_rate),
            np.full_like(dx, rates.closeness),
        )
        yield owner, pairs


class ContextScorer:
    def __init__(self, network: ContextNetwork) -> None:
        self.evidence = Compiled(
            network, lambda network, owner, *near: network.evidence(Neighbours(*near), owner, len(owner)), BATCH
        )
        self.log_ratio = Compiled(network, ContextNetwork.log_ratio, BATCH * 4)

    def __call__(self, scene: Scene, rates: Rates, events: np.ndarray) -> np.ndarray:
        evidence = np.zeros(len(events), np.float32)
        for owner, near in neighbours(scene, rates, events):
            start, is_first = 0, np.diff(owner, prepend=-1, append=-1) != 0
            edges, rank = np.flatnonzero(is_first), np.cumsum(is_first[:-1], dtype=np.int32)
            while start < len(owner):  # whole events to a batch; the padding belongs to none
                stop = edges[np.searchsorted(edges, start + self.evidence.batch, "right") - 1]
                local = padded(rank[start:stop] - rank[start], self.evidence.batch, self.evidence.batch)
                sums = self.evidence(local, *(padded(column[start:stop], len(local)) for column in near))
                evidence[owner[start:stop]], start = sums[local[: stop - start]], stop
        return self.log_ratio(evidence)
