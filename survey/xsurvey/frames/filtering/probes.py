"""Measures what a method does to true X-rays, by adding some to copies of the observation's own frames.

X-rays arrive independently, so the company that one really has is that of any other frame of about the same
time. Followers are real events moved to such a frame, and so have the sources' positions, spectra and crowding.
The other probes lie evenly over the sensor, to map the loss where no source is.
"""

import numpy as np

from xsurvey.frames.detector.pixels import Pixels, join, merged, rows_of
from xsurvey.frames.detector.scene import Rates, Scene
from xsurvey.frames.filters.methods import Scorer
from xsurvey.frames.filters.windows import ISLAND_X, ISLAND_Y

PROBE = np.dtype([("x", "i2"), ("y", "i2"), ("energy", "f4"), ("score", "f4"), ("follows", "?"), ("weight", "f4")])
NEARBY_FRAMES = 16
MOST_PIXELS = 1_000_000
EVENTS_A_PROBE = 16  # a crowded frame takes several probes, which hardly crowd it more


def empty_share(scene: Scene, span: int) -> float:
    """Of the frames that were taken. `scene` numbers only the lit ones, out of `span` frame numbers.

    Some numbers may belong to frames that were never taken, or were dropped. X-rays show when that is so:
    they are alone in their frames just as often as frames are empty.
    """
    things = np.bincount(scene.clusters.frame)
    alone = things[scene.events.frame[scene.events.valid]] == 1
    return min(1 - len(things) / span, (alone.sum() + 2 * alone.sum() ** 0.5 + 1) / (len(alone) + 2), 0.9999)


def run_probes(
    scene: Scene, rates: Rates, score: Scorer, empty: float, count: int, random: np.random.Generator
) -> np.ndarray:
    """Up to `count` probes of each kind; those that land on something else are lost to pile-up, not to the filter."""
    events, layout, (lowest, highest) = scene.events, scene.layout, scene.thresholds.band
    frames, valid = int(scene.pixels.frame[-1]) + 1, np.flatnonzero(events.valid)
    donors = np.resize(random.permutation(valid), count) if len(valid) and frames > 1 else valid[:0]
    energy = np.exp(random.uniform(np.log(max(lowest, scene.thresholds.event, 1e-3)), np.log(highest), count))
    islands = np.concatenate([scene.islands(donors), np.outer(energy, np.arange(9) == 4).astype("f4")])
    x = np.concatenate([events.x[donors], random.integers(layout.width, size=count)])
    y = np.concatenate([events.y[donors], random.integers(layout.height, size=count)])
    near = np.tile(events.frame[donors], 2) if len(donors) else random.integers(frames, size=count)
    reach = max(min(NEARBY_FRAMES, frames - 1), 1)
    host = (near + random.integers(1, reach + 1, len(x)) * random.choice([-1, 1], len(x))) % frames
    host[random.random(len(x)) < empty] = frames

    probe, copy, copied = _copies(scene, host, frames, random)
    frame, row = rows_of(scene.pixels.frame, copied)
    x, y, islands = x[probe], y[probe], islands[probe]
    which, member = np.nonzero(islands)
    added = Pixels(copy[which], x[which] + ISLAND_X[member], y[which] + ISLAND_Y[member], islands[which, member])
    pixels, new_row = merged(join([Pixels(frame, *(column[row] for column in scene.pixels[1:])), added]), layout)
    trial = Scene(pixels, layout, scene.thresholds)

    event_at = np.full(len(pixels.x), -1)
    event_at[trial.events.pixel[trial.events.valid]] = np.flatnonzero(trial.events.valid)
    found = event_at[new_row[len(row) :][member == 4]]
    survived = found >= 0
    probes = np.zeros(int(survived.sum()), PROBE)
    probes["x"], probes["y"], probes["energy"] = x[survived], y[survived], islands[survived].sum(axis=1)
    probes["score"], probes["follows"] = score(trial, rates, found[survived]), probe[survived] < len(donors)
    for kind in (probes["follows"], ~probes["follows"]):
        probes["weight"][kind] = max(len(valid), 1) / max(kind.sum(), 1)
    return probes


def _copies(scene: Scene, host: np.ndarray, frames: int, random: np.random.Generator) -> tuple[np.ndarray, ...]:
    """The probes that there is room for, the copy that each goes in, and the frame that each copy is of."""
    order = random.permutation(len(host))
    order = order[np.argsort(host[order], kind="stable")]
    host = host[order]
    room = np.maximum(np.bincount(scene.events.frame, minlength=frames + 1) // EVENTS_A_PROBE, 1)
    opens = (np.arange(len(host)) - np.searchsorted(host, host)) % room[host] == 0
    number = random.permutation(int(opens.sum()))
    copy, copied = number[np.cumsum(opens) - 1], host[opens][np.argsort(number)]
    sizes = np.bincount(scene.pixels.frame, minlength=frames + 1)[copied]
    fit = max(int(np.searchsorted(np.cumsum(sizes), max(MOST_PIXELS, 2 * len(scene.pixels.x)))), 1)
    return order[copy < fit], copy[copy < fit], copied[:fit]
