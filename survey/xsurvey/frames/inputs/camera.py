"""All that is known of the camera that took some dense frames: from their headers, a camera file and options."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from xsurvey.errors import XsurveyError
from xsurvey.frames.detector.amplifiers import MAX_AMPLIFIERS, Amplifier
from xsurvey.frames.inputs.arrays import FrameStack


@dataclass(frozen=True)
class Camera:
    amplifiers: tuple[Amplifier, ...]
    states_amplifiers: bool = False  # or else its one amplifier may prove to be several
    common_mode: bool | None = None  # None until it is measured
    states_common_mode: bool = False
    saturation: float | None = None
    bad_pixels: FrameStack | None = None

    def divided(self, grid: Sequence[int]) -> "Camera":
        parts = (part for amplifier in self.amplifiers for part in amplifier.divided((grid[0], grid[1])))
        return replace(self, amplifiers=tuple(parts))

    def with_gain(self, gain: float) -> "Camera":
        return replace(self, amplifiers=tuple(replace(amplifier, gain=gain) for amplifier in self.amplifiers))

    def measured(self, bias: Mapping[str, Any]) -> "Camera":
        """With what `measure_bias` found."""
        pairs = zip(self.divided(bias["grid"]).amplifiers, bias["noises"], strict=True)
        amplifiers = tuple(replace(amplifier, noise=noise) for amplifier, noise in pairs)
        return replace(self, amplifiers=amplifiers, common_mode=bias["common_mode"], saturation=bias["saturation"])

    def with_grid(self, text: str, name: object) -> "Camera":
        """With its one amplifier divided as a user says, such as "2x2"."""
        if not (match := re.fullmatch(r"\s*([1-9]\d{0,2})\s*[xX\u00d7,]\s*([1-9]\d{0,2})\s*", text)):
            raise XsurveyError(f"--amplifiers {text}: is not ROWSxCOLUMNS; write it as 2x2 or 1x4")
        (rows, columns), (height, width) = map(int, match.groups()), self.amplifiers[0].data.shape
        if self.states_amplifiers:
            raise XsurveyError(f"{name}: its amplifiers are stated already; leave out --amplifiers")
        if height % rows or width % columns or rows * columns > MAX_AMPLIFIERS:
            raise XsurveyError(
                f"{name}: {height}x{width} pixels do not divide into {rows}x{columns} equal amplifiers, "
                f"of at most {MAX_AMPLIFIERS}; correct --amplifiers, or list them in a camera file"
            )
        return replace(self.divided((rows, columns)), states_amplifiers=True)
