"""Warns where a sample of the events shows a filter or a loss that the header does not record."""

from collections.abc import Mapping

import numpy as np

from xsurvey.errors import warn
from xsurvey.spectra.sky.events.file import EventFile
from xsurvey.spectra.sky.events.gti_tables import TIME_TOLERANCE
from xsurvey.spectra.sky.events.times import GoodTimes, duration, good_seconds_before

Sample = Mapping[str, np.ndarray]

NEIGHBOURS = 32  # events either side of a gap that give the rate there
BLANK_SPACINGS = 30  # a steady source leaves a gap of this many mean spacings less than once in 10^9 events
MAX_LOST = 0.02  # the share of events that may lack a time or a position in an ordinary file
EDGE_EVENTS = 20
SHARP_EDGE = 0.05  # a spectrum's last EDGE_EVENTS span more than this share of their energy, unless it was cut


def check_times(file: EventFile, sample: Sample) -> None:
    if "TIME" not in sample:
        return
    warn_of_lost(file, np.isnan(sample["TIME"]), "have no TIME")
    if file.times[0].chip is not None:
        strays = ~np.isin(sample["chip"], [good.chip for good in file.times])  # type: ignore[arg-type]
        warn_of_lost(file, strays, "are of a chip or module with no good time")
    blanks = []
    for good in file.times:
        times = sample["TIME"] if good.chip is None else sample["TIME"][sample["chip"] == good.chip]
        blanks.append(_blank_share(good, np.unique(times[good.hold(times)])))  # a frame's events share one time
    if max(blanks) > TIME_TOLERANCE:
        chip = file.times[np.argmax(blanks)].chip
        whose = "its exposure" if chip is None else f"the exposure of its chip or module {chip}"
        warn(
            f"{file.path}: {max(blanks):.0%} of {whose} has no events, and so `norm` may be too low; "
            "if it was filtered in time, update its GTI table"
        )


def warn_of_lost(file: EventFile, lost: np.ndarray, cause: str) -> None:
    if lost.sum() > MAX_LOST * len(lost):
        warn(f"{file.path}: {lost.mean():.0%} of its events {cause}, and are left out; check the file")


def _blank_share(good: GoodTimes, times: np.ndarray) -> float:
    """The share of the good time in stretches that are too long without an event for chance."""
    if len(times) < NEIGHBOURS:
        return 0.0
    if np.isinf(good.intervals).any():  # only the header's exposure is known, which must fit within the events
        return 1 - np.ptp(times) * (1 + BLANK_SPACINGS / len(times)) / good.seconds
    total = duration(good.intervals)
    marks = np.r_[0, good_seconds_before(good.intervals, times), total]
    gaps, starts = np.diff(marks), np.arange(len(marks) - 1)
    first, last = (starts - NEIGHBOURS).clip(0), (starts + 1 + NEIGHBOURS).clip(None, len(gaps))
    sides = [
        (marks[stop] - marks[start]) / (stop - start).clip(1) for start, stop in ((first, starts), (starts + 1, last))
    ]
    return float(gaps[gaps > BLANK_SPACINGS * np.maximum(*sides)].sum() / total)


def check_band(file: EventFile, bins: np.ndarray, places: np.ndarray, in_band: np.ndarray) -> None:
    """`bins` and `in_band` are by channel, and `places` are the sampled events' channels."""
    if len(places) < 2 * EDGE_EVENTS or not in_band.any():
        return
    ordered, (low, high) = np.sort(bins[places], axis=0), (bins[in_band].min(), bins[in_band].max())
    ends = {
        "below": (ordered[0, 0], ordered[EDGE_EVENTS, 1], ordered[0, 0] - low),
        "above": (ordered[-1, 1], ordered[-EDGE_EVENTS, 0], high - ordered[-1, 1]),
    }
    for side, (edge, inner, empty) in ends.items():
        width = abs(edge - inner)
        if width < SHARP_EDGE * edge and empty > 2 * width:
            warn(
                f"{file.path}: its events stop abruptly, with none {side} {edge:.3g} keV; "
                "if it was filtered in energy, give a --band inside the filter"
            )
