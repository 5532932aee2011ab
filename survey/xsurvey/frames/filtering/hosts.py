"""Chooses the frames that probes are added to."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xsurvey.frames.detector.scene import Scene

MIN_REACH, MAX_REACH = 2, 16  # frames either side
MAX_DRAWS = 24
MIN_LONE_SECONDARIES = 0.5  # of the valid events that particles make, those with no sibling in the frame


@dataclass(frozen=True)
class Hosts:
    """Frames are known by their rank among the lit ones, and `empty`, the next rank, stands for any other."""

    scene: Scene
    numbers: np.ndarray  # of the lit frames
    span: int  # of frame numbers, some of which may belong to frames that were never taken, or were dropped
    particle_share: float  # of the valid events
    random: np.random.Generator

    @property
    def empty(self) -> int:
        return len(self.numbers)

    @property
    def frames_taken(self) -> float:
        return min(self.span, len(self.numbers) / (1 - self._max_empty_share))

    @cached_property
    def _max_empty_share(self) -> float:
        """Of the frames that were taken. X-rays are alone in their frames just as often as frames are empty."""
        events = self.scene.events
        alone = np.bincount(self.scene.clusters.frame)[events.frame[events.valid]] == 1
        most_alone = (alone.sum() + 2 * alone.sum() ** 0.5 + 1) / (len(alone) + 2)
        return min(most_alone / (1 - self.particle_share * (1 - MIN_LONE_SECONDARIES)), 0.9999)

    def near(self, frame: np.ndarray, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each place, another frame close to `frame`, or -1; and the lit frame nearest that one in time.

        A real event's island holds nothing but the event, so a host is drawn again until it has room for one.
        """
        wanted = 2 * len(frame) // max(int(self.scene.events.valid.sum()), 1)
        reach = int(np.clip(wanted, MIN_REACH, MAX_REACH))
        host, when, waiting = np.full(len(frame), -1), frame.copy(), np.arange(len(frame))
        for attempt in range(MAX_DRAWS):
            drawn, when[waiting] = self._draw(frame[waiting], reach + attempt)
            is_clear = self._is_clear(drawn, x[waiting], y[waiting])
            host[waiting[is_clear]] = drawn[is_clear]
            if not len(waiting := waiting[~is_clear]):
                break
        return host, when

    def _draw(self, frame: np.ndarray, reach: int) -> tuple[np.ndarray, np.ndarray]:
        step = self.random.integers(1, reach + 1, len(frame)) * self.random.choice([-1, 1], len(frame))
        number = _stepped(self.numbers[frame], step, self.numbers[0], self.numbers[-1])
        rank = np.searchsorted(self.numbers, number)
        is_unlit = self.numbers[rank] != number
        is_empty = is_unlit & (self.random.random(len(frame)) < self._taken_share)
        rank = np.where(is_unlit & ~is_empty, _stepped(frame, step, 0, self.empty - 1), rank)
        return np.where(is_empty, self.empty, rank), np.where(is_empty, frame, rank)

    @cached_property
    def _taken_share(self) -> float:
        """Of the unlit frame numbers beside valid events, those that stand for frames that were taken."""
        frame = self.scene.events.frame[self.scene.events.valid]
        first, stop = (np.searchsorted(self.numbers, self.numbers + step) for step in (-MAX_REACH, MAX_REACH + 1))
        unlit = 1 - (stop - first - 1) / (2 * MAX_REACH)
        seen = float(unlit[frame].mean() if len(frame) else unlit.mean())
        return self._max_empty_share / max(seen, 1e-9)

    @cached_property
    def _keys(self) -> np.ndarray:
        return np.append(self.scene.layout.keys(*self.scene.pixels[:3]), np.iinfo(np.int64).max)

    def _is_clear(self, frame: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        half = self.scene.thresholds.island // 2
        rows = [self.scene.layout.keys(frame, x - half, y + step) for step in range(-half, half + 1)]
        return np.all([self._keys[np.searchsorted(self._keys, first)] > first + 2 * half for first in rows], axis=0)


def _stepped(start: np.ndarray, step: np.ndarray, first: int, last: int) -> np.ndarray:
    """A step that would leave the range goes the other way."""
    return np.clip(np.where((start + step < first) | (start + step > last), start - step, start + step), first, last)
