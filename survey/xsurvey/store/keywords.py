"""Header values and units as files really spell them.

Each function raises a `ValueError` that names the keyword; the reader that calls it adds the file's name.
A header is an astropy `Header` or a plain mapping.
"""

import math
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any, overload

TRUE, FALSE = ("T", "TRUE", "Y", "YES", "1"), ("F", "FALSE", "N", "NO", "0")
NO_UNIT = ("", "none", "unknown", "n/a", "-", "1")
# By lower-case word. No X-ray file means milli-eV by "mev", or megaseconds by "MS".
UNIT_SPELLINGS = {
    **{name.lower(): name for name in ("eV", "keV", "MeV", "GeV", "TeV", "Angstrom", "Hz")},
    **dict.fromkeys(("count", "counts", "cts", "cnt", "cnts", "c"), "ct"),
    **dict.fromkeys(("sec", "secs", "second", "seconds"), "s"),
    **dict.fromkeys(("ksec", "ksecs"), "ks"),
    **dict.fromkeys(("msec", "msecs"), "ms"),
    **dict.fromkeys(("day", "days"), "d"),
    **dict.fromkeys(("degree", "degrees"), "deg"),
    **dict.fromkeys(("pixel", "pixels"), "pix"),
    **dict.fromkeys(("photon", "photons"), "ph"),
}


def text(header: Mapping[str, Any], key: str) -> str:
    """The value without surrounding blanks; empty if the keyword is absent or has no value."""
    value = header.get(key)
    return "" if value is None else str(value).strip()


@overload
def number(header: Mapping[str, Any], key: str) -> float | None: ...
@overload
def number(header: Mapping[str, Any], key: str, default: float) -> float: ...
def number(header: Mapping[str, Any], key: str, default: float | None = None) -> float | None:
    """A finite number, quoted or not; `default` if the keyword is absent or has no value."""
    if not (given := text(header, key)):
        return default
    value = _parsed(key, given)
    if hasattr(header, "cards") and (copies := header.count(key)) > 1:  # type: ignore[attr-defined]
        others = (_parsed(key, str(header[key, copy])) for copy in range(1, copies))  # type: ignore[index]
        if not all(math.isclose(other, value, rel_tol=1e-6) for other in others):
            raise ValueError(f"{key} is given {copies} times, with different values")
    return value


def _parsed(key: str, given: str) -> float:
    try:
        value = float(given.upper().replace("D", "E"))  # Fortran's exponent
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"{key} = {given!r} is not a number")
    return value


def logical(header: Mapping[str, Any], key: str) -> bool | None:
    """True or false, quoted or not; None if the keyword is absent or has no value."""
    given = text(header, key).upper()
    if given and given not in (*TRUE, *FALSE):
        raise ValueError(f"{key} = {given!r} is neither T nor F")
    return given in TRUE if given else None


def comment_factor(header: Any, key: str, wanted: str) -> float:
    """What turns a keyword's value into `wanted`, where its comment starts with a unit in brackets."""
    stated = re.match(r"\s*\[(.+?)\]", header.comments[key])
    with suppress(ValueError):  # brackets may hold other remarks
        return unit_factor(stated and stated[1], wanted, key)
    return 1.0


@cache
def unit_factor(unit: str | None, wanted: str, name: str) -> float:
    """What turns values of `name`, in the file's `unit`, into `wanted`; 1 if the file states no unit."""
    if str(unit or "").strip().lower() in NO_UNIT:
        return 1.0
    spelled = re.sub("[a-z]+", lambda word: UNIT_SPELLINGS.get(word[0], word[0]), str(unit).strip(" []").lower())
    if re.sub(r"\*\*|\^", "", spelled) == wanted:  # astropy's parser takes a while to load
        return 1.0
    from astropy import units

    try:
        with warnings.catch_warnings(action="ignore", category=units.UnitsWarning):  # about several slashes
            return float(units.Unit(spelled).to(wanted))
    except ValueError:
        raise ValueError(f"{name} is in {unit!r}, which cannot be converted to {wanted}") from None


def plain(text: object) -> str:
    """FITS takes only printable ASCII, so anything else is written as its escape."""
    return str(text).encode("unicode_escape").decode()
