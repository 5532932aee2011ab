"""Which pixels of a stored image each amplifier read, and where they lie on the sensor."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

MAX_AMPLIFIERS = 256


class Section(NamedTuple):
    """A rectangle of pixels, counted from 0. A flipped axis runs the other way."""

    y: int
    x: int
    height: int
    width: int
    flip_y: bool = False
    flip_x: bool = False

    @classmethod
    def parsed(cls, text: str, name: str) -> "Section":
        """From IRAF's notation, which counts from 1 and includes both ends. Raises `ValueError`."""
        match = re.fullmatch(r"\[?(\d{1,6}):(\d{1,6}),(\d{1,6}):(\d{1,6})\]?", re.sub(r"\s", "", text))
        if not match or 0 in (ends := [int(end) for end in match.groups()]):
            raise ValueError(f"{name} = {text!r} is not a section such as [1:512,1:256], counted from 1")
        x1, x2, y1, y2 = ends
        return cls(min(y1, y2) - 1, min(x1, x2) - 1, abs(y2 - y1) + 1, abs(x2 - x1) + 1, y2 < y1, x2 < x1)

    def __str__(self) -> str:
        x, y = (self.x + 1, self.x + self.width), (self.y + 1, self.y + self.height)
        return "[{}:{},{}:{}]".format(*sorted(x, reverse=self.flip_x), *sorted(y, reverse=self.flip_y))

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def end(self) -> tuple[int, int]:
        return self.y + self.height, self.x + self.width

    def of(self, images: np.ndarray) -> np.ndarray:
        """A view of this part of an image or a cube, in stored order."""
        return images[..., self.y : self.y + self.height, self.x : self.x + self.width]

    def holds(self, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        return (y >= self.y) & (y < self.end[0]) & (x >= self.x) & (x < self.end[1])

    def overlaps(self, other: "Section") -> bool:
        return self.y < other.end[0] and other.y < self.end[0] and self.x < other.end[1] and other.x < self.end[1]

    def fits(self, shape: tuple[int, int]) -> bool:
        return self.end[0] <= shape[0] and self.end[1] <= shape[1]

    def moved(self, y: int, x: int = 0) -> "Section":
        return self._replace(y=self.y + y, x=self.x + x)

    def mirrored(self, y: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Positions from the corner, reversed along the flipped axes."""
        return self.height - 1 - y if self.flip_y else y, self.width - 1 - x if self.flip_x else x

    def cell(self, row: int, column: int, grid: tuple[int, int]) -> "Section":
        """One of `grid` equal parts, counted along the section's own directions."""
        height, width = self.height // grid[0], self.width // grid[1]
        row, column = (grid[0] - 1 - row if self.flip_y else row), (grid[1] - 1 - column if self.flip_x else column)
        return self._replace(y=self.y + row * height, x=self.x + column * width, height=height, width=width)


@dataclass(frozen=True)
class Amplifier:
    data: Section  # of the stored image
    detector: Section  # the same pixels in the assembled frame
    overscan: Section | None = None  # of the stored image, in the same rows as `data`
    gain: float = 1000.0  # eV in one unit of the frames
    noise: float = 0.0  # in those units
    cti: float = 0.0  # the share of a charge that one parallel transfer leaves behind
    reads_at_top: bool = False  # charge moves towards greater y
    trail: tuple[float, ...] = ()  # the share of the charge left behind that turns up in each following row

    @classmethod
    def whole(cls, shape: tuple[int, int]) -> "Amplifier":
        return cls(Section(0, 0, *shape), Section(0, 0, *shape))

    def assembled(self, row: np.ndarray, column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The y and x in the assembled frame of pixels of `data`."""
        y, x = self.detector.mirrored(row, column)
        return y + self.detector.y, x + self.detector.x

    def local(self, y: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The inverse of `assembled`."""
        return self.detector.mirrored(y - self.detector.y, x - self.detector.x)

    def transfers(self, y: np.ndarray) -> np.ndarray:
        """The rows between those of the assembled frame and the readout."""
        return self.detector.end[0] - 1 - y if self.reads_at_top else y - self.detector.y

    def divided(self, grid: tuple[int, int]) -> list["Amplifier"]:
        """Equal parts, in (rows, columns). Parts side by side cannot share an overscan."""
        return [
            replace(
                self,
                data=self.data.cell(row, column, grid),
                detector=self.detector.cell(row, column, grid),
                overscan=self.overscan.cell(row, 0, grid) if self.overscan and grid[1] == 1 else None,
            )
            for row in range(grid[0])
            for column in range(grid[1])
        ]


def assembled_shape(amplifiers: Sequence[Amplifier]) -> tuple[int, int]:
    return max(item.detector.end[0] for item in amplifiers), max(item.detector.end[1] for item in amplifiers)


def assembled(sections: Sequence[tuple[Section, Section | None, Section | None]]) -> tuple[Amplifier, ...]:
    """Amplifiers from each one's DATASEC, BIASSEC and DETSEC. Raises `ValueError`.

    Without DETSECs, the data sections keep their order and the pixels between them are cut out.
    """
    if len(sections) > MAX_AMPLIFIERS:
        raise ValueError(f"it has over {MAX_AMPLIFIERS} amplifiers")
    stored = [data for data, _, _ in sections]
    places = [_binned(place, data) for data, _, place in sections if place] or _packed(stored)
    if len(places) < len(sections):
        raise ValueError("only some of its amplifiers have a DETSEC")
    for name, kind in (("DATASEC", stored), ("DETSEC", places)):
        for one, other in combinations(kind, 2):
            if one.overlaps(other):
                raise ValueError(f"its {name}s {one} and {other} overlap")
    corner = min(place.y for place in places), min(place.x for place in places)
    return tuple(
        Amplifier(
            Section(*data[:4]),
            place.moved(-corner[0], -corner[1])._replace(
                flip_y=place.flip_y != data.flip_y, flip_x=place.flip_x != data.flip_x
            ),
            _beside(overscan, data),
        )
        for (data, overscan, _), place in zip(sections, places, strict=True)
    )


def _binned(place: Section, data: Section) -> Section:
    """DETSEC counts the sensor's pixels, which may have been summed in the readout."""
    if place.height % data.height or place.width % data.width:
        raise ValueError(f"its DETSEC {place} is not of the size of its DATASEC {data}")
    y, x = place.y // (place.height // data.height), place.x // (place.width // data.width)
    return place._replace(y=y, x=x, height=data.height, width=data.width)


def _packed(sections: Sequence[Section]) -> list[Section]:
    rows = np.unique(np.concatenate([np.arange(section.y, section.end[0]) for section in sections]))
    columns = np.unique(np.concatenate([np.arange(section.x, section.end[1]) for section in sections]))
    return [item._replace(y=int(rows.searchsorted(item.y)), x=int(columns.searchsorted(item.x))) for item in sections]


def _beside(overscan: Section | None, data: Section) -> Section | None:
    """The part of a serial overscan that lies in the data's rows; a parallel one tells nothing about them."""
    if overscan and overscan.overlaps(data):
        raise ValueError(f"its BIASSEC {overscan} overlaps its DATASEC {data}")
    if overscan and overscan.y <= data.y and overscan.end[0] >= data.end[0]:
        return Section(data.y, overscan.x, data.height, overscan.width)
    return None
