"""Maps as FITS images, and their bins as a table."""

from pathlib import Path

import numpy as np
import xarray as xr
from astropy.io import fits
from astropy.table import Column, Table

from xsurvey.results.fits_output import CREATOR, opened, plain, primary, provenance, unit_of
from xsurvey.results.maps import COMPANIONS, Maps
from xsurvey.store.output import made_by, staged

FITS_INTEGERS = {"int8": "int16", "bool": "uint8", "uint16": "int32"}  # which every reader takes without an offset


def write_fits(maps: Maps, output: Path, overwrite: bool) -> None:
    images = [_image(maps, name) for name in _in_order(maps, list(map(str, maps.data)))] if maps.is_image else []
    table = bin_table(maps)
    if "file" in table.colnames:
        table["file"] = [plain(name) for name in table["file"]]
    table.rename_columns(table.colnames, [name.upper() for name in table.colnames])
    bins = fits.table_to_hdu(table)
    bins.name = "BINS"
    _explain_status(maps, bins.header)
    with opened(output, overwrite) as file:
        fits.HDUList([primary(maps.result), *images, bins, provenance(maps.result)]).writeto(file, checksum=True)


def write_ecsv(maps: Maps, output: Path, overwrite: bool) -> None:
    table = bin_table(maps)
    table.meta = {
        "creator": CREATOR,
        "status_bits": {flag.name: flag.bit for flag in maps.flags},
        "provenance": {f"{section}.{name}": text for section, name, text in maps.result.provenance()},
    }
    with staged(output, overwrite, made_by(CREATOR)) as path, path.open("w", encoding="utf-8") as file:
        table.write(file, format="ascii.ecsv")


def bin_table(maps: Maps) -> Table:
    table, (x, y) = Table({"bin": maps.numbers.astype(np.int32)}), maps.centres
    if maps.is_image:
        table["x"] = Column(x, unit="pix", description="mean column of its pixels, from 0")
        table["y"] = Column(y, unit="pix", description="mean row of its pixels, from 0")
    if maps.wcs:
        for kind, degrees in zip(maps.wcs.wcs.ctype, maps.wcs.pixel_to_world_values(x, y), strict=True):
            table[kind.split("-")[0].lower()] = Column(degrees, unit="deg")
    if "input" in maps.bins:
        table["file"] = np.array([Path(file["path"]).name for file in maps.attrs["inputs"]])[maps.bins["input"]]
    for name in _in_order(maps, [name for name in map(str, maps.bins) if name != "bin"]):
        variable = maps.bins[name]
        table[name] = Column(_portable(variable.values), unit=unit_of(variable), description=_meaning(variable))
    return table


def _in_order(maps: Maps, names: list[str]) -> list[str]:
    """Each parameter with its errors, then the rest."""
    first = [name + end for name in maps.parameters for end in ("", *COMPANIONS) if name + end in names]
    return [*first, *sorted(set(names) - set(first))]


def _meaning(variable: xr.DataArray) -> str:
    return ", per ".join(variable.attrs[key] for key in ("long_name", "per") if key in variable.attrs)


def _portable(values: np.ndarray) -> np.ndarray:
    return values.astype(FITS_INTEGERS.get(values.dtype.name, values.dtype), copy=False)


def _image(maps: Maps, name: str) -> fits.ImageHDU:
    variable = maps.data[name]
    hdu = fits.ImageHDU(_portable(variable.values), maps.wcs and maps.wcs.to_header(), name=name.upper())
    if unit := unit_of(variable):
        hdu.header["BUNIT"] = unit.to_string("fits")
    hdu.header["COMMENT"] = plain(_meaning(variable))
    if name == "status":
        _explain_status(maps, hdu.header)
    return hdu


def _explain_status(maps: Maps, header: fits.Header) -> None:
    for flag in maps.flags:
        header["COMMENT"] = f"STATUS bit of value {flag.bit}: {flag.name}"
