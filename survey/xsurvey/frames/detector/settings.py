"""What a user can set when filtering frames. The defaults are for the Athena WFI."""

import math
from dataclasses import dataclass

from xsurvey.errors import XsurveyError

METHODS = ("context", "cascade", "sac", "grade")
MODES = ("conservative", "aggressive")
MAX_LOSS = 0.02
FRAME_TIME = 0.005


def check_range(option: str, value: float | None, low: float, high: float = math.inf) -> None:
    if value is not None and not (math.isfinite(value) and low <= value <= high):
        limits = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise XsurveyError(f"{option} {value:g}: is out of range; give a number {limits}")


def check_choice(option: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise XsurveyError(f"{option} {value}: is unknown; choose from {', '.join(choices)}")


@dataclass(frozen=True)
class Thresholds:
    """What makes an event. Energies are in keV."""

    event: float = 0.1  # a local maximum must exceed this
    split: float = 0.05  # and any other pixel this
    mip: float = 15.0  # a pixel above this was not lit by an X-ray
    band: tuple[float, float] = (0.2, 15.0)
    island: int = 3  # the side of the square of pixels that is summed

    @classmethod
    def checked(
        cls,
        event: float | None,
        split: float | None,
        mip: float,
        band: tuple[float, float],
        noise: float = 0.0,
        island: int = 3,
    ) -> "Thresholds":
        """Thresholds that the user left open rise with the read `noise`, so that it makes no events."""
        check_range("--event-threshold", event, 0)
        check_range("--split-threshold", split, 0, math.inf if event is None else event)
        check_range("--mip-threshold", mip, event or 0)
        check_range("--band", band[0], 0)
        check_range("--band", band[1], band[0] + 1e-3)
        check_choice("--island", str(island), ("3", "5"))
        if event is None:
            event = max(cls.event, 6 * noise, split or 0)
        if split is None:
            split = min(max(cls.split, 4 * noise), event)
        return cls(event, split, mip, (band[0], band[1]), island)
