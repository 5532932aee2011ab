"""Conventions that OGIP spectra and responses share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from xsurvey.errors import XsurveyError

LINKS = ("RESPFILE", "ANCRFILE", "BACKFILE")


def extensions(hdus: Any, *names: str) -> list[Any]:
    return [hdu for hdu in hdus[1:] if hdu.name.upper() in names]


def column_names(hdu: Any) -> list[str]:
    return [name.upper() for name in hdu.columns.names]


def first_channel(hdu: Any, column: str, default: int) -> int:
    return int(hdu.header.get(f"TLMIN{column_names(hdu).index(column) + 1}", default))


def named_file(beside: Path, name: object) -> Path | None:
    """The file that a keyword such as RESPFILE names, relative to the file that holds the keyword."""
    text = str(name or "").strip()
    if text.lower() in ("", "none"):
        return None
    path = beside.parent / text
    spellings = (path, path.with_name(path.name + ".gz"), path.with_name(path.name.removesuffix(".gz")))
    return next((spelling for spelling in spellings if spelling.exists()), path)


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Reports a missing column or keyword, or one of the wrong shape, as the user's to fix."""
    try:
        yield
    except (LookupError, ValueError, TypeError, OverflowError) as error:
        cause = str(error.args[0] if error.args else error).rstrip(".")
        raise XsurveyError(f"{path}: not a usable {kind} ({cause}); check that it is the right file") from error
