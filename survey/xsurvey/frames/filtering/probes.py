"""Measures what a method does to true X-rays, by adding some to copies of the observation's own frames.

X-rays arrive independently, so the company that one really has is that of any other frame of about the same
time. Followers are real events moved to such a frame with all their own charge, and so have the sources'
positions, times, spectra, trails and crowding. The other probes lie evenly over the sensor and the band, to map
the loss where no source is.
"""

from typing import NamedTuple

import numpy as np

from xsurvey.frames.detector.pixels import Layout, Pixels, join, merged, rows_of, take
from xsurvey.frames.detector.scene import Rates, Scene
from xsurvey.frames.filtering.hosts import MAX_REACH, Hosts
from xsurvey.frames.filters.methods import Scorer
from xsurvey.frames.filters.own_charge import cluster_owners

PROBE = np.dtype([
    ("x", "i2"), ("y", "i2"), ("time", "f8"), ("energy", "f4"), ("score", "f4"), ("follows", "?"), ("weight", "f4"),
])  # fmt: skip
FOLLOWER_SHARE = 0.8
# The copies may hold this many pixels, or else half as many as the observation.
PIXELS_PER_PROBE, MIN_PIXELS, MAX_PIXELS = 28, 250_000, 1_000_000
EVENTS_PER_PROBE = 16  # a crowded frame takes several probes, which hardly crowd it more
MIN_CELL, MAX_CELLS = 64, 16


class Trial(NamedTuple):
    """Copies of frames with probes in them."""

    scene: Scene
    events: np.ndarray  # the probes among its events
    probes: np.ndarray  # as yet without times or scores
    frame: np.ndarray  # for each probe, the observation's lit frame nearest its host


