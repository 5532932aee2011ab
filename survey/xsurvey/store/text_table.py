"""Tables of numbers as people type them and spreadsheets save them."""

import csv
import re

import numpy as np

_NUMBER = re.compile(r"(?i)[-+]?(\d+(\.\d*|,\d+)?|[.,]\d+)([ed][-+]?\d+)?")
_MISSING = ("", "nan", "na", "n/a", "#n/a", "inf", "-", "--")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def numeric_columns(text: str) -> list[tuple[str, np.ndarray]]:
    """The title and values of each column of numbers, with NaN for an empty cell.

    Cells are parted by semicolons, tabs, commas or spaces. Lines above the numbers are titles, the last of which
    may name the columns. Raises `ValueError`, with the line, for a cell that is not a number among others that are.
    """
    lines = [(number, line) for number, line in enumerate(text.splitlines(), 1) if line.strip(' \t,;"')]
    body = [(number, cut) for number, line in lines if (cut := re.split(r"(?:^|\s)[#!]", line)[0]).strip()]
    separator = _separator(body[-1][1].strip()) if body else None
    rows = [(number, _cells(line, separator)) for number, line in body]
    first = next((place for place, (_, cells) in enumerate(rows) if sum(map(_is_number, cells)) > 1), None)
    if first is None:
        raise ValueError("it has no row of numbers")
    rows, width = rows[first:], max(len(cells) for _, cells in rows[first:])
    titles = _titles([line.lstrip("#! ") for number, line in lines if number < rows[0][0]], separator, width)
    if len(titles) < len(rows[0][1]):  # a remark, not the columns' names
        titles = []
    columns = []
    for place in range(width):
        cells = [(number, row[place] if place < len(row) else "") for number, row in rows]
        if 2 * sum(_is_number(cell) for _, cell in cells) >= max(
            sum(cell.lower() not in _MISSING for _, cell in cells), 1
        ):
            columns.append((titles[place] if place < len(titles) else "", _values(cells)))
    return columns


def _titles(above: list[str], separator: str | None, width: int) -> list[str]:
    """From the last line with no number, since the first rows may lack values."""
    line = next((line for line in reversed(above) if not any(map(_is_number, _cells(line, separator)))), "")
    titles = _cells(line, separator)
    if separator is None and len(titles) > width:  # names of several words, each ending in its unit
        titles = re.findall(r"\S.*?[\])](?!\S)", line)
    return titles


def _separator(row: str) -> str | None:
    """None for spaces. Commas come last, since they may also mark decimals."""
    if ";" in row or "\t" in row:
        return ";" if ";" in row else "\t"
    return None if sum(map(_is_number, row.split())) > 1 else ","


def _cells(line: str, separator: str | None) -> list[str]:
    if separator is None:
        return re.split(r"\s+(?![\[(])", line.strip())  # a unit in brackets stays with its name
    cells = [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def _values(cells: list[tuple[int, str]]) -> np.ndarray:
    commas = [(number, cell) for number, cell in cells if "," in cell]
    if commas and all(_GROUPED.fullmatch(cell) for _, cell in commas):
        raise ValueError("in line {}, the comma of {!r} may mark decimals or thousands".format(*commas[0]))
    for number, cell in cells:
        if not _is_number(cell) and cell.lower() not in _MISSING:
            raise ValueError(f"in line {number}, {cell!r} is not a number")
    spelled = (cell.lower().replace(",", ".").replace("d", "e") if _is_number(cell) else "nan" for _, cell in cells)
    return np.array(list(spelled), float)
