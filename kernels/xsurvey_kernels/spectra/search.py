"""From counts to the global minimum: guess, scan redshift, fit the rivals coarsely, polish the best."""

from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from xsurvey_kernels.spectra.baseline import Gridded
from xsurvey_kernels.spectra.fitter import Fits, minimise
from xsurvey_kernels.spectra.folding import Banded
from xsurvey_kernels.spectra.goodness import block_sums
from xsurvey_kernels.spectra.likelihood import ExactModel, Model, Spectra
from xsurvey_kernels.spectra.parameters import KT, LIGHT_KM_S, REDSHIFT, VELOCITY
from xsurvey_kernels.spectra.scan import Patterns, Peaks, scan

T = TypeVar("T")

CELLS_PER_BIN = 2  # of the coarse model
POOR_FIT_SIGMAS = 5.0
# Differences in cstat:
DECISIVE = 40.0  # a scan peak this far ahead has no rival
WORTH_FITTING = 20.0  # scan peaks this close to the best get a coarse fit
WORTH_POLISHING = 5.0  # coarse fits this close to the best get an exact one
COARSE_TOLERANCE, EXACT_TOLERANCE = 0.05, 0.005
RIVALS = 6


class Problem(NamedTuple):
    """All that spectra with one response and one set of settings share."""

    exact: ExactModel  # onto the channels themselves
    coarse: Model  # onto bins of the scan's grid
    to_grid: Banded
    channel_area: Float[Array, " channel"]  # as `Gridded.area`, for one second
    patterns: Patterns
    bounds: Float[Array, "2 5"]


class Batch(NamedTuple):
    exact: Spectra
    coarse: Spectra
    gridded: Gridded
    total: Float[Array, " spectrum"]
    valid: Array  # finite and not negative; other spectra are emptied
    whole: Array  # counts are integers


class Found(NamedTuple):
    rows: np.ndarray
    fits: Fits

    def __call__(self, chosen: np.ndarray) -> "Found":
        return _take(self, chosen)


class Solution(NamedTuple):
    fits: Fits
    lead: np.ndarray  # in cstat, over the best minimum at another redshift


@jax.jit
def prepare(problem: Problem, data: Spectra) -> Batch:
    counts = jnp.where(data.exposure > 0, data.counts, 0)
    valid = (jnp.min(counts, axis=1) >= 0) & jnp.isfinite(counts.sum(axis=1)) & jnp.all(data.exposure >= 0, axis=1)
    counts, exposure = (jnp.where(valid[:, None], values, 0) for values in (counts, data.exposure))
    per_second = problem.to_grid(problem.channel_area[None])
    uniform = exposure.shape[1] == 1
    area = exposure * per_second if uniform else problem.to_grid(exposure * problem.channel_area[None])
    gridded = Gridded(problem.to_grid(counts), area)
    bin_exposure = exposure if uniform else _binned(area) / jnp.maximum(_binned(per_second), 1e-30)
    whole = jnp.max(jnp.abs(counts - jnp.round(counts)), axis=1) == 0
    coarse = Spectra(_binned(gridded.counts), bin_exposure)
    return Batch(Spectra(counts, exposure), coarse, gridded, counts.sum(axis=1), valid, whole)


