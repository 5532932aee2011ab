"""Good time intervals, and arithmetic on them."""

from dataclasses import dataclass

import numpy as np

ALL_TIME = np.array([[-np.inf, np.inf]])


@dataclass(frozen=True)
class GoodTimes:
    """Of a whole detector, or of one chip or module."""

    intervals: np.ndarray  # (interval, 2) in seconds, in order and apart
    seconds: float  # live
    chip: int | None = None

    def hold(self, times: np.ndarray) -> np.ndarray:
        return within(self.intervals, times)

    def overlaps(self, other: "GoodTimes") -> bool:
        if np.isinf(self.intervals).any() and np.isinf(other.intervals).any():
            return False
        return duration(intersection(self.intervals, other.intervals)) > 1e-3 * min(self.seconds, other.seconds)


def within(intervals: np.ndarray, times: np.ndarray) -> np.ndarray:
    # Events come in order, so few intervals matter to one block of them.
    starts, stops = intervals.T
    first = np.searchsorted(stops, times.min(initial=np.inf))
    if first < len(starts) and starts[first] <= times.min() and times.max() <= stops[first]:
        return np.ones(len(times), bool)
    latest = np.searchsorted(starts, times, side="right") - 1
    return times <= np.append(stops, -np.inf)[latest]


def duration(intervals: np.ndarray) -> float:
    return float(np.diff(intervals).sum())


def good_seconds_before(intervals: np.ndarray, times: np.ndarray) -> np.ndarray:
    totals = np.append(0, np.cumsum(np.diff(intervals)))
    return np.interp(times, intervals.ravel(), totals.repeat(2)[1:-1])


def union(*lists: np.ndarray) -> np.ndarray:
    intervals = np.concatenate(lists)
    intervals = intervals[intervals[:, 1] > intervals[:, 0]]
    starts, stops = np.sort(intervals, axis=0).T
    opens = np.append(True, starts[1:] > stops[:-1])[: len(starts)]
    return np.column_stack([starts[opens], stops[np.roll(opens, -1)]])


def intersection(*lists: np.ndarray) -> np.ndarray:
    """Of lists whose own intervals are in order and apart."""
    return union(_complement(union(*map(_complement, lists))))


def _complement(intervals: np.ndarray) -> np.ndarray:
    return np.r_[-np.inf, intervals.ravel(), np.inf].reshape(-1, 2)
