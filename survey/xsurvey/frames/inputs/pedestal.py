"""The pedestal and read noise of dense frames, from darks or from the frames themselves."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.frames.inputs.arrays import FrameStack
from xsurvey.runtime.job import Done

MOST_SAMPLES, FEWEST_SAMPLES, SAMPLE_PIXELS = 31, 3, 2**25
RUNNING_MEDIAN = 101
PROBED_PIXELS = 1000


def measure_pedestal(argument: tuple[Sequence[FrameStack], Sequence[FrameStack], bool, Path]) -> Done:
    """Saves the pedestal; gives the noise. Both are in the frames' units."""
    stacks, darks, calibrated, path = argument
    frames = _sample(stacks)
    level = np.nanmedian(sparse_sample(frames))
    widening = 1.0
    if darks:
        pedestal = _median(_sample(darks))
    elif calibrated and abs(level) <= _noise(frames[0] - level) / 2:
        pedestal = np.zeros_like(frames[0])
    elif len(frames) >= FEWEST_SAMPLES:
        pedestal = _median(frames)
        # These frames lie closer to their own median than later ones will.
        widening = np.sqrt((len(frames) + 1.5) / (len(frames) - 1))
    else:
        pedestal = _smooth(np.nan_to_num(np.fmin.reduce(frames), nan=level))
    residuals = frames[:8] - pedestal
    residuals -= levels(residuals)[:, None, None]
    np.save(path, pedestal)
    return Done(float(np.median([_noise(residual) for residual in residuals]) * widening), [path])


def sparse_sample(frames: np.ndarray) -> np.ndarray:
    """The same scattered pixels of each frame."""
    flat = frames.reshape(len(frames), -1)
    if flat.shape[1] <= PROBED_PIXELS:
        return flat
    return flat[:, (np.arange(PROBED_PIXELS) * 0.6180339887 % 1 * flat.shape[1]).astype(int)]


def levels(residuals: np.ndarray) -> np.ndarray:
    """How far each frame's bias has drifted: the mean of the middle half of some of its pixels."""
    sample = np.sort(sparse_sample(residuals), axis=1)  # NaNs go last
    count, position = np.isfinite(sample).sum(axis=1, keepdims=True), np.arange(sample.shape[1])
    middle = (position >= count // 4) & (position < count - count // 4)
    mean = np.where(middle, sample, 0).sum(axis=1) / np.maximum(middle.sum(axis=1), 1)
    # In crowded frames charge reaches into the middle half, but leaves the lower quartile and the median alone.
    low, median = (np.take_along_axis(sample, count * quarter // 4, axis=1)[:, 0] for quarter in (1, 2))
    return np.nan_to_num(np.clip(mean, low, 2 * median - low)).astype(np.float32)


def ceiling(stored: np.ndarray) -> float:
    return np.iinfo(stored.dtype).max if stored.dtype.kind in "iu" else np.inf


def is_blank(stack: FrameStack, stored: np.ndarray) -> np.ndarray | bool:
    return stack.blank is not None and stored == stack.blank


def _sample(stacks: Sequence[FrameStack]) -> np.ndarray:
    """Frames spread through the run, without blank or saturated ones. Unknown pixels are NaN."""
    ends, (height, width) = np.cumsum([len(stack) for stack in stacks]), stacks[0].declared.shape or (0, 0)
    count = min(max(SAMPLE_PIXELS // (height * width), FEWEST_SAMPLES), MOST_SAMPLES, ends[-1])
    frames, noisy, kept = np.empty((count, height, width), np.float32), [], 0
    for number in np.linspace(0, ends[-1] - 1, count).round().astype(int):
        stack = stacks[position := int(np.searchsorted(ends, number, "right"))]
        start = int(number - ends[position] + len(stack))
        stored, frame = stack.stored(start, start + 1), frames[kept : kept + 1]
        frame[:] = stored * np.float32(stack.scale) + np.float32(stack.zero)
        frame[np.isinf(frame) | is_blank(stack, stored)] = np.nan
        sample = sparse_sample(frame)
        if np.isfinite(sample).mean() > 0.5 and (sparse_sample(stored) < ceiling(stored)).mean() > 0.5:
            noisy.append(np.nanmin(sample) < np.nanmedian(sample))
            kept += 1
    if not kept:
        raise XsurveyError(f"{stacks[0].name}: its frames are saturated or NaN, so they have no pedestal; check them")
    # Among noisy frames a flat one is blank; but if all are flat, the data are simply free of noise.
    return frames[:kept] if len(set(noisy)) == 1 else frames[:kept][noisy]


def _median(frames: np.ndarray) -> np.ndarray:
    """For each pixel, of the values that are known, once each frame's drift is taken off."""
    drift = levels(sparse_sample(frames) - sparse_sample(frames[:1]))
    columns, medians = frames.reshape(len(frames), -1).T, []
    for start in range(0, len(columns), 4096):
        ordered = np.sort(np.subtract(columns[start : start + 4096], drift - np.median(drift), order="C"))
        last, row = np.maximum(np.isfinite(ordered).sum(axis=1) - 1, 0), np.arange(len(ordered))
        # Of just two values, the lower is the less likely to hold an event.
        medians.append((ordered[row, last // 2] + ordered[row, (last + (len(frames) > 2)) // 2]) / 2)
    return np.concatenate(medians).reshape(frames.shape[1:])


def _smooth(frame: np.ndarray) -> np.ndarray:
    """Running medians along rows and columns, which keep the steps between amplifiers."""
    from scipy.ndimage import median_filter

    def along_rows(image: np.ndarray) -> np.ndarray:
        reach = min(RUNNING_MEDIAN // 2, image.shape[1] - 1)
        rows = np.pad(image, ((0, 0), (reach, reach)), mode="reflect")
        # SciPy's one-dimensional filter is far quicker than its general one.
        return median_filter(rows.ravel(), 2 * reach + 1).reshape(rows.shape)[:, reach : reach + image.shape[1]]

    def both_ways(image: np.ndarray) -> np.ndarray:
        rows = along_rows(image)
        return rows + along_rows((image - rows).T).T

    # Beside a step, one hit tips the median across it; the other order does not cross that step first.
    return np.minimum(both_ways(frame), both_ways(frame.T).T)


def _noise(residual: np.ndarray) -> float:
    """From the pixels below the pedestal, which hold no charge."""
    values = residual.ravel()[:: residual.size // 50_000 + 1]
    below = np.minimum(values[np.isfinite(values)], 0)
    return float(np.sqrt(2 * np.mean(np.maximum(below, 2 * np.quantile(below, 0.05)) ** 2))) if len(below) else 0.0
