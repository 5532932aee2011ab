"""From a guess to the global minimum with one plasma: scan redshift, fit the rivals coarsely, polish the best."""

import numpy as np

from xsurvey_kernels.spectra.inference.covariance import coordinate_covariance, coordinate_errors
from xsurvey_kernels.spectra.models.coordinates import line_width
from xsurvey_kernels.spectra.models.parameters import KT, NAMES, REDSHIFT, VELOCITY
from xsurvey_kernels.spectra.search.space import Candidates, Search, join
from xsurvey_kernels.spectra.search.starts import at_expected_redshift, from_plasma

POOR_FIT_SIGMAS = 5.0
# Differences in cstat:
STRONG = 120.0  # weaker lines can fit as well broad as narrow
DECISIVE = 40.0  # a scan peak this far ahead has no rival
WORTH_FITTING = 16.0  # scan peaks this close to the best get a coarse fit
WORTH_POLISHING = 5.0  # coarse fits this close to the best get an exact one
RESTARTS_FINISHED = 6  # those whose first step promises most
MAX_RESTART_SHIFT = 0.01  # in redshift, for each sigma


def find_minimum(
    search: Search, rows: np.ndarray, guess: np.ndarray, has_extras: bool
) -> tuple[Candidates, np.ndarray]:
    """The best fit of each spectrum in `rows`, which rise, and how far above it the best at another redshift lies.

    `guess` has the plasma's five coordinates for each.
    """
    plasmas, patterns = search.parameter_map.plasmas, search.space.patterns
    guess = guess.clip(*search.space.bounds[:, plasmas[0]])
    peaks = search.scan(rows, guess, thorough=False)
    first = from_plasma(search, rows, peaks.coords[:, 0], has_extras)
    highest, second = peaks.fall.T
    has_stayed = ~is_other_redshift(first.minima.coords[:, plasmas[0]], peaks.coords[:, 0])
    is_clear = (highest > STRONG) & (highest - second > DECISIVE + 0.15 * highest) & has_stayed & first.minima.converged
    is_clear &= not (patterns and patterns.is_narrow)
    polished = polish(search, first.take(is_clear))

    in_doubt, is_good = ~is_clear, (polished.minima.goodness < POOR_FIT_SIGMAS) | (len(plasmas) > 1)
    in_doubt[is_clear] = ~(polished.minima.converged & is_good)
    if not in_doubt.any():
        return polished, np.full(len(rows), np.inf)
    rivals = _rivals(search, first.take(in_doubt), guess[in_doubt])
    is_done = np.isin(rivals.rows, rows[is_clear]) & (rivals.delta_cstat() == 0)
    firsts = first.minima.coords[np.searchsorted(rows, rivals.rows[is_done])]
    is_done[is_done] = _is_same_minimum(plasmas, rivals.minima.coords[is_done], firsts)
    polished = join(polished, polish(search, rivals.take((rivals.delta_cstat() < WORTH_POLISHING) & ~is_done)))

    runner_up = _runner_up_delta_cstat(plasmas[0], polished)
    runner_up[in_doubt] = np.minimum(runner_up[in_doubt], _runner_up_delta_cstat(plasmas[0], rivals))
    return polished.best_per_spectrum(), runner_up


def polish(search: Search, coarse: Candidates) -> Candidates:
    """The exact minimum near each coarse one."""
    restarts, minima = search.space.restarts, coarse.minima
    if len(restarts) == 1:
        return search.refit(coarse, exact=True)
    # Along the valley, in which the other parameters follow the redshift.
    redshift = search.parameter_map.plasmas[0, REDSHIFT]
    covariance = coordinate_covariance(minima.curvature, minima.free)[:, redshift]
    variance = np.maximum(covariance[:, redshift, None], 1e-24)
    shifts = np.minimum(np.sqrt(variance), MAX_RESTART_SHIFT) * restarts[:, 0] + restarts[:, 1]
    starts = minima.coords[:, None] + shifts[..., None] * (covariance / variance)[:, None]
    each = np.arange(shifts.size) // len(restarts)
    found = search.fit(
        coarse.rows[each], starts.reshape(-1, starts.shape[2]), ~minima.free[each], exact=True, tolerance=np.inf
    )
    is_promising = (
        np.argsort(np.argsort(found.minima.cstat.reshape(shifts.shape), axis=1), axis=1).ravel() < RESTARTS_FINISHED
    )
    best = search.refit(found.take(is_promising), exact=True)._replace(rows=each[is_promising]).best_per_spectrum()
    # Errors belong to the smooth valley, not to one of its steps.
    return Candidates(coarse.rows, best.minima._replace(curvature=minima.curvature))


