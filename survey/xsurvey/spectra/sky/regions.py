"""Bins that the user draws: DS9 regions, and lists of detector pixels."""

import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.spectra.sky.field import Field
from xsurvey.spectra.sky.options import numbers
from xsurvey.store.provenance import InputFile
from xsurvey.store.text_file import read_text

FRAMES = {"physical", "detector", "image", "icrs", "fk5", "j2000", "fk4", "b1950", "galactic", "ecliptic"}
MARKS = re.compile(r"\b(point|line|text|vector|ruler|compass|projection|global|composite)\b")  # with no inside

Angles = tuple[float, float] | None  # of a sector, in degrees from the x axis, or from west through north


@dataclass(frozen=True)
class Region:
    origin: str  # for messages
    pixels: tuple[int, ...] = ()
    shape: Any = None
    frame: str = "image"
    name: str | None = None  # shapes of one name make one bin
    is_excluded: bool = False
    angles: Angles = None


def read_regions(given: Sequence[InputFile | tuple[int, ...]]) -> list[Region]:
    regions: list[Region] = []
    for place, item in enumerate(given, start=1):
        regions += _read_file(item.path) if isinstance(item, InputFile) else [Region(f"--regions, list {place}", item)]
    if all(region.is_excluded for region in regions):
        source = next((item.path for item in given if isinstance(item, InputFile)), "--regions")
        raise XsurveyError(f"{source}: holds no region to fit; give DS9 shapes, or a list of pixels on each line")
    return regions


def _read_file(path: Path) -> Iterator[Region]:
    frame = "physical"  # DS9's default
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        code, _, properties = line.partition("#")
        origin = f"{path}, line {number}"
        for statement in filter(None, (part.strip().lower() for part in code.split(";"))):
            if statement in FRAMES:
                frame = statement
            elif statement[0].isdigit():
                yield Region(origin, numbers(statement, origin))
            elif not MARKS.search(statement):
                name = re.search(r"""\btext\s*=\s*(?:\{(.+?)\}|"(.+?)"|'(.+?)')""", properties)
                is_excluded = statement[0] in "-!" or bool(re.search(r"\binclude\s*=\s*0", properties))
                if re.search(r"\bbackground\b", properties.replace(name[0], "") if name else properties):
                    continue
                parts = _sectors(statement.lstrip("+-! "))
                shapes = [(shape, angles) for text, angles in parts for shape in _shapes(text, frame, origin)]
                for ring, (shape, angles) in enumerate(shapes):
                    yield Region(
                        origin, (), shape, frame, name and f"{name[name.lastindex or 0]} {ring}", is_excluded, angles
                    )


def _sectors(statement: str) -> list[tuple[str, Angles]]:
    """DS9's even divisions of a ring, which the library lacks, as plain annuli with angles."""
    start, number = r"\s*\(([^,]+,[^,]+),\s*", r"(-?[\d.]+)"
    radii = rf"""{number}(["'dpi]?)\s*,\s*{number}\2\s*,\s*"""
    statement = re.sub(rf"^annulus{start}(.*),\s*n\s*=\s*(\d+)\s*\)", r"panda(\1,0,360,1,\2,\3)", statement)
    if not (match := re.fullmatch(rf"panda{start}([-\d.\s]+,[-\d.\s]+,\s*\d{{1,3}})\s*,\s*(.*)", statement)):
        return [(statement, None)]
    if not (rings := re.fullmatch(radii + r"(\d{1,3})\s*\)", match[3])):
        return [(statement, None)]
    first, last, count = map(float, match[2].split(","))
    angles = first + np.linspace(0, (last - first) % 360 or 360, int(count) + 1)
    edges = ",".join(
        f"{radius:.9f}{rings[2]}" for radius in np.linspace(float(rings[1]), float(rings[3]), int(rings[4]) + 1)
    )
    return [(f"annulus({match[1]},{edges})", pair) for pair in pairwise(angles)]


