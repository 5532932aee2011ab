"""FITS region tables (ASC-FITS-REGION): a union of components, each the intersection of its rows."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.spectra.sky.regions.areas import Area, Complement, Intersection
from xsurvey.spectra.sky.regions.arguments import Arguments
from xsurvey.spectra.sky.regions.coordinates import DETECTOR, EQUATORIAL, PHYSICAL
from xsurvey.spectra.sky.regions.expressions import whole
from xsurvey.spectra.sky.regions.region import Region, blamed_on, only_excluded
from xsurvey.spectra.sky.regions.shapes import cells_of, shape_named
from xsurvey.store import keywords
from xsurvey.store.fitsfile import open_fits

if TYPE_CHECKING:
    from astropy.wcs import WCS

FRAMES = {("X", "Y"): PHYSICAL, ("DETX", "DETY"): DETECTOR, ("RA", "DEC"): EQUATORIAL}
USED = {  # positions, sizes and angles
    "circle": (1, 1, 0),
    "annulus": (1, 2, 0),
    "ellipse": (1, 2, 1),
    "box": (1, 2, 1),
    "diamond": (1, 2, 1),
    "rectangle": (2, 0, 1),
    "pie": (1, 2, 2),
    "sector": (1, 0, 2),
    "elliptannulus": (1, 4, 2),
    "boxannulus": (1, 4, 2),
    "field": (0, 0, 0),
}


def read_region_table(path: Path) -> Iterator[Region]:
    """Without a COMPONENT column, each row stands alone, as a line of text does."""
    with open_fits(path) as hdus, blamed_on(str(path)):
        tables = [hdu for hdu in hdus[1:] if not hdu.is_image and "SHAPE" in map(str.upper, hdu.columns.names)]
        if len(tables) != 1:
            raise ValueError(f"has {len(tables)} region tables; give a file with one, or regions as text")
        components, is_union = _components(path, tables[0])
    for rows in components.values():
        origins, areas = zip(*rows, strict=True)
        if (excluded := only_excluded(areas)) and (len(components) == 1 or not is_union):
            yield Region(origins[0], area=whole(excluded), is_excluded=True)
        elif excluded:
            raise XsurveyError(
                f"{origins[0]}: its component is everything outside a shape; "
                "to cut the shape from another, give both rows the same COMPONENT"
            )
        else:
            yield Region(origins[0], area=Intersection(areas), union=path if is_union else None)


def table_area(path: Path, hdu: Any) -> Area:
    """All that one table lets through, as a filter."""
    components, _ = _components(path, hdu)
    return whole([Intersection(tuple(area for _, area in rows)) for rows in components.values()])


def _components(path: Path, hdu: Any) -> tuple[dict[int, list[tuple[str, Area]]], bool]:
    """The origin and area of each row, by component; and whether the table numbers them."""
    columns, frame = _columns(hdu)
    components: dict[int, list[tuple[str, Area]]] = {}
    for row, shape in enumerate(columns["SHAPE"]):
        with blamed_on(origin := f"{path}, row {row + 1}"):
            values = {name: np.ravel(column[row]) for name, column in columns.items()}
            area = _area(str(shape).strip().lower(), values, frame)
            components.setdefault(int(values.get("COMPONENT", [row])[0]), []).append((origin, area))
    return components, "COMPONENT" in columns


def _columns(hdu: Any) -> tuple[dict[str, Any], "str | WCS"]:
    """With positions as X and Y, sizes in their unit and angles in degrees."""
    names = [name.upper() for name in hdu.columns.names]
    stated = tuple(name.strip() for name in keywords.text(hdu.header, "MFORM1").upper().split(","))
    pair = next((pair for pair in (stated, *FRAMES) if len(pair) == 2 and {*pair} <= {*names}), None)
    if pair is None or (frame := FRAMES.get(stated if len(stated) == 2 else pair)) is None:
        raise ValueError("its regions are not in X and Y, DETX and DETY, or RA and DEC; make them in one of those")
    columns = {name: np.array(hdu.data[name]) for name in ("SHAPE", "COMPONENT", "R", "ROTANG") if name in names}
    columns |= {"X": np.array(hdu.data[pair[0]]), "Y": np.array(hdu.data[pair[1]])}
    units = {name: column.unit for name, column in zip(names, hdu.columns, strict=True)}
    for name, source in {"X": pair[0], "Y": pair[1], "R": "R", "ROTANG": "ROTANG"}.items():
        if name in columns and str(units[source]).lower() != PHYSICAL:
            unit = "deg" if frame == EQUATORIAL or name == "ROTANG" else "pix"
            columns[name] = columns[name] * keywords.unit_factor(units[source], unit, source)
    numbers = [names.index(name) + 1 for name in pair]
    if frame == PHYSICAL and keywords.text(hdu.header, f"TCTYP{numbers[0]}").startswith(("RA--", "GLON")):
        from astropy.wcs import WCS

        with warnings.catch_warnings(action="ignore"):
            return columns, WCS(hdu.header, keysel=["pixel"], colsel=numbers)
    return columns, frame


def _area(shape: str, values: dict[str, np.ndarray], frame: "str | WCS") -> Area:
    word = shape.lstrip("! ")
    name = "point" if word == "point" else shape_named(word)
    points = np.column_stack([values["X"], values["Y"]])
    sizes, angles = (values.get(column, np.zeros(0)) for column in ("R", "ROTANG"))
    if name == "point":  # the pixel round it
        name, sizes, angles = "box", np.ones(2), np.zeros(1)
    if name == "pie" and not np.any(np.nan_to_num(sizes[:2])):
        name = "sector"
    if name == "polygon":
        numbers = list(_vertices(points).ravel())
    elif name in USED:
        positions, lengths, turns = USED[name]
        if word in ("box", "rectangle", "diamond", "rhombus"):  # whose angle may be left blank
            angles = np.nan_to_num(angles)
        numbers = [*points[:positions].ravel(), *sizes[:lengths], *angles[:turns]]
        if len(sizes) < lengths or (name in ("pie", "sector") and len(angles) < turns):
            raise ValueError(f"{name} needs {lengths} values of R and {turns} of ROTANG; correct the table")
    else:
        raise ValueError(f"{name} is no shape of a FITS table; give the regions as text")
    area = whole(cells_of(name, Arguments([repr(float(number)) for number in numbers], frame)))
    return Complement(area) if shape.startswith("!") else area


def _vertices(points: np.ndarray) -> np.ndarray:
    """A polygon that does not fill its row ends with its first vertex again, or with a blank."""
    ends = np.flatnonzero(np.isnan(points[1:]).any(axis=1) | (points[1:] == points[0]).all(axis=1))
    return points[: ends[0] + 1] if len(ends) else points
