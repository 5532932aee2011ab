"""OGIP table models (OGIP/92-009): spectra on a grid of parameters, which XSPEC reads as atable or mtable."""

import math
import tempfile
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.spectra import ogip
from xsurvey.store import keywords
from xsurvey.store.fitsfile import FitsArray, open_fits, open_plain_fits, uncompressed
from xsurvey.store.provenance import InputFile

KIND = "table model"
MAX_INTERPOLATED = 10  # a spectrum mixes 2 ** this many rows
MAX_BYTES = 1000 * 1024**2  # of the spectra in the energy bins that are read
READ_BYTES = 64 * 1024**2
GAP_TOLERANCE = 0.01  # of a bin's width, beyond what float32 rounds


class TableParameter(NamedTuple):
    name: str
    unit: str
    initial: float
    is_frozen: bool
    hard_limits: tuple[float, float]
    soft_limits: tuple[float, float]
    is_logarithmic: bool
    nodes: np.ndarray  # empty for an additional parameter


class TableModel(NamedTuple):
    """All but the spectra."""

    name: str
    is_additive: bool | None  # None if the file does not say
    interpolated: tuple[TableParameter, ...]
    additional: tuple[TableParameter, ...]  # each multiplies a spectrum of its own
    has_energy_scale: bool
    has_redshift: bool
    edges: np.ndarray  # keV
    beyond: tuple[float, float]  # a multiplicative table's factor below and above its energies

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(parameter.nodes) for parameter in self.interpolated)

    @property
    def columns(self) -> list[str]:
        return ["INTPSPEC", *(f"ADDSP{number:03}" for number in range(1, len(self.additional) + 1))]


@lru_cache(maxsize=16)
def read_table_model(file: InputFile) -> TableModel:
    with open_fits(file.path) as hdus, ogip.reading(file.path, KIND):
        header, (listed, energies, spectra) = hdus[0].header, _extensions(hdus)
        if keywords.number(header, "NXFLTEXP", 1) > 1:
            raise XsurveyError(
                f"{file.path}: holds several spectra for each grid point (NXFLTEXP), as polarisation tables do; "
                "save the one that you want as a table of its own"
            )
        interpolated, additional = _parameters(listed)
        table = TableModel(
            name=keywords.text(header, "MODLNAME"),
            is_additive=keywords.logical(header, "ADDMODEL"),
            interpolated=interpolated,
            additional=additional,
            has_energy_scale=bool(keywords.logical(header, "ESCALE")),
            has_redshift=bool(keywords.logical(header, "REDSHIFT")),
            edges=_edges(energies),
            beyond=(keywords.number(header, "LOELIMIT", 1.0), keywords.number(header, "HIELIMIT", 1.0)),
        )
        _check_spectra(table, spectra, file.path)
    if len(interpolated) > MAX_INTERPOLATED:
        raise XsurveyError(
            f"{file.path}: has {len(interpolated)} interpolated parameters, over the limit of {MAX_INTERPOLATED}; "
            "make a table with fewer"
        )
    return table


