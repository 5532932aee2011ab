"""The pixels round each bright local maximum of some frames, in ADU, lit or not."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xsurvey.frames.detector.amplifiers import assembled_shape
from xsurvey.frames.detector.islands import energies_at, rows_around
from xsurvey.frames.detector.pixels import Layout, join, take
from xsurvey.frames.detector.settings import Thresholds
from xsurvey.frames.inputs.bias import Exposures
from xsurvey.frames.inputs.dense import group_frames, lit_batches
from xsurvey.frames.inputs.readout import Readout
from xsurvey.runtime.progress import Progress

ROWS, COLUMNS = 8, 2  # on each side of the maximum; a trail is followed that far
EVENT_SIGMAS, SPLIT_SIGMAS = 10, 4
MAX_EVENTS = 200_000
SATURATED = 1e12


class Stamps(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    values: np.ndarray  # (event, row, column)


def cut_stamps(exposures: Exposures, pedestal: np.ndarray, progress: Progress) -> Stamps:
    """From the start of the run, until there are enough."""
    raw = tuple(replace(amplifier, gain=1000.0, cti=0.0) for amplifier in exposures.camera.amplifiers)
    cut = EVENT_SIGMAS * max(max(amplifier.noise for amplifier in raw), 1e-6)
    # A low cut for lit pixels has every row with any charge in it levelled with care.
    thresholds = Thresholds(event=cut, split=cut * SPLIT_SIGMAS / EVENT_SIGMAS, mip=SATURATED)
    readout = Readout(replace(exposures.camera, amplifiers=raw), thresholds, (ROWS, COLUMNS))
    layout, total = Layout(*assembled_shape(raw)), sum(map(len, exposures.stacks))
    dy, dx = np.mgrid[-ROWS : ROWS + 1, -COLUMNS : COLUMNS + 1].reshape(2, -1)
    is_island, found = abs(dy) <= 2, []
    runs = [run for group in group_frames(exposures.stacks) for run in group]
    for (pixels, unusable, *_), number in lit_batches(runs, pedestal, readout):
        bright = take(pixels, (pixels.energy > cut) & (pixels.energy < SATURATED))
        islands = energies_at(pixels, rows_around(pixels, layout, bright, (dx[is_island], dy[is_island])), np.nan)
        peaks = take(bright, (islands.argmax(axis=1) == is_island.sum() // 2) & np.isfinite(islands).all(axis=1))
        values = energies_at(pixels, rows_around(pixels, layout, peaks, (dx, dy)))
        found.append(Stamps(peaks.x, peaks.y, values.reshape(-1, 2 * ROWS + 1, 2 * COLUMNS + 1)))
        progress(number + len(unusable), total)
        if sum(len(part.x) for part in found) >= MAX_EVENTS:
            progress(total, total)
            break
    stamps = join(found)
    # A hot pixel makes a narrow line of its own.
    _, pixel, repeats = np.unique(stamps.y * layout.width + stamps.x, return_inverse=True, return_counts=True)
    return take(stamps, repeats[pixel] <= 10 * max(np.median(repeats), 1)) if len(pixel) else stamps
