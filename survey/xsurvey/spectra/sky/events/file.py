"""Event files, described by the driver and read in ranges of rows by workers."""

import gzip
import os
import warnings
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from xsurvey.errors import XsurveyError, warn
from xsurvey.spectra import ogip
from xsurvey.spectra.instrument.missions import (
    CHIP_COLUMNS,
    MODULE_COLUMN,
    RESOLVE,
    SXS,
    Mission,
    PiScale,
    mission_of_events,
)
from xsurvey.spectra.ogip.headers import Keywords, card_values, keywords_of
from xsurvey.spectra.ogip.subspace import Component, Filter, filters_on, read_subspace
from xsurvey.spectra.sky.events import columns as event_columns
from xsurvey.spectra.sky.events.cutout import read_cutout
from xsurvey.spectra.sky.events.exposure import Clock, read_good_times
from xsurvey.spectra.sky.events.screening import Screen
from xsurvey.spectra.sky.events.times import GoodTimes
from xsurvey.spectra.sky.options import SkyOptions
from xsurvey.spectra.sky.regions.region import Region
from xsurvey.store.fits_layout import padded, walk_hdus
from xsurvey.store.fitsfile import FitsArray, open_plain_fits, uncompressed
from xsurvey.store.keywords import text

BLOCK = 2**16  # rows that stay in a core's cache
MOVING_MODES = ("SURVEY", "SCAN", "SLEW")
TIMING_MODES = ("TIMING", "BURST", "WINDOWED", "CONTINUOUS")  # of EPIC, Swift and ACIS


class Block(Mapping[str, np.ndarray]):
    """Some rows of an event file. Only the columns asked for are read."""

    def __init__(self, columns: Mapping[str, FitsArray], rows: slice | np.ndarray) -> None:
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
    mission: Mission
    rows: int
    columns: dict[str, FitsArray]  # by name in capitals; "channel", "pixel" and "chip" stand for the file's own
    channel_column: str
    kev_per_unit: float | None  # of that column; None unless it says that it holds energies
    keywords: Keywords  # where those of columns go by name, as "TLMIN X"
    subspace: list[Component]
    times: list[GoodTimes]
    has_modules: bool  # whether its chips all see the same sky
    screen: Screen
    cutout: Region | None  # that it was filtered to

    @property
    def instrument(self) -> str:
        return self.mission.kind

    @property
    def seconds(self) -> float:
        return max(good.seconds for good in self.times)

    @property
    def has_whole_channels(self) -> bool:
        return event_columns.is_whole(self.columns["channel"])

    @property
    def kev_per_energy(self) -> float:
        """Of the ENERGY column, which a filter may name though the column is gone."""
        return event_columns.kev_per_energy(self.keywords) or 1e-3

    @property
    def pi_scale(self) -> PiScale | None:
        """The mission's, unless the column's range shows that it has other channels."""
        scale, limits = self.mission.pi_scale, self.limits("PI")
        if scale and self.channel_column == "PI" and (limits is None or abs(limits[1] - scale.channels) <= 1):
            return scale
        return None

    def limits(self, column: str) -> tuple[float, float] | None:
        low, high = (self.keywords.get(f"{key} {column}") for key in ("TLMIN", "TLMAX"))
        return None if low is None or high is None else (low, high)

    def span(self, axis: str) -> tuple[float, float] | None:
        """The edges of the range of X or Y; whole numbers name the middles of pixels."""
        if (limits := self.limits(axis)) is None:
            return None
        is_whole = event_columns.is_whole(self.columns["X"])
        margin = 0.5 if limits[0] == 1 or (is_whole and limits[0] % 1 == 0) else 0
        return limits[0] - margin, limits[1] + margin

    def filters(self, column: str) -> list[Filter]:
        return filters_on(self.subspace, column)

    def named_files(self) -> list[Path | None]:
        """The RMF, the ARF and the background."""
        keys = zip((*self.mission.response_keywords, "BACKFILE"), ogip.LINKS, strict=True)
        named = ([ogip.named_file(self.path, self.keywords.get(key)) for key in pair] for pair in keys)
        return [own or usual for own, usual in named]

    def blocks(self, rows: slice) -> Iterator[tuple[Block, np.ndarray]]:
        """Events, and which of them pass the screen in good time."""
        for start in range(rows.start, rows.stop, BLOCK):
            events = Block(self.columns, slice(start, stop := min(start + BLOCK, rows.stop)))
            masks = [*self.screen.passes(events), *([self._in_time(events)] if "TIME" in events else [])]
            if "TIME" not in events and self.times[0].chip is not None:
                masks.append(np.isin(events["chip"], [good.chip for good in self.times]))  # type: ignore[arg-type]
            yield events, reduce(np.logical_and, masks, np.ones(stop - start, bool))

    def _in_time(self, events: Block) -> np.ndarray:
        if self.times[0].chip is None:
            return self.times[0].hold(events["TIME"])
        return reduce(np.logical_or, (good.hold(events["TIME"]) & (events["chip"] == good.chip) for good in self.times))


