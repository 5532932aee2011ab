"""Background templates: counts/s/keV for a unit of area against energy, folded through the RMF but not the ARF."""

from functools import lru_cache
from typing import Any

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.runtime.cache import cached_on_disk
from xsurvey.spectra.response import KEV_PER_UNIT, read_redistribution
from xsurvey.spectra.settings import Span
from xsurvey.store.provenance import InputFile
from xsurvey.store.text_file import read_text

FORM = "give a table of energy (keV) and counts/s/keV/arcmin^2, or of low and high energy and that"


def read_template(file: InputFile, band: Span | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The knots of a piecewise-linear curve."""
    try:
        table = _table(file)
        *edges, density = np.ma.array(list(table.itercols()), float).filled(np.nan)
    except (ValueError, OSError, TypeError) as error:
        raise XsurveyError(
            f"{file.path}: not a table of numbers with decimal points, parted by spaces or commas; {FORM}"
        ) from error
    if "CHANNEL" in map(str.upper, table.colnames):
        raise XsurveyError(f"{file.path}: is a spectrum in channels, not a template; give it as --background")
    if len(edges) not in (1, 2) or len(table) * len(edges) < 2 or not np.isfinite([*edges, density]).all():
        raise XsurveyError(f"{file.path}: needs two or three columns with no gaps; {FORM}")
    order = np.argsort(edges[0], kind="stable")
    energy = np.column_stack(edges)[order].ravel() * KEV_PER_UNIT.get(str(table.columns[0].unit).lower(), 1)
    if density.min() < 0 or np.any(np.diff(energy) < -1e-6 * energy[1:]):
        raise XsurveyError(f"{file.path}: has negative values or overlapping energies; {FORM}")
    if band and not (energy[0] <= 1.01 * band[0] and energy[-1] >= 0.99 * band[1]):
        raise XsurveyError(
            f"{file.path}: covers {energy[0]:g}-{energy[-1]:g} keV, not all of {band[0]:g}-{band[1]:g}; "
            "extend it, check that it is in keV, or narrow --band"
        )
    return np.maximum.accumulate(energy), density[order].repeat(len(edges))


def _table(file: InputFile) -> Any:
    from astropy.table import Table

    if {".fits", ".fit", ".pha", ".pi"} & {suffix.lower() for suffix in file.path.suffixes}:
        return Table.read(file.path, format="fits", hdu=1, unit_parse_strict="silent")
    return Table.read(read_text(file.path).splitlines(), format="ascii")


@lru_cache(maxsize=64)
@cached_on_disk
def template_rates(file: InputFile, rmf: InputFile) -> np.ndarray:
    """Counts/s in each channel for a unit of area."""
    (energy, density), response = read_template(file), read_redistribution(rmf)
    below = np.append(0, np.cumsum(np.diff(energy) * (density[1:] + density[:-1]) / 2))
    ends = response.energy_bins
    knot = (np.searchsorted(energy, ends, "right") - 1).clip(0)
    integral = below[knot] + (ends - energy[knot]) * (density[knot] + np.interp(ends, energy, density)) / 2
    return response.matrix @ np.float32(np.diff(integral)[:, 0])
