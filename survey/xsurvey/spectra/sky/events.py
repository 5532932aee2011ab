"""Event files, described by the driver and read in ranges of rows by workers."""

import warnings
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.spectra import ogip
from xsurvey.spectra.sky.headers import Keywords, keywords_of, number
from xsurvey.spectra.sky.options import SkyOptions
from xsurvey.spectra.sky.screening import GRADE_COLUMNS, Screen
from xsurvey.spectra.sky.times import GoodTimes, read_good_times
from xsurvey.store.fitsfile import FitsArray, open_plain_fits, uncompressed

BLOCK = 2**16  # rows that stay in a core's cache
CALORIMETERS = {"XRISM": "resolve", "HITOMI": "sxs", "ASTRO-H": "sxs"}
PLAIN_COLUMNS = ("TIME", "X", "Y", "RA", "DEC", "DETX", "DETY", "ENERGY", "RISE_TIME", "DERIV_MAX", "STATUS")


class Block(Mapping[str, np.ndarray]):
    """Some rows of an event file. Only the columns asked for are read."""

    def __init__(self, columns: Mapping[str, FitsArray], rows: slice) -> None:
        self._columns, self._rows, self._file = columns, rows, columns["channel"].mapped()
        self._read: dict[str, np.ndarray] = {}

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._read:
            values = self._columns[name].read(self._file, (self._rows, 0))
            self._read[name] = values.astype(values.dtype.newbyteorder("="), copy=False)
        return self._read[name]

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)


@dataclass(frozen=True)
class EventFile:
    path: Path
    instrument: str  # "resolve", "sxs" or "sixte", which have numbered pixels, or "imager"
    rows: int
    columns: dict[str, FitsArray]  # by name in capitals; "channel", "pixel" and "chip" stand for the file's own
    channel_column: str
    keywords: Keywords  # where those of columns go by name, as "TLMIN X"
    times: list[GoodTimes]
    screen: Screen

    @property
    def seconds(self) -> float:
        return max(good.seconds for good in self.times)

    def limits(self, column: str) -> tuple[float, float] | None:
        low, high = (number(self.keywords, f"{key} {column}") for key in ("TLMIN", "TLMAX"))
        return None if low is None or high is None else (low, high)

    def blocks(self, rows: slice) -> Iterator[tuple[Block, np.ndarray]]:
        """Events, and which of them pass the screen in good time."""
        for start in range(rows.start, rows.stop, BLOCK):
            events = Block(self.columns, slice(start, stop := min(start + BLOCK, rows.stop)))
            masks = [*self.screen.passes(events), *([self._in_time(events)] if "TIME" in events else [])]
            yield events, reduce(np.logical_and, masks, np.ones(stop - start, bool))

    def _in_time(self, events: Block) -> np.ndarray:
        if self.times[0].chip is None:
            return self.times[0].hold(events["TIME"])
        return reduce(np.logical_or, (good.hold(events["TIME"]) & (events["chip"] == good.chip) for good in self.times))


def event_table(hdus: Any) -> Any:
    """None if spectra come first, so that a lazily opened file is read no further than need be."""
    for hdu in hdus:
        if hdu.name == "SPECTRUM" or hdu.header.get("NAXIS") == 3:
            return None
        if hdu.header.get("XTENSION") == "BINTABLE" and not hdu.is_image:
            names = {*ogip.column_names(hdu)}
            labelled = "EVENTS" in (hdu.name.upper(), hdu.header.get("HDUCLAS1"))
            if labelled or ({"X", "Y"} <= names and {"PI", "PHA"} & names):
                return hdu
    return None


def is_event_file(path: Path) -> bool:
    from astropy.io import fits

    try:
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file, fits.open(file) as hdus:
            return event_table(hdus) is not None
    except (OSError, EOFError, zlib.error, ValueError, TypeError):  # which reading it as spectra will explain
        return False


def read_events(path: Path, options: SkyOptions, exposure: float | None, scratch: Path) -> EventFile:
    plain = uncompressed(path, scratch)
    with open_plain_fits(plain, path) as hdus, ogip.reading(path, "event file"):
        if (hdu := event_table(hdus)) is None:
            raise XsurveyError(f"{path}: is not an event file, as the first input is; map it on its own")
        names, keywords = ogip.column_names(hdu), keywords_of(hdus, hdu)
        for place, name in enumerate(names, start=1):
            for key in ("TLMIN", "TLMAX", "TUNIT", "TCTYP", "TCRVL", "TCRPX", "TCDLT", "TCROT"):
                keywords[f"{key} {name}"] = hdu.header.get(f"{key}{place}")
        instrument = _instrument(path, names, keywords)
        channel = _channel_column(path, names, instrument, keywords)
        roles = {name: name for name in (*PLAIN_COLUMNS, *GRADE_COLUMNS)} | {"channel": channel}
        roles |= {"pixel": "PIXID" if instrument == "sixte" else "PIXEL"}
        roles |= {"chip": "CCDNR" if "CCDNR" in names else "CCD_ID"}
        columns = {role: _column(plain, hdu, name) for role, name in roles.items() if name in names}
        times = read_good_times(path, hdus, keywords, "chip" in columns, exposure)
    if instrument != "imager":
        options.refuse(["pixel_size"], path, "is mapped on its detector's own pixels, which --min-counts joins")
    keywords = {key: value for key, value in keywords.items() if isinstance(value, str | int | float)}
    screen = Screen.chosen(path, instrument, names, options)
    return EventFile(path, instrument, keywords["NAXIS2"], columns, channel, keywords, times, screen)


def _column(plain: Path, hdu: Any, name: str) -> FitsArray:
    column = FitsArray.of_column(plain, hdu, name)
    if name != "STATUS":
        return column
    if hdu.columns[name].format.endswith("L"):  # as astropy writes an array of flags
        return replace(column, offset=column.offset + 3, dtype="u1")  # "T" has the bit of STATUS[4] and "F" has not
    return replace(column, dtype="u1", scale=1.0, zero=0.0, blank=None)


def _instrument(path: Path, names: list[str], keywords: Keywords) -> str:
    if {"PIXID", "SIGNAL", "RA", "DEC"} <= {*names}:
        return "sixte"
    if "PIXEL" in names and (calorimeter := CALORIMETERS.get(str(keywords.get("TELESCOP")).strip().upper())):
        return calorimeter
    if {"X", "Y"} <= {*names}:
        return "imager"
    remedy = "add X and Y, as SIXTE's radec2xy does" if "RA" in names else "extract a spectrum and fit that"
    raise XsurveyError(f"{path}: its events have no sky positions (X and Y), so they cannot be mapped; {remedy}")


def _channel_column(path: Path, names: list[str], instrument: str, keywords: Keywords) -> str:
    choices = {"sixte": ["SIGNAL"], "imager": [str(keywords.get("CHANTYPE")).upper(), "PI", "PHA"]}
    for name in filter(names.__contains__, choices.get(instrument, ["PI"])):
        return name
    raise XsurveyError(f"{path}: its events have no PI channels; give a calibrated event file")
