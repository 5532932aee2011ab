"""From counts to the global minimum: guess, scan redshift, fit the rivals coarsely, polish the best."""

from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from xsurvey_kernels.spectra.baseline import Gridded
from xsurvey_kernels.spectra.fitter import Fits, minimise
from xsurvey_kernels.spectra.folding import Banded, block_sums
from xsurvey_kernels.spectra.likelihood import ExactModel, Model, Spectra
from xsurvey_kernels.spectra.parameters import KT, LIGHT_KM_S, REDSHIFT, VELOCITY, coordinate_errors
from xsurvey_kernels.spectra.scan import Patterns, Peaks, scan

T = TypeVar("T")

CELLS_PER_BIN = 2  # of the coarse model
POOR_FIT_SIGMAS = 5.0
# Differences in cstat:
STRONG = 120.0  # weaker lines can fit as well broad as narrow
DECISIVE = 40.0  # a scan peak this far ahead has no rival
WORTH_FITTING = 16.0  # scan peaks this close to the best get a coarse fit
WORTH_POLISHING = 5.0  # coarse fits this close to the best get an exact one
COARSE_TOLERANCE, EXACT_TOLERANCE = 0.05, 0.005


class Problem(NamedTuple):
    """All that spectra with one response and one set of settings share."""

    exact: ExactModel  # onto the channels themselves
    coarse: Model  # onto bins of the scan's grid
    to_grid: Banded
    channel_area: Float[Array, " channel"]  # as `Gridded.area`, for one second
    patterns: Patterns
    bounds: Float[Array, "2 5"]
    # Exact fits start this many sigmas of redshift from a coarse one. More than one is for responses
    # with energy bins wider than the lines, where XSPEC's model, and so the exact one, moves in steps.
    restarts: Float[Array, " restart"]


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
    clear = (peaks.fall[:, 0] > STRONG) & (lead > DECISIVE + 0.15 * peaks.fall[:, 0]) & stayed & first.fits.converged
    polished = _polish(problem, batch, first(clear))

    doubtful = ~clear
    doubtful[clear] = ~polished.fits.converged | ~(polished.fits.goodness < POOR_FIT_SIGMAS)
    if not doubtful.any():
        return Solution(polished.fits, np.full(len(rows), np.inf))
    rivals = _rivals(problem, batch, first(doubtful), guess[doubtful])
    done = np.isin(rivals.rows, rows[clear]) & (_behind(rivals) == 0)
    done[done] = _same(rivals.fits.at[done], first.fits.at[np.searchsorted(rows, rivals.rows[done])])
    close = rivals((_behind(rivals) < WORTH_POLISHING) & ~done)
    polished = _join(polished, _polish(problem, batch, close))

    lead = _lead(problem, polished)
    lead[doubtful] = np.minimum(lead[doubtful], _lead(problem, rivals))
    return Solution(polished(_leaders(polished)).fits, lead)


def _polish(problem: Problem, batch: Batch, coarse: Found) -> Found:
    restarts = np.asarray(problem.restarts)
    if len(restarts) == 1:
        return _fit(problem, batch, coarse.rows, coarse.fits.at, exact=True)
    starts = coarse.fits.at.repeat(len(restarts), axis=0)
    starts[:, REDSHIFT] += np.outer(
        np.maximum(coarse.fits.curvature[:, REDSHIFT, REDSHIFT], 1) ** -0.5, restarts
    ).ravel()
    found = _fit(problem, batch, coarse.rows.repeat(len(restarts)), starts, exact=True)
    best = found(_leaders(found._replace(rows=np.arange(len(starts)) // len(restarts))))
    # Errors belong to the smooth valley, not to one of its steps.
    return best._replace(fits=best.fits._replace(curvature=coarse.fits.curvature))


def _rivals(problem: Problem, batch: Batch, first: Found, guess: np.ndarray) -> Found:
    """Distinct coarse minima, from a thorough scan and from the guess itself."""
    peaks = _scan(problem, batch, first.rows, first.fits.at, thorough=True)
    top = peaks.fall[:, :1]
    spectra, ranks = np.nonzero(peaks.fall > top - np.maximum(WORTH_FITTING, 0.2 * np.abs(top)))
    guess = guess.copy()
    guess[:, VELOCITY] = np.asarray(problem.bounds)[1, VELOCITY]  # broad lines have a wide basin
    rows, starts = (np.append(first.rows[spectra], first.rows), np.concatenate([peaks.at[spectra, ranks], guess]))
    found = _join(first, _fit(problem, batch, rows, starts, exact=False))
    found = found(np.lexsort((found.fits.cstat, found.rows)))
    repeated = np.zeros(len(found.rows), bool)
    for back in range(1, np.bincount(found.rows).max()):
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


def _lead(problem: Problem, found: Found) -> np.ndarray:
    best = found(_leaders(found))
    spectrum = np.searchsorted(best.rows, found.rows)
    sigma = coordinate_errors(best.fits.curvature, np.less(*np.asarray(problem.bounds)))[spectrum, REDSHIFT]
    at = best.fits.at[spectrum]
    apart = _elsewhere(found.fits.at, at, 1.0) & (
        np.abs(found.fits.at - at)[:, REDSHIFT] > 3 * np.minimum(sigma, 0.003)
    )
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
    gridded = jax.device_get(batch.gridded)
    parts = [
        scan(problem.patterns, _take(gridded, some_rows), some_near, thorough)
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