def _rivals(search: Search, first: Candidates, guess: np.ndarray) -> Candidates:
    """Distinct coarse minima, from a thorough scan and from the guess itself."""
    space, plasma = search.space, search.parameter_map.plasmas[0]
    peaks = search.scan(first.rows, first.minima.coords[:, plasma], thorough=True)
    top = peaks.fall[:, :1]
    margin = np.inf if space.patterns and space.patterns.is_narrow else np.maximum(WORTH_FITTING, 0.2 * np.abs(top))
    spectra, ranks = np.nonzero(peaks.fall > top - margin)
    guesses = [guess.copy()]
    guesses[0][:, VELOCITY] = space.bounds[1, plasma[VELOCITY]]  # broad lines have a wide basin
    if space.expected_shift is not None:
        guesses.append(at_expected_redshift(space, guess, np.arange(len(NAMES))))
    starts = first.take(np.append(spectra, np.tile(np.arange(len(guess)), len(guesses))))
    starts.minima.coords[:, plasma] = np.concatenate([peaks.coords[spectra, ranks], *guesses])
    return distinct(search.parameter_map.plasmas, join(first, search.refit(starts, exact=False)))


def distinct(plasmas: np.ndarray, found: Candidates) -> Candidates:
    """Without those that repeat a better one."""
    found = found.take(np.lexsort((found.minima.cstat, found.rows)))
    is_repeat, coords = np.zeros(len(found.rows), bool), found.minima.coords
    for back in range(1, np.bincount(found.rows).max(initial=0)):
        is_same_row = found.rows[back:] == found.rows[:-back]
        is_repeat[back:] |= is_same_row & _is_same_minimum(plasmas, coords[back:], coords[:-back])
    return found.take(~is_repeat)


def is_other_redshift(one: np.ndarray, other: np.ndarray, widths: float = 2.0) -> np.ndarray:
    """Whether two plasmas, each as its five coordinates, match their lines to different features."""
    wider = line_width(np.maximum(one[:, VELOCITY], other[:, VELOCITY]))
    return np.abs(one[:, REDSHIFT] - other[:, REDSHIFT]) > widths * (wider + 2e-4)


def _is_same_minimum(plasmas: np.ndarray, one: np.ndarray, other: np.ndarray) -> np.ndarray:
    apart, first = np.abs(one - other), plasmas[0]
    is_near = (apart[:, plasmas[:, KT]] < 0.05).all(axis=1) & (apart[:, first[VELOCITY]] < 0.7)
    return is_near & ~is_other_redshift(one[:, first], other[:, first], 0.3)


def _runner_up_delta_cstat(plasma: np.ndarray, found: Candidates) -> np.ndarray:
    best = found.best_per_spectrum()
    spectrum = np.searchsorted(best.rows, found.rows)
    sigma = coordinate_errors(best.minima.curvature, best.minima.free)[spectrum, plasma[REDSHIFT]]
    own, bests = found.minima.coords[:, plasma], best.minima.coords[spectrum][:, plasma]
    is_rival = is_other_redshift(own, bests, 1.0) & (np.abs(own - bests)[:, REDSHIFT] > 3 * np.minimum(sigma, 0.003))
    runner_up = np.full(len(best.rows), np.inf)
    np.minimum.at(runner_up, spectrum[is_rival], found.delta_cstat()[is_rival])
    return runner_up
