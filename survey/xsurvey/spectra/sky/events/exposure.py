"""The good and live time of an event file, from its GTI tables and checked against its header."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from xsurvey.errors import XsurveyError, warn
from xsurvey.spectra import ogip
from xsurvey.spectra.data.stack import check_exposure
from xsurvey.spectra.ogip.headers import Keywords
from xsurvey.spectra.ogip.subspace import Component, filters_on
from xsurvey.spectra.sky.events import gti_tables
from xsurvey.spectra.sky.events.dead_time import stated_live_share, tabled_live_share
from xsurvey.spectra.sky.events.gti_tables import TIME_TOLERANCE, ByChip
from xsurvey.spectra.sky.events.times import ALL_TIME, GoodTimes, duration, intersection, union, within
from xsurvey.store.fitsfile import FitsArray
from xsurvey.store.keywords import number, text, unit_factor

PROBED_ROWS = 1024
MAX_OVERHANG = 1e-3  # the share of the good time outside TSTART to TSTOP that is only rounding


@dataclass(frozen=True)
class Clock:
    """Puts a file's times on the scale of its TIME column, in seconds."""

    keywords: Keywords
    times: FitsArray | None  # in seconds

    @cached_property
    def probed(self) -> np.ndarray:
        """The times of a few events from all through the file."""
        if self.times is None or not self.times.shape[0]:
            return np.zeros(0)
        return self.times[np.unique(np.linspace(0, self.times.shape[0] - 1, PROBED_ROWS).astype(int)), 0]

    def _unit(self, header: Keywords) -> str:
        return text(header, "TIMEUNIT") or text(self.keywords, "TIMEUNIT") or text(self.keywords, "TUNIT TIME")

    def _seconds(self, header: Keywords, key: str) -> float | None:
        """Of a keyword that may be split into a whole and a fractional part."""
        whole, fraction = (number(header, key[:7] + part) for part in "IF")
        value = number(header, key) if whole is None else whole + (fraction or 0)
        return value and value * unit_factor(self._unit(header), "s", "TIMEUNIT")

    @cached_property
    def _zero(self) -> float:
        return self._seconds(self.keywords, "TIMEZERO") or 0

    def _aligned(self, intervals: np.ndarray) -> np.ndarray:
        """Times that state no TIMEZERO may or may not include that of the events, which show which."""
        if not self._zero:
            return intervals
        as_written, shifted = (within(each, self.probed).sum() for each in (intervals, intervals - self._zero))
        return intervals - self._zero if shifted > as_written + 0.01 * len(self.probed) else intervals

    def intervals(self, hdu: Any) -> np.ndarray:
        names, ends = ogip.column_names(hdu), []
        for name in ("START", "STOP"):
            if name not in names or hdu.data[name].dtype.kind not in "iuf":
                raise ValueError(f"its {hdu.name} table has no {name} column of numbers")
            unit = text(hdu.header, f"TUNIT{names.index(name) + 1}") or self._unit(hdu.header)
            ends.append(np.ravel(hdu.data[name]).astype(float) * unit_factor(unit, "s", f"{name} of {hdu.name}"))
        if not np.isfinite(ends).all() or np.any(ends[1] < ends[0]):
            raise ValueError(f"its {hdu.name} table has intervals that end before they start, or never")
        intervals, zero = union(np.column_stack(ends)), self._seconds(hdu.header, "TIMEZERO")
        return self._aligned(intervals) if zero is None else intervals + (zero - self._zero)

    def span(self) -> np.ndarray:
        """TSTART to TSTOP."""
        start, stop = (self._seconds(self.keywords, key) for key in ("TSTART", "TSTOP"))
        if start is None or stop is None or stop <= start:
            return ALL_TIME
        return self._aligned(np.array([[start, stop]]))


