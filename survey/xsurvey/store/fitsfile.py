"""Opening FITS files with clear errors, and reading slices of their arrays on any worker."""

import gzip
import hashlib
import math
import os
import shutil
import tempfile
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.store import keywords
from xsurvey.store.fits_layout import padded, walk_hdus

if TYPE_CHECKING:
    from astropy.io.fits import HDUList

TARGET_KEYWORDS = ("TELESCOP", "INSTRUME", "DETNAM", "FILTER", "OBJECT", "OBS_ID", "RA_PNT", "DEC_PNT", "PA_PNT")
GZIP = b"\x1f\x8b"
COPY_BYTES = 1024**2
_DAMAGE = (OSError, ValueError, TypeError, KeyError, AttributeError)
_IMAGE_TYPES = {8: "u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}


def _damaged(name: Path, cause: object) -> XsurveyError:
    cause = str(cause).split(". ")[0].split(", this")[0]
    return XsurveyError(f"{name}: not a whole FITS file ({cause}); check the path, or copy the file again")


def is_fits(path: Path) -> bool:
    """Whether it starts as a FITS file does, plain or gzipped."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(9).startswith((b"SIMPLE  =", GZIP))


def uncompressed(path: Path, scratch: Path) -> Path:
    """`path`, or a plain copy in `scratch` if it is gzipped, since gzip cannot be read in slices."""
    if path.is_dir():
        raise XsurveyError(f"{path}: is a folder; name a FITS file")
    with path.open("rb") as file:
        if file.read(2) != GZIP:
            return path
    plain = scratch / hashlib.sha256(bytes(path)).hexdigest()[:16]
    with gzip.open(path) as source, plain.open("wb") as copy:
        try:
            for header, size in walk_hdus(source):  # type: ignore[arg-type]
                if size > (room := shutil.disk_usage(scratch).free):
                    raise XsurveyError(
                        f"{path}: would unpack to over {size:,} bytes, but {scratch} has room for {room:,}; "
                        "check its header, or make room"
                    )
                copy.write(header)
                for start in range(0, padded(size), COPY_BYTES):
                    if not copy.write(source.read(min(padded(size) - start, COPY_BYTES))):
                        break  # opening the copy says that it is truncated
        except (gzip.BadGzipFile, EOFError, zlib.error, ValueError) as error:
            raise _damaged(path, error) from error
    return plain


def _count_hdus(file: BinaryIO) -> int:
    count, length = 0, os.fstat(file.fileno()).st_size
    for _, size in walk_hdus(file):
        if file.tell() + size > length:  # missing padding is harmless
            raise ValueError(f"truncated at {length:,} bytes, where its headers ask for {file.tell() + size:,}")
        file.seek(padded(size), os.SEEK_CUR)
        count += 1
    file.seek(0)
    return count


@contextmanager
def open_plain_fits(path: Path, name: Path) -> Iterator["HDUList"]:
    """The HDUs of an uncompressed file that the user knows as `name`."""
    from astropy.io import fits
    from astropy.utils.exceptions import AstropyWarning

    with warnings.catch_warnings(), path.open("rb") as file:
        warnings.simplefilter("ignore", AstropyWarning)  # mission files bend the standard harmlessly
        try:
            count = _count_hdus(file)
            hdus = fits.open(file, lazy_load_hdus=False)
            if (whole := sum(hasattr(hdu, "is_image") for hdu in hdus)) < count:
                raise ValueError(f"only {whole} of its {count} headers can be read")
        except (*_DAMAGE, fits.VerifyError) as error:
            raise _damaged(name, error) from error
        with hdus:
            try:
                yield hdus
            except fits.VerifyError as error:  # astropy parses a card when it is first read
                raise _damaged(name, error) from error


@contextmanager
def open_fits(path: Path) -> Iterator["HDUList"]:
    with tempfile.TemporaryDirectory() as scratch:
        plain = uncompressed(path, Path(scratch))
        with open_plain_fits(plain, path) as hdus:
            yield hdus


def _scaling(header: Any, scale: str, zero: str, null: str) -> tuple[float, float, int | None]:
    blank = keywords.text(header, null)
    is_whole = blank.removeprefix("-").isdecimal()  # writers also put "NaN" or "INDEF" there
    return keywords.number(header, scale, 1.0), keywords.number(header, zero, 0.0), int(blank) if is_whole else None


@dataclass(frozen=True)
class FitsArray:
    """Where an image or column lies in a plain FITS file. Indexing reads just that part."""

    path: Path
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str
    scale: float = 1.0
    zero: float = 0.0
    blank: int | None = None
    is_logical: bool = False

    @classmethod
    def of_image(cls, path: Path, hdu: Any) -> "FitsArray":
        header, dtype = hdu.header, _IMAGE_TYPES[hdu.header["BITPIX"]]
        item = np.dtype(dtype).itemsize
        strides = tuple(item * math.prod(hdu.shape[axis + 1 :]) for axis in range(len(hdu.shape)))
        return cls(
            path, hdu.fileinfo()["datLoc"], hdu.shape, strides, dtype, *_scaling(header, "BSCALE", "BZERO", "BLANK")
        )

    @classmethod
    def of_column(cls, path: Path, hdu: Any, name: str) -> "FitsArray":
        """A fixed-width column, as (rows, elements)."""
        column = hdu.columns[name]
        number = hdu.columns.names.index(column.name) + 1
        field, start = hdu.columns.dtype.fields[column.name][:2]
        return cls(
            path,
            hdu.fileinfo()["datLoc"] + start,
            (hdu.header["NAXIS2"], math.prod(field.shape)),
            (hdu.header["NAXIS1"], field.base.itemsize),
            field.base.newbyteorder(">").str,
            *_scaling(hdu.header, *(f"{key}{number}" for key in ("TSCAL", "TZERO", "TNULL"))),
            is_logical=column.format.format == "L",
        )

    def times(self, factor: float) -> "FitsArray":
        return replace(self, scale=self.scale * factor, zero=self.zero * factor)

    def transpose(self, *axes: int) -> "FitsArray":
        shape, strides = (tuple(values[axis] for axis in axes) for values in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def __getitem__(self, index: Any) -> np.ndarray:
        return self.read(self.mapped(), index)

    def mapped(self) -> np.ndarray:
        """The whole file. Columns read from one mapping share its page faults."""
        return np.memmap(self.path, mode="r")

    def read(self, file: np.ndarray, index: Any) -> np.ndarray:
        stored = np.ndarray(self.shape, self.dtype, file, self.offset, self.strides)[index]
        if self.is_logical:
            return stored == ord("T")
        values = stored if (self.scale, self.zero) == (1, 0) else stored * float(self.scale) + self.zero
        return values if self.blank is None else np.where(stored == self.blank, np.nan, values)
