"""The pixels that saw the sky, and where they lie on the map."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from xsurvey.spectra.data.physical import PhysicalGrid

if TYPE_CHECKING:
    from astropy.wcs import WCS

    from xsurvey.spectra.sky.efficiency import Sensitivity

MAX_PIXELS = 25_000_000
BLOCK_PIXELS = 2**20
HOLE_COUNTS = 30  # either side of an empty patch, beyond which it is no accident


@dataclass(frozen=True)
class Field:
    """Arrays have a value for each pixel. A pixel is one of the map's, unless the detector's are not square."""

    shown: np.ndarray  # (y, x): the pixel at each place on the map, or -1
    x: np.ndarray  # on the map, from 0
    y: np.ndarray
    keys: np.ndarray  # what events call it: its number in the detector, or its place on the map; -1 if unknown
    counts: np.ndarray  # in the band
    seconds: np.ndarray
    wcs: "WCS | None"
    is_numbered: bool = False
    area: float = 1.0  # of a pixel, in places on the map
    back_scale: float = np.nan  # of a pixel
    physical: tuple[float, float, float] = (1.0, 1.0, 1.0)  # DS9's coordinates at the map's first place, and the step
    stated_grid: PhysicalGrid | None = None  # in place of those, from a cube's header
    sensitivity: "Sensitivity | None" = None  # of filtered events; it takes the place of `back_scale`

    @property
    def physical_grid(self) -> PhysicalGrid:
        x, y, step = self.physical
        return self.stated_grid or PhysicalGrid.of_steps((x, y), (step, step))

    @classmethod
    def of_grid(cls, inside: np.ndarray, counts: np.ndarray, seconds: np.ndarray | float, **others: Any) -> "Field":
        keys = np.flatnonzero(inside).astype(np.int32)
        y, x = np.divmod(keys, inside.shape[1])
        shown = np.full(inside.shape, -1, np.int32)
        shown[inside] = np.arange(len(x), dtype=np.int32)
        return cls(shown, x, y, keys, counts[inside], np.broadcast_to(seconds, inside.shape)[inside], **others)

    def only(self, kept: np.ndarray) -> "Field":
        if kept.all():
            return self
        arrays = {name: getattr(self, name)[kept] for name in ("x", "y", "keys", "counts", "seconds")}
        return replace(self, shown=self.painted(np.where(kept, np.cumsum(kept, dtype=np.int32) - 1, -1), -1), **arrays)

    def in_blocks(self, function: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        """A function of the pixels' x and y, which may take much memory for each."""
        blocks = (slice(start, start + BLOCK_PIXELS) for start in range(0, len(self.x) or 1, BLOCK_PIXELS))
        return np.concatenate([function(self.x[block], self.y[block]) for block in blocks])

    def painted(self, values: np.ndarray, missing: float) -> np.ndarray:
        return np.append(values, values.dtype.type(missing))[self.shown]


def footprint(counts: np.ndarray) -> np.ndarray:
    """Where the detector looked: the outline of the counts, less patches too empty for chance."""
    return (counts > 0) | (_outline(counts > 0) & ~_holes(counts))


def _outline(lit: np.ndarray) -> np.ndarray:
    """The convex hull."""
    from scipy.spatial import ConvexHull, QhullError

    rows = np.flatnonzero(lit.any(axis=1))
    ends = lit[rows].argmax(axis=1), lit.shape[1] - 1 - lit[rows, ::-1].argmax(axis=1)
    try:
        sides = ConvexHull(np.column_stack([np.concatenate(ends), np.tile(rows, 2)])).equations
    except (QhullError, ValueError):  # all in a line
        return lit
    across, up, offset = sides[np.abs(sides[:, 0]) > 1e-12].T
    y, x = np.ogrid[: lit.shape[0], : lit.shape[1]]
    crossings = -(up * y + offset) / across
    left, right = crossings[:, across < 0].max(axis=1, keepdims=True), crossings[:, across > 0].min(axis=1)[:, None]
    return (y >= rows[0]) & (y <= rows[-1]) & (x >= left - 1e-6) & (x <= right + 1e-6)


def _holes(counts: np.ndarray) -> np.ndarray:
    """Empty squares, of any size, between two bright ones: dead pixels, gaps between chips, sources cut out."""
    holes = np.zeros(counts.shape, bool)
    sums = np.pad(counts.cumsum(axis=0).cumsum(axis=1), (1, 0))
    for side in sorted({round(1.4**power) for power in range(24)}):
        if 3 * side > min(counts.shape):
            break
        step = max(side // 8, 1)  # large squares need not be tried at every pixel
        corners, reach = sums[::step, ::step], side // step
        squares = corners[reach:, reach:] - corners[reach:, :-reach] - corners[:-reach, reach:]
        squares += corners[:-reach, :-reach]
        if (found := (squares == 0) & _is_flanked(squares >= HOLE_COUNTS, reach)).any():
            covered = _spread(found, reach).repeat(step, axis=0).repeat(step, axis=1)
            holes[: covered.shape[0], : covered.shape[1]] |= covered
    return holes


def _is_flanked(bright: np.ndarray, reach: int) -> np.ndarray:
    padded, (height, width) = np.pad(bright, reach), bright.shape

    def neighbour(up: int, across: int) -> np.ndarray:
        return padded[(1 + up) * reach :, (1 + across) * reach :][:height, :width]

    return np.any([neighbour(y, x) & neighbour(-y, -x) for y, x in ((0, 1), (1, 0), (1, 1), (1, -1))], axis=0)


def _spread(corners: np.ndarray, side: int) -> np.ndarray:
    """The squares that have these lower left corners."""
    from scipy.ndimage import maximum_filter

    return maximum_filter(np.pad(corners, (0, side - 1)), side, mode="constant", origin=(side - 1) // 2)
