"""Bin maps and vignetting: FITS files that give a value at each pixel."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.spectra import ogip
from xsurvey.spectra.response import KEV_PER_UNIT
from xsurvey.spectra.sky.field import Field, celestial
from xsurvey.spectra.sky.physical import IMAGE, PhysicalGrid
from xsurvey.store.fitsfile import open_fits

if TYPE_CHECKING:
    from astropy.wcs import WCS

MAX_VIGNETTING = 2.0
DEGREES_PER_UNIT = {"deg": 1, "degree": 1, "degrees": 1, "arcmin": 1 / 60, "arcsec": 1 / 3600, "rad": 180 / np.pi}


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
        return x, y


def _image(path: Path, hdus: Any, axes: tuple[int, ...]) -> tuple[Image, Any]:
    for hdu in hdus:
        if hdu.is_image and len(hdu.shape) in axes:
            planes, grid = np.array(hdu.data, float, ndmin=3), PhysicalGrid.of_header(hdu.header)
            return Image(path, planes, wcs=celestial(hdu.header), physical_grid=grid), hdu.header
    raise ValueError("it holds no image")


def read_bin_map(path: Path) -> Image:
    with open_fits(path) as hdus, ogip.reading(path, "bin map"):
        image, _ = _image(path, hdus, (2,))
    numbers = image.planes[image.planes >= 0]
    if np.any(numbers >= 2**31) or np.any(numbers % 1):
        raise XsurveyError(f"{path}: holds values that are not bin numbers; use whole numbers, and -1 for no bin")
    return image


def mapped_bins(image: Image, field: Field) -> np.ndarray:
    (numbers,) = image.at(field)
    if not np.any(numbers >= 0):
        raise XsurveyError(f"{image.path}: puts no pixel with data in a bin; number the bins from 0")
    return np.where(numbers >= 0, numbers, -1).astype(np.int32)


@dataclass(frozen=True)
class OffAxis:
    """Vignetting by the angle from the pointing."""

    pointing: tuple[float, float]
    angles: np.ndarray  # degrees, rising
    planes: np.ndarray  # (energy, angle)

    def at(self, field: Field) -> Iterator[np.ndarray]:
        from astropy.coordinates import SkyCoord

        if field.wcs is None:
            raise XsurveyError("the input has no sky coordinates, which a VIGNET table needs; give an image instead")
        wcs, aim = field.wcs, SkyCoord(*self.pointing, unit="deg")
        angles = field.in_blocks(lambda x, y: wcs.pixel_to_world(x, y).separation(aim).deg)
        return (np.interp(angles, self.angles, plane) for plane in self.planes)


def read_vignetting(path: Path, pointing: tuple[float, float] | None) -> tuple[np.ndarray, Image | OffAxis]:
    """Rising energies in keV, and a plane for each."""
    vignetting: Image | OffAxis
    with open_fits(path) as hdus, ogip.reading(path, "vignetting map"):
        tables = [hdu for hdu in hdus[1:] if not hdu.is_image]
        if curves := [hdu for hdu in tables if "VIGNET" in ogip.column_names(hdu)]:
            if pointing is None:
                raise XsurveyError(f"{path}: needs the input's RA_PNT and DEC_PNT, which it lacks; give an image")
            energies, vignetting = _energy_column(curves[0]), _off_axis(curves[0], pointing)
        else:
            vignetting, header = _image(path, hdus, (2, 3))
            energies = _plane_energies(header, tables, len(vignetting.planes))
        if len(energies) != len(vignetting.planes):
            raise ValueError(f"it has {len(vignetting.planes)} planes for {len(energies)} energies")
    if np.any(vignetting.planes < 0) or np.any(vignetting.planes > MAX_VIGNETTING):
        raise XsurveyError(
            f"{path}: runs from {np.nanmin(vignetting.planes):.3g} to {np.nanmax(vignetting.planes):.3g}, but "
            "vignetting is a share of the ARF's area; divide it by its value where the ARF was made"
        )
    order = np.argsort(energies)
    return energies[order], replace(vignetting, planes=vignetting.planes[order])


def _off_axis(hdu: Any, pointing: tuple[float, float]) -> OffAxis:
    unit = str(hdu.columns["THETA"].unit).strip().lower()
    if unit not in DEGREES_PER_UNIT:
        raise ValueError("the unit of THETA must be deg or arcmin")
    angles = np.array(hdu.data["THETA"], float).ravel() * DEGREES_PER_UNIT[unit]
    by_azimuth = np.array(hdu.data["VIGNET"], float).reshape(-1, len(angles), len(_energy_column(hdu)))
    order = np.argsort(angles)
    return OffAxis(pointing, angles[order], by_azimuth.mean(axis=0)[order].T)


def _energy_column(hdu: Any) -> np.ndarray:
    for names in (("ENERGY",), ("ENERG_LO", "ENERG_HI"), ("E_MIN", "E_MAX")):
        if {*names} <= {*ogip.column_names(hdu)}:
            scale = KEV_PER_UNIT.get(str(hdu.columns[names[0]].unit).lower(), 1)
            return np.mean([np.ravel(hdu.data[name]) for name in names], axis=0, dtype=float) * scale
    raise ValueError("it has no ENERGY column")


def _plane_energies(header: Any, tables: list[Any], planes: int) -> np.ndarray:
    if planes == 1:
        return np.ones(1)
    if tables:
        return _energy_column(tables[0])
    if (unit := str(header.get("CUNIT3")).lower()) not in ("ev", "kev") or "LOG" in header.get("CTYPE3", ""):
        raise ValueError("its planes need a table with an ENERGY column, or a linear third axis in keV")
    energies = header["CRVAL3"] + header["CDELT3"] * (np.arange(planes) + 1 - header.get("CRPIX3", 1))
    return energies * KEV_PER_UNIT.get(unit, 1)
