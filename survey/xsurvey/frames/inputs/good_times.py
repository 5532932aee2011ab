"""When the detector was taking frames that can be used."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

MAX_SPELLS = 10_000  # in one scan; a clock that jumps more often than this is just irregular
BRIDGED = 0.01  # a break between two files of less than this share of the run is a few empty frames


class Spell(NamedTuple):
    """Frames `first` to `last`, taken one after another, and their times."""

    first: int
    start: float
    last: int
    end: float


def without_frames(start: int, stop: int, dropped: Sequence[int]) -> np.ndarray:
    """(run, 2): the first frame of each run that `dropped` leaves, and the one after its last."""
    lost = np.sort(np.asarray(dropped, np.int64))
    runs = np.column_stack([np.append(start, lost + 1), np.append(lost, stop)])
    return runs[runs[:, 1] > runs[:, 0]]


def _jumps(frames: np.ndarray | int, seconds: np.ndarray | float, period: float) -> np.ndarray:
    """Rows are read out in turn, so the times of one frame may differ by a whole period."""
    return np.abs(seconds - frames * period) > (3 + np.abs(frames) / 2) * period


def spells_of(frame: np.ndarray, time: np.ndarray) -> list[Spell]:
    """Some rows of a list, cut wherever the clock moves on and the frame counter does not."""
    rows = np.append(0, np.flatnonzero(frame[1:] != frame[:-1]) + 1)
    numbers, position = np.unique(frame[rows], return_index=True)
    numbers, times = numbers.astype(np.int64), time[rows[position]].astype(float)
    steps, seconds = np.diff(numbers), np.diff(times)
    cuts = np.flatnonzero(_jumps(steps, seconds, float(np.median(seconds / steps)))) if len(steps) else steps
    cuts = cuts if len(cuts) < min(MAX_SPELLS, len(steps) / 2) else cuts[:0]
    ends = zip(np.append(0, cuts + 1), np.append(cuts, len(numbers) - 1), strict=True)
    return [
        Spell(int(numbers[one]), float(times[one]), int(numbers[other]), float(times[other])) for one, other in ends
    ]


def measured_period(spells: Sequence[Spell]) -> float | None:
    frames, seconds = (
        sum(spell.last - spell.first for spell in spells),
        sum(spell.end - spell.start for spell in spells),
    )
    return seconds / frames if frames and seconds > 0 else None


def joined(by_file: Sequence[Sequence[Spell]], period: float, declared: int) -> list[Spell]:
    """The spells of whole files. Empty frames leave no rows, so a list may declare how many frames there were."""
    parts = sorted((spell, file) for file, spells in enumerate(by_file) for spell in spells)
    if not parts:
        return [Spell(0, 0, declared - 1, (declared - 1) * period)] if declared else []
    span = max(spell.last for spell, _ in parts) - parts[0][0].first + 1
    whole, previous = [parts[0][0]], parts[0][1]
    for spell, file in parts[1:]:
        steps = spell.first - whole[-1].last
        is_break = file != previous and steps > 1 + BRIDGED * span and declared < span
        if steps > 0 and (is_break or _jumps(steps, spell.start - whole[-1].end, period)):
            whole.append(spell)
        elif spell.last > whole[-1].last:
            whole[-1] = whole[-1]._replace(last=spell.last, end=spell.end)
        previous = file
    unseen = max(declared - sum(spell.last - spell.first + 1 for spell in whole), 0)
    before = min(unseen, whole[0].first)
    whole[0] = whole[0]._replace(first=whole[0].first - before, start=whole[0].start - before * period)
    whole[-1] = whole[-1]._replace(
        last=whole[-1].last + unseen - before, end=whole[-1].end + (unseen - before) * period
    )
    return whole


def union(intervals: Sequence[Sequence[float]]) -> np.ndarray:
    """(interval, 2), in order and apart."""
    start, stop = np.array(sorted(map(tuple, intervals)), float).reshape(-1, 2).T
    reach = np.maximum.accumulate(stop)
    opens = start > np.append(-np.inf, reach[:-1])
    return np.column_stack([start[opens], reach[np.roll(opens, -1)]])