def read_spectra(file: InputFile, bins: slice) -> np.ndarray:
    """(grid point, column, energy bin), in the order of `TableModel.shape` and `TableModel.columns`."""
    table = read_table_model(file)
    shape = math.prod(table.shape), len(table.columns), len(table.edges[:-1][bins])
    if (size := 4 * math.prod(shape)) > MAX_BYTES:
        raise XsurveyError(
            f"{file.path}: its spectra would take {size >> 20} MB, over the limit of {MAX_BYTES >> 20}; "
            "narrow the band or the range of its redshift, or make a table with fewer grid points"
        )
    spectra, rows = np.empty(shape, np.float32), max(READ_BYTES // (8 * len(table.edges)), 1)
    with tempfile.TemporaryDirectory() as scratch, ogip.reading(file.path, KIND):
        with open_plain_fits(plain := uncompressed(file.path, Path(scratch)), file.path) as hdus:
            hdu = _extensions(hdus)[-1]
            points, *columns = (FitsArray.of_column(plain, hdu, name) for name in ("PARAMVAL", *table.columns))
        _check_order(table, points[:])
        for first in range(0, len(spectra), rows):
            part = slice(first, first + rows)
            spectra[part] = np.stack([column[part, bins] for column in columns], axis=1)
            if not np.isfinite(spectra[part]).all():
                raise ValueError("its spectra hold NaN or infinity")
    return spectra


def _extensions(hdus: Any) -> list[Any]:
    found = {name: ogip.tables(hdus, name) for name in ("PARAMETERS", "ENERGIES", "SPECTRA")}
    if missing := [name for name, tables in found.items() if not tables]:
        raise ValueError(f"it has no {missing[0]} extension")
    return [tables[0] for tables in found.values()]


def _parameters(hdu: Any) -> tuple[tuple[TableParameter, ...], tuple[TableParameter, ...]]:
    interpolated, additional = (int(keywords.number(hdu.header, key, 0)) for key in ("NINTPARM", "NADDPARM"))
    if interpolated < 1 or additional < 0 or interpolated + additional != len(hdu.data):
        raise ValueError(f"NINTPARM is {interpolated} and NADDPARM {additional}, but it lists {len(hdu.data)}")
    parameters = tuple(_parameter(hdu, row, row < interpolated) for row in range(len(hdu.data)))
    return parameters[:interpolated], parameters[interpolated:]


def _parameter(hdu: Any, row: int, is_interpolated: bool) -> TableParameter:
    def numbers(column: str) -> np.ndarray:
        """As they were written: 0.1, and not the nearest float32."""
        return np.array([float(str(each)) for each in np.ravel(ogip.numeric(hdu, column)[row])])

    name, nodes = str(hdu.data["NAME"][row]).strip(), np.zeros(0)
    settings = [numbers(column).item() for column in ("INITIAL", "DELTA", "MINIMUM", "MAXIMUM", "BOTTOM", "TOP")]
    initial, delta, least, most, bottom, top = settings
    if not np.isfinite(settings).all() or least > most:
        raise ValueError(f"the limits of {name} are NaN, or the wrong way round")
    is_logarithmic = is_interpolated and numbers("METHOD").item() == 1
    if is_interpolated:
        nodes = numbers("VALUE")[: (count := int(numbers("NUMBVALS").item()))]
        if not 0 < count == len(nodes) or not np.isfinite(nodes).all() or (np.diff(nodes) <= 0).any():
            raise ValueError(f"{name} does not have NUMBVALS rising values")
        if is_logarithmic and nodes[-1] <= 0:
            raise ValueError(f"{name} is logarithmic, but has no positive value")
        if most < nodes[0] or least > nodes[-1]:
            raise ValueError(f"the limits of {name} lie outside its values")
    unit = str(hdu.data["UNITS"][row]).strip() if "UNITS" in ogip.column_names(hdu) else ""
    return TableParameter(name, unit, initial, delta < 0, (least, most), (bottom, top), is_logarithmic, nodes)


def _edges(hdu: Any) -> np.ndarray:
    low, high = ogip.energy_bins(hdu, "ENERG_LO", "ENERG_HI").T
    allowed = GAP_TOLERANCE * (high - low)[1:] + 1e-4 * low[1:]  # many tables were written from rounded text
    if (np.diff(low) < 0).any() or (np.abs(low[1:] - high[:-1]) > allowed).any() or high[-1] <= low[0]:
        raise ValueError("its energy bins do not rise, each from the end of the last")
    return np.append(low, high[-1])


def _check_spectra(table: TableModel, hdu: Any, path: Path) -> None:
    if (rows := hdu.header["NAXIS2"]) != math.prod(table.shape):
        raise ValueError(f"it has {rows} spectra for {math.prod(table.shape)} grid points")
    widths = {"PARAMVAL": len(table.shape)} | dict.fromkeys(table.columns, len(table.edges) - 1)
    for name, width in widths.items():
        if name not in ogip.column_names(hdu):
            raise ValueError(f"it has no {name} column")
        column = FitsArray.of_column(path, hdu, name)
        if hdu.columns[name].format.format not in "ED" or column.shape[1] != width:
            raise ValueError(f"{name} does not hold {width} real numbers in each row")


def _check_order(table: TableModel, points: np.ndarray) -> None:
    """XSPEC takes the last parameter to change fastest, whatever PARAMVAL says."""
    places = np.indices(table.shape).reshape(len(table.shape), -1)
    for parameter, values, expected in zip(table.interpolated, points.T, places, strict=True):
        if (np.searchsorted((parameter.nodes[1:] + parameter.nodes[:-1]) / 2, values) != expected).any():
            raise ValueError(f"PARAMVAL does not follow the grid of {parameter.name}, with the last changing fastest")
