"""The pixels that saw the sky, and where they lie on the map."""

import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from xsurvey.spectra.sky.physical import PhysicalGrid
from xsurvey.store.keywords import number, text

if TYPE_CHECKING:
    from astropy.wcs import WCS

    from xsurvey.spectra.sky.efficiency import Sensitivity

MAX_PIXELS = 25_000_000
BLOCK_PIXELS = 2**20
HOLE_COUNTS = 30  # either side of an empty patch, beyond which it is no accident
FRAME_KEYWORDS, FRAMES = ("RADESYS", "RADECSYS"), ("", "ICRS", "FK5", "FK4", "FK4-NO-E")
WCS_NUMBERS = re.compile(r"(CRVAL|CRPIX|CDELT|CROTA)\d|(PC|CD|PV)\d_\d+|L(ON|AT)POLE")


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


def pixel_area(wcs: "WCS | None") -> float | None:
    """In arcmin^2."""
    return None if wcs is None else float(abs(np.linalg.det(wcs.pixel_scale_matrix))) * 3600


def celestial(header: Any) -> "WCS | None":
    """The sky axes of a header, or of its text."""
    if not header:
        return None
    from astropy.io.fits import Header
    from astropy.wcs import WCS, WcsError

    with warnings.catch_warnings(action="ignore"):
        if isinstance(header, str):
            header = Header.fromstring(header, "\n" if "\n" in header else "")
        if not sky_axes(header):
            return None
        try:
            sky = WCS(_for_wcslib(header)).celestial
        except WcsError as error:  # whose earlier lines name a place in wcslib's source
            raise ValueError(f"its sky coordinates are faulty: {str(error).strip().splitlines()[-1]}") from error
    return sky if sky.has_celestial else None


def _for_wcslib(header: Any) -> Any:
    """Without the other axes, which need not be standard. wcslib would take a quoted or missing number as 0 or 1."""
    header, axes = header.copy(), sky_axes(header)
    for key in filter(WCS_NUMBERS.fullmatch, set(header)):
        if (value := number(header, key)) is not None:
            header[key] = value
    if not has_known_frame(header):  # so that EQUINOX decides, as the standard has it
        for key in FRAME_KEYWORDS:
            header.remove(key, ignore_missing=True, remove_all=True)
    for axis in {1, 2, 3, 4} - {*axes}:
        for key in ("CTYPE", "CUNIT", "CDELT"):
            header.remove(f"{key}{axis}", ignore_missing=True, remove_all=True)
    for axis in axes:
        steps = [f"CDELT{axis}", *(f"{key}{axis}_{other}" for key in ("CD", "PC") for other in axes)]
        for keys in ([f"CRVAL{axis}"], [f"CRPIX{axis}"], steps):
            if not any(text(header, key) for key in keys):
                raise ValueError(f"its sky coordinates lack {keys[0]}")
    return header


def has_known_frame(header: Any) -> bool:
    return all(text(header, key).upper() in FRAMES for key in FRAME_KEYWORDS)


def sky_axes(header: Any) -> list[int]:
    """By their FITS numbers."""
    return [axis for axis in (1, 2, 3, 4) if re.match("RA(-|$)|DEC(-|$)|.LON|.LAT", text(header, f"CTYPE{axis}"))]


def wcs_text(wcs: "WCS | None") -> str | None:
    return None if wcs is None else wcs.to_header().tostring(endcard=False, padding=False)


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
