"""The table that gives pixels or bins responses, exposures and backgrounds of their own."""

import csv
import re
from collections.abc import Callable
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from xsurvey.errors import XsurveyError, warn
from xsurvey.spectra import ogip
from xsurvey.spectra.data.stack import check_exposure
from xsurvey.spectra.ogip.response import ResponseFiles
from xsurvey.spectra.sky.options import numbers
from xsurvey.store.provenance import InputFile
from xsurvey.store.text_file import read_text

COLUMNS = ("pixel", "bin", "rmf", "arf", "exposure", "background")
HEADER = re.compile(r"""(^|[,;\t])[ "]*(pixel|bin)[ "]*($|[,;\t])""", re.IGNORECASE)
DECIMAL_COMMA = re.compile(r"(?<=\d),(?!\d{3}\b)")  # one before three digits may mark thousands
SYNONYMS = {
    **dict.fromkeys(("respfile", "response", "rsp"), "rmf"),
    **dict.fromkeys(("ancrfile", "ancr"), "arf"),
    **dict.fromkeys(("exp", "exptime", "livetime", "seconds"), "exposure"),
    **dict.fromkeys(("backfile", "back", "bkg", "bgd", "bg", "nxb"), "background"),
}

# The input's own "rmf" or "arf", which need not exist unless a row leaves that cell empty.
Default = Callable[[str], InputFile | None]


class Row(NamedTuple):
    response: ResponseFiles
    background: Path | None
    seconds: float  # NaN for the input's own


@dataclass(frozen=True)
class Table:
    rows: list[Row]
    path: Path | None = None  # None where one row serves for all
    key: str = "bin"
    places: dict[int, int] | None = None  # each number's row

    def rows_of(self, wanted: np.ndarray) -> np.ndarray:
        """Pixels that no event named, and so have no known number, take the first row."""
        if self.places is None:
            return np.zeros(len(wanted), int)
        distinct, inverse = np.unique(wanted, return_inverse=True)
        if missing := [number for number in distinct.tolist() if number >= 0 and number not in self.places]:
            raise XsurveyError(
                f"{self.path}: has no row for {self.key} {missing[0]}; add one, with empty cells if need be"
            )
        return np.array([self.places.get(number, 0) for number in distinct.tolist()])[inverse]


def read_table(path: Path, default: Default, background: Path | None) -> Table:
    lines = [line for line in read_text(path).splitlines() if line.strip(" \t,;") and line.lstrip()[0] != "#"]
    lines = lines[next((place for place, line in enumerate(lines) if HEADER.search(line)), 0) :]  # below any title
    separator = max(",;\t", key=lines[0].count) if lines else ","
    try:
        header, *cells = list(csv.reader(lines, delimiter=separator, skipinitialspace=True)) or [[]]
    except csv.Error as error:
        raise XsurveyError(f"{path}: is not a CSV table ({error}); check that it is the right file") from None
    names = [name.strip().lower() for name in header]
    key = _checked_key(path, names, has_rows=bool(cells))
    width = max(place for place, name in enumerate(names, start=1) if name in COLUMNS)
    rows: list[Row] = []
    places: dict[int, int] = {}
    fingerprinted = cache(lambda file: None if file is None else InputFile.at(file))
    for line in cells:
        row = {name: cell.strip() for name, cell in zip(names, line, strict=False) if name in COLUMNS and cell.strip()}
        if key not in row or "".join(line[len(names) :]).strip() or len(line) < width:
            raise XsurveyError(f"{path}: the row {separator.join(line)[:60]!r} does not fit the header; correct it")
        for number in numbers(row[key], path):
            if number in places:
                raise XsurveyError(f"{path}: lists {key} {number} twice; keep one row")
            places[number] = len(rows)
        files = {name: _named(path, row[name]) for name in ("rmf", "arf", "background") if name in row}
        rmf, arf = (fingerprinted(files[name]) if name in files else default(name) for name in ("rmf", "arf"))
        if rmf is None:
            raise XsurveyError(f"{path}: {key} {row[key]} has no RMF; name one there, or give --rmf")
        rows.append(Row(ResponseFiles(rmf, arf), files.get("background", background), _seconds(path, row)))
    return Table(rows, path, key, places)


def _checked_key(path: Path, names: list[str], has_rows: bool) -> str:
    """The column that numbers the rows. Others than ours are ignored, unless they seem meant for ours."""
    known, others = (
        [name for name in names if name in COLUMNS],
        [name for name in names if name and name not in COLUMNS],
    )
    for name in others:
        words = [SYNONYMS.get(word, word) for word in (name, *re.findall("[a-z]+", name))]
        missing = [column for column in COLUMNS[2:] if column not in known]
        if meant := [match for word in words for match in get_close_matches(word, missing, 1, 0.8)]:
            raise XsurveyError(
                f"{path}: its column {name!r} would be ignored; name it {meant[0]}"
                f"{', in seconds' if meant[0] == 'exposure' else ''}, or remove it"
            )
    keys = {"pixel", "bin"} & {*known}
    if len(keys) != 1 or len({*known}) < len(known) or not has_rows or (others and len(known) == 1):
        raise XsurveyError(
            f"{path}: needs a header with either `pixel` or `bin` and any of rmf, arf, exposure and background, "
            f"once each, then a row for each; it has {', '.join(filter(None, names))[:80] or 'nothing'}"
        )
    if others:
        warn(f"{path}: only {', '.join(known)} are read, and not {', '.join(others)[:80]}; rename any that should be")
    return keys.pop()


def _named(table: Path, name: str) -> Path | None:
    path = ogip.named_file(table, Path(name).expanduser())
    if path is not None and not ogip.file_and_row(path)[0].exists():
        raise XsurveyError(f"{path}: no such file, though {table.name} names it; paths are relative to the table")
    return path


def _seconds(path: Path, row: dict[str, str]) -> float:
    try:
        return check_exposure(float(DECIMAL_COMMA.sub(".", row["exposure"])), path) if "exposure" in row else np.nan
    except ValueError:
        raise XsurveyError(f"{path}: {row['exposure']!r} is not an exposure; write seconds, as in 73817.0") from None
