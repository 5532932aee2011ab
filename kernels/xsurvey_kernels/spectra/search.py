"""From counts to the global minimum: guess, scan redshift, fit the rivals coarsely, polish the best."""

from typing import NamedTuple

import numpy as np

from xsurvey_kernels.spectra.batch import Batch, Found, Problem, fit_rows, join, scan_rows
from xsurvey_kernels.spectra.fitter import Fits
from xsurvey_kernels.spectra.parameters import (
    KT,
    LIGHT_KM_S,
    REDSHIFT,
    VELOCITY,
    coordinate_covariance,
    coordinate_errors,
)

POOR_FIT_SIGMAS = 5.0
LOPSIDED = 3.0
# Differences in cstat:
STRONG = 120.0  # weaker lines can fit as well broad as narrow
DECISIVE = 40.0  # a scan peak this far ahead has no rival
WORTH_FITTING = 16.0  # scan peaks this close to the best get a coarse fit
WORTH_POLISHING = 5.0  # coarse fits this close to the best get an exact one
LONGEST_RESTART = 0.01  # in redshift, for each sigma


class Solution(NamedTuple):
    fits: Fits
    lead: np.ndarray  # in cstat, over the best minimum at another redshift
    lopsided: np.ndarray


def solve(problem: Problem, batch: Batch, rows: np.ndarray, guess: np.ndarray) -> Solution:
    """The best fit of each spectrum in `rows`, which rise. `guess` has a row for each."""
    guess = np.clip(guess, *np.asarray(problem.bounds))
    peaks = scan_rows(problem, batch, rows, guess, thorough=False)
    first = fit_rows(problem, batch, rows, peaks.at[:, 0], exact=False)
    lead = peaks.fall[:, 0] - peaks.fall[:, 1]
    stayed = ~_elsewhere(first.fits.at, peaks.at[:, 0])
    clear = (peaks.fall[:, 0] > STRONG) & (lead > DECISIVE + 0.15 * peaks.fall[:, 0]) & stayed & first.fits.converged
    clear &= not problem.patterns.is_narrow
    polished = _polish(problem, batch, first(clear))

    doubtful = ~clear
    doubtful[clear] = ~polished.fits.converged | ~(polished.fits.goodness < POOR_FIT_SIGMAS)
    if not doubtful.any():
        return Solution(polished.fits, np.full(len(rows), np.inf), _lopsided(problem, batch, polished))
    rivals = _rivals(problem, batch, first(doubtful), guess[doubtful])
    done = np.isin(rivals.rows, rows[clear]) & (_behind(rivals) == 0)
    done[done] = _same(rivals.fits.at[done], first.fits.at[np.searchsorted(rows, rivals.rows[done])])
    close = rivals((_behind(rivals) < WORTH_POLISHING) & ~done)
    polished = join(polished, _polish(problem, batch, close))

    lead = _lead(problem, polished)
    lead[doubtful] = np.minimum(lead[doubtful], _lead(problem, rivals))
    best = polished(_leaders(polished))
    return Solution(best.fits, lead, _lopsided(problem, batch, best))


def _lopsided(problem: Problem, batch: Batch, best: Found) -> np.ndarray:
    """Whether kT is far less well known just across a nearby node, where the model's slope jumps."""
    nodes, free = np.log(problem.coarse.table.temperatures), problem.free
    offsets = nodes - best.fits.at[:, KT, None]
    offset = np.take_along_axis(offsets, np.abs(offsets).argmin(axis=1, keepdims=True), axis=1)[:, 0]
    sigma = coordinate_errors(best.fits.curvature, free)[:, KT]
    near = np.abs(offset) < 2 * sigma
    sides = best.fits.at[near].repeat(2, axis=0)
    sides[:, KT] += (offset[near, None] + [-1e-4, 1e-4]).ravel()
    there = fit_rows(problem, batch, best.rows[near].repeat(2), sides, exact=False, tolerance=np.inf).fits
    near[near] = coordinate_errors(there.curvature, free)[:, KT].reshape(-1, 2).max(axis=1) > LOPSIDED * sigma[near]
    return near


def _polish(problem: Problem, batch: Batch, coarse: Found) -> Found:
    restarts = np.asarray(problem.restarts)
    if len(restarts) == 1:
        return fit_rows(problem, batch, coarse.rows, coarse.fits.at, exact=True)
    # Along the valley, in which the other parameters follow the redshift.
    covariance = coordinate_covariance(coarse.fits.curvature, problem.free)[:, REDSHIFT]
    variance = np.maximum(covariance[:, REDSHIFT, None], 1e-24)
    shifts = np.minimum(np.sqrt(variance), LONGEST_RESTART) * restarts[:, 0] + restarts[:, 1]
    starts = (coarse.fits.at[:, None] + shifts[..., None] * (covariance / variance)[:, None]).reshape(-1, 5)
    found = fit_rows(problem, batch, coarse.rows.repeat(len(restarts)), starts, exact=True)
    best = found(_leaders(found._replace(rows=np.arange(len(starts)) // len(restarts))))
    # Errors belong to the smooth valley, not to one of its steps.
    return best._replace(fits=best.fits._replace(curvature=coarse.fits.curvature))


def _rivals(problem: Problem, batch: Batch, first: Found, guess: np.ndarray) -> Found:
    """Distinct coarse minima, from a thorough scan and from the guess itself."""
    peaks = scan_rows(problem, batch, first.rows, first.fits.at, thorough=True)
    top = peaks.fall[:, :1]
    margin = np.inf if problem.patterns.is_narrow else np.maximum(WORTH_FITTING, 0.2 * np.abs(top))
    spectra, ranks = np.nonzero(peaks.fall > top - margin)
    guess = guess.copy()
    guess[:, VELOCITY] = np.asarray(problem.bounds)[1, VELOCITY]  # broad lines have a wide basin
    rows, starts = (np.append(first.rows[spectra], first.rows), np.concatenate([peaks.at[spectra, ranks], guess]))
    found = join(first, fit_rows(problem, batch, rows, starts, exact=False))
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
    sigma = coordinate_errors(best.fits.curvature, problem.free)[spectrum, REDSHIFT]
    at = best.fits.at[spectrum]
    apart = _elsewhere(found.fits.at, at, 1.0) & (
        np.abs(found.fits.at - at)[:, REDSHIFT] > 3 * np.minimum(sigma, 0.003)
    )
    lead = np.full(len(best.rows), np.inf)
    np.minimum.at(lead, spectrum[apart], _behind(found)[apart])
    return lead