def _place_of_events(headers: Iterable[Any]) -> int | None:
    """None if spectra come first, so that a file is read no further than need be."""
    for place, header in enumerate(map(card_values, headers)):
        labels = {text(header, key).upper() for key in ("EXTNAME", "HDUCLAS1")}
        if "SPECTRUM" in labels or header.get("NAXIS") == 3:
            return None
        names = {text(header, key).upper() for key in header if key.startswith("TTYPE")}
        if names and ("EVENTS" in labels or ({"X", "Y"} <= names and {"PI", "PHA"} & names)):
            return place
    return None


def _headers(path: Path) -> Iterator[Any]:
    from astropy.io import fits

    with path.open("rb") as file:
        stream: Any = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        for header, size in walk_hdus(stream):
            yield fits.Header.fromstring(header)
            stream.seek(padded(size), os.SEEK_CUR)


def is_event_file(path: Path) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            return _place_of_events(_headers(path)) is not None
    except (OSError, EOFError, zlib.error, ValueError, OverflowError):  # which reading it as spectra will explain
        return False


def read_events(path: Path, options: SkyOptions, exposure: float | None, scratch: Path) -> EventFile:
    plain = uncompressed(path, scratch)
    with open_plain_fits(plain, path) as hdus, ogip.reading(path, "event file"):
        if (place := _place_of_events(hdu.header for hdu in hdus)) is None:
            raise XsurveyError(f"{path}: is not an event file, as the first input is; map it on its own")
        if text((hdu := hdus[place]).header, "XTENSION") != "BINTABLE":
            raise ValueError("its events are not in a binary table")
        if sum(other.name.upper() == hdu.name.upper() == "EVENTS" for other in hdus) > 1:
            raise XsurveyError(f"{path}: has several EVENTS tables; merge them, or give each a file of its own")
        names, keywords = ogip.column_names(hdu), keywords_of(hdus, hdu)
        mission = mission_of_events(keywords, names)
        roles = event_columns.roles(path, mission, names, keywords)
        keywords |= event_columns.column_keywords(path, hdu, roles)
        columns = {role: event_columns.column(plain, hdu, name, keywords, role) for role, name in roles.items()}
        subspace = read_subspace(keywords)
        for name in (roles["channel"], "ENERGY", "PIXEL", *CHIP_COLUMNS):
            for one in filters_on(subspace, name):
                one.ranges()  # so that a mistake in one names the file
        has_modules = mission.has_modules or roles.get("chip") == MODULE_COLUMN
        clock = Clock(keywords, columns.get("TIME"))
        times = read_good_times(
            path, hdus, clock, subspace=subspace, has_chips="chip" in roles, has_modules=has_modules, exposure=exposure
        )
        cutout = read_cutout(
            path, hdus, subspace, is_numbered=mission.kind != "imager", has_exposure_map=bool(options.vignetting)
        )
        kev_per_unit = event_columns.kev_per_channel_unit(roles["channel"], keywords)
    if mission.kind != "imager":
        options.refuse(["pixel_size"], path, "is mapped on its detector's own pixels, which --min-counts joins")
    _check_modes(path, mission, keywords, options)
    return EventFile(
        path=path,
        mission=mission,
        rows=keywords["NAXIS2"],
        columns=columns,
        channel_column=roles["channel"],
        kev_per_unit=kev_per_unit,
        keywords={key: value for key, value in keywords.items() if isinstance(value, str | int | float)},
        subspace=subspace,
        times=times,
        has_modules=has_modules,
        cutout=cutout,
        screen=Screen.chosen(path, mission, names, options, filters_on(subspace, "PIXEL")),
    )


def _check_modes(path: Path, mission: Mission, keywords: Keywords, options: SkyOptions) -> None:
    """Refuses, or warns of, events that are not a clean image of one pointing."""
    mode, has_exposures = text(keywords, "OBS_MODE").upper(), bool(options.vignetting or options.responses)
    if mode in MOVING_MODES and not has_exposures:
        raise XsurveyError(
            f"{path}: was taken in {mode} mode, so no pixel saw all of the good time; give its exposure map, "
            "as a share of that time, with --vignetting, or each bin's exposure with --responses"
        )
    if "PTHRESH" in keywords and keywords.get("XRAYEFF", 1) != 1 and not options.vignetting:
        raise XsurveyError(f"{path}: lacks the X-rays that its filter lost; map the event store, which allows for them")
    if text(keywords, "EVTYPE").upper() == "PIXEL":
        raise XsurveyError(f"{path}: lists single pixels, not events; give SIXTE's event file in place of its raw data")
    if text(keywords, "OBS_ID").upper() == "MERGED" and not has_exposures:
        warn(f"{path}: joins observations, which is right only if they share a pointing; else give --vignetting")
    for key in ("DATAMODE", "READMODE"):
        if text(keywords, key).upper() in TIMING_MODES:
            warn(
                f"{path}: its {key} is {keywords[key]}, which images along one axis only; use bins that span the other"
            )
    if text(keywords, "HDUCLAS2").upper() == "ALL" and mission.telescope and mission.kind == "imager":
        warn(f"{path}: its HDUCLAS2 is ALL, as before screening, and none is applied; check that it is the clean file")
    if mission.kind == "imager" and mission.name in (RESOLVE.name, SXS.name):
        warn(
            f"{path}: has no PIXEL column, so it is mapped on X and Y without the usual screen; check that it is clean"
        )
