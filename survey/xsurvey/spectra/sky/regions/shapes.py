"""Named shapes as cells: the rings and sectors, each to be a bin, that one shape is divided into.

The forms are those of DS9's reference manual, CIAO's `dmregions`, SAS's `selectlib` and ASC-FITS-REGION.
"""

from collections.abc import Callable, Container, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from xsurvey.spectra.sky.regions.areas import (
    BOX,
    DIAMOND,
    ELLIPSE,
    Area,
    Complement,
    Figure,
    Intersection,
    Polygon,
    Rectangle,
    Sector,
)
from xsurvey.spectra.sky.regions.arguments import Arguments
from xsurvey.spectra.sky.regions.coordinates import Length, Position

MAX_CELLS = 100_000  # of one shape or line
MAX_NUMBERS = 1_000_000
Size = tuple[Length, Length]  # half-axes


def _radius(given: Arguments) -> Size:
    return (length := given.length()), length


def _half_axes(given: Arguments) -> Size:
    return given.length(), given.length()


def _widths(given: Arguments) -> Size:
    return given.length(0.5), given.length(0.5)


def check_cells(count: int) -> None:
    if count > MAX_CELLS:
        raise ValueError(f"has more than the limit of {MAX_CELLS:,} rings and sectors; make fewer")


def _divided(inner: Size, outer: Size, rings: int) -> list[Size]:
    check_cells(rings)
    edges = []
    for start, stop in zip(inner, outer, strict=True):
        if start.value and start.unit != stop.unit:
            raise ValueError("gives its inner and outer sizes in different units; use one")
        edges.append([Length(value, stop.unit) for value in np.linspace(start.value, stop.value, rings + 1)])
    return list(zip(*edges, strict=True))


def _rings(norm: float, centre: Position, sizes: Sequence[Size], angle: float) -> list[Area]:
    figures = [Figure(norm, centre, size, angle) for size in sizes]
    for (inner, _), (outer, _) in pairwise(sizes):
        if inner.unit == outer.unit and inner.value >= outer.value:
            raise ValueError("has sizes that do not grow outwards; check its numbers and their order")
    return [Intersection([outer, Complement(inner)]) for inner, outer in pairwise(figures)] or [*figures]


def _sectors(centre: Position, start: float, stop: float, count: int, turn: float = 0.0) -> list[Area]:
    check_cells(count)
    span = (min(stop - start, 360) % 360 or 360) / count
    return [Sector(centre, turn + start + place * span, span) for place in range(count)]


def _nested(norm: float, size: Callable[[Arguments], Size], given: Arguments) -> list[Area]:
    """One figure, or the rings between several."""
    centre, sizes = given.position(), []
    while len(given) > (0 if size is _radius else 1):
        sizes.append(size(given))
    if given.divisions is not None:
        if len(sizes) != 2 or given.divisions < 1:
            raise ValueError("needs just an inner and an outer size with n=; correct it")
        sizes, given.divisions = _divided(sizes[0], sizes[1], given.divisions), None
    return _rings(norm, centre, sizes, given.angle())


def _panda(norm: float, size: Callable[[Arguments], Size], given: Arguments) -> list[Area]:
    """Ring by ring within each sector. The sectors turn with the figure."""
    centre, start, stop, count = given.position(), given.angle(), given.angle(), given.count()
    sizes, angle = _divided(size(given), size(given), given.count()), given.angle()
    check_cells(count * (len(sizes) - 1))
    rings = _rings(norm, centre, sizes, angle)
    return [Intersection([ring, sector]) for sector in _sectors(centre, start, stop, count, angle) for ring in rings]


def _pie(given: Arguments) -> list[Area]:
    """CIAO's has two radii before its angles; that of SAS and Funtools has none."""
    centre = given.position()
    ring = _rings(ELLIPSE, centre, [_radius(given), _radius(given)], 0) if len(given) > 2 else []
    count, given.divisions = given.divisions or 1, None
    return [Intersection([*ring, sector]) for sector in _sectors(centre, given.angle(), given.angle(), count)]


def _turned_ring(norm: float, size: Callable[[Arguments], Size], given: Arguments) -> list[Area]:
    """Its inner and outer figures each have an angle."""
    centre, inner, outer, angle = given.position(), size(given), size(given), given.angle()
    whole = Figure(norm, centre, outer, given.angle() if len(given) else angle)
    return [Intersection([whole, Complement(Figure(norm, centre, inner, angle))])]


