"""Good time intervals, and the live time that they add up to."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.spectra.settings import check_exposure
from xsurvey.spectra.sky.headers import Keywords, number


@dataclass(frozen=True)
class GoodTimes:
    """Of a whole detector, or of one chip."""

    intervals: np.ndarray  # (interval, 2), in order and apart
    seconds: float  # live
    chip: int | None = None

    def hold(self, times: np.ndarray) -> np.ndarray:
        # Events come in order, so few intervals matter to one block of them.
        starts, stops = self.intervals.T
        first = np.searchsorted(stops, times.min(initial=np.inf))
        if first < len(starts) and starts[first] <= times.min() and times.max() <= stops[first]:
            return np.ones(len(times), bool)
        latest = np.searchsorted(starts, times, side="right") - 1
        return times <= np.append(stops, -np.inf)[latest]

    def overlaps(self, other: "GoodTimes") -> bool:
        both = np.concatenate([self.intervals, other.intervals])
        return np.diff(both).sum() - np.diff(_merged(both)).sum() > 1e-3 * min(self.seconds, other.seconds)


def read_good_times(
    path: Path, hdus: Any, keywords: Keywords, has_chips: bool, exposure: float | None
) -> list[GoodTimes]:
    """One for each chip where the file tells them apart, and otherwise one."""
    tables = [hdu for hdu in hdus[1:] if re.fullmatch(r"(STD)?GTI\d*", hdu.name.upper())]
    tables = tables or [hdu for hdu in hdus[1:] if hdu.header.get("HDUCLAS1") == "GTI"]
    stated = number(keywords, "EXPOSURE", "LIVETIME")
    if exposure is not None and (tables or stated):
        raise XsurveyError(f"{path}: has an exposure of its own; leave out --exposure")
    if not tables:
        if (seconds := stated or exposure) is None:
            raise XsurveyError(f"{path}: has no GTI and no EXPOSURE; give it with --exposure, in seconds")
        return [GoodTimes(np.array([[-np.inf, np.inf]]), check_exposure(seconds, path))]
    by_chip = _by_chip(tables, keywords) if has_chips and len(tables) > 1 else {}
    times = [_good_times(hdu, keywords, chip) for chip, hdu in [*by_chip.items()] or [(None, tables[0])]]
    if not any(good.seconds > 0 for good in times):
        raise XsurveyError(f"{path}: its good time intervals are empty; check how it was filtered")
    return [good for good in times if good.seconds > 0]


def _by_chip(tables: list[Any], keywords: Keywords) -> dict[int | None, Any]:
    """As the header's data subspace pairs them, since a filtered file may still hold its earlier tables."""
    named = {str(hdu.header.get("HDUNAME", hdu.name)).upper(): hdu for hdu in tables}
    filters = {str(value).upper(): key[5:] for key, value in keywords.items() if key.startswith("DSTYP")}
    time, chip = filters.get("TIME"), filters.get("CCD_ID", filters.get("CCDNR"))
    by_chip: dict[int | None, Any] = {}
    for component in ("", *range(2, 100)):
        chips = re.fullmatch(r"(\d+)(?::(\d+))?", str(keywords.get(f"{component}DSVAL{chip}")))
        name = str(keywords.get(f"{component}DSREF{time}")).upper().removeprefix(":")
        if chips and name in named:
            by_chip |= dict.fromkeys(range(int(chips[1]), min(int(chips[2] or chips[1]), 99) + 1), named[name])
    labels = ((hdu.header.get("CCD_ID", hdu.name.upper().removeprefix("STDGTI")), hdu) for hdu in tables)
    return by_chip or {int(label): hdu for label, hdu in labels if str(label).isdigit()}


def _good_times(hdu: Any, keywords: Keywords, chip: int | None) -> GoodTimes:
    zero = number(keywords, "TIMEZERO") or 0
    intervals = np.column_stack([hdu.data["START"], hdu.data["STOP"]]).astype(float)
    intervals = _merged(intervals + hdu.header.get("TIMEZERO", zero) - zero)
    # The EXPOSURE keyword goes stale when a file is filtered, but the live share of the time does not.
    live, on = number(keywords, "LIVETIME"), number(keywords, "ONTIME")
    share = number(keywords, "DTCOR", "DEADC") or (live / on if live and on else 1.0)
    return GoodTimes(intervals, float(np.diff(intervals).sum() * share), chip)


def _merged(intervals: np.ndarray) -> np.ndarray:
    intervals = intervals[intervals[:, 1] > intervals[:, 0]]
    starts, stops = np.sort(intervals, axis=0).T
    opens = np.append(True, starts[1:] > stops[:-1])[: len(starts)]
    return np.column_stack([starts[opens], stops[np.roll(opens, -1)]])
