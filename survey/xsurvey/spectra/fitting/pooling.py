"""The counts of many spectra and of their best fits, summed on one grid in ln E."""

import base64
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from xsurvey.spectra.band import Band
from xsurvey.spectra.instrument.grid import LogGrid

STEP = 1.5e-3  # in ln E: 10 eV at the iron K lines
# A fit follows its spectrum's noise, and so has a bias that pooling does not average out. These bound it, in sigmas of
# that noise: for a well-behaved fit, and for one that sits at a bound or may have found its lines in the noise.
BIAS_SIGMAS, LOOSE_BIAS_SIGMAS = 0.1, 0.8


class Sums(NamedTuple):
    """All add linearly. The first three are in each cell, and the last two single numbers."""

    counts: np.ndarray
    expected: np.ndarray
    background_noise: np.ndarray  # a standard deviation
    spectra: np.ndarray
    bias: np.ndarray  # counts, over the whole band; in a part it scales as the noise does


@dataclass(eq=False)
class ResidualPool:
    """Several threads may add to it."""

    band: Band
    parts: list[Sums] = field(default_factory=list)

    @property
    def grid(self) -> LogGrid:
        return LogGrid.covering(*self.band.span, STEP)

    def add_channels(
        self, bins: np.ndarray, sums: tuple[np.ndarray, ...], *, totals: np.ndarray, is_loose: np.ndarray
    ) -> None:
        """Each channel goes whole to one cell, so that the cells' noise stays independent.

        `sums` are the kernels' `ChannelSums`, of spectra with `totals` counts each.
        """
        if not np.isfinite(sums).all():  # counts beyond float32, whose fits are flagged
            return
        cells, (counts, expected, noise) = self.grid.nearest(bins.mean(axis=1)).astype(int), sums
        counts, expected, variance = (np.bincount(cells, each, self.grid.size) for each in (counts, expected, noise**2))
        bias = np.sum(np.where(is_loose, LOOSE_BIAS_SIGMAS, BIAS_SIGMAS) * np.sqrt(totals), keepdims=True)
        self.parts.append(Sums(counts, expected, np.sqrt(variance), np.array([len(totals)]), bias))

    def add_record(self, record: dict[str, Any]) -> None:
        arrays = (np.frombuffer(base64.b64decode(record[name]), "<f4") for name in Sums._fields)
        self.parts.append(Sums(*(array if len(array) else np.zeros(1) for array in arrays)))

    def total(self) -> Sums:
        totals = Sums(*np.zeros((3, self.grid.size)), *np.zeros((2, 1)))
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
