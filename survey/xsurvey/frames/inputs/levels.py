"""The bias that is left in a frame once the pedestal is off: one level for each amplifier, or for each of its rows."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np

from xsurvey.frames.detector.amplifiers import Amplifier

PROBED_PIXELS = 1000
MIN_SIDE, MAX_PARTS = 16, 16  # of an amplifier that is found in the data; and amplifiers along one axis
SEAM_SIGMAS = 8
COMMON_MODE_GAIN = 1.04  # row levels are worth taking off if the noise is this much greater with them
CLIP_SIGMAS = 3
NOISE_GRIDS, NOISIER = ((1, 2), (2, 1), (2, 2), (1, 4), (4, 1), (2, 4)), 1.5


@lru_cache
def probed_pixels(shape: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    """The rows and columns of some scattered pixels."""
    area = shape[0] * shape[1]
    scattered = (np.arange(PROBED_PIXELS) * 0.6180339887 % 1 * area).astype(int)
    return np.divmod(np.arange(area) if area <= PROBED_PIXELS else np.sort(scattered), shape[1])


def sparse_sample(frames: np.ndarray) -> np.ndarray:
    """The same scattered pixels of an image, or of each frame of a cube."""
    y, x = probed_pixels(frames.shape[-2:])
    return frames[..., y, x]


def levels(samples: np.ndarray) -> np.ndarray:
    """The level of the unlit pixels along the last axis: the mean of their middle half."""
    ordered = np.sort(samples, axis=-1)  # NaNs go last
    count, position = np.isfinite(ordered).sum(axis=-1, keepdims=True), np.arange(ordered.shape[-1])
    middle = (position >= count // 4) & (position < count - count // 4)
    mean = np.where(middle, ordered, 0).sum(axis=-1) / np.maximum(middle.sum(axis=-1), 1)
    # In crowded frames charge reaches into the middle half, but leaves the lower quartile and the median alone.
    low, median = (np.take_along_axis(ordered, count * quarter // 4, axis=-1)[..., 0] for quarter in (1, 2))
    return np.nan_to_num(np.clip(mean, low, 2 * median - low), posinf=0, neginf=0).astype(np.float32)


def row_levels(rows: np.ndarray, noise: float, from_overscan: np.ndarray | None = None) -> np.ndarray:
    """The mean of each row's unlit pixels. The overscan's level, though noisier, cannot be misled by a track."""
    start = levels(rows[:, :: max(rows.shape[1] // 32, 1)] if noise else rows)
    if not noise:
        return start
    if from_overscan is not None:
        start = np.where(start > from_overscan + CLIP_SIGMAS * noise, from_overscan, start)
    offsets = rows - start[:, None]
    unlit = np.abs(offsets) < CLIP_SIGMAS * noise
    return start + np.where(unlit, offsets, 0).sum(axis=1) / np.maximum(unlit.sum(axis=1, dtype=np.float32), 1)


def flattened(residual: np.ndarray, amplifiers: Sequence[Amplifier], common_mode: bool) -> np.ndarray:
    """A stored image less its levels."""
    flat = residual.copy()
    for amplifier in amplifiers:
        data = amplifier.data.of(flat)
        level = row_levels(data, amplifier.noise)[:, None] if common_mode else levels(sparse_sample(data))
        data -= level
        if amplifier.overscan:
            amplifier.overscan.of(flat)[:] -= level
    return flat


def read_noise(residual: np.ndarray) -> float:
    """From the pixels below the pedestal, which hold no charge."""
    values = residual[:: residual.size // 50_000 + 1].ravel()
    below = np.minimum(values[np.isfinite(values)], 0)
    return float(np.sqrt(2 * np.mean(np.maximum(below, 2 * np.quantile(below, 0.05)) ** 2))) if len(below) else 0.0


def has_common_mode(residual: np.ndarray, amplifiers: Sequence[Amplifier]) -> bool:
    """Whether the rows of any amplifier move as wholes."""
    for amplifier in amplifiers:
        if (width := amplifier.data.width) >= MIN_SIDE:
            rows = amplifier.data.of(residual)
            rows = rows[:: rows.size // 50_000 + 1]
            level = levels(rows)
            within_rows = read_noise(rows - level[:, None]) * np.sqrt(width / (width - 1))
            if read_noise(rows - levels(level)) > COMMON_MODE_GAIN * within_rows > 0:
                return True
    return False


def amplifier_grid(images: Iterable[np.ndarray]) -> tuple[int, int]:
    """The fewest equal (rows, columns) of amplifiers whose seams explain the steps in some images."""
    seams: tuple[set[int], set[int]] = (set(), set())
    for image in images:
        seams[0].update(_seams(image.T))
        seams[1].update(_seams(image))
    rows, columns = (
        max(_divisions(side), key=lambda parts: len(found.intersection(range(0, side, side // parts))))
        for side, found in zip(image.shape, seams, strict=True)
    )
    return rows, columns


def finer_for_noise(grid: tuple[int, int], changes: Sequence[np.ndarray]) -> tuple[int, int]:
    """Divided further where amplifiers share a bias, but one is far noisier than its part of `grid` shows."""
    if not changes or min(changes[0].shape) < MIN_SIDE:
        return grid
    height, width = changes[0].shape
    # The step from one pixel to the next is free of the levels of rows and amplifiers.
    steps = np.abs(np.diff([change[:: height // 256 + 1] for change in changes], axis=2))

    def noisiest(rows: int, columns: int) -> float:
        cells = [cell for band in np.array_split(steps, rows, 1) for cell in np.array_split(band, columns, 2)]
        return max(float(levels(sparse_sample(cell).ravel())) for cell in cells)

    for parts in NOISE_GRIDS:
        rows, columns = np.lcm(grid, parts).tolist()
        is_possible = rows in _divisions(height) and columns in _divisions(width)
        if is_possible and noisiest(rows, columns) > NOISIER * noisiest(*grid) > 0:
            grid = rows, columns
    return grid


def _divisions(side: int) -> list[int]:
    return [1, *(parts for parts in range(2, min(side // MIN_SIDE, MAX_PARTS) + 1) if side % parts == 0)]


def _seams(image: np.ndarray) -> list[int]:
    """The columns, of those at which equal amplifiers could start, where the level jumps far more than elsewhere."""
    width = image.shape[1]
    starts = sorted({start for parts in _divisions(width) for start in range(width // parts, width, width // parts)})
    if not starts or len(image) < MIN_SIDE:
        return []
    columns = np.append(starts, np.linspace(3, width - 3, min(width - 5, 64)).astype(int))
    # The median of three columns is blind to a single bad one.
    around = image[:: len(image) // 256 + 1][:, columns[:, None] + np.arange(-3, 3)]
    sides = np.sort(around.reshape(*around.shape[:2], 2, 3))[..., 1]
    jumps = np.nan_to_num(np.abs(sides[..., 1] - sides[..., 0]))
    strength = np.minimum(jumps, 4 * np.quantile(jumps[:, len(starts) :], 0.9)).mean(axis=0)
    usual = np.median(strength[len(starts) :])
    scatter = max(1.4826 * np.median(np.abs(strength[len(starts) :] - usual)), 0.75 * usual / np.sqrt(len(jumps)))
    return [start for start, value in zip(starts, strength, strict=False) if value > usual + SEAM_SIGMAS * scatter > 0]
