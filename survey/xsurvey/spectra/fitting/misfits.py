"""Where pooled spectra reject their best fits, and by how much."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xsurvey.errors import warn
from xsurvey.spectra.fitting.pooling import ResidualPool, Sums

MODEL_ACCURACY = 0.003  # a share that is always allowed: the model follows XSPEC's to about a third of it
MISFIT_SIGMAS = 5.5  # chance gives that in under one map in a thousand
NAMING_SIGMAS = 3.0  # enough to name a range once the scatter of all has rejected the model
MIN_GAUSSIAN_COUNTS = 25.0
MIN_COUNTS = 1e-9  # keeps logarithms finite
WIDTH_RATIO = 1.3  # from one width of range to the next
MAX_MISFITS, MAX_IN_WARNING = 5, 3


class Misfit(NamedTuple):
    low: float  # keV
    high: float
    excess: float  # of the data, as a share of the model
    sigmas: float

    def __str__(self) -> str:
        digits = max(2, math.ceil(-math.log10(self.high - self.low)))
        if self.excess >= 1:
            size = f"are {1 + self.excess:,.1f} times"
        else:
            size = f"lie {abs(self.excess):.{0 if abs(self.excess) >= 0.095 else 1}%} "
            size += "above" if self.excess > 0 else "below"
        return f"{self.low:.{digits}f}-{self.high:.{digits}f} keV: the data {size} the model"


def judge_pool(pool: ResidualPool, systematic: float) -> dict[str, list[float]]:
    """Warns if the pooled spectra reject the model. Returns the misfits for a store, as a list for each field."""
    misfits = find_misfits(pool, systematic)
    if misfits:
        warn(_warning(misfits, int(pool.total().spectra[0])))
    return {name: [getattr(misfit, name) for misfit in misfits] for name in Misfit._fields}


def misfits_of(record: dict[str, list[float]]) -> list[Misfit]:
    return [Misfit(*row) for row in zip(*(record[name] for name in Misfit._fields), strict=True)]


def _warning(misfits: Sequence[Misfit], spectra: int) -> str:
    subject = "the spectrum rejects" if spectra == 1 else f"taken together, the {spectra:,} spectra reject"
    places = "; ".join(map(str, misfits[:MAX_IN_WARNING]))
    return f"{subject} the model, so even a fit with status 0 may be biased. {places}"


def find_misfits(pool: ResidualPool, systematic: float) -> list[Misfit]:
    """The most significant first. Each is tested with the model scaled to the data in those before it."""
    sums, edges, share = pool.total(), pool.grid.edges, systematic + MODEL_ACCURACY
    if not len(cells := np.flatnonzero(sums.expected > 0)):
        return []
    sums = Sums._make([*(values[cells] for values in sums[:3]), *sums[3:]])
    ranges = _Ranges.all_of(len(cells))
    sigmas, mended = ranges.sigmas(sums, share), sums.expected.copy()
    least = NAMING_SIGMAS if _scatter(sums, share) > MISFIT_SIGMAS else MISFIT_SIGMAS
    misfits: list[Misfit] = []
    while len(misfits) < MAX_MISFITS:
        left = np.minimum(np.abs(sigmas), np.sign(sigmas) * ranges.sigmas(sums._replace(expected=mended), share))
        if left[best := left.argmax()] < least:
            break
        inside = slice(ranges.starts[best], ranges.stops[best])
        counts, (first, last) = sums.counts[inside].sum(), cells[inside][[0, -1]]
        excess = counts / sums.expected[inside].sum() - 1
        misfits.append(Misfit(*(float(f"{x:.5g}") for x in (edges[first], edges[last + 1], excess, abs(sigmas[best])))))
        mended[inside] *= max(counts, MIN_COUNTS) / mended[inside].sum()
    return misfits


class _Ranges(NamedTuple):
    starts: np.ndarray
    stops: np.ndarray

    @classmethod
    def all_of(cls, cells: int) -> "_Ranges":
        widths = np.unique(np.round(WIDTH_RATIO ** np.arange(math.log(cells, WIDTH_RATIO) + 1e-9))).astype(int)
        starts = [np.arange(0, cells - width + 1, max(width // 8, 1)) for width in widths]
        return cls(np.concatenate(starts), np.concatenate([each + n for each, n in zip(starts, widths, strict=True)]))

    def summed(self, values: np.ndarray) -> np.ndarray:
        running = np.append(0, np.cumsum(values))
        return running[self.stops] - running[self.starts]

    def sigmas(self, sums: Sums, share: float) -> np.ndarray:
        """The signed root of the Poisson deviance, from the nearest that the model may lie to the data."""
        counts, expected = self.summed(sums.counts), self.summed(sums.expected)
        allowed = share * expected + sums.bias * np.sqrt(expected / sums.expected.sum())
        nearest = np.maximum(np.clip(counts, expected - allowed, expected + allowed), MIN_COUNTS)
        deviance = 2 * (nearest - counts + counts * np.log(np.maximum(counts, MIN_COUNTS) / nearest))
        poisson_share = nearest / (nearest + self.summed(sums.background_noise**2))
        return np.sign(counts - expected) * np.sqrt(np.maximum(deviance, 0) * poisson_share)


def _scatter(sums: Sums, share: float) -> float:
    """In Gaussian sigmas: the worst chi-squared of several binnings, by Wilson and Hilferty's approximation."""
    worst = -np.inf
    for width in (1, 8, 64):
        starts = np.arange(0, len(sums.counts) - width + 1, width)
        bins = _Ranges(starts, starts + width)
        if len(sigmas := bins.sigmas(sums, share)[bins.summed(sums.expected) > MIN_GAUSSIAN_COUNTS]):
            variance = 2 / (9 * len(sigmas))
            worst = max(worst, (np.cbrt(np.mean(sigmas**2)) - 1 + variance) / math.sqrt(variance))
    return worst
