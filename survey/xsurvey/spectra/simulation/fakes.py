"""Writes simulated spectra, a batch at a time, as PHA files and cubes with their truth."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from xsurvey.errors import XsurveyError
from xsurvey.runtime.partitions import extent, tiles, whole
from xsurvey.spectra.fitting.variables import parameter_variables
from xsurvey.spectra.instrument.channels import Channels, read_channels
from xsurvey.spectra.instrument.ogip_files import labelled, spectrum_keywords
from xsurvey.spectra.models.spec import ModelSpec
from xsurvey.spectra.ogip.response import ResponseFiles
from xsurvey.store import zarr_store
from xsurvey.store.zarr_store import Variable

KIND = "simulated spectra"
CREATOR = "xsurvey spectra simulate"
CHUNK_PIXELS = 256


@dataclass(frozen=True)
class Fake:
    response: ResponseFiles
    model: ModelSpec
    exposure: float
    truth: np.ndarray  # (spectrum, coordinate) or (y, x, coordinate)
    output: Path
    wcs: str | None = None

    def keywords(self) -> dict[str, Any]:
        files = {"RESPFILE": self.response.rmf, "ANCRFILE": self.response.arf}
        links = {key: _link(file.path, self.output.parent) if file else "none" for key, file in files.items()}
        return {"EXPOSURE": self.exposure, **links, "NH": self.model.start_of("nh", 0), "ABUND": self.model.abund}


def _link(target: Path, folder: Path) -> str:
    """Relative where the two can be moved together."""
    target = target.parent.resolve() / target.name
    return os.fspath(target.relative_to(folder) if target.is_relative_to(folder) else target)


def is_fake(path: Path) -> bool:
    if path.is_dir():
        return zarr_store.is_store(path, KIND)
    with path.open("rb") as file:
        return CREATOR.encode() in file.read(2880)


def write(path: Path, fake: Fake, batches: Iterator[np.ndarray], dtype: str) -> None:
    is_cube, suffix = fake.truth.ndim == 3, fake.output.suffix.lower()
    if suffix == ".gz" or (suffix == ".zarr" and not is_cube):
        raise XsurveyError(f"{fake.output}: name a .pha or .fits file, or give --shape for a .zarr cube")
    channels = read_channels(fake.response)
    if suffix == ".zarr":
        return _write_zarr(path, fake, len(channels.numbers), batches, dtype)
    (_write_fits_cube if is_cube else _write_pha)(path, fake, channels, batches, dtype)
    columns = zip(parameter_variables(fake.model).items(), fake.truth.reshape(-1, len(fake.model.names)).T, strict=True)
    truth = [
        fits.Column(name, "D", each.units if each.units != "1" else None, array=values)
        for (name, each), values in columns
    ]
    hdu = fits.BinTableHDU.from_columns(truth, name="TRUTH")
    return fits.append(path, hdu.data, hdu.header, verify=False)


def _write_zarr(path: Path, fake: Fake, channels: int, batches: Iterator[np.ndarray], dtype: str) -> None:
    height, width, _ = fake.truth.shape
    attributes = {key.lower(): value for key, value in fake.keywords().items()}
    sizes, chunk = {"y": height, "x": width}, (max(CHUNK_PIXELS // width, 1), min(width, CHUNK_PIXELS))
    zarr_store.add_variables(path, parameter_variables(fake.model), sizes, (height, width))
    zarr_store.write_region(path, np.s_[:, :], dict(zip(fake.model.names, np.moveaxis(fake.truth, 2, 0), strict=True)))
    counts = {"counts": Variable("counts", "count", dtype)}
    zarr_store.add_variables(path, counts, sizes | {"channel": channels}, (*chunk, channels))
    spectra = chain.from_iterable(batches)
    for box in tiles(whole((height, width)), chunk):
        values = np.array(list(islice(spectra, math.prod(extent(box))))).reshape(*extent(box), channels)
        zarr_store.write_region(path, box, {"counts": values})
    next(spectra, None)  # lets the last batch report its progress
    zarr_store.finish_store(path, KIND, attributes | ({"wcs": fake.wcs} if fake.wcs else {}))


def _cards(fake: Fake, channels: Channels) -> dict[str, Any]:
    """FITS headers are ASCII, so a response with any other name has to be given again when mapping."""
    cards = {
        key: value if str(value).isascii() and str(value).isprintable() else "none"
        for key, value in fake.keywords().items()
    }
    return {"CREATOR": CREATOR, **labelled(channels.labels), **cards}


def _stream(path: Path, headers: list[fits.Header], blocks: Iterator[np.ndarray]) -> None:
    with path.open("wb") as file:
        file.writelines(header.tostring().encode() for header in headers)
        file.writelines(block.astype(block.dtype.newbyteorder(">")).tobytes() for block in blocks)
        file.write(bytes(-file.tell() % 2880))


def _write_fits_cube(path: Path, fake: Fake, channels: Channels, batches: Iterator[np.ndarray], dtype: str) -> None:
    header = fits.PrimaryHDU(np.zeros((1, 1, 1), dtype)).header
    height, width, _ = fake.truth.shape
    header.update(_cards(fake, channels), NAXIS1=len(channels.numbers), NAXIS2=width, NAXIS3=height, BUNIT="count")
    _stream(path, [header], batches)


def _write_pha(path: Path, fake: Fake, channels: Channels, batches: Iterator[np.ndarray], dtype: str) -> None:
    numbers, spectra = channels.numbers, len(fake.truth)
    length = len(numbers) if spectra > 1 else ()
    fields = [("SPEC_NUM", "int32")] * (spectra > 1) + [("CHANNEL", "int32", length), ("COUNTS", dtype, length)]
    header = fits.BinTableHDU(np.zeros(1, fields), name="SPECTRUM").header
    header.update(
        spectrum_keywords(numbers, len(fields) - 1) | _cards(fake, channels), AREASCAL=1.0, BACKSCAL=1.0, QUALITY=0
    )
    header.update({"NAXIS2": spectra, "HDUCLAS4": "TYPE:II"} if spectra > 1 else {"NAXIS2": len(numbers)})

    def rows() -> Iterator[np.ndarray]:
        done = 0
        for counts in batches:
            table = np.zeros(len(counts) if spectra > 1 else len(numbers), fields)
            table["CHANNEL"], table["COUNTS"] = numbers, counts
            if spectra > 1:
                table["SPEC_NUM"] = np.arange(done, done := done + len(counts)) + 1
            yield table

    primary = fits.PrimaryHDU().header
    primary["CREATOR"] = CREATOR
    _stream(path, [primary, header], rows())
