"""FITS images that give a value at each pixel, and bin maps among them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from xsurvey.errors import XsurveyError, warn
from xsurvey.spectra import ogip
from xsurvey.spectra.data.physical import IMAGE, PhysicalGrid
from xsurvey.spectra.data.wcs import celestial, sky_axes
from xsurvey.spectra.sky.field import Field
from xsurvey.store.fitsfile import open_fits
from xsurvey.store.keywords import number

if TYPE_CHECKING:
    from astropy.wcs import WCS


@dataclass(frozen=True)
class Image:
    path: Path
    planes: np.ndarray  # (plane, y, x)
    wcs: "WCS | None"
    physical_grid: PhysicalGrid | None

    def at(self, field: Field) -> Iterator[np.ndarray]:
        """Each plane at the pixels' centres; NaN off its edge."""
        height, width = self.planes.shape[1:]

        def flat_places(x: np.ndarray, y: np.ndarray) -> np.ndarray:
            x, y = (np.floor(axis + 0.5 + 1e-6) for axis in self._own_pixels(field, x, y))
            return np.where((x >= 0) & (x < width) & (y >= 0) & (y < height), y * width + x, -1).astype(np.int32)

        if not (inside := (places := field.in_blocks(flat_places)) >= 0).any():
            raise XsurveyError(f"{self.path}: covers none of the map; check its coordinates")
        return (np.where(inside, plane.ravel()[places], np.nan) for plane in self.planes)

    def _own_pixels(self, field: Field, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """By sky coordinates, else by physical ones, else pixel for pixel."""
        from astropy.wcs.utils import pixel_to_pixel

        if self.wcs is not None and field.wcs is not None:
            return pixel_to_pixel(field.wcs, self.wcs, x, y)
        shape = self.planes.shape[1:]
        # A cube that has lost its keywords still goes with an image of its own shape.
        if self.physical_grid and (shape != field.shown.shape or field.physical_grid != IMAGE):
            return self.physical_grid.to_image(*field.physical_grid.from_image(x, y))
        if shape != field.shown.shape:
            raise XsurveyError(
                f"{self.path}: is {shape[1]} by {shape[0]} pixels but the map is {field.shown.shape[1]} by "
                f"{field.shown.shape[0]}; make it on the map's grid, or give both sky coordinates"
            )
        if self.wcs is not None:
            warn(f"{self.path}: the input has no sky coordinates, so it is laid on the map pixel for pixel; check it")
        return x, y


def read_image(path: Path, hdus: Any, has_planes: bool) -> tuple[Image, Any]:
    """Axes of length 1 beyond the two of the map are passed over."""
    hdus = [hdu for hdu in hdus if hdu.is_image and len(hdu.shape) > 1 and 0 not in hdu.shape]
    hdus = [hdu for hdu in hdus if math.prod(hdu.shape[: -3 if has_planes else -2]) == 1]
    if not hdus:
        raise ValueError("it holds no image" if has_planes else "it holds no image of one plane")
    if len(hdus) > 1:
        warn(f"{path}: holds {len(hdus)} images, and the first is used; if another is meant, save it on its own")
    hdu, header = hdus[0], hdus[0].header.copy()  # astropy drops the scaling from a header as it applies it
    if sky_axes(header) not in ([], [1, 2]):
        raise ValueError("its first two axes are not those of the sky")
    scaling, blank = (number(header, "BSCALE", 1.0), number(header, "BZERO", 0.0)), number(header, "BLANK")
    planes = np.array(hdu.data, float).reshape(-1, *hdu.shape[-2:])
    if blank is not None and header["BITPIX"] > 0:  # astropy misses those of unsigned images, and a BLANK of 0
        planes[planes == blank * scaling[0] + scaling[1]] = np.nan
    return Image(path, planes, wcs=celestial(header), physical_grid=PhysicalGrid.of_header(header)), header


def read_bin_map(path: Path) -> Image:
    with open_fits(path) as hdus, ogip.reading(path, "bin map"):
        image, _ = read_image(path, hdus, has_planes=False)
    numbers = image.planes[image.planes >= 0]
    if np.any(numbers >= 2**31) or np.any(numbers % 1):
        raise XsurveyError(f"{path}: holds values that are not bin numbers; use whole numbers, and -1 for no bin")
    return image


def mapped_bins(image: Image, field: Field) -> np.ndarray:
    (numbers,) = image.at(field)
    if not np.any(numbers >= 0):
        raise XsurveyError(f"{image.path}: puts no pixel with data in a bin; number the bins from 0")
    return np.where(numbers >= 0, numbers, -1).astype(np.int32)
