"""Sparse frames: the pixels above threshold, and the sensor that they lie on."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from xsurvey.errors import XsurveyError

QUADRANT = 512
LONGEST_SIDE = 16_000  # the island kernel's keys are 32-bit
MAX_PIXELS = 2**25

Table = TypeVar("Table", bound=tuple)


@dataclass(frozen=True)
class Layout:
    """A frame. With a `gap`, it is four equal sensors that many pixels apart, each with its own border."""

    height: int
    width: int
    gap: int = 0

    def checked(self, name: object) -> "Layout":
        size = f"{name}: frames of {self.height}x{self.width} pixels"
        if min(self.shape) < 1 or max(self.spaced().shape) > LONGEST_SIDE or self.area > MAX_PIXELS:
            raise XsurveyError(
                f"{size} are outside the limits of 1-{LONGEST_SIDE:,} a side and {MAX_PIXELS:,} in all; "
                "correct --shape, or cut them up"
            )
        if self.gap and (self.height % 2 or self.width % 2):
            raise XsurveyError(f"{size} cannot be four equal quadrants; leave out --gap, or set --shape")
        return self

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def area(self) -> int:
        return self.height * self.width

    def spaced(self) -> "Layout":
        """The plane that `true_position` refers to."""
        return Layout(self.height + self.gap, self.width + self.gap)

    def true_position(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if not self.gap:
            return x, y
        return x + self.gap * (x >= self.width // 2), y + self.gap * (y >= self.height // 2)

    def on_border(self, x: np.ndarray, y: np.ndarray, depth: int = 1) -> np.ndarray:
        width, height = self.width, self.height
        if self.gap:
            width, height = width // 2, height // 2
            x, y = x % width, y % height
        return (x < depth) | (x >= width - depth) | (y < depth) | (y >= height - depth)

    def keys(self, frame: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Ascending by frame, row and column, with a blank row and column so that nothing wraps round."""
        return (frame.astype(np.int64) * (self.height + 1) + y) * (self.width + 1) + x


class Pixels(NamedTuple):
    frame: np.ndarray
    x: np.ndarray
    y: np.ndarray
    energy: np.ndarray  # keV, float32


def take(table: Table, rows: Any) -> Table:
    return type(table)(*(column[rows] for column in table))


def join(tables: Iterable[Table]) -> Table:
    tables = list(tables)
    return type(tables[0])(*map(np.concatenate, zip(*tables, strict=True)))


def merged(pixels: Pixels, layout: Layout) -> tuple[Pixels, np.ndarray]:
    """Sorted, with the charges in one pixel summed; and the new row of each old one."""
    keys = layout.keys(pixels.frame, pixels.x, pixels.y)
    _, first, row = np.unique(keys, return_index=True, return_inverse=True)
    return take(pixels, first)._replace(energy=np.bincount(row, pixels.energy).astype(np.float32)), row


def spans(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every index of every range, after the number of the range that it is from."""
    lengths = stops - starts
    owner = np.repeat(np.arange(len(lengths)), lengths)
    return owner, np.arange(len(owner)) + (stops - np.cumsum(lengths))[owner]


def bounds(sorted_values: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first row that equals each wanted value, and the one after the last."""
    return np.searchsorted(sorted_values, wanted), np.searchsorted(sorted_values, wanted, "right")


def rows_of(sorted_values: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `spans`, for the rows that equal each wanted value."""
    return spans(*bounds(sorted_values, wanted))
