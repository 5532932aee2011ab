"""Lines of APEC, named as XSPEC's APECREMOVELINES names them."""

import re
from typing import NamedTuple

from xsurvey.errors import XsurveyError
from xsurvey.spectra.atomic import ELEMENTS, SYMBOLS
from xsurvey.spectra.atomic.atomdb import transition_code

NUMERALS = [
    "X" * (number // 10) + ("", "I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX")[number % 10]
    for number in range(32)
]
NICKNAMES = {
    "w": "Fe XXV 7 1", "x": "Fe XXV 6 1", "y": "Fe XXV 5 1", "z": "Fe XXV 2 1",
    "lya1": "Fe XXVI 4 1", "lya2": "Fe XXVI 3 1",
}  # fmt: skip
_FORM = re.compile(r"([a-z]{1,2})\s+([ivx]+|\d\d?)\s+(\d{1,5})\s+(\d{1,5})", re.IGNORECASE)


class Transition(NamedTuple):
    element: int
    ion: int  # 1 is neutral
    upper: int
    lower: int

    @classmethod
    def named(cls, text: str) -> "Transition":
        parts = _FORM.fullmatch(NICKNAMES.get(text.strip().lower(), text.strip()))
        if not parts or parts[1].title() not in ELEMENTS or not (parts[2].isdigit() or parts[2].upper() in NUMERALS):
            raise XsurveyError(
                f"the line {text!r}: give its element, ion, and upper and lower level, as in 'Fe XXV 7 1'; "
                f"or one of {', '.join(NICKNAMES)}"
            )
        ion = int(parts[2]) if parts[2].isdigit() else NUMERALS.index(parts[2].upper())
        return cls(ELEMENTS[parts[1].title()], min(ion, len(NUMERALS) - 1), int(parts[3]), int(parts[4]))

    @classmethod
    def listed(cls, text: str) -> list["Transition"]:
        """Several names, or groups of four words, with or without commas between them."""
        return [cls.named(each) for each in re.findall(r"(?i)[a-z]+\s+\w+\s+\d+\s+\d+|[^,;\s][^,;]*", text)]

    @property
    def code(self) -> int:
        return int(transition_code(*self))

    @property
    def symbol(self) -> str:
        return SYMBOLS.split()[self.element - 1]

    @property
    def variable(self) -> str:
        nickname = next((name for name, text in NICKNAMES.items() if text == str(self)), None)
        return f"{nickname or str(self).replace(' ', '_')}_strength"

    def __str__(self) -> str:
        return f"{self.symbol} {NUMERALS[self.ion]} {self.upper} {self.lower}"