def _rectangle(given: Arguments) -> list[Area]:
    corners = given.position(), given.position()
    if given.angle() % 360:
        raise ValueError("has an angle, which tools apply about different points; give it as a box")
    return [Rectangle(corners)]


def _polygon(given: Arguments) -> list[Area]:
    return [Polygon(tuple(given.position() for _ in range(len(given) // 2)))]


class Shape(NamedTuple):
    cells: Callable[[Arguments], list[Area]]
    counts: Container[int]  # of its numbers
    usage: str


def _from(least: int, step: int = 1) -> range:
    return range(least, MAX_NUMBERS, step)


PANDA = "x,y,from,to,sectors,{},rings"
SHAPES = {
    "circle": Shape(partial(_nested, ELLIPSE, _radius), (3,), "x,y,radius"),
    "annulus": Shape(partial(_nested, ELLIPSE, _radius), _from(4), "x,y,inner,outer"),
    "ellipse": Shape(partial(_nested, ELLIPSE, _half_axes), _from(4), "x,y,a,b,angle"),
    "box": Shape(partial(_nested, BOX, _widths), _from(4), "x,y,width,height,angle"),
    "diamond": Shape(partial(_nested, DIAMOND, _widths), (4, 5), "x,y,width,height,angle"),
    "rectangle": Shape(_rectangle, (4, 5), "x1,y1,x2,y2"),
    "polygon": Shape(_polygon, _from(6, 2), "x1,y1,x2,y2,x3,y3,..."),
    "pie": Shape(_pie, (4, 6), "x,y,inner,outer,from,to"),
    "sector": Shape(_pie, (4,), "x,y,from,to"),
    "panda": Shape(partial(_panda, ELLIPSE, _radius), (8,), PANDA.format("inner,outer")),
    "epanda": Shape(partial(_panda, ELLIPSE, _half_axes), (10, 11), PANDA.format("a1,b1,a2,b2") + ",angle"),
    "bpanda": Shape(partial(_panda, BOX, _widths), (10, 11), PANDA.format("w1,h1,w2,h2") + ",angle"),
    "elliptannulus": Shape(partial(_turned_ring, ELLIPSE, _half_axes), (6, 7, 8), "x,y,a1,b1,a2,b2,angle1,angle2"),
    "boxannulus": Shape(partial(_turned_ring, BOX, _widths), (6, 7, 8), "x,y,w1,h1,w2,h2,angle1,angle2"),
    "field": Shape(lambda _: [Intersection([])], (0,), ""),
}
SAS_SHAPES = SHAPES | {
    "box": Shape(partial(_nested, BOX, _half_axes), (4, 5), "x,y,half width,half height,angle"),
    "diamond": Shape(partial(_nested, DIAMOND, _half_axes), (4, 5), "x,y,half width,half height,angle"),
}
SYNONYMS = {
    "ring": "annulus",
    "rotbox": "box",
    "rhombus": "diamond",
    "rotdiamond": "diamond",
    "rotrhombus": "diamond",
    "rotrectangle": "rectangle",
    "polygon2": "polygon",
    "cpanda": "panda",
    "elliptring": "elliptannulus",
}


def shape_named(word: str) -> str:
    """CIAO and Funtools let a name be cut to three letters."""
    word = SYNONYMS.get(word, word)
    for name in SHAPES:
        if len(word) >= 3 and name.startswith(word):
            return name
    raise ValueError(f"{word[:40]!r} is not a known shape; use {', '.join(SHAPES)}")


def cells_of(word: str, given: Arguments, is_sas: bool = False) -> list[Area]:
    shape = (SAS_SHAPES if is_sas else SHAPES)[name := shape_named(word)]
    if len(given) not in shape.counts:
        raise ValueError(f"{name} has {len(given)} numbers; write {name}({shape.usage}), with decimal points")
    try:
        cells = shape.cells(given)
    except ValueError as error:
        raise ValueError(f"{name} {error}") from None
    if given.divisions is not None:
        raise ValueError(f"{name} cannot be divided with n=; write {name}({shape.usage})")
    return cells
