"""Finds the pixels that light up by themselves."""

import numpy as np

from xsurvey.frames.detector.pixels import Layout, Pixels

HOT_LINE = 0.25  # a column or row with this share of hot pixels is hot as a whole
MIN_HOT_IN_LINE = 8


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
    is_hot = np.zeros(layout.shape, bool)
    is_hot.flat[suspects[gammainc(counts[suspects], expected.astype(float)) < 0.01 / layout.area]] = True
    columns, rows = (
        is_hot.sum(axis=axis, keepdims=True) >= max(HOT_LINE * layout.shape[axis], MIN_HOT_IN_LINE) for axis in (0, 1)
    )
    return np.flatnonzero(is_hot | columns | rows)