def _shapes(statement: str, frame: str, origin: str) -> list[Any]:
    """The library knows no physical frame, so those shapes are read as an image's."""
    from regions import Regions

    statement = re.sub(r"^rotbox", "box", statement)
    statement = re.sub(r"^(annulus\s*\([^,]+,[^,]+,)\s*0\.?0*(?=\D?\s*,)", r"\g<1>1e-12", statement)  # it refuses 0
    if re.fullmatch(r"box\s*\(([^,]+,){3}[^,]+\)", statement):  # DS9 lets the angle be left out
        statement = statement[:-1] + ",0)"
    try:
        with warnings.catch_warnings(action="error"):  # it would skip what it cannot read
            known = "image" if frame in ("physical", "detector") else frame
            return list(Regions.parse(f"{known}\n{statement}", format="ds9"))
    except (Warning, ValueError, TypeError, KeyError, IndexError) as error:
        raise XsurveyError(
            f"{origin}: {statement[:60]!r} is not a circle, ellipse, box, polygon, annulus or panda in "
            f"{frame} coordinates; draw it as one of those, and save it in DS9's format"
        ) from error


def region_bins(regions: Sequence[Region], field: Field) -> np.ndarray:
    """A pixel is in the region that holds its centre. Bins count from 0 in the order given."""
    bins, excluded = np.full(len(field.x), -1), np.zeros(len(field.x), bool)
    firsts: dict[object, tuple[int, Region]] = {}
    holds = cache(lambda place: _members(regions[place], field))
    for place, region in enumerate(regions):
        if region.is_excluded:
            excluded[holds(place)] = True
    for place, region in enumerate(regions):
        if not region.is_excluded:
            number, _ = firsts.setdefault(region.name or place, (len(firsts), region))
            members = holds(place)[~excluded[holds(place)]]
            if (taken := bins[members][(bins[members] >= 0) & (bins[members] != number)]).size:
                other = list(firsts.values())[taken[0]][1]
                raise XsurveyError(
                    f"{region.origin}: shares {taken.size:,} pixels with {other.origin.rpartition(', ')[2]}; "
                    "draw them apart, or give both the same text to join them"
                )
            bins[members] = number
    for number in np.setdiff1d(np.arange(len(firsts)), bins):
        origin = list(firsts.values())[number][1].origin
        raise XsurveyError(f"{origin}: holds the centre of no pixel in use; check its coordinates, or remove it")
    return bins


def _members(region: Region, field: Field) -> np.ndarray:
    if region.shape is None:
        if not field.is_numbered:
            raise XsurveyError(f"{region.origin}: the input has no numbered detector pixels; draw regions in DS9")
        if region.pixels and max(region.pixels) > max(field.keys.max(), 35):
            raise XsurveyError(f"{region.origin}: the detector has no pixel {max(region.pixels)}; correct the list")
        return np.flatnonzero(np.isin(field.keys, region.pixels))
    from regions import PixCoord, SkyRegion

    shape, x, y = region.shape, field.x, field.y
    if isinstance(shape, SkyRegion):
        if field.wcs is None:
            raise XsurveyError(f"{region.origin}: the input has no sky coordinates; save the regions in image ones")
        shape = shape.to_pixel(field.wcs)
    elif region.frame != "image":
        left, bottom, step = field.physical
        x, y = left - 1 + x * step, bottom - 1 + y * step
    try:
        low_x, high_x, low_y, high_y = shape.bounding_box.extent
    except ValueError:  # NaN, as on the far side of the sky
        return np.zeros(0, int)
    near = np.flatnonzero((x >= low_x) & (x <= high_x) & (y >= low_y) & (y <= high_y))
    # The nudge gives a centre on the border of two regions to just one.
    near = near[shape.contains(PixCoord(x[near] + 1e-7, y[near] + 2e-7))]
    if region.angles is None:
        return near
    if isinstance(region.shape, SkyRegion):
        places = field.wcs.pixel_to_world(x[near] + 1e-7, y[near] + 2e-7)  # type: ignore[union-attr]
        degrees = region.shape.center.position_angle(places).degree + 90
    else:
        degrees = np.degrees(np.arctan2(y[near] + 2e-7 - shape.center.y, x[near] + 1e-7 - shape.center.x))
    return near[(degrees - region.angles[0]) % 360 < region.angles[1] - region.angles[0]]
