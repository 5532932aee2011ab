"""The numbers in a shape's brackets, with the units and sexagesimal forms of DS9 and CIAO."""

import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from xsurvey.spectra.sky.regions.coordinates import (
    DEGREES,
    EQUATORIAL,
    IMAGE,
    PHYSICAL,
    SKY_FRAMES,
    Length,
    Position,
    unit_of,
)

if TYPE_CHECKING:
    from astropy.wcs import WCS

DECIMAL = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?"
SEXAGESIMAL = r"([+-]?)(\d+)([:hd])(\d+)[:m](\d+\.?\d*)s?"
WITH_UNIT = rf"""({DECIMAL})(''|["']|[drpi](?![a-z])|)"""
NUMBER = f"{SEXAGESIMAL}|{WITH_UNIT}"
DEGREES_PER_UNIT = {"d": 1, "'": 1 / 60, '"': 1 / 3600, "''": 1 / 3600, "r": 180 / math.pi}
PIXEL_UNITS = {"p": PHYSICAL, "i": IMAGE}


class Arguments:
    """Read from the left. A bare number is in `frame`; any mistake raises `ValueError`."""

    def __init__(self, words: Sequence[str], frame: "str | WCS", divisions: int | None = None) -> None:
        self._words, self._frame = list(reversed(words)), frame
        self.divisions = divisions  # DS9's n=

    def __len__(self) -> int:
        return len(self._words)

    def position(self) -> Position:
        (x, frame), (y, other) = self._coordinate(is_first=True), self._coordinate(is_first=False)
        if frame != other:
            raise ValueError("gives x and y in different coordinates; give both the same unit")
        if frame in SKY_FRAMES and abs(y) > 90:
            raise ValueError(f"has a latitude of {y:g} degrees; check the coordinate system named before it")
        return Position(x, y, frame)

    def length(self, scale: float = 1.0) -> Length:
        value, unit = self._number()
        if value < 0:
            raise ValueError("has a negative size; correct it")
        if unit in DEGREES_PER_UNIT:
            return Length(scale * value * DEGREES_PER_UNIT[unit], DEGREES)
        return Length(scale * value, PIXEL_UNITS.get(unit, unit_of(self._frame)))

    def angle(self) -> float:
        """In degrees; 0 if it is left out at the end."""
        value, unit = self._number() if self._words else (0.0, "")
        if unit not in ("", "d", "r"):
            raise ValueError("has a length where an angle belongs; check the order of its numbers")
        return value * DEGREES_PER_UNIT.get(unit, 1)

    def count(self) -> int:
        value, unit = self._number()
        if unit or value < 1 or value % 1:
            raise ValueError(f"has {value:g}{unit} as a number of rings or sectors; check the order of its numbers")
        return int(value)

    def _number(self) -> tuple[float, str]:
        match = re.fullmatch(WITH_UNIT, word := self._words.pop())
        if not match or not abs(float(match[1])) < 1e12:
            raise ValueError(f"has {word} where a plain number belongs; correct it")
        return float(match[1]), match[2]

    def _coordinate(self, is_first: bool) -> tuple[float, "str | WCS"]:
        """Celestial units imply the sky, whatever the frame."""
        sky = self._frame if self._frame in SKY_FRAMES else EQUATORIAL
        if match := re.fullmatch(SEXAGESIMAL, self._words[-1]):
            self._words.pop()
            sign, whole, mark, minutes, seconds = match.groups()
            is_hours = mark == "h" or (mark == ":" and is_first and sky not in ("galactic", "ecliptic"))
            degrees = (int(whole) + int(minutes) / 60 + float(seconds) / 3600) * (15 if is_hours else 1)
            if int(minutes) > 60 or float(seconds) > 60 or degrees > 360:
                raise ValueError(f"has {match[0]}, which is no place on the sky; correct it")
            return -degrees if sign == "-" else degrees, sky
        value, unit = self._number()
        if unit in DEGREES_PER_UNIT:
            return value * DEGREES_PER_UNIT[unit], sky
        return value, PIXEL_UNITS.get(unit, self._frame)