def _binned(cells: Array) -> Array:
    return block_sums(cells, cells.shape[1] // CELLS_PER_BIN)


def solve(problem: Problem, batch: Batch, rows: np.ndarray, guess: np.ndarray) -> Solution:
    """The best fit of each spectrum in `rows`, which rise. `guess` has a row for each."""
    guess = np.clip(guess, *np.asarray(problem.bounds))
    peaks = _scan(problem, batch, rows, guess, thorough=False)
    first = _fit(problem, batch, rows, peaks.at[:, 0], exact=False)
    lead = peaks.fall[:, 0] - peaks.fall[:, 1]
    stayed = ~_elsewhere(first.fits.at, peaks.at[:, 0])
    clear = (lead > DECISIVE) & (lead > 0.15 * np.abs(peaks.fall[:, 0])) & stayed & first.fits.converged
    polished = _fit(problem, batch, rows[clear], first.fits.at[clear], exact=True)

    doubtful = ~clear
    doubtful[clear] = ~polished.fits.converged | ~(polished.fits.goodness < POOR_FIT_SIGMAS)
    rivals = _rivals(problem, batch, first(doubtful), guess[doubtful])
    done = np.isin(rivals.rows, rows[clear]) & (_behind(rivals) == 0)
    done[done] = _same(rivals.fits.at[done], first.fits.at[np.searchsorted(rows, rivals.rows[done])])
    close = rivals((_behind(rivals) < WORTH_POLISHING) & ~done)
    polished = _join(polished, _fit(problem, batch, close.rows, close.fits.at, exact=True))

    best = polished(_leaders(polished))
    lead = np.minimum(_lead(best, polished), _lead(best, rivals))
    return Solution(best.fits, lead)


def _rivals(problem: Problem, batch: Batch, first: Found, guess: np.ndarray) -> Found:
    """Distinct coarse minima, from a thorough scan and from the guess itself."""
    peaks = _scan(problem, batch, first.rows, first.fits.at, thorough=True)
    top = peaks.fall[:, :1]
    spectra, ranks = np.nonzero(peaks.fall > top - np.maximum(WORTH_FITTING, 0.3 * np.abs(top)))
    guess = guess.copy()
    guess[:, VELOCITY] = np.asarray(problem.bounds)[1, VELOCITY]  # broad lines have a wide basin
    rows, starts = (np.append(first.rows[spectra], first.rows), np.concatenate([peaks.at[spectra, ranks], guess]))
    found = _join(first, _fit(problem, batch, rows, starts, exact=False))
    found = found(np.lexsort((found.fits.cstat, found.rows)))
    repeated = np.zeros(len(found.rows), bool)
    for back in range(1, RIVALS + 2):
        same_row = found.rows[back:] == found.rows[:-back]
        repeated[back:] |= same_row & _same(found.fits.at[back:], found.fits.at[:-back])
    return found(~repeated)


def _elsewhere(a: np.ndarray, b: np.ndarray, widths: float = 2.0) -> np.ndarray:
    """Whether two redshifts match the lines to different features."""
    line_width = np.exp(np.maximum(a[:, VELOCITY], b[:, VELOCITY]) / 2) / LIGHT_KM_S
    return np.abs(a[:, REDSHIFT] - b[:, REDSHIFT]) > widths * (line_width + 2e-4)


def _same(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return ~_elsewhere(a, b, 0.3) & (np.abs(a - b)[:, [KT, VELOCITY]] < [0.05, 0.7]).all(axis=1)


def _leaders(found: Found) -> np.ndarray:
    """The index of each spectrum's best fit."""
    order = np.lexsort((found.fits.cstat, found.rows))
    return order[np.unique(found.rows[order], return_index=True)[1]]


def _behind(found: Found) -> np.ndarray:
    leaders = _leaders(found)
    return np.nan_to_num(found.fits.cstat - found.fits.cstat[leaders][np.searchsorted(found.rows[leaders], found.rows)])


def _lead(best: Found, found: Found) -> np.ndarray:
    spectrum = np.searchsorted(best.rows, found.rows)
    apart = _elsewhere(found.fits.at, best.fits.at[spectrum], 1.0)
    lead = np.full(len(best.rows), np.inf)
    np.minimum.at(lead, spectrum[apart], _behind(found)[apart])
    return lead


def _lanes(size: int) -> int:
    """Spectra per pass: few enough to stay in a CPU's cache, or all of them on an accelerator."""
    return 16 if jax.default_backend() == "cpu" else size


def _fit(problem: Problem, batch: Batch, rows: np.ndarray, starts: np.ndarray, exact: bool) -> Found:
    model, data = (problem.exact, batch.exact) if exact else (problem.coarse, batch.coarse)
    tolerance, size = np.float32(EXACT_TOLERANCE if exact else COARSE_TOLERANCE), len(batch.total)
    parts = [
        minimise(model, data, some_rows, some_starts, problem.bounds, tolerance, _lanes(size))
        for some_rows, some_starts in _padded(rows, starts, size)
    ]
    return Found(rows, _take(_join(*jax.device_get(parts)), slice(len(rows))))


def _scan(problem: Problem, batch: Batch, rows: np.ndarray, near: np.ndarray, thorough: bool) -> Peaks:
    options = ((-1, 1), True, RIVALS) if thorough else ((0,), False, 2)
    gridded = jax.device_get(batch.gridded)
    parts = [
        scan(problem.patterns, _take(gridded, some_rows), some_near, *options)
        for some_rows, some_near in _padded(rows, near, _lanes(len(batch.total)) * (1 if thorough else 4))
    ]
    return _take(_join(*jax.device_get(parts)), slice(len(rows)))


def _padded(rows: np.ndarray, at: np.ndarray, size: int) -> zip:
    """At least one part, all of one size, since each new shape would be compiled anew."""
    total = max(-(-len(rows) // size), 1) * size
    padded_rows, padded_at = np.full(total, -1, np.int32), np.zeros((total, 5), np.float32)
    padded_rows[: len(rows)], padded_at[: len(rows)] = rows, at
    return zip(padded_rows.reshape(-1, size), padded_at.reshape(-1, size, 5), strict=True)


def _take(tree: T, chosen: np.ndarray | slice) -> T:
    return jax.tree.map(lambda array: array[chosen], tree)


def _join(*trees: T) -> T:
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *trees)
