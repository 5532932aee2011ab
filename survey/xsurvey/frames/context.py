"""The `context` method: gathers what else is in each event's frame, for the network to weigh."""

from collections.abc import Iterator

import numpy as np

from xsurvey.frames.nearby import Points, nearest, nearest_distance
from xsurvey.frames.networks import Compiled
from xsurvey.frames.pixels import take
from xsurvey.frames.scene import Rates, Scene
from xsurvey_kernels.frames.context import ContextNetwork, Neighbours

NEIGHBOURS = 24  # of tracks, and again of soft clusters; only a crowded frame has more
FAR = 1500.0
EVENTS_AT_ONCE = 65_536
BATCH = 4096


def neighbours(scene: Scene, rates: Rates, events: np.ndarray) -> Iterator[tuple[np.ndarray, Neighbours]]:
    """In batches: the position in `events` that each pair belongs to, and the pairs."""
    clusters, is_track = scene.clusters, scene.is_track
    centres = Points(clusters.frame, clusters.x, clusters.y)
    # Tracks only, and none that may be the event itself, so that its energy cannot get in this way.
    own_row = np.where(is_track, np.cumsum(is_track) - 1, -1)
    isolation = np.minimum(nearest_distance(centres, take(centres, is_track), own_row), np.float32(FAR))
    weight = (np.where(is_track, 1, rates.particle_share) / rates.crowding(scene)).astype(np.float32)
    points, own = Points(scene.events.frame[events], *scene.true_position(events)), scene.own_cluster(events)
    for rows in (np.flatnonzero(is_track), np.flatnonzero(scene.is_soft)):
        for start in range(0, len(events), EVENTS_AT_ONCE):
            owner, other = nearest(take(points, slice(start, start + EVENTS_AT_ONCE)), take(centres, rows), NEIGHBOURS)
            owner, other = owner + start, rows[other]
            is_other = other != own[owner]
            owner, other = owner[is_other], other[is_other]
            near = take(clusters, other)
            dx, dy = points.x[owner].astype(np.float32) - near.x, points.y[owner].astype(np.float32) - near.y
            cosine, sine = np.cos(near.angle), np.sin(near.angle)
            shape = (near.length, near.width, near.skew, near.size, near.energy, near.peak, near.on_border)
            yield (
                owner,
                Neighbours(dx * cosine + dy * sine, dy * cosine - dx * sine, *shape, isolation[other], weight[other]),
            )


class ContextScorer:
    def __init__(self, network: ContextNetwork) -> None:
        self.evidence = Compiled(network, lambda network, *columns: network(Neighbours(*columns)), BATCH)
        self.log_ratio = Compiled(network, ContextNetwork.log_ratio, BATCH * 4)

    def __call__(self, scene: Scene, rates: Rates, events: np.ndarray) -> np.ndarray:
        evidence = np.zeros(len(events), np.float32)
        for owner, near in neighbours(scene, rates, events):
            evidence += np.bincount(owner, self.evidence(*near), len(events))
        return self.log_ratio(evidence, np.full_like(evidence, rates.track_rate))