def cell_side(layout: Layout) -> int:
    """Of the cells of the efficiency map."""
    return max(MIN_CELL, -(-max(layout.shape) // MAX_CELLS))


def run_probes(hosts: Hosts, *, times: np.ndarray, rates: Rates, score: Scorer, count: int) -> np.ndarray:
    """Up to `count` probes, scored. `times` are those of the lit frames."""
    trial = plant_probes(hosts, count)
    trial.probes["time"], trial.probes["score"] = times[trial.frame], score(trial.scene, rates, trial.events)
    return trial.probes


def plant_probes(hosts: Hosts, count: int) -> Trial:
    """Each follower's `weight` is the number of real events that it stands for."""
    scene, random = hosts.scene, hosts.random
    donors, weight = _donors(scene, round(FOLLOWER_SHARE * count), random)
    even = _even_probes(scene, count - len(donors), random)
    peaks = join([take(scene.pixels, scene.events.pixel[donors]), even])
    host, when = hosts.near(peaks.frame, peaks.x, peaks.y)

    probe, copy, copied = _copies(scene, host, hosts.empty, random)
    frame, row = rows_of(scene.pixels.frame, copied)
    follows = probe < len(donors)
    which, rest = _rest_of_charge(scene, donors[probe[follows]])
    parts = [
        take(peaks, probe)._replace(frame=copy),
        take(scene.pixels, rest)._replace(frame=copy[follows][which]),
        take(scene.pixels, row)._replace(frame=frame),
    ]
    pixels, new_row = merged(join(parts), scene.layout)
    trial = Scene(pixels, scene.layout, scene.thresholds)

    event_at = np.full(len(pixels.x), -1)
    event_at[trial.events.pixel[trial.events.valid]] = np.flatnonzero(trial.events.valid)
    found = event_at[new_row[: len(probe)]]
    probe, found = probe[found >= 0], found[found >= 0]
    probes = np.zeros(len(probe), PROBE)
    probes["x"], probes["y"], probes["energy"] = peaks.x[probe], peaks.y[probe], trial.events.energy[found]
    probes["follows"] = follows = probe < len(donors)
    probes["weight"] = np.append(weight, np.ones(len(even.x)))[probe]
    for kind in (follows, ~follows):
        probes["weight"][kind] *= max(scene.events.valid.sum(), 1) / max(probes["weight"][kind].sum(), 1e-9)
    return Trial(trial, found, probes, when[probe])


def _donors(scene: Scene, count: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Valid events, with their weights: faint cells and flares get more than their share, to be measured too."""
    events, side = scene.events, cell_side(scene.layout)
    valid, frames = np.flatnonzero(events.valid), int(scene.pixels.frame[-1]) + 1
    if not len(valid):
        return valid, np.zeros(0)
    cell = events.y[valid] // side * MAX_CELLS + events.x[valid] // side
    tracks_before = np.searchsorted(scene.clusters.frame[scene.is_track], np.arange(-MAX_REACH, frames + MAX_REACH + 1))
    tracks_near = tracks_before[2 * MAX_REACH + 1 :] - tracks_before[:frames]
    rarity, activity = 1 / (np.bincount(cell)[cell] + 10), tracks_near[events.frame[valid]] + 10
    chance = 2 + rarity / rarity.mean() + activity / activity.mean()
    cumulative = np.cumsum(chance)
    chosen = np.searchsorted(cumulative, (np.arange(count) + random.random()) / count * cumulative[-1])
    return valid[chosen], 1 / chance[chosen]


def _even_probes(scene: Scene, count: int, random: np.random.Generator) -> Pixels:
    """Single pixels, at the times of the valid events."""
    (lowest, highest), layout = scene.thresholds.band, scene.layout
    frames = scene.events.frame[scene.events.valid] if scene.events.valid.any() else np.unique(scene.pixels.frame)
    energy = np.exp(random.uniform(np.log(max(lowest, scene.thresholds.event, 1e-3)), np.log(highest), count))
    x, y = (random.integers(side, size=count) for side in (layout.width, layout.height))
    return Pixels(np.sort(random.choice(frames, count)), x, y, energy.astype(np.float32))


def _rest_of_charge(scene: Scene, events: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pixels of the events' islands and trails, but for their peaks; each after its position in `events`."""
    owners = cluster_owners(scene)
    is_wanted = np.zeros(len(scene.events.x) + 1, bool)
    is_wanted[events] = True
    owned = np.flatnonzero(is_wanted[owners][scene.label])
    owned = owned[np.argsort(owners[scene.label[owned]], kind="stable")]
    which, position = rows_of(owners[scene.label[owned]], events)
    # An event that touches another owns no cluster, and brings only its island.
    peak, island = scene.events.pixel[events], scene.island_rows(events)
    joined, member = np.nonzero((island >= 0) & (owners[scene.label[island]] != events[:, None]))
    which, rows = np.append(which, joined), np.append(owned[position], island[joined, member])
    return which[rows != peak[which]], rows[rows != peak[which]]


def _copies(scene: Scene, host: np.ndarray, empty: int, random: np.random.Generator) -> tuple[np.ndarray, ...]:
    """The probes that there is room for, the copy that each goes in, and the frame that each copy is of."""
    order = random.permutation(np.flatnonzero(host >= 0))
    order = order[np.argsort(host[order], kind="stable")]
    host = host[order]
    room = np.maximum(np.bincount(scene.events.frame, minlength=empty + 1) // EVENTS_PER_PROBE, 1)
    opens = (np.arange(len(host)) - np.searchsorted(host, host)) % room[host] == 0
    number = random.permutation(int(opens.sum()))
    copy, copied = number[np.cumsum(opens) - 1], host[opens][np.argsort(number)]
    sizes = np.bincount(scene.pixels.frame, minlength=empty + 1)[copied]
    allowed = max(int(np.clip(PIXELS_PER_PROBE * len(host), MIN_PIXELS, MAX_PIXELS)), len(scene.pixels.x) // 2)
    fit = max(int(np.searchsorted(np.cumsum(sizes), allowed)), 1)
    return order[copy < fit], copy[copy < fit], copied[:fit]
