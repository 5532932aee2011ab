"""The instrument that cosmic rays pass through: a TOML file, and the boxes of material it stands for.

The sensor lies in the plane z = 0 and looks towards +z. Lengths are in millimetres unless named otherwise.
"""

import itertools
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from xsurvey.errors import XsurveyError
from xsurvey.store.toml_file import read_toml, validated

BUILT_IN = Path(__file__).with_name("mass_models")
SKIN_MM = 0.025  # soft electrons and fluorescence escape from no deeper than this
BULK_MM = 2.0

Length = Annotated[float, Field(gt=0, le=5000)]
Point = tuple[float, float, float]
Detail = Literal["fine", "medium", "coarse"]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Layer(_Table):
    material: str  # a Geant4 NIST name, with or without G4_
    thickness_mm: Length


class Sensor(_Table):
    pixels: int = Field(default=512, ge=8, le=8192)  # along each side of each of the four quadrants
    pixel_um: Length = 130
    thickness_um: Length = 450
    gap_mm: float = Field(default=1.0, ge=0, le=100)
    front: list[Layer] = []
    back: list[Layer] = []

    @property
    def half_width_mm(self) -> float:
        return self.pixels * self.pixel_um / 1000 + self.gap_mm / 2


class Cavity(_Table):
    width_mm: Length
    floor_mm: Length
    lid_mm: Length
    aperture_mm: Length
    walls: list[Layer] = Field(min_length=1)  # from the inside out
    baffle: list[Layer] = []
    baffle_top_mm: Length = 250


class Part(_Table):
    name: str
    material: str
    size_mm: tuple[Length, Length, Length]
    centre_mm: Point
    hole_mm: Length | None = None  # a square hole along z makes the part a frame


class Protons(_Table):
    modulation_mv: float = Field(default=380, ge=0, le=3000)
    min_gev: float = Field(default=0.1, ge=0.001)
    max_gev: float = Field(default=100, le=10_000)


class Box(NamedTuple):
    name: str
    material: str
    low: Point
    high: Point
    detail: Detail  # how finely secondaries are followed
    skinned: bool = False  # only its surface has that detail


class MassModel(_Table):
    description: str = ""
    sensor: Sensor = Sensor()
    cavity: Cavity
    part: list[Part] = []
    protons: Protons = Protons()

    def boxes(self) -> list[Box]:
        """The sensor comes first."""
        return [*_sensor(self.sensor), *_cavity(self.cavity), *(box for part in self.part for box in _part(part))]


def built_in_models() -> list[str]:
    return sorted(path.stem for path in BUILT_IN.glob("*.toml"))


def read_mass_model(source: str | PathLike[str]) -> MassModel:
    """From a TOML file, or by the name of a built-in model."""
    path = Path(source).expanduser()
    if not path.is_file() and str(source).lower() in built_in_models():
        path = BUILT_IN / f"{source}.toml".lower()
    if not path.is_file():
        raise XsurveyError(f"{path}: no such mass model; give a TOML file or one of {', '.join(built_in_models())}")
    model = validated(MassModel, read_toml(path), path)
    _check_geometry(model, path)
    return model


def _check_geometry(model: MassModel, path: Path) -> None:
    if model.protons.min_gev >= model.protons.max_gev:
        raise XsurveyError(f"{path}: protons.min_gev is not below protons.max_gev; correct them")
    boxes = model.boxes()
    for box in boxes:
        if any(high <= low for low, high in zip(box.low, box.high, strict=True)):
            raise XsurveyError(f"{path}: the {box.name} has no room round its opening; change their sizes")
    for one, other in itertools.combinations(boxes, 2):
        spans = zip(one.low, one.high, other.low, other.high, strict=True)
        if all(min(high, other_high) - max(low, other_low) > 1e-9 for low, high, other_low, other_high in spans):
            raise XsurveyError(f"{path}: the {one.name} and the {other.name} overlap; move or shrink one")


def _slab(name: str, material: str, half: float, bottom: float, top: float, detail: Detail) -> Box:
    return Box(name, material, (-half, -half, bottom), (half, half, top), detail)


def _ring(box: Box, hole: float) -> Iterator[Box]:
    """`box` without a central square hole of half-width `hole`."""
    (left, near, bottom), (right, far, top) = box.low, box.high
    x, y = (left + right) / 2, (near + far) / 2
    yield box._replace(high=(x - hole, far, top))
    yield box._replace(low=(x + hole, near, bottom))
    yield box._replace(low=(x - hole, near, bottom), high=(x + hole, y - hole, top))
    yield box._replace(low=(x - hole, y + hole, bottom), high=(x + hole, far, top))


def _depths(layers: list[Layer]) -> Iterator[tuple[str, float, float, Detail]]:
    """Each layer's material, first and last depth, and detail; a layer is split where the detail changes."""
    start = 0.0
    for layer in layers:
        end = start + layer.thickness_mm
        edges = [start, *(depth for depth in (SKIN_MM, BULK_MM) if start + 1e-6 < depth < end - 1e-6), end]
        for near, far in itertools.pairwise(edges):
            yield layer.material, near, far, "fine" if near < SKIN_MM else "medium" if near < BULK_MM else "coarse"
        start = end


def _sensor(sensor: Sensor) -> Iterator[Box]:
    half, face = sensor.half_width_mm, sensor.thickness_um / 2000
    yield _slab("sensor", "Si", half, -face, face, "fine")
    for material, near, far, detail in _depths(sensor.front):
        yield _slab("sensor's front coating", material, half, face + near, face + far, detail)
    for material, near, far, detail in _depths(sensor.back):
        yield _slab("sensor's back coating", material, half, -face - far, -face - near, detail)


def _cavity(cavity: Cavity) -> Iterator[Box]:
    half, floor, lid, aperture = cavity.width_mm / 2, -cavity.floor_mm, cavity.lid_mm, cavity.aperture_mm / 2
    opening = aperture + sum(layer.thickness_mm for layer in cavity.baffle)
    for material, near, far, detail in _depths(cavity.walls):
        yield _slab("floor", material, half + far, floor - far, floor - near, detail)
        yield from _ring(_slab("wall", material, half + far, floor - near, lid + near, detail), half + near)
        yield from _ring(_slab("lid", material, half + far, lid + near, lid + far, detail), opening)
    for material, near, far, detail in _depths(cavity.baffle):
        yield from _ring(_slab("baffle", material, aperture + far, lid, cavity.baffle_top_mm, detail), aperture + near)


def _part(part: Part) -> Iterator[Box]:
    (x, y, z), (width, depth, height) = part.centre_mm, part.size_mm
    low, high = (x - width / 2, y - depth / 2, z - height / 2), (x + width / 2, y + depth / 2, z + height / 2)
    box = Box(part.name, part.material, low, high, "fine", skinned=True)
    yield from _ring(box, part.hole_mm / 2) if part.hole_mm else [box]
