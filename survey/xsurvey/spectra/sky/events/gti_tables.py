"""Finds an event file's GTI tables, and which chip or module each belongs to."""

import math
import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from xsurvey.spectra import ogip
from xsurvey.spectra.instrument.missions import CHIP_COLUMNS
from xsurvey.spectra.ogip.subspace import Component, filters_on, names_of, tables_by_name
from xsurvey.spectra.sky.events.times import duration, intersection, union
from xsurvey.store.keywords import number, text

CHIP_NUMBERS = np.arange(64)
TIME_TOLERANCE = 0.01  # the share by which two accounts of one time may differ

ByChip = dict[int | None, np.ndarray]  # None stands for every chip
ReadIntervals = Callable[[Any], np.ndarray]


def gti_tables(hdus: Any) -> list[Any]:
    """Those named as standard, where there are any, since missions also keep the intervals of single screens."""
    tables = [hdu for hdu in hdus[1:] if not hdu.is_image]
    standard = [hdu for hdu in tables if re.fullmatch(r"(STD)?GTI\d*(_CPT\d+)?", hdu.name.upper())]
    return standard or [hdu for hdu in tables if _holds_intervals(hdu)]


def _holds_intervals(hdu: Any) -> bool:
    if text(hdu.header, "HDUCLAS1").upper() == "GTI":
        return True
    return "GTI" in hdu.name.upper() and {"START", "STOP"} <= {*ogip.column_names(hdu)}


def by_subspace(hdus: Any, subspace: list[Component], read: ReadIntervals) -> ByChip:
    """As the data subspace pairs them, since a filtered file may still hold its earlier tables. Else empty."""
    named = tables_by_name(hdus)
    parts: dict[int | None, list[np.ndarray]] = defaultdict(list)
    for component in subspace:
        if tables := [named[one.table] for one in filters_on([component], "TIME") if one.table in named]:
            intervals = intersection(*map(read, tables))
            for chip in _chips(component):
                parts[chip].append(intervals)
    shared = parts.pop(None, []) if len(parts) > 1 else []
    return {chip: union(*own, *shared) for chip, own in parts.items()}


def _chips(component: Component) -> list[int | None]:
    kept = np.ones(len(CHIP_NUMBERS), bool)
    for column in CHIP_COLUMNS:
        for one in filters_on([component], column):
            kept &= one.holds(CHIP_NUMBERS, CHIP_NUMBERS)
    return [None] if kept[1:].all() else CHIP_NUMBERS[kept].tolist()


def by_label(tables: list[Any], read: ReadIntervals, on_time: float | None) -> ByChip:
    """As the tables' own keywords and names pair them."""
    parts: dict[int | None, list[np.ndarray]] = defaultdict(list)
    for hdu in tables:
        parts[_label(hdu)].append(read(hdu))
    if None in parts and len(parts) > 1:  # a table for the whole detector, beside those of its chips
        shared = _combined(parts.pop(None), on_time)
        return {chip: intersection(_combined(own, on_time), shared) for chip, own in parts.items()}
    return {chip: _combined(own, on_time) for chip, own in parts.items()}


def _label(hdu: Any) -> int | None:
    for key in ("CCD_ID", "CCDID", *CHIP_COLUMNS):
        if (chip := number(hdu.header, key)) is not None:
            return int(chip)
    suffix = re.fullmatch(r"(?:STD)?GTI(\d\d?)(?:_CPT\d+)?", names_of(hdu)[0]) if hdu.name else None
    return int(suffix[1]) if suffix else None


def are_apart(lists: list[np.ndarray]) -> bool:
    return math.isclose(duration(union(*lists)), sum(map(duration, lists)), rel_tol=1e-4)


def _combined(lists: list[np.ndarray], on_time: float | None) -> np.ndarray:
    """Tables of one chip follow each other in a merged file; where they overlap, ONTIME must tell which holds."""
    either, both = union(*lists), intersection(*lists)
    if are_apart(lists) or math.isclose(duration(either), duration(both), rel_tol=1e-4):
        return either
    for candidate in (both, *lists, either):
        if on_time and math.isclose(duration(candidate), on_time, rel_tol=TIME_TOLERANCE):
            return candidate
    raise ValueError(f"it has {len(lists)} GTI tables for the same events that overlap, and nothing says which holds")
