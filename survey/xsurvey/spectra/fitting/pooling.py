"""The counts of many spectra and of their best fits, summed on one grid in ln E."""

import base64
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from xsurvey.spectra.band import Band
from xsurvey.spectra.instrument.grid import LogGrid

STEP = 1.5e-3  # in ln E: 10 eV at the iron K lines


class Sums(NamedTuple):
    """In each cell. All add linearly."""

    counts: np.ndarray
    expected: np.ndarray
    background_noise: np.ndarray  # a standard deviation
    spectra: np.ndarray  # how many were summed, as one number


@dataclass(eq=False)
class ResidualPool:
    """Several threads may add to it."""

    band: Band
    parts: list[Sums] = field(default_factory=list)

    @property
    def grid(self) -> LogGrid:
        return LogGrid.covering(*self.band.span, STEP)

    def add_channels(self, bins: np.ndarray, sums: tuple[np.ndarray, ...], spectra: int) -> None:
        """Each channel goes whole to one cell, so that the cells' noise stays independent."""
        cells, (counts, expected, noise) = self.grid.nearest(bins.mean(axis=1)).astype(int), sums
        counts, expected, variance = (np.bincount(cells, each, self.grid.size) for each in (counts, expected, noise**2))
        self.parts.append(Sums(counts, expected, np.sqrt(variance), np.array([spectra])))

    def add_record(self, record: dict[str, Any]) -> None:
        arrays = (np.frombuffer(base64.b64decode(record[name]), "<f4") for name in Sums._fields)
        self.parts.append(Sums(*(array if len(array) else np.zeros(1) for array in arrays)))

    def total(self) -> Sums:
        totals = Sums(*np.zeros((3, self.grid.size)), np.zeros(1))
        for part in self.parts:
            for total, values in zip(totals, part, strict=True):
                total += values
        return totals

    def record(self) -> dict[str, Any]:
        """Small, and fit for JSON."""
        return {
            name: base64.b64encode(values.astype("<f4").tobytes()).decode() if values.any() else ""
            for name, values in self.total()._asdict().items()
        }
