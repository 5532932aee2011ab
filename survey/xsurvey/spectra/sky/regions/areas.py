"""Plane figures, and their unions, intersections and complements.

An area is placed on a map to give an `Outline`. As in DS9, a figure on the sky keeps its shape on the map, with
the scale and direction that hold at its centre. Angles are in degrees, anticlockwise from the frame's x axis.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from xsurvey.spectra.sky.regions.coordinates import Length, Placer, Position

ELLIPSE, BOX, DIAMOND = 2.0, np.inf, 1.0  # each is the unit ball of this norm


class Outline(NamedTuple):
    low: np.ndarray  # x and y of the corners of a box round it
    high: np.ndarray
    test: Callable[[np.ndarray], np.ndarray]  # of points in that box

    @classmethod
    def unbounded(cls, test: Callable[[np.ndarray], np.ndarray]) -> "Outline":
        return cls(np.full(2, -np.inf), np.full(2, np.inf), test)

    def holds(self, points: np.ndarray) -> np.ndarray:
        """`points` is (2, point)."""
        x, y = points
        held = (x >= self.low[0]) & (x <= self.high[0]) & (y >= self.low[1]) & (y <= self.high[1])
        if held.any():
            held[held] = self.test(points[:, held])
        return held


NOWHERE = Outline(np.full(2, np.inf), np.full(2, -np.inf), lambda points: np.zeros(points.shape[1], bool))


class Area(Protocol):
    def placed(self, placer: Placer) -> Outline: ...


def _turn(degrees: float) -> np.ndarray:
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.array([[cos, -sin], [sin, cos]])


def _ball(centre: np.ndarray, axes: np.ndarray, norm: float) -> Outline:
    """`axes` has the two half-axes on the map as columns."""
    if not np.isfinite(axes).all() or not np.linalg.det(axes):
        return NOWHERE
    reach, inverse = np.abs(axes).sum(axis=1), np.linalg.inv(axes)
    return Outline(
        centre - reach,
        centre + reach,
        lambda points: np.linalg.norm(inverse @ (points - centre[:, None]), norm, axis=0) < 1,
    )


@dataclass(frozen=True)
class Figure:
    """An ellipse, box or diamond."""

    norm: float
    centre: Position
    half_axes: tuple[Length, Length]
    angle: float = 0.0

    def placed(self, placer: Placer) -> Outline:
        centre, axes = placer.local_frame(self.centre)
        sizes = [placer.size(length, self.centre) for length in self.half_axes]
        return _ball(centre, axes @ _turn(self.angle) * sizes, self.norm)


@dataclass(frozen=True)
class Rectangle:
    """With its sides along its frame's axes."""

    corners: tuple[Position, Position]  # opposite ones

    def placed(self, placer: Placer) -> Outline:
        (first, last), (_, axes) = placer.points(self.corners), placer.local_frame(self.corners[0])
        if not np.isfinite(axes).all():
            return NOWHERE
        return _ball((first + last) / 2, axes * np.linalg.solve(axes, (last - first) / 2), BOX)


@dataclass(frozen=True)
class Sector:
    centre: Position
    start: float
    span: float

    def placed(self, placer: Placer) -> Outline:
        centre, axes = placer.local_frame(self.centre)
        if not np.isfinite(axes).all():
            return NOWHERE

        def test(points: np.ndarray) -> np.ndarray:
            x, y = np.linalg.inv(axes) @ (points - centre[:, None])
            return (np.degrees(np.arctan2(y, x)) - self.start) % 360 < self.span

        return Outline.unbounded(test)


@dataclass(frozen=True)
class Polygon:
    vertices: tuple[Position, ...]

    def placed(self, placer: Placer) -> Outline:
        if not np.isfinite(vertices := placer.points(self.vertices)).all():
            return NOWHERE

        def test(points: np.ndarray) -> np.ndarray:
            """A ray from a point inside crosses an odd number of sides."""
            (x, y), inside = points, np.zeros(points.shape[1], bool)
            for (x0, y0), (x1, y1) in zip(vertices, np.roll(vertices, 1, axis=0), strict=True):
                if y0 != y1:
                    level = np.flatnonzero((y0 > y) != (y1 > y))
                    inside[level] ^= x[level] < x0 + (y[level] - y0) * (x1 - x0) / (y1 - y0)
            return inside

        return Outline(vertices.min(axis=0), vertices.max(axis=0), test)


@dataclass(frozen=True)
class Complement:
    area: Area

    def placed(self, placer: Placer) -> Outline:
        outline = self.area.placed(placer)
        return Outline.unbounded(lambda points: ~outline.holds(points))


@dataclass(frozen=True)
class Intersection:
    """Of no areas, it is the whole field."""

    areas: Sequence[Area]

    def placed(self, placer: Placer) -> Outline:
        outlines = [area.placed(placer) for area in self.areas]

        def test(points: np.ndarray) -> np.ndarray:
            held = np.ones(points.shape[1], bool)
            for outline in outlines:
                held &= outline.holds(points)
            return held

        low, high, _ = zip(Outline.unbounded(test), *outlines, strict=True)
        return Outline(np.max(low, axis=0), np.min(high, axis=0), test)


@dataclass(frozen=True)
class Union:
    areas: Sequence[Area]

    def placed(self, placer: Placer) -> Outline:
        outlines = [area.placed(placer) for area in self.areas]

        def test(points: np.ndarray) -> np.ndarray:
            held = np.zeros(points.shape[1], bool)
            for outline in outlines:
                held |= outline.holds(points)
            return held

        low, high, _ = zip(NOWHERE, *outlines, strict=True)
        return Outline(np.min(low, axis=0), np.max(high, axis=0), test)


@dataclass(frozen=True)
class Undisputed:
    """An area that can be read in two ways, and is refused if they differ in any pixel."""

    wider: Area
    narrower: Area
    dispute: str

    def placed(self, placer: Placer) -> Outline:
        wider, narrower = self.wider.placed(placer), self.narrower.placed(placer)

        def test(points: np.ndarray) -> np.ndarray:
            if not np.array_equal(held := wider.holds(points), narrower.holds(points)):
                raise ValueError(self.dispute)
            return held

        return wider._replace(test=test)
