"""Turns dense frames into pixel lists, after which nothing is dense again."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from xsurvey.frames.detector.pixels import Layout, Pixels
from xsurvey.frames.detector.settings import Thresholds
from xsurvey.frames.inputs.arrays import RECORD, FrameStack, TiledFitsRows
from xsurvey.frames.inputs.pedestal import PROBED_PIXELS, ceiling, is_blank, levels, sparse_sample
from xsurvey.frames.inputs.scan import blocks_of
from xsurvey.runtime.job import Done

TASK_PIXELS, MOST_TASKS = 2**29, 4096
TILED_COST = 16  # of unpacking a tile-compressed frame, in readings of a plain one
READ_PIXELS, CHUNKED_READ_PIXELS, CACHE_PIXELS = 2**23, 2**26, 2**18
LISTED = 1000  # of dropped frames, and of hot pixels


class Run(NamedTuple):
    stack: FrameStack
    start: int
    stop: int
    number: int  # of the frame at `start`, among all the inputs


@dataclass(frozen=True)
class Readout:
    pedestal: Path
    kev: float  # in one unit of the frames
    noise: float  # keV
    thresholds: Thresholds


def group_frames(stacks: Sequence[FrameStack], layout: Layout) -> list[list[Run]]:
    """Consecutive frames for each task."""
    is_tiled = any(isinstance(stack.array, TiledFitsRows) for stack in stacks)
    size = max(TASK_PIXELS // layout.area // (TILED_COST if is_tiled else 1), sum(map(len, stacks)) // MOST_TASKS, 1)
    groups: list[list[Run]] = []
    number, held = 0, size
    for stack in stacks:
        step = -(-size // stack.chunk) * stack.chunk
        for start in range(0, len(stack), step):
            if held >= size:
                groups.append([])
                held = 0
            groups[-1].append(Run(stack, start, stop := min(start + step, len(stack)), number + start))
            held += stop - start
        number += len(stack)
    return groups


def threshold_frames(argument: tuple[Sequence[Run], Readout, Path]) -> Done:
    runs, readout, path = argument
    pedestal, blocks, dropped, unknown, rows = np.load(readout.pedestal), [], [], 0, 0
    with path.open("wb") as file:
        for stack, stored, number in _batches(runs, pedestal.size):
            records, unusable, nans = _lit_pixels(stack, stored, pedestal, readout)
            records["frame"] += number
            file.write(records.tobytes())
            dropped += (number + np.flatnonzero(unusable)).tolist()
            unknown, rows = unknown + nans, rows + len(records)
    if rows:
        blocks = list(blocks_of(np.memmap(path, RECORD, "r")["frame"], 0, max(2**15, rows // 64)))
    return Done({"rows": rows, "blocks": blocks, "dropped": dropped, "unknown": unknown}, [path])


def _batches(runs: Sequence[Run], area: int) -> Iterator[tuple[FrameStack, np.ndarray, int]]:
    """A chunk of many frames is read once, and handed on in parts."""
    for stack, first, last, number in runs:
        step = max(READ_PIXELS // area // stack.chunk * stack.chunk, min(stack.chunk, CHUNKED_READ_PIXELS // area), 1)
        for start in range(first, last, step):
            stored = stack.stored(start, min(start + step, last))
            for offset in range(0, len(stored), size := max(READ_PIXELS // area, 1)):
                yield stack, stored[offset : offset + size], number + start - first + offset


def _lit_pixels(
    stack: FrameStack, stored: np.ndarray, pedestal: np.ndarray, readout: Readout
) -> tuple[np.ndarray, np.ndarray, int]:
    """Records; which frames are blank, saturated or mostly NaN; and the number of NaN pixels in the others."""
    (count, height, width), thresholds = stored.shape, readout.thresholds
    area, unit = height * width, np.float32(readout.kev * stack.scale)
    bias = ((pedestal - np.float32(stack.zero)) / np.float32(stack.scale)).reshape(1, area)
    stored = stored.reshape(count, area)
    sample = sparse_sample(stored).astype(np.float32)
    drift = levels(sample - sparse_sample(bias))
    is_flat = (sample == sample[:, :1]).all(axis=1) & (area > PROBED_PIXELS // 10)
    unusable = (is_flat & ((readout.noise > 0) | (np.abs(drift) * unit > thresholds.event))) | (
        np.isfinite(sample).mean(axis=1) < 0.5
    )
    unusable |= (sample >= ceiling(stored)).mean(axis=1) > 0.5
    # Slightly generous, so that rounding here loses nothing; the exact cut is made in keV.
    limit = np.where(unusable, np.inf, drift + 0.999 * thresholds.split / unit).astype(np.float32)[:, None]
    step, found = max(CACHE_PIXELS // area, 1), []
    for start in range(0, count, step):
        part = stored[start : start + step]
        signal = part.astype(np.float32)
        signal -= bias
        # NaNs pass too, to be counted.
        passed = ~(signal <= limit[start : start + step])
        if stack.blank is not None:
            passed |= part == stack.blank
        lit = np.flatnonzero(passed)
        if len(lit) > area // 2:
            unusable[start : start + step] |= np.bincount(lit // area, minlength=len(part)) > max(area // 2, 64)
        found.append(start * area + lit[~unusable[start + lit // area]])
    frame, pixel = np.divmod(np.concatenate(found), area)
    values = stored[frame, pixel]
    energy = ((values - bias[0, pixel] - drift[frame]) * unit).astype(np.float32)
    # A saturated pixel's true energy is unknown, so it must not pass for an X-ray's.
    energy = np.where(values >= ceiling(stored), np.maximum(energy, np.float32(thresholds.mip * 1.001)), energy)
    known = np.isfinite(energy) & np.logical_not(is_blank(stack, values))
    records = np.empty(int(known.sum()), RECORD)
    records["frame"], records["energy"] = frame[known], energy[known]
    records["y"], records["x"] = np.divmod(pixel[known], width)
    return records, unusable, int((~known).sum())


def hot_pixels(pixels: Pixels, layout: Layout) -> np.ndarray:
    """Flat indices of pixels lit far more often than those beside them, which no point source can do."""
    from scipy.special import gammainc

    counts = np.bincount(pixels.y * layout.width + pixels.x, minlength=layout.area).astype(np.float32)
    suspects = np.flatnonzero(counts >= max(3, 2 * counts.mean()))
    y, x = np.divmod(suspects, layout.width)
    image = np.pad(counts.reshape(layout.shape), 4, mode="reflect")

    def beside(*steps: tuple[int, int]) -> np.ndarray:
        return np.mean([image[y + 4 + dy, x + 4 + dx] for dy, dx in steps], axis=0)

    # A hot row or column is dark on one axis; a source is bright on both.
    adjacent = np.minimum(beside((0, -1), (0, 1)), beside((-1, 0), (1, 0)))
    around = beside(*((dy, dx) for dy in range(-4, 5) for dx in range(-4, 5) if dy and dx))
    expected = np.maximum(np.maximum(8 * adjacent, 3 * around), 2 * counts.mean())
    return suspects[gammainc(counts[suspects], expected.astype(float)) < 0.01 / layout.area]
