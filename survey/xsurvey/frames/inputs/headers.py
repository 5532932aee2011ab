"""What the keywords of a FITS header, or the attributes of a Zarr store, say of the frames.

Bad values raise a `ValueError`, to which the reader adds the file's name.
"""

import re
from typing import Any

from xsurvey.frames.inputs.arrays import Declared
from xsurvey.store import keywords
from xsurvey.store.fitsfile import TARGET_KEYWORDS

KEV_IN = {"kev": 1.0, "ev": 1e-3, "mev": 1e3}
UNIT_SPELLINGS = {
    **dict.fromkeys(("adu", "adus", "dn", "count", "counts", "ct", "cts", "chan", "channel", "data number"), "adu"),
    **dict.fromkeys(("electron", "electrons", "e", "e-"), "electrons"),
    **dict.fromkeys(keywords.NO_UNIT, ""),
}
CLOCK_KEYWORDS = ("MJDREF", "MJDREFI", "MJDREFF", "TIMESYS", "TIMEZERO")
TIME_UNIT = re.compile(
    r"[\[(](m?s|us|ks|m?sec|min|h|d)[\])]|\b(ms|msec|us)\b|\b(milli|micro)sec|(?:\bin |[\[(])(second|minute|hour|day)",
    re.IGNORECASE,
)
SATURATION_KEYWORDS = ("SATURATE", "SATLEVEL", "SATURATION")
STRUCTURAL = re.compile("COMMENT|HISTORY|")


class Keywords(dict[str, Any]):
    """Values by upper-case name, from headers of which the later prevail."""

    def __init__(self, *headers: Any) -> None:
        super().__init__()
        self._cards: dict[str, Any] = {}
        for header in headers:
            for key in header:
                if STRUCTURAL.fullmatch(name := str(key).upper()):
                    continue
                self[name] = None
                self._cards[name] = header, key

    def get(self, name: str, default: Any = None) -> Any:
        """Only the cards that are asked for are parsed, so that a damaged one of no interest does no harm."""
        header, key = self._cards.get(name, ({name: default}, name))
        return header[key]

    def positive(self, *names: str) -> float | None:
        """The first of some keywords that has a value; 0 counts as none."""
        for name in names:
            header, key = self._cards.get(name, ({}, name))
            if (value := keywords.number(header, key, 0)) < 0:
                raise ValueError(f"{name} = {value:g} is negative")
            if value:
                return value
        return None

    def whole(self, *names: str) -> int | None:
        value = self.positive(*names)
        if value is not None and not (value.is_integer() and value < 2**53):
            raise ValueError(f"{next(name for name in names if name in self)} = {value:g} is not a count")
        return None if value is None else int(value)

    def seconds(self, *names: str) -> float | None:
        """A time, in the unit that its comment gives, or else TIMEUNIT."""
        for name in names:
            if value := self.positive(name):
                header, key = self._cards[name]
                stated = TIME_UNIT.search(header.comments[key] if hasattr(header, "comments") else "")
                unit = stated[stated.lastindex or 0].lower() if stated else keywords.text(self, "TIMEUNIT")
                if not stated and name == "FRAMETIM" and keywords.text(self, "TELESCOP").lower() == "erosita":
                    unit = "ms"
                return value * keywords.unit_factor({"milli": "ms", "micro": "us"}.get(unit, unit), "s", name)
        return None


def is_full_scale(value: float) -> bool:
    """Whether this is the greatest value of a converter of 10 bits or more."""
    return value in {2**bits - 1 for bits in range(10, 25)}


def unit_name(units: object) -> str:
    name = re.sub(r"\s*/\s*pix(el)?$", "", str(units or "").strip(" []").lower())
    return UNIT_SPELLINGS.get(name, name)


def declared_in(header: Keywords, units: object, shape: Any = None) -> Declared:
    shape = shape or header.get("SHAPE") or (header.whole("NYDIM", "HEIGHT"), header.whole("NXDIM", "WIDTH"))
    if not (isinstance(shape, tuple | list) and len(shape) == 2):
        raise ValueError(f"its shape is {shape!r}, not [rows, columns]")
    return Declared(
        units=unit_name(units),
        shape=(shape[0], shape[1]) if all(isinstance(side, int) for side in shape) else None,
        gap=header.whole("QUADGAP", "QUADRANT_GAP"),
        frame_time=header.seconds("FRAMETIM", "FRAME_TIME", "TIMEDEL"),
        frames=header.whole("NFRAMES", "N_FRAMES"),
        observation=tuple(
            (key, value)
            for key in (*TARGET_KEYWORDS, *CLOCK_KEYWORDS)
            if isinstance(value := header.get(key), str | int | float)
        ),
    )


def saturation_in(header: Keywords) -> float | None:
    """DATAMAX is often just the greatest value in the file, so it counts only at a converter's full scale."""
    for name in SATURATION_KEYWORDS:
        is_stated = keywords.text(header, name).lower() not in (*keywords.NO_UNIT, "true", "false")
        if is_stated and (limit := keywords.number(header, name, 0)) > 0:
            return limit
    greatest = header.get("DATAMAX")
    return float(greatest) if isinstance(greatest, int | float) and is_full_scale(greatest) else None
