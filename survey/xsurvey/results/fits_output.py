"""What every exported FITS file shares."""

import gzip
import io
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import xarray as xr
from astropy import units
from astropy.io import fits

from xsurvey.results.stores import Result
from xsurvey.store.keywords import plain
from xsurvey.store.output import made_by, staged
from xsurvey.store.provenance import software_versions

CREATOR = "xsurvey export"
BLOCK_BYTES = 2880
CARD_TEXT_WIDTH = 68
PROVENANCE_WIDTH = 400  # a longer text runs on in further rows


def header_text(text: object) -> str:
    """Astropy may split a quote between the cards of a long value, and readers drop a last ampersand."""
    escaped = plain(text)
    if len(escaped) + escaped.count("'") <= CARD_TEXT_WIDTH:
        return escaped
    return escaped.replace("'", r"\x27").replace("&", r"\x26")


def unit_of(variable: xr.DataArray) -> units.UnitBase | None:
    text = variable.attrs.get("units", "1")
    unit = units.Unit(text, parse_strict="silent")
    return None if text == "1" or isinstance(unit, units.UnrecognizedUnit) else unit


def observed(result: Result) -> dict[str, Any]:
    keywords = result.data.attrs.get("observation", {})
    return {key: header_text(value) if isinstance(value, str) else value for key, value in keywords.items()}


def primary(result: Result) -> fits.PrimaryHDU:
    hdu = fits.PrimaryHDU()
    hdu.header.update(
        CREATOR=f"{CREATOR} {software_versions()['xsurvey']}",
        DATE=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S"),
        LONGSTRN="OGIP 1.0",
        STORE=header_text(result.path.name),
        **observed(result),
    )
    return hdu


def provenance(result: Result) -> fits.BinTableHDU:
    rows = [
        (plain(f"{section}.{name}"), text[start : start + PROVENANCE_WIDTH])
        for section, name, value in result.provenance()
        for text in [plain(value)]
        for start in range(0, max(len(text), 1), PROVENANCE_WIDTH)
    ]
    columns = zip(("NAME", "VALUE"), zip(*rows, strict=True), strict=True)
    described = [fits.Column(name, f"{max(map(len, texts))}A", array=texts) for name, texts in columns]
    return fits.BinTableHDU.from_columns(described, name="PROVENANCE")


def hdu_bytes(hdu: Any, checksum: bool = True) -> memoryview:
    """As it stands in a file. Astropy writes an extension only after a primary HDU, whose one block is cut off."""
    before = [] if isinstance(hdu, fits.PrimaryHDU) else [fits.PrimaryHDU()]
    fits.HDUList([*before, hdu]).writeto(buffer := io.BytesIO(), checksum=checksum)
    return buffer.getbuffer()[BLOCK_BYTES * len(before) :]


@contextmanager
def opened(output: Path, overwrite: bool) -> Iterator[Any]:
    """A binary file that becomes `output`, gzipped if that is named so."""
    with staged(output, overwrite, made_by(CREATOR)) as path, path.open("wb") as file:
        if output.suffix.lower() == ".gz":
            with gzip.GzipFile(output.stem, "wb", 1, file) as packed:
                yield packed
        else:
            yield file
