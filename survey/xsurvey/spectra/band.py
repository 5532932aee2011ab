"""The energies to fit, and the flaws in files that matter only at some energies."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from xsurvey.errors import XsurveyError, warn
from xsurvey.options import Span
from xsurvey.spectra.options import BandArgument

LIMITS = (0.05, 50.0)  # keV
FLOAT32_SLACK = 1e-6


@dataclass(frozen=True)
class Band:
    """A union of ranges in keV, rising and apart."""

    ranges: tuple[Span, ...]

    @classmethod
    def checked(cls, given: BandArgument) -> "Band":
        """From a low and a high energy, or several such pairs."""
        try:
            pairs = np.array(given, float, ndmin=2)
            ranges = sorted((low, high) for low, high in pairs.tolist())
        except (TypeError, ValueError):
            raise XsurveyError(f"--band: {given!r} is not two numbers; give a low and a high one") from None
        merged: list[Span] = []
        for low, high in ranges:
            if not LIMITS[0] <= low < high <= LIMITS[1]:
                raise XsurveyError(
                    f"--band {low:g} {high:g}: give a low and then a high energy, "
                    f"in keV, between {LIMITS[0]:g} and {LIMITS[1]:g}"
                )
            if merged and low <= merged[-1][1]:
                merged[-1] = merged[-1][0], max(high, merged[-1][1])
            else:
                merged.append((low, high))
        return cls(tuple(merged))

    @classmethod
    def of_record(cls, record: dict[str, Any]) -> "Band":
        low, high = record["band"]
        edges = [low, *(edge for gap in record.get("band_gaps", ()) for edge in gap), high]
        return cls(tuple(zip(edges[::2], edges[1::2], strict=True)))

    def without(self, ignored: BandArgument) -> "Band":
        """An ignored range may reach from 0, or to infinity."""
        try:
            spans = Band.checked(np.clip(np.array(ignored, float, ndmin=2), *LIMITS).tolist()).ranges
        except (TypeError, ValueError, XsurveyError):
            raise XsurveyError(f"--ignore {ignored}: give a low and then a high energy, in keV, not channels") from None
        ranges = list(self.ranges)
        for start, stop in spans:
            ranges = [part for low, high in ranges for part in ((low, min(high, start)), (max(low, stop), high))]
            ranges = [(low, high) for low, high in ranges if low < high]
        if not ranges:
            raise XsurveyError(f"--ignore: leaves nothing of the band {self} keV; ignore less")
        return Band(tuple(ranges))

    def record(self) -> dict[str, Any]:
        return {"band": self.span} | ({"band_gaps": self.gaps} if self.gaps else {})

    @property
    def span(self) -> Span:
        return self.ranges[0][0], self.ranges[-1][1]

    @property
    def envelope(self) -> "Band":
        """Without its gaps."""
        return Band((self.span,))

    @property
    def gaps(self) -> list[Span]:
        return [(below[1], above[0]) for below, above in pairwise(self.ranges)]

    def overlaps(self, bins: np.ndarray) -> np.ndarray:
        """Which of the (bin, 2) reach into the band."""
        low, high = (np.array(self.ranges) * [1 + FLOAT32_SLACK, 1 - FLOAT32_SLACK]).T
        return ((bins[:, 1:] > low) & (bins[:, :1] < high)).any(axis=1)

    def __str__(self) -> str:
        return " and ".join(f"{low:g}-{high:g}" for low, high in self.ranges)


class Flaw(NamedTuple):
    """Something amiss in a file, which is of no consequence outside the band."""

    message: str  # "{where}" in it stands for the energies concerned
    bins: np.ndarray | None = None  # (bin, 2) keV; None for all energies
    is_fatal: bool = False


def report_flaws(flaws: Iterable[Flaw], band: Band) -> None:
    """Refuse or warn of those that reach into the band."""
    for message, bins, is_fatal in flaws:
        if bins is not None:
            if not len(inside := bins[band.overlaps(bins)]):
                continue
            message = message.replace("{where}", f"{inside.min():.4g}-{inside.max():.4g} keV")
        if is_fatal:
            raise XsurveyError(message)
        warn(message)
