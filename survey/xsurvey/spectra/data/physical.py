"""Physical coordinates: the pixels of the original data, from which an image was cut out and binned."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from xsurvey.store.keywords import number, text


class PhysicalGrid(NamedTuple):
    """IRAF's convention, which DS9 follows: image = `matrix` @ physical + `offset`, both counted from 1."""

    matrix: tuple[tuple[float, float], tuple[float, float]]
    offset: tuple[float, float]

    @classmethod
    def of_steps(cls, first: Any, steps: Any) -> "PhysicalGrid":
        """From the physical x and y of the image's first pixel, and the size of a pixel along each axis."""
        (x, y), (across, up) = first, steps
        return cls(((1 / across, 0.0), (0.0, 1 / up)), (1 - x / across, 1 - y / up))

    @classmethod
    def of_header(cls, header: Mapping[str, Any], axes: tuple[int, int] = (1, 2)) -> "PhysicalGrid | None":
        """For the FITS `axes` that are x and y; None if the header makes no difference between the two kinds."""
        matrix = np.array([[number(header, f"LTM{row}_{column}", np.nan) for column in axes] for row in axes])
        is_turned = np.nan_to_num(matrix[::-1].diagonal()).any()
        matrix = np.where(np.isnan(matrix), 0 if is_turned else np.eye(2), matrix).tolist()
        if not np.linalg.det(matrix):
            raise ValueError("its LTM keywords give a pixel no size")
        grid = cls(tuple(map(tuple, matrix)), tuple(number(header, f"LTV{axis}", 0.0) for axis in axes))  # type: ignore[arg-type]
        if grid == IMAGE and text(header, "WCSNAMEP").upper() == "PHYSICAL":  # as CIAO also writes them
            value, pixel, step = (
                np.array([number(header, f"{key}{axis}P", default) for axis in axes])
                for key, default in (("CRVAL", 0.0), ("CRPIX", 0.0), ("CDELT", 1.0))
            )
            if step.all():
                grid = cls.of_steps((value + (1 - pixel) * step).tolist(), step.tolist())
        return None if grid == IMAGE else grid

    @classmethod
    def of_cube(cls, header: Mapping[str, Any], has_channels_first: bool) -> "PhysicalGrid | None":
        """Keywords for just the first two axes were copied from an image, whatever the cube's own axes are."""
        stated = [axis for axis in (1, 2, 3) if f"LTM{axis}_{axis}" in header or f"LTV{axis}" in header]
        return cls.of_header(header, (2, 3) if has_channels_first and stated != [1, 2] else (1, 2))

    def to_image(self, x: Any, y: Any) -> tuple[Any, Any]:
        """Physical coordinates as pixels counted from 0."""
        (xx, xy), (yx, yy) = self.matrix
        return xx * x + xy * y + self.offset[0] - 1, yx * x + yy * y + self.offset[1] - 1

    def from_image(self, x: Any, y: Any) -> tuple[Any, Any]:
        (xx, xy), (yx, yy) = np.linalg.inv(self.matrix)
        x, y = x + 1 - self.offset[0], y + 1 - self.offset[1]
        return xx * x + xy * y, yx * x + yy * y


IMAGE = PhysicalGrid(((1.0, 0.0), (0.0, 1.0)), (0.0, 0.0))
