"""Square islands of any size round local maxima, and the test that a 5x5 one is a single charge cloud.

An island's pixels are in row order: from -y to +y, and from -x to +x within a row.
"""

import numpy as np

from xsurvey.frames.detector.pixels import Layout, Pixels

CLOUD = 13  # the pattern of a charge cloud that is wider than any of SIXTE's
# Of the variances along and across an island, in pixels squared. An even split between two pixels gives 0.25.
MAX_VARIANCE_EXCESS = 0.35


def island_offsets(side: int) -> tuple[np.ndarray, np.ndarray]:
    """The x and the y of each pixel of an island, from its centre."""
    y, x = np.divmod(np.arange(side**2), side)
    return x - side // 2, y - side // 2


def rows_around(pixels: Pixels, layout: Layout, centres: tuple, offsets: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """(centre, offset): the row in the sorted `pixels` at each offset from each (frame, x, y), or -1."""
    frame, x, y = (np.asarray(column, np.int64)[:, None] for column in centres[:3])
    x, y = x + offsets[0], y + offsets[1]
    # A last key that nothing matches gives every search somewhere to end.
    keys, wanted = np.append(layout.keys(*pixels[:3]), np.iinfo(np.int64).max), layout.keys(frame, x, y)
    rows = np.searchsorted(keys, wanted)
    inside = (x >= 0) & (x < layout.width) & (y >= 0) & (y < layout.height)
    return np.where(inside & (keys[rows] == wanted), rows, -1)


def energies_at(pixels: Pixels, rows: np.ndarray, missing: float = 0) -> np.ndarray:
    """The energies in some rows of `pixels`, with `missing` for row -1."""
    return np.append(pixels.energy, np.float32(missing))[rows]


def is_one_cloud(islands: np.ndarray, split: float) -> np.ndarray:
    """Whether each 5x5 island is round and, within the noise that `split` allows for, fades from its centre."""
    x, y = island_offsets(5)
    own = np.arange(25)
    inward = np.minimum(islands[:, own - np.sign(x)], islands[:, own - 5 * np.sign(y)])
    fades = (islands <= inward + 2 * split).all(axis=1)
    moments = np.stack([x, y, x * x, y * y, x * y], axis=1)
    mean_x, mean_y, xx, yy, xy = (islands @ moments).T / islands.sum(axis=1)
    excess = np.hypot(xx - mean_x**2 - yy + mean_y**2, 2 * (xy - mean_x * mean_y))
    return fades & (excess <= MAX_VARIANCE_EXCESS)