def read_good_times(
    path: Path,
    hdus: Any,
    clock: Clock,
    *,
    subspace: list[Component],
    has_chips: bool,
    has_modules: bool,
    exposure: float | None,
) -> list[GoodTimes]:
    """One for each chip or module where the file tells them apart, and otherwise one."""
    keywords, tables = clock.keywords, gti_tables.gti_tables(hdus)
    by_chip = gti_tables.by_subspace(hdus, subspace, clock.intervals)
    by_chip = by_chip or gti_tables.by_label(tables, clock.intervals, number(keywords, "ONTIME"))
    if not by_chip:
        return [GoodTimes(ALL_TIME, _stated_exposure(path, keywords, exposure))]
    _refuse_exposure(path, exposure)
    if ranges := [one.ranges() for one in filters_on(subspace, "TIME") if ":" in one.value and not one.table]:
        by_chip = {chip: intersection(own, union(*ranges)) for chip, own in by_chip.items()}
    if not (by_chip := {chip: own for chip, own in _clipped(path, by_chip, clock).items() if len(own)}):
        raise XsurveyError(f"{path}: its good time intervals are empty; check how it was filtered")
    times = []
    for chip, own in by_chip.items():
        share = tabled_live_share(path, hdus, chip, own) or stated_live_share(path, keywords, chip, duration(own))
        times.append(GoodTimes(own, duration(own) * share, chip))
    if not has_chips or (len(tables) == len(times) == 1 and not has_modules):
        times = [_for_all_chips(path, times, has_modules)]
    _compare_totals(path, keywords, times)
    return times


def _refuse_exposure(path: Path, exposure: float | None) -> None:
    if exposure is not None:
        raise XsurveyError(f"{path}: has an exposure of its own; leave out --exposure")


def _stated_exposure(path: Path, keywords: Keywords, exposure: float | None) -> float:
    """Of a file with no GTI table."""
    on, live, stated = (number(keywords, key) for key in ("ONTIME", "LIVETIME", "EXPOSURE"))
    if on:
        share = stated_live_share(path, keywords, None, on)
        live = live or (None if stated and share == 1 else on * share)
    if live and stated and not math.isclose(live, stated, rel_tol=TIME_TOLERANCE):
        warn(
            f"{path}: its EXPOSURE is {stated:,.6g} s but its live time {live:,.6g} s; the lesser is used, so check it"
        )
    if seconds := min(filter(None, (live, stated)), default=None):
        _refuse_exposure(path, exposure)
    elif (seconds := exposure) is None:
        raise XsurveyError(f"{path}: has no GTI and no EXPOSURE; give it with --exposure, in seconds")
    return check_exposure(seconds, path)


def _clipped(path: Path, by_chip: ByChip, clock: Clock) -> ByChip:
    """Some time filters update TSTART and TSTOP but not the tables; some merges update only the tables."""
    span, whole = clock.span(), union(*by_chip.values())
    if duration(intersection(whole, span)) >= (1 - MAX_OVERHANG) * duration(whole):
        return by_chip
    if clock.times is None or np.any(within(whole, clock.probed) & ~within(span, clock.probed)):
        warn(f"{path}: its good time intervals reach outside TSTART to TSTOP, and are used as they are; check them")
        return by_chip
    if not len(intersection(whole, span)):
        return by_chip
    if number(clock.keywords, "ONTIME") is None:  # which would otherwise confirm the result, or not
        warn(f"{path}: its good time intervals were cut to TSTART to TSTOP, which hold its events; check the exposure")
    return {chip: intersection(own, span) for chip, own in by_chip.items()}


def _for_all_chips(path: Path, times: list[GoodTimes], are_modules: bool) -> GoodTimes:
    """Where the events do not say which table is theirs."""
    lists, seconds = [good.intervals for good in times], [good.seconds for good in times]
    if are_modules:
        return GoodTimes(union(*lists), float(np.mean(seconds)))
    if gti_tables.are_apart(lists):
        return GoodTimes(union(*lists), sum(seconds))
    if duration(intersection(*lists)) < (1 - TIME_TOLERANCE) * duration(union(*lists)):
        warn(f"{path}: its chips have different good times, but no column names the chip; the first table is used")
    return GoodTimes(lists[0], seconds[0])


def _compare_totals(path: Path, keywords: Keywords, times: list[GoodTimes]) -> None:
    on, live = [duration(good.intervals) for good in times], [good.seconds for good in times]
    on, live = ([*each, sum(each) / len(each), sum(each)] for each in (on, live))  # missions state any of these
    for key, totals in (("ONTIME", on), ("LIVETIME", live), ("EXPOSURE", on + live)):
        if (stated := number(keywords, key)) and not np.isclose(totals, stated, rtol=TIME_TOLERANCE, atol=0).any():
            warn(
                f"{path}: its {key} of {stated:,.6g} s disagrees with its good time intervals, whose {on[0]:,.6g} s "
                f"({live[0]:,.6g} s live) are used; if it was filtered in time, check that they were updated"
            )
            return
