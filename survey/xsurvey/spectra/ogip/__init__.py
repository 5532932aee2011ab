"""Conventions that OGIP spectra and responses share."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.store import keywords

LINKS = ("RESPFILE", "ANCRFILE", "BACKFILE")
LABELS = ("TELESCOP", "INSTRUME", "FILTER", "CHANTYPE")
LOWEST_EDGE = 1e-5  # keV; some files start at 0
# XSPEC's "file{3}" names a row, and CFITSIO's "file[2]" or "file+2" an extension.
_SELECTOR = re.compile(r"(.+?)\s*(\{[^{}]*\}|\[.*\](?:\{.*\})?|\+\d+)")


def extensions(hdus: Any, *names: str) -> list[Any]:
    return [hdu for hdu in hdus[1:] if str(hdu.name).strip().upper() in names]


def tables(hdus: Any, *names: str) -> list[Any]:
    """The tables with one of these names or, failing that, of such an OGIP class."""
    found = [hdu for hdu in extensions(hdus, *names) if not hdu.is_image]
    return found or [
        hdu
        for hdu in hdus[1:]
        if not hdu.is_image and {keywords.text(hdu.header, f"HDUCLAS{level}").upper() for level in (1, 2)} & {*names}
    ]


def column_names(hdu: Any) -> list[str]:
    return [name.upper() for name in hdu.columns.names]


def first_channel(hdu: Any, column: str) -> int | None:
    """The column's TLMIN, if it has one."""
    first = keywords.number(hdu.header, f"TLMIN{column_names(hdu).index(column) + 1}")
    return None if first is None else int(first)


def numeric(hdu: Any, name: str) -> np.ndarray:
    """A column of numbers, of fixed or variable length."""
    if (values := hdu.data[name]).dtype.kind not in "iufO":
        raise ValueError(f"{name} does not hold numbers")
    return values


def column_in(hdu: Any, name: str, unit: str) -> np.ndarray:
    return np.array(numeric(hdu, name), float) * keywords.unit_factor(hdu.columns[name].unit, unit, name)


def energy_bins(hdu: Any, low: str, high: str) -> np.ndarray:
    """(bin, 2) in keV, from two columns."""
    bins = np.sort(np.column_stack([column_in(hdu, name, "keV").ravel() for name in (low, high)]), axis=1)
    if not len(bins) or not np.isfinite(bins).all():
        raise ValueError(f"{low} and {high} are empty or hold NaN")
    return np.maximum(bins, LOWEST_EDGE)


def labels(*headers: Any) -> dict[str, str]:
    """TELESCOP and the like; a later header overrides an earlier one."""
    return {key: text for key in LABELS for header in headers if (text := keywords.text(header, key))}


def disagreement(one: Mapping[str, str], other: Mapping[str, str]) -> tuple[str, str, str] | None:
    """The keyword by which two files say that they do not belong together, and its two values."""
    for key in ("INSTRUME", "CHANTYPE"):
        words = [re.sub(r"\W|_", "", each.get(key, "").upper()) for each in (one, other)]
        # As ACIS and ACIS-I, or EPN and PN.
        if not {"NONE", "UNKNOWN"} & {*words} and words[0] not in words[1] and words[1] not in words[0]:
            return key, one[key], other[key]
    return None


def named_file(beside: Path, name: object) -> Path | None:
    """The file that a keyword such as RESPFILE names, relative to the file that holds it. A selector stays on it."""
    text = str(name or "").strip()
    if text.lower() in ("", "none"):
        return None
    selected = _SELECTOR.fullmatch(text)
    for stem, selector in [(text, ""), *([selected.groups()] if selected else [])]:
        for path in (f"{beside.parent / stem}", f"{beside.parent / os.path.expandvars(stem)}"):
            for spelling in (path, f"{path}.gz", path.removesuffix(".gz")):
                if os.path.exists(spelling):  # noqa: PTH110  (pathlib's raises on a name that is too long)
                    return Path(spelling + selector)
    return beside.parent / text


def file_and_row(name: str | os.PathLike[str]) -> tuple[Path, int | None]:
    """Parts XSPEC's "file{3}" into the file and the row, counted from 1."""
    path = Path(name).expanduser()
    if path.exists() or not (selected := _SELECTOR.fullmatch(str(path))) or not Path(selected[1]).exists():
        return path, None
    if not (row := re.fullmatch(r"\{\s*([1-9][0-9]*)\s*\}", selected[2])):
        raise XsurveyError(f"{path}: {selected[2]} selects more than a row, as {{3}} does; save that part as a file")
    return Path(selected[1]), int(row[1])


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Reports a missing column or keyword, or one of the wrong shape, as the user's to fix."""
    try:
        yield
    except (LookupError, ValueError, TypeError, OverflowError) as error:
        cause = str(error.args[0] if error.args else error).rstrip(".")
        raise XsurveyError(f"{path}: not a usable {kind} ({cause}); check that it is the right file") from error
