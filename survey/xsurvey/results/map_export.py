"""Maps as FITS images, and their bins as a table."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import numpy as np
import xarray as xr
from astropy.io import fits
from astropy.table import Column, Table

from xsurvey.results.fits_output import BLOCK_BYTES, CREATOR, hdu_bytes, opened, plain, primary, provenance, unit_of
from xsurvey.results.maps import COMPANIONS, Maps
from xsurvey.store.output import made_by, staged

FITS_BLOCK_ROWS, ECSV_BLOCK_ROWS = 2**19, 2**15
FITS_INTEGERS = {"int8": "int16", "bool": "uint8", "uint16": "int32"}  # which every reader takes without an offset


def write_fits(maps: Maps, output: Path, overwrite: bool) -> None:
    """One image or block of rows at a time."""
    with opened(output, overwrite) as file:
        file.write(hdu_bytes(primary(maps.result)))
        for name in _in_order(maps, maps.names) if maps.is_image else ():
            file.write(hdu_bytes(_image(maps, name)))
        if maps.count <= FITS_BLOCK_ROWS:
            file.write(hdu_bytes(_table_hdu(maps, slice(0, maps.count))))
        else:
            _write_long_table(file, maps)
        file.write(hdu_bytes(provenance(maps.result)))


def _table_hdu(maps: Maps, rows: slice) -> fits.BinTableHDU:
    table = _bin_table(maps, rows, plain)
    table.rename_columns(table.colnames, [name.upper() for name in table.colnames])
    hdu = fits.table_to_hdu(table, name="BINS")
    _explain_status(maps, hdu.header)
    return hdu


def _write_long_table(file: BinaryIO, maps: Maps) -> None:
    """Without checksums, which would have to be written before the rows."""
    header = _table_hdu(maps, slice(0, 1)).header
    header["NAXIS2"], width = maps.count, header["NAXIS1"]
    file.write(header.tostring().encode())
    for rows in maps.bins.blocks(FITS_BLOCK_ROWS):
        hdu = _table_hdu(maps, rows)
        file.write(hdu_bytes(hdu, checksum=False)[len(hdu.header.tostring()) :][: width * (rows.stop - rows.start)])
    file.write(bytes(-width * maps.count % BLOCK_BYTES))


def write_ecsv(maps: Maps, output: Path, overwrite: bool) -> None:
    meta = {
        "creator": CREATOR,
        "status_bits": {flag.name: flag.bit for flag in maps.flags},
        "provenance": {f"{section}.{name}": _printable(text) for section, name, text in maps.result.provenance()},
    }
    with staged(output, overwrite, made_by(CREATOR)) as path, path.open("w", encoding="utf-8") as file:
        for rows in maps.bins.blocks(ECSV_BLOCK_ROWS):
            table = _bin_table(maps, rows, _printable)
            table.meta = {} if rows.start else meta
            table.write(text := io.StringIO(), format="ascii.ecsv")
            lines = text.getvalue().splitlines(keepends=True)
            file.writelines(lines[-len(table) :] if rows.start else lines)


def _printable(text: str) -> str:
    """Line breaks and bytes that are not text, which a file's name may hold, are written as their escapes."""
    return "".join(character if character.isprintable() else plain(character) for character in text)


def _bin_table(maps: Maps, rows: slice, escaped: Callable[[str], str]) -> Table:
    table, (x, y) = Table({"bin": maps.numbers[rows].astype(np.int32)}), maps.centres(rows)
    if maps.is_image:
        table["x"] = Column(x, unit="pix", description="mean column of its pixels, from 0")
        table["y"] = Column(y, unit="pix", description="mean row of its pixels, from 0")
    if maps.wcs:
        for kind, degrees in zip(maps.wcs.wcs.ctype, maps.wcs.pixel_to_world_values(x, y), strict=True):
            table[kind.split("-")[0].lower()] = Column(degrees, unit="deg")
    if "input" in maps.bins:
        files = np.array([escaped(Path(file["path"]).name) for file in maps.attrs["inputs"]])
        table["file"] = files[maps.bins.part("input", rows)]
    for name in _in_order(maps, [name for name in maps.bins if name != "bin"]):
        variable = maps.bins.part(name, rows)
        table[name] = Column(_portable(variable.values), unit=unit_of(variable), description=_meaning(variable))
    return table


def _in_order(maps: Maps, names: list[str]) -> list[str]:
    """Each parameter with its errors, then the rest, and last the parameters of a background's model."""
    first: list[str] = []
    last: list[str] = []
    for name in maps.parameters:
        (last if maps.is_of_background(name) else first).extend(
            name + end for end in ("", *COMPANIONS) if name + end in names
        )
    return [*first, *sorted(set(names) - {*first, *last}), *last]


def _meaning(variable: xr.DataArray) -> str:
    return ", per ".join(variable.attrs[key] for key in ("long_name", "per") if key in variable.attrs)


def _portable(values: np.ndarray) -> np.ndarray:
    return values.astype(FITS_INTEGERS.get(values.dtype.name, values.dtype), copy=False)


def _image(maps: Maps, name: str) -> fits.ImageHDU:
    variable = maps.whole(name)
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
