"""Each pixel's share of the ARF's area, from an image or from a table by the angle off axis."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from xsurvey.errors import XsurveyError, warn
from xsurvey.spectra import ogip
from xsurvey.spectra.ogip.headers import axis_values
from xsurvey.spectra.sky.bins.images import Image, read_image
from xsurvey.spectra.sky.field import Field
from xsurvey.store.fitsfile import open_fits
from xsurvey.store.keywords import NO_UNIT, text, unit_factor

MAX_VIGNETTING = 2.0
MAX_KEV = 200  # beyond which energies that state no unit are hardly in keV
ENERGY_COLUMNS = (("ENERGY",), ("ENERG_LO", "ENERG_HI"), ("E_MIN", "E_MAX"))
PERCENT = ("%", "percent")


@dataclass(frozen=True)
class OffAxis:
    """Vignetting by the angle from the pointing."""

    path: Path
    pointing: tuple[float, float]
    angles: np.ndarray  # degrees, rising
    planes: np.ndarray  # (energy, angle)

    def at(self, field: Field) -> Iterator[np.ndarray]:
        from astropy.coordinates import SkyCoord

        if field.wcs is None:
            raise XsurveyError(f"{self.path}: needs the input's sky coordinates, which it lacks; give an image instead")
        wcs, aim = field.wcs, SkyCoord(*self.pointing, unit="deg")
        angles = field.in_blocks(lambda x, y: wcs.pixel_to_world(x, y).separation(aim).deg)
        if angles.max(initial=0) > 1.05 * self.angles[-1]:
            warn(
                f"{self.path}: ends {60 * self.angles[-1]:.3g} arcmin off axis, and its last values are used beyond; "
                "check the unit of THETA, and the input's RA_PNT and DEC_PNT"
            )
        return (np.interp(angles, self.angles, plane) for plane in self.planes)


def read_vignetting(path: Path, pointing: tuple[float, float] | None) -> tuple[np.ndarray, Image | OffAxis]:
    """Rising energies in keV, and a plane for each."""
    vignetting: Image | OffAxis
    with open_fits(path) as hdus, ogip.reading(path, "vignetting map"):
        tables = [hdu for hdu in hdus[1:] if not hdu.is_image]
        if curves := [hdu for hdu in tables if "VIGNET" in ogip.column_names(hdu)]:
            if pointing is None:
                raise XsurveyError(f"{path}: needs the input's RA_PNT and DEC_PNT, which it lacks; give an image")
            if len(curves) > 1:
                warn(f"{path}: holds {len(curves)} tables, and the first is used; if another is meant, save it alone")
            energies, vignetting = _off_axis(path, curves[0], pointing)
            unit = _unit(curves[0], "VIGNET")
        else:
            vignetting, header = read_image(path, hdus, has_planes=True)
            energies, unit = _plane_energies(header, tables, len(vignetting.planes)), text(header, "BUNIT")
        if len(energies) != len(vignetting.planes):
            raise ValueError(f"it has {len(vignetting.planes)} planes for {len(energies)} energies")
        order = np.argsort(energies)
        if not (np.all(np.diff(energies[order]) > 0) and 0 <= energies.min() < energies.max() + 1 < np.inf):
            raise ValueError("its energies are negative, NaN or repeated")
    planes = vignetting.planes[order] / (100 if unit.lower() in PERCENT else 1)
    _check_shares(path, planes, unit)
    return energies[order], replace(vignetting, planes=planes)


def _check_shares(path: Path, planes: np.ndarray, unit: str) -> None:
    if not np.any(np.nan_to_num(planes)):
        raise XsurveyError(f"{path}: holds only 0 or NaN; check that it is the right file")
    low, high = np.nanmin(planes), np.nanmax(planes)
    remedy = "vignetting is a share of the ARF's area; divide it by its value where the ARF was made"
    if low < 0 or high > MAX_VIGNETTING:
        raise XsurveyError(f"{path}: runs from {low:.3g} to {high:.3g}, but {remedy}")
    if unit.lower() not in (*NO_UNIT, *PERCENT) and not 0.9 < high < 1.1:  # a map divided by its peak may keep its unit
        warn(f"{path}: is in {unit} and peaks at {high:.3g}, but {remedy}")


def _off_axis(path: Path, hdu: Any, pointing: tuple[float, float]) -> tuple[np.ndarray, OffAxis]:
    """A row holds the whole grid, as in OGIP's layout, or one energy or one angle of it."""
    if (unit := _unit(hdu, "THETA")).lower() in NO_UNIT:
        raise ValueError("the unit of THETA must be deg or arcmin")
    rows, shares = len(hdu.data), np.array(hdu.data["VIGNET"], float)
    angles = np.array(hdu.data["THETA"], float).reshape(rows, -1) * unit_factor(unit, "deg", "THETA")
    energies = _energy_column(hdu)
    if energies is None and shares.size > angles.size and "PHI" not in ogip.column_names(hdu):
        raise ValueError("it has several values at each THETA, but no ENERGY column, or ENERG_LO and ENERG_HI")
    energies = np.ones((rows, 1)) if energies is None else energies.reshape(rows, -1)
    if not (np.isfinite(angles).all() and np.isfinite(shares).all()) or angles.min() < 0:
        raise ValueError("its THETA or VIGNET holds NaN, or a negative angle")
    if shares.ndim > 2 and shares.shape[-2:] == (energies.shape[1], angles.shape[1]) != shares.shape[:-3:-1]:
        shares = shares.swapaxes(-1, -2)  # its TDIM runs along the angles first
    by_row = shares.reshape(rows, -1, angles.shape[1], energies.shape[1]).mean(axis=1)  # over azimuths
    (every_angle, angle), (every_energy, energy) = (np.unique(each, return_inverse=True) for each in (angles, energies))
    if by_row.size != len(every_angle) * len(every_energy):
        raise ValueError("it does not hold one value for each THETA at each energy")
    planes = np.full((len(every_energy), len(every_angle)), np.nan)
    planes[energy.reshape(rows, 1, -1), angle.reshape(rows, -1, 1)] = by_row
    return every_energy, OffAxis(path, pointing, every_angle, planes)


def _unit(hdu: Any, name: str) -> str:
    return str(hdu.columns[name].unit or "").strip()


def _energy_column(hdu: Any) -> np.ndarray | None:
    for names in ENERGY_COLUMNS:
        if {*names} <= {*ogip.column_names(hdu)}:
            ends = [np.ravel(hdu.data[name]) * unit_factor(_unit(hdu, name), "keV", name) for name in names]
            if not _unit(hdu, names[0]) and np.max(ends) > MAX_KEV:
                raise ValueError(f"its {names[0]} has no unit, and is too large for keV")
            return np.mean(ends, axis=0, dtype=float)
    return None


def _plane_energies(header: Any, tables: list[Any], planes: int) -> np.ndarray:
    if planes == 1:
        return np.ones(1)
    for energies in map(_energy_column, tables):
        if energies is not None:
            return energies
    if (unit := text(header, "CUNIT3")).lower() in NO_UNIT or (values := axis_values(header, 3, planes)) is None:
        raise ValueError("its planes need a table with an ENERGY column, or a third axis in keV")
    return values * unit_factor(unit, "keV", "its third axis")
