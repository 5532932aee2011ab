"""Feeds pixel lists of any length to the island kernel."""

from typing import NamedTuple

import numpy as np

from xsurvey.frames.detector.islands import CLOUD, energies_at, is_one_cloud, island_offsets, rows_around
from xsurvey.frames.detector.pixels import Layout, Pixels, join, take
from xsurvey.frames.detector.settings import Thresholds
from xsurvey_kernels.frames.islands import Cuts, Islands, reconstruct

BATCH = 65_536


class Events(NamedTuple):
    pixel: np.ndarray  # the row of the local maximum in the pixel list
    frame: np.ndarray
    x: np.ndarray
    y: np.ndarray
    energy: np.ndarray
    grade: np.ndarray
    pattern: np.ndarray
    valid: np.ndarray


def find_events(pixels: Pixels, layout: Layout, thresholds: Thresholds) -> tuple[Events, np.ndarray]:
    """The events, and for each pixel the rows of the 3x3 pixels round it (-1 where unlit).

    `pixels` must be sorted, distinct and above the split threshold.
    """
    plane = layout.spaced()
    keys, stride = plane.keys(pixels.frame, *layout.true_position(pixels.x, pixels.y)), plane.width + 1
    on_border, cuts = (
        layout.on_border(pixels.x, pixels.y),
        Cuts(*map(float, (thresholds.event, thresholds.mip, *thresholds.band))),
    )
    halo = stride + 1  # a pixel's neighbours are never more rows of the list away than this
    parts = []
    for start in range(0, max(len(keys), 1), BATCH - 2 * halo):
        rows = slice(max(start - halo, 0), start + BATCH - halo)
        # Shortening the gaps between pixels that cannot touch lets the keys fit 32 bits.
        gaps = np.minimum(np.diff(keys[rows], prepend=keys[rows][:1]), halo + 1)
        short_keys = np.cumsum(padded(gaps, BATCH, halo + 1), dtype=np.int32)
        found = reconstruct(
            short_keys, stride, padded(pixels.energy[rows], BATCH), padded(on_border[rows], BATCH), cuts
        )
        stop = min(start + BATCH - 2 * halo, len(keys))
        core = take(Islands(*map(np.asarray, found)), slice(start - rows.start, stop - rows.start))  # type: ignore[arg-type]
        parts.append(core._replace(members=np.where(core.members < 0, -1, core.members + rows.start)))  # type: ignore[arg-type]
    islands = join(parts)
    peak = np.flatnonzero(islands.is_peak)
    columns = (pixels.frame, pixels.x, pixels.y, islands.energy, islands.grade, islands.pattern, islands.valid)
    events = Events(peak, *(np.asarray(column[peak]) for column in columns))
    if thresholds.island == 5:
        events = _widened(events, pixels, layout, thresholds)
    return events, np.asarray(islands.members)


def _widened(events: Events, pixels: Pixels, layout: Layout, thresholds: Thresholds) -> Events:
    """The same maxima and grades, with the energies and patterns of their 5x5 islands."""
    x, y = island_offsets(5)
    islands = energies_at(pixels, rows_around(pixels, layout, (events.frame, events.x, events.y), (x, y)))
    is_narrow = (events.pattern >= 0) & ~islands[:, np.maximum(abs(x), abs(y)) == 2].any(axis=1)
    pattern = np.select(
        [layout.on_border(events.x, events.y, depth=2), is_narrow, is_one_cloud(islands, thresholds.split)],
        [-1, events.pattern, CLOUD],
        -1,
    ).astype(events.pattern.dtype)
    energy, (lowest, highest) = islands.sum(axis=1), thresholds.band
    valid = (pattern >= 0) & (energy >= lowest) & (energy <= highest) & (pixels.energy[events.pixel] <= thresholds.mip)
    return events._replace(energy=energy, pattern=pattern, valid=valid)


def padded(values: np.ndarray, length: int, fill: float = 0) -> np.ndarray:
    """Kernels compile once for each shape, so they only ever see full batches."""
    if len(values) == length:
        return values
    return np.concatenate([values, np.full((length - len(values), *values.shape[1:]), fill, values.dtype)])
