"""Opening FITS files with clear errors, and reading slices of their arrays on any worker."""

import gzip
import hashlib
import math
import shutil
import tempfile
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from xsurvey.errors import XsurveyError

if TYPE_CHECKING:
    from astropy.io.fits import HDUList

TARGET_KEYWORDS = ("TELESCOP", "INSTRUME", "DETNAM", "FILTER", "OBJECT", "OBS_ID", "RA_PNT", "DEC_PNT", "PA_PNT")
_DAMAGE = (OSError, EOFError, zlib.error, ValueError, TypeError)
_IMAGE_TYPES = {8: "u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}


def _damaged(name: Path, cause: object) -> XsurveyError:
    cause = str(cause).split(". ")[0].split(", this")[0]
    return XsurveyError(f"{name}: not a whole FITS file ({cause}); check the path, or copy the file again")


def uncompressed(path: Path, scratch: Path) -> Path:
    """`path`, or a plain copy in `scratch` if it is gzipped, since gzip cannot be read in slices."""
    if path.is_dir():
        raise XsurveyError(f"{path}: is a folder; name a FITS file")
    with path.open("rb") as file:
        if file.read(2) != b"\x1f\x8b":
            return path
    plain = scratch / hashlib.sha256(bytes(path)).hexdigest()[:16]
    with gzip.open(path) as source, plain.open("wb") as copy:
        try:
            shutil.copyfileobj(source, copy, 1024**2)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise _damaged(path, error) from error
    return plain


@contextmanager
def open_plain_fits(path: Path, name: Path) -> Iterator["HDUList"]:
    """The HDUs of an uncompressed file that the user knows as `name`."""
    from astropy.io import fits
    from astropy.utils.exceptions import AstropyWarning

    with warnings.catch_warnings(), path.open("rb") as file:
        warnings.simplefilter("ignore", AstropyWarning)  # mission files bend the standard harmlessly
        if file.read(6) != b"SIMPLE":
            raise _damaged(name, "it has no FITS header")
        file.seek(0)
        try:
            hdus = fits.open(file, lazy_load_hdus=False)
        except _DAMAGE as error:
            raise _damaged(name, error) from error
        # Missing padding is harmless. The `size` of a tile-compressed image is that of the unpacked one.
        last, size = hdus[-1].fileinfo(), path.stat().st_size
        end = last["datLoc"] + (last["datSpan"] if isinstance(hdus[-1], fits.CompImageHDU) else hdus[-1].size)
        file.seek(end + -end % 2880)
        if end > size or file.read(8) == b"XTENSION":
            raise _damaged(name, f"truncated at {size:,} bytes")
        with hdus:
            yield hdus


@contextmanager
def open_fits(path: Path) -> Iterator["HDUList"]:
    with tempfile.TemporaryDirectory() as scratch:
        plain = uncompressed(path, Path(scratch))
        with open_plain_fits(plain, path) as hdus:
            yield hdus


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

    @classmethod
    def of_image(cls, path: Path, hdu: Any) -> "FitsArray":
        header, dtype = hdu.header, _IMAGE_TYPES[hdu.header["BITPIX"]]
        item = np.dtype(dtype).itemsize
        strides = tuple(item * math.prod(hdu.shape[axis + 1 :]) for axis in range(len(hdu.shape)))
        scaling = header.get("BSCALE", 1.0), header.get("BZERO", 0.0), header.get("BLANK")
        return cls(path, hdu.fileinfo()["datLoc"], hdu.shape, strides, dtype, *scaling)

    @classmethod
    def of_column(cls, path: Path, hdu: Any, name: str) -> "FitsArray":
        """A fixed-width column, as (rows, elements)."""
        column = hdu.columns[name]
        field, start = hdu.columns.dtype.fields[column.name][:2]
        return cls(
            path,
            hdu.fileinfo()["datLoc"] + start,
            (hdu.header["NAXIS2"], math.prod(field.shape)),
            (hdu.header["NAXIS1"], field.base.itemsize),
            field.base.newbyteorder(">").str,
            column.bscale or 1.0,
            column.bzero or 0.0,
            column.null if isinstance(column.null, int) else None,
        )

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
        values = stored if (self.scale, self.zero) == (1, 0) else stored * float(self.scale) + self.zero
        return values if self.blank is None else np.where(stored == self.blank, np.nan, values)
