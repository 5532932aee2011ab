"""The camera file: TOML that `frames calibrate` writes, or a user does."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from xsurvey.errors import XsurveyError
from xsurvey.frames.detector.amplifiers import MAX_AMPLIFIERS, Amplifier, Section, assembled
from xsurvey.frames.inputs.arrays import FrameStack
from xsurvey.store.toml_file import read_toml, validated

MAX_LOST = 0.5  # of a charge, on its way across a whole amplifier


class AmplifierTable(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    datasec: str | None = None
    biassec: str | None = None
    detsec: str | None = None
    gain: Annotated[float, Field(ge=1e-6)] | None = None
    noise: Annotated[float, Field(ge=0)] | None = None  # for the reader; each run measures its own
    cti: Annotated[float, Field(ge=0, le=0.1)] = 0
    readout: Literal["bottom", "top"] = "bottom"
    trail: Annotated[list[Annotated[float, Field(ge=0, le=1)]], Field(max_length=64)] = []


class CameraFile(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    shape: tuple[int, int] | None = None
    common_mode: bool | None = None
    saturation: Annotated[float, Field(gt=0)] | None = None
    amplifier: Annotated[list[AmplifierTable], Field(min_length=1, max_length=MAX_AMPLIFIERS)] = [AmplifierTable()]

    @classmethod
    def read(cls, path: Path) -> "CameraFile":
        return validated(cls, read_toml(path), path)

    @property
    def has_gains(self) -> bool:
        return self.amplifier[0].gain is not None

    def amplifiers(self, stack: FrameStack, path: Path) -> tuple[Amplifier, ...]:
        """For these frames, whose headers supply the sections that the file leaves out."""
        if self.shape and self.shape != stack.shape:
            raise XsurveyError(
                f"{path}: is for frames of {self.shape[0]}x{self.shape[1]} pixels, but those of {stack.name} have "
                f"{stack.shape[0]}x{stack.shape[1]}; calibrate this camera and mode"
            )
        try:
            if len({table.gain is None for table in self.amplifier}) > 1:
                raise ValueError("only some of its amplifiers have a gain")
            return tuple(_calibrated(*pair) for pair in self._placed(stack))
        except ValueError as error:
            raise XsurveyError(f"{path}: {error}; correct it, or calibrate {stack.name}") from error

    def _placed(self, stack: FrameStack) -> list[tuple[Amplifier, AmplifierTable]]:
        stated, tables = stack.declared.amplifiers or (Amplifier.whole(stack.shape),), self.amplifier
        if any(table.datasec for table in tables):
            if stack.extensions > 1:
                raise ValueError("it has a datasec, but the frames' amplifiers are extensions, with their own")
            return list(zip(_from_sections(tables, stack.shape), tables, strict=True))
        if len(tables) == 1 and not tables[0].detsec:
            return [(amplifier, tables[0]) for amplifier in stated]
        by_place = {Section.parsed(table.detsec or "", "detsec")[:4]: table for table in tables}
        if len(by_place) < len(tables) or set(by_place) != {amplifier.detector[:4] for amplifier in stated}:
            raise ValueError("its amplifiers have no datasec, and their detsecs are not those of the frames")
        return [(amplifier, by_place[amplifier.detector[:4]]) for amplifier in stated]


def _from_sections(tables: Sequence[AmplifierTable], shape: tuple[int, int]) -> tuple[Amplifier, ...]:
    sections = []
    for table in tables:
        data = Section.parsed(table.datasec or "", "datasec")
        bias = Section.parsed(table.biassec, "biassec") if table.biassec else None
        for section in (data, bias):
            if section and not section.fits(shape):
                raise ValueError(f"its section {section} lies outside frames of {shape[0]}x{shape[1]} pixels")
        sections.append((data, bias, Section.parsed(table.detsec, "detsec") if table.detsec else None))
    return assembled(sections)


def _calibrated(amplifier: Amplifier, table: AmplifierTable) -> Amplifier:
    if (1 - table.cti) ** amplifier.data.height < 1 - MAX_LOST:
        raise ValueError(f"a cti of {table.cti:g} a row loses over {MAX_LOST:.0%} of the charge")
    if sum(table.trail) > 1.01:
        raise ValueError("a trail's shares add up to more than 1")
    return replace(
        amplifier,
        gain=table.gain or amplifier.gain,
        cti=table.cti,
        reads_at_top=table.readout == "top",
        trail=tuple(table.trail),
    )
