"""Positions and lengths as region files give them, and where they fall on a map."""

from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from xsurvey.spectra.sky.field import Field

if TYPE_CHECKING:
    from astropy.wcs import WCS

IMAGE, PHYSICAL, DEGREES = "image", "physical", "deg"
DETECTOR, SKY_PIXELS = "detector", "X,Y"  # physical coordinates that say which columns they are
EQUATORIAL = "wcs"  # in the input's own frame
SKY_FRAMES = {  # DS9's names, and astropy's
    EQUATORIAL: "fk5",
    "icrs": "icrs",
    "fk5": "fk5",
    "j2000": "fk5",
    "fk4": "fk4",
    "b1950": "fk4",
    "galactic": "galactic",
    "ecliptic": "barycentricmeanecliptic",
}
STEP_DEGREES = 1e-3  # over which the sky's axes are measured on the map


class Position(NamedTuple):
    x: float
    y: float
    frame: "str | WCS"  # a name, or the pixels of a region table's own projection


class Length(NamedTuple):
    value: float
    unit: str  # IMAGE, PHYSICAL or DEGREES


def unit_of(frame: "str | WCS") -> str:
    """That of a bare number."""
    return DEGREES if frame in SKY_FRAMES else IMAGE if frame == IMAGE else PHYSICAL


class Placer:
    """Puts positions on one field's map, whose pixels count from 0. Raises `ValueError` where it cannot."""

    def __init__(self, field: Field) -> None:
        self._field = field
        self.local_frame = cache(self._local_frame)  # the rings and sectors of a shape share their centre

    def points(self, positions: tuple[Position, ...]) -> np.ndarray:
        """(position, 2); NaN on the far side of the sky."""
        x, y, frames = zip(*positions, strict=True)
        if len(set(frames)) > 1:
            raise ValueError("mixes two kinds of coordinates; give all its points in one")
        return np.column_stack(self._on_map(np.array(x), np.array(y), frames[0]))

    def _local_frame(self, centre: Position) -> tuple[np.ndarray, np.ndarray]:
        """The centre, and as columns a unit along each of its frame's axes. On the sky they are west and north."""
        if centre.frame in SKY_FRAMES:
            from astropy.coordinates import offset_by

            start, step = np.radians([centre.x, centre.y]), STEP_DEGREES
            x, y = (angle.degree for angle in offset_by(*start, np.radians([270, 0, 90, 180]), np.radians(step)))
        else:
            x, y, step = centre.x + np.array([1, 0, -1, 0]), centre.y + np.array([0, 1, 0, -1]), 1
        points = np.array(self._on_map(np.append(x, centre.x), np.append(y, centre.y), centre.frame))
        return points[:, 4], (points[:, :2] - points[:, 2:4]) / (2 * step)

    def size(self, length: Length, centre: Position) -> float:
        """In units of the centre's frame."""
        if length.unit == unit_of(centre.frame):
            return length.value
        if length.unit == DEGREES:
            pixels = 1 / _side(self._wcs().pixel_scale_matrix)
        else:
            pixels = 1.0 if length.unit == IMAGE else _side(self._field.physical_grid.matrix)
        return length.value * pixels / _side(self.local_frame(centre)[1])

    def _on_map(self, x: np.ndarray, y: np.ndarray, frame: "str | WCS") -> tuple[np.ndarray, np.ndarray]:
        field = self._field
        if frame == IMAGE:
            return x - 1, y - 1
        if frame in SKY_FRAMES:
            from astropy.coordinates import SkyCoord
            from astropy.wcs.utils import wcs_to_celestial_frame

            wcs = self._wcs()
            is_own = frame == EQUATORIAL and wcs.wcs.lngtyp == "RA"
            system = wcs_to_celestial_frame(wcs) if is_own else SKY_FRAMES[frame]
            return wcs.world_to_pixel(SkyCoord(x, y, unit="deg", frame=system))
        if not isinstance(frame, str) and field.wcs is not None:
            return field.wcs.world_to_pixel(frame.pixel_to_world(x - 1, y - 1))
        if frame == DETECTOR and not field.is_numbered:
            raise ValueError("is in detector coordinates, but the map is not; save it in sky or physical ones")
        if frame == SKY_PIXELS and field.is_numbered:
            raise ValueError("is in X and Y, but the map is of detector pixels; give it in sky or detector coordinates")
        return field.physical_grid.to_image(x, y)

    def _wcs(self) -> "WCS":
        if self._field.wcs is None:
            raise ValueError("the input has no sky coordinates; save the regions in image ones")
        return self._field.wcs


def _side(matrix: Any) -> float:
    return float(np.sqrt(abs(np.linalg.det(matrix))))
