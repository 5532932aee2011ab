"""Pixel lists and level-1 event lists in FITS tables.

Faults raise a `ValueError`, to which the reader adds the file's name.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from xsurvey.errors import XsurveyError
from xsurvey.frames.inputs.arrays import PixelList
from xsurvey.frames.inputs.headers import Keywords, declared_in
from xsurvey.frames.inputs.sky import column_sky
from xsurvey.store import keywords
from xsurvey.store.fitsfile import FitsArray

COLUMN_NAMES = {
    "frame": ("frame",),
    "x": ("rawx", "x"),
    "y": ("rawy", "y"),
    "energy": ("signal", "energy", "energy_kev"),
    "time": ("time",),
}
# Only events, which are sums of pixels, have these.
EVENT_COLUMNS = {"grade", "fltgrade", "pattern", "pat_typ", "npixels", "signals", "phas", "pi", "p_cosmic", "keep"}


def known_columns(names: Iterable[str], known: Mapping[str, tuple[str, ...]] = COLUMN_NAMES) -> dict[str, str]:
    """Our names for those that are there."""
    spelt = {name.lower(): name for name in names}
    return {ours: spelt[name] for ours, theirs in known.items() for name in reversed(theirs) if name in spelt}


def event_list_error(path: Path) -> XsurveyError:
    return XsurveyError(
        f"{path}: holds events that are already recombined, not pixels; give the frames, SIXTE's raw file (RawData), "
        "or a level-1 list with frame numbers and PHAS"
    )


def holds_events(table: Any, header: Keywords) -> bool:
    """SIXTE's raw files have the columns of its event files, and only EVTYPE tells them apart."""
    if kind := keywords.text(header, "EVTYPE").upper():
        return kind != "PIXEL"
    is_ogip = keywords.text(header, "HDUCLAS1").upper() in ("EVENT", "EVENTS")
    names = {name.lower() for name in table.columns.names}
    return bool(EVENT_COLUMNS & names) or (is_ogip and "signal" not in names)


class FitsTable:
    def __init__(self, path: Path, plain: Path, hdus: Any, table: Any) -> None:
        self.path, self.plain, self.hdus, self.table = path, plain, hdus, table
        self.header = Keywords(hdus[0].header, table.header)

    def number(self, name: str) -> int:
        return self.table.columns.names.index(name) + 1

    def column(self, name: str, lengths: Sequence[int] = (1,)) -> FitsArray:
        column = FitsArray.of_column(self.plain, self.table, name)
        is_plain = self.table.columns[name].format.format in "BIJKED"
        if not is_plain or column.shape[1] not in lengths:
            raise ValueError(f"its column {name} does not hold {' or '.join(map(str, lengths))} number(s) a row")
        return column

    def pixel_list(self, names: dict[str, str], default_first: int = 0) -> PixelList:
        """The columns that `names` gives for frame, x, y, energy and perhaps time."""
        columns = {ours: self.column(name) for ours, name in names.items()}
        if "time" in names:
            time, factor = columns["time"], self._seconds_in(self.table, names["time"])
            columns["time"] = replace(time, scale=time.scale * factor, zero=time.zero * factor)
        numbers = self.number(names["x"]), self.number(names["y"])
        x_first, y_first = (int(keywords.number(self.header, f"TLMIN{axis}", default_first) == 1) for axis in numbers)
        x_last, y_last = (self.header.whole(f"TLMAX{axis}") for axis in numbers)
        shape = (y_last + 1 - y_first, x_last + 1 - x_first) if x_last and y_last else None
        declared = replace(
            declared_in(self.header, self.table.columns[names["energy"]].unit if "energy" in names else None, shape),
            good_times=self.good_times(),
            sky=column_sky(self.header, numbers, (x_first, y_first)),
        )
        return PixelList(self.path, self.table.header["NAXIS2"], dict(columns), declared, {"x": x_first, "y": y_first})

    def _seconds_in(self, table: Any, name: str) -> float:
        unit = table.columns[name].unit or keywords.text(self.header, "TIMEUNIT")
        return keywords.unit_factor(unit, "s", name)

    def good_times(self, chip: int | None = None) -> tuple[tuple[float, float], ...]:
        """Those of the first GTI table or, where chips have their own, of all that are this chip's."""
        tables = [
            table
            for table in self.hdus
            if "GTI" in table.name.upper() and {"START", "STOP"} <= set(map(str.upper, table.columns.names))
        ]
        chips = [keywords.number(table.header, "CCD_ID") for table in tables]
        if chip is not None and any(number is not None for number in chips):
            tables = [table for table, number in zip(tables, chips, strict=True) if number == chip]
        else:
            tables = tables[:1]
        intervals: list[tuple[float, float]] = []
        for table in tables:
            starts, stops = (table.data[name] * self._seconds_in(table, name) for name in ("START", "STOP"))
            intervals += zip(starts.tolist(), stops.tolist(), strict=True)
        return tuple((start, stop) for start, stop in intervals if 0 < stop - start < math.inf)
