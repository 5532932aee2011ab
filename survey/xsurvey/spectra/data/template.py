"""Background templates: detected counts/s/keV/arcmin^2 against energy, spread by the RMF but not scaled by it."""

import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.runtime.cache import cached_on_disk
from xsurvey.spectra import ogip
from xsurvey.spectra.band import Band, Flaw, report_flaws
from xsurvey.spectra.ogip.response import read_redistribution
from xsurvey.store.fitsfile import is_fits, open_fits
from xsurvey.store.keywords import unit_factor
from xsurvey.store.provenance import InputFile
from xsurvey.store.text_file import read_text
from xsurvey.store.text_table import numeric_columns

TEMPLATE_UNIT = "ct/(s keV arcmin2)"
FORM = "give a table of energy (keV) and counts/s/keV/arcmin^2, or of low and high energy and that"
MAX_ENERGY = 1000.0  # keV; a table that goes further is in eV
_ENERGY = re.compile(r"(?i)e|(e_|en|energ[a-z]*[_ ]?|e)(lo|hi|low|high|min|max)?([_ ]?k?ev)?|lo|hi|low|high|k?ev")
_TITLES = (  # a name and a unit
    r"(?i)([^\[(]*?)[\s_]*(?<![a-z])(c(?:(?:ou)?n?ts?)?/.+)",  # "counts/s/keV/deg2"
    r"(.*?)\s*[\[(](.+)[\])]",  # "Energy (eV)", "E [keV]"
    r"(?i)(?:(e[a-z_]*)[_ /])?(k?ev)",  # "energy_eV", "eV"
)
_NOT_THE_RATE = re.compile(r"(?i).*(err|sigma|unc|std|width|index|unnamed).*|row|id")


class Template(NamedTuple):
    """The knots of a piecewise-linear curve."""

    energy: np.ndarray
    density: np.ndarray
    flaws: list[Flaw]


class _Column(NamedTuple):
    name: str
    unit: str | None
    values: np.ndarray


def read_template(file: InputFile) -> Template:
    try:
        *edges, rate = _chosen(_columns(file))
        energy = np.column_stack([edge.values * unit_factor(edge.unit, "keV", edge.name) for edge in edges])
        density = rate.values * _density_factor(rate)
        if energy.size < 2 or not np.isfinite(energy).all():
            raise ValueError("it needs at least two energies, with no gaps")
        order = np.argsort(energy[:, 0], kind="stable")
        energy, density = energy[order].ravel(), density[order].repeat(len(edges))
        if np.any(np.diff(energy) < -1e-6 * energy[1:]) or energy[0] < 0:
            raise ValueError("its energies overlap, or are negative")
        if energy[-1] > MAX_ENERGY:
            raise ValueError(f"it runs to {energy[-1]:g}, so check that it is in keV")
    except ValueError as error:
        raise XsurveyError(f"{file.path}: not a usable template ({error}); {FORM}") from error
    energy, bad = np.maximum.accumulate(energy), ~(np.isfinite(density) & (density >= 0))
    around = np.column_stack([np.append(energy[0], energy[:-1]), np.append(energy[1:], energy[-1])])
    message = f"{file.path}: has missing or negative values at {{where}}; fill them in, or narrow --band"
    return Template(energy, np.where(bad, 0, density), [Flaw(message, around[bad], is_fatal=True)])


def check_template(file: InputFile, band: Band) -> None:
    energy, _, flaws = read_template(file)
    if energy[0] > 1.01 * band.span[0] or energy[-1] < 0.99 * band.span[1]:
        raise XsurveyError(
            f"{file.path}: covers {energy[0]:g}-{energy[-1]:g} keV, not all of {band}; "
            "extend it, check that it is in keV, or narrow --band"
        )
    report_flaws(flaws, band)


def _columns(file: InputFile) -> list[_Column]:
    """Those that hold numbers."""
    if is_fits(file.path):
        with open_fits(file.path) as hdus, ogip.reading(file.path, "template"):
            table = next((hdu for hdu in hdus if not hdu.is_image), None)
            found = [(column, table.data[column.name]) for column in table.columns] if table else []
            return [_Column(c.name, c.unit, np.array(v, float).ravel()) for c, v in found if v.dtype.kind in "iuf"]
    if (text := read_text(file.path)).startswith("# %ECSV"):
        from astropy.table import Table

        numeric = [column for column in Table.read(text, format="ascii.ecsv").itercols() if column.dtype.kind in "iuf"]
        return [_Column(c.name, c.unit and str(c.unit), np.ma.array(c, float).filled(np.nan)) for c in numeric]
    return [_Column(*_name_and_unit(title), values) for title, values in numeric_columns(text)]


def _name_and_unit(title: str) -> tuple[str, str | None]:
    parts = next(filter(None, (re.fullmatch(form, title) for form in _TITLES)), None)
    return (parts[1] or title, parts[2]) if parts else (title, None)


def _chosen(columns: list[_Column]) -> list[_Column]:
    """One or two energies and then the rate: by their names where those tell, else by position."""
    if "CHANNEL" in (column.name.upper() for column in columns):
        raise ValueError("it is a spectrum in channels, so give it as --background")
    named = [column for column in columns if not _NOT_THE_RATE.fullmatch(column.name)]
    if sum(bool(column.name) for column in named) > 1:  # so that a nameless one is a spreadsheet's row numbers
        named = [column for column in named if column.name]
    energies = [column for column in named if _ENERGY.fullmatch(column.name)]
    rates = [column for column in named if not _ENERGY.fullmatch(column.name)]
    if len(energies) in (1, 2) and len(rates) == 1:
        return sorted(energies, key=lambda column: np.nansum(column.values)) + rates
    if energies and not rates:
        raise ValueError("it has energies but no rates")
    if len(named) not in (2, 3) or (energies and len(rates) > 1 and len(named) == 3):
        raise ValueError(f"it has {len(named)} columns of numbers, and their names do not tell which to use")
    return named


def _density_factor(rate: _Column) -> float:
    unit = rate.unit if rate.unit and re.search("(?i)c(ou)?n?ts?|^c/", str(rate.unit)) else None
    return unit_factor(rate.unit, TEMPLATE_UNIT if unit else "1/(s keV arcmin2)", rate.name)


@lru_cache(maxsize=64)
@cached_on_disk
def template_rates(file: InputFile, rmf: InputFile, keeps_efficiency: bool) -> np.ndarray:
    """Counts/s in each channel for 1 arcmin^2."""
    (energy, density, _), response = read_template(file), read_redistribution(rmf, keeps_efficiency)
    below = np.append(0, np.cumsum(np.diff(energy) * (density[1:] + density[:-1]) / 2))
    ends = response.energy_bins
    knot = (np.searchsorted(energy, ends, "right") - 1).clip(0)
    integral = below[knot] + (ends - energy[knot]) * (density[knot] + np.interp(ends, energy, density)) / 2
    return response.matrix @ np.float32(np.diff(integral)[:, 0])
