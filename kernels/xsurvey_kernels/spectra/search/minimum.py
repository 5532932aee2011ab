"""From counts to the global minimum with one plasma: guess, scan redshift, fit the rivals coarsely, polish the best."""

import numpy as np

from xsurvey_kernels.spectra.models.parameters import (
    ABSENT,
    ABUNDANCE,
    ELEMENTS,
    KT,
    NAMES,
    NORM,
    NUCLEUS,
    REDSHIFT,
    VELOCITY,
    coordinate_covariance,
    coordinate_errors,
    line_width,
)
from xsurvey_kernels.spectra.search.batch import Batch, Found, Problem, fit_rows, join, refit, scan_rows

POOR_FIT_SIGMAS = 5.0
# Differences in cstat:
STRONG = 120.0  # weaker lines can fit as well broad as narrow
DECISIVE = 40.0  # a scan peak this far ahead has no rival
WORTH_FITTING = 16.0  # scan peaks this close to the best get a coarse fit
WORTH_POLISHING = 5.0  # coarse fits this close to the best get an exact one
RESTARTS_FINISHED = 6  # those whose first step promises most
LONGEST_RESTART = 0.01  # in redshift, for each sigma


def find_minimum(
    problem: Problem, batch: Batch, rows: np.ndarray, guess: np.ndarray, nucleus: bool
) -> tuple[Found, np.ndarray]:
    """The best fit of each spectrum in `rows`, which rise, and its lead in cstat over any at another redshift.

    `guess` has five coordinates for each.
    """
    guess = np.clip(guess, *np.asarray(problem.bounds)[:, : len(NAMES)])
    peaks = scan_rows(problem, batch, rows, guess, thorough=False)
    first = _open(problem, batch, rows, peaks.at[:, 0], nucleus)
    lead = peaks.fall[:, 0] - peaks.fall[:, 1]
    stayed = ~elsewhere(first.fits.at, peaks.at[:, 0])
    clear = (peaks.fall[:, 0] > STRONG) & (lead > DECISIVE + 0.15 * peaks.fall[:, 0]) & stayed & first.fits.converged
    clear &= not problem.patterns.is_narrow
    polished = polish(problem, batch, first(clear))

    doubtful, more_to_come = ~clear, len(problem.layout.plasmas) > 1
    doubtful[clear] = ~polished.fits.converged | ~((polished.fits.goodness < POOR_FIT_SIGMAS) | more_to_come)
    if not doubtful.any():
        return polished, np.full(len(rows), np.inf)
    rivals = _rivals(problem, batch, first(doubtful), guess[doubtful])
    done = np.isin(rivals.rows, rows[clear]) & (behind(rivals) == 0)
    done[done] = _same(problem, rivals.fits.at[done], first.fits.at[np.searchsorted(rows, rivals.rows[done])])
    close = rivals((behind(rivals) < WORTH_POLISHING) & ~done)
    polished = join(polished, polish(problem, batch, close))

    lead = _lead(polished)
    lead[doubtful] = np.minimum(lead[doubtful], _lead(rivals))
    return polished(leaders(polished)), lead


def _open(problem: Problem, batch: Batch, rows: np.ndarray, plasma: np.ndarray, nucleus: bool) -> Found:
    """The first coarse fits. A nucleus or unknown absorption passes for a hotter plasma, so they get several starts."""
    layout = problem.layout
    start = np.array(problem.start)[None].repeat(len(rows), axis=0)
    start[:, : len(NAMES)] = plasma
    start[:, layout.of_kind(*ELEMENTS.keys() - {"He"})] = plasma[:, ABUNDANCE, None]
    start[:, layout.plasmas[1:, NORM]] = ABSENT
    start[:, layout.of_kind("powerlaw_norm", "line_norm")] *= nucleus
    starts = [start]
    if "nh" in layout or nucleus:
        starts.append(start.copy())
        starts[-1][:, [KT, ABUNDANCE]] += [-1.0, 0.3]
    if nucleus:
        starts += [start.copy(), start.copy()]
        starts[-2][:, layout["photon_index"]], starts[-1][:, layout["photon_index"]] = 1.0, 2.8
        # The scan may have taken the nucleus's line for the plasma's.
        starts += [_at_expected_redshift(problem, each) for each in starts[:2]]
    held = np.isin(np.arange(len(layout.names)), np.setdiff1d(layout.plasmas[1:], layout.plasmas[0]))
    held[layout.of_kind(*NUCLEUS)] = not nucleus
    found = fit_rows(problem, batch, np.tile(rows, len(starts)), np.concatenate(starts), False, held)
    return found(leaders(found))


def _at_expected_redshift(problem: Problem, at: np.ndarray) -> np.ndarray:
    moved = at.copy()
    moved[:, [REDSHIFT, VELOCITY]] = np.asarray(problem.start)[REDSHIFT], np.asarray(problem.bounds)[1, VELOCITY] - 1
    return moved


def polish(problem: Problem, batch: Batch, coarse: Found) -> Found:
    restarts = np.asarray(problem.restarts)
    if len(restarts) == 1:
        return refit(problem, batch, coarse, exact=True)
    # Along the valley, in which the other parameters follow the redshift.
    covariance = coordinate_covariance(coarse.fits.curvature, coarse.fits.free)[:, REDSHIFT]
    variance = np.maximum(covariance[:, REDSHIFT, None], 1e-24)
    shifts = np.minimum(np.sqrt(variance), LONGEST_RESTART) * restarts[:, 0] + restarts[:, 1]
    starts = (coarse.fits.at[:, None] + shifts[..., None] * (covariance / variance)[:, None]).reshape(
        -1, covariance.shape[1]
    )
    each = np.arange(len(starts)) // len(restarts)
    found = fit_rows(problem, batch, coarse.rows[each], starts, True, ~coarse.fits.free[each], tolerance=np.inf)
    ranks = np.argsort(np.argsort(found.fits.cstat.reshape(-1, len(restarts)), axis=1), axis=1)
    promising = ranks.ravel() < RESTARTS_FINISHED
    found = refit(problem, batch, found(promising), exact=True)
    best = found(leaders(found._replace(rows=each[promising])))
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
    guesses = (
        [guess] if np.isnan(np.asarray(problem.start)[REDSHIFT]) else [guess, _at_expected_redshift(problem, guess)]
    )
    like = first(np.append(spectra, np.tile(np.arange(len(guess)), len(guesses))))
    like.fits.at[:, : len(NAMES)] = np.concatenate([peaks.at[spectra, ranks], *guesses])
    return distinct(problem, join(first, refit(problem, batch, like, exact=False)))


def distinct(problem: Problem, found: Found) -> Found:
    found = found(np.lexsort((found.fits.cstat, found.rows)))
    repeated = np.zeros(len(found.rows), bool)
    for back in range(1, np.bincount(found.rows).max(initial=0)):
        same_row = found.rows[back:] == found.rows[:-back]
        repeated[back:] |= same_row & _same(problem, found.fits.at[back:], found.fits.at[:-back])
    return found(~repeated)


def elsewhere(a: np.ndarray, b: np.ndarray, widths: float = 2.0) -> np.ndarray:
    """Whether two redshifts match the lines to different features."""
    return np.abs(a[:, REDSHIFT] - b[:, REDSHIFT]) > widths * (np.maximum(line_width(a), line_width(b)) + 2e-4)


def _same(problem: Problem, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    apart = np.abs(a - b)
    return (
        ~elsewhere(a, b, 0.3) & (apart[:, problem.layout.of_kind("kT")] < 0.05).all(axis=1) & (apart[:, VELOCITY] < 0.7)
    )


def leaders(found: Found) -> np.ndarray:
    """The index of each spectrum's best fit."""
    order = np.lexsort((found.fits.cstat, found.rows))
    return order[np.unique(found.rows[order], return_index=True)[1]]


def behind(found: Found) -> np.ndarray:
    best = leaders(found)
    return np.nan_to_num(found.fits.cstat - found.fits.cstat[best][np.searchsorted(found.rows[best], found.rows)])


def _lead(found: Found) -> np.ndarray:
    best = found(leaders(found))
    spectrum = np.searchsorted(best.rows, found.rows)
    sigma = coordinate_errors(best.fits.curvature, best.fits.free)[spectrum, REDSHIFT]
    at = best.fits.at[spectrum]
    apart = elsewhere(found.fits.at, at, 1.0) & (np.abs(found.fits.at - at)[:, REDSHIFT] > 3 * np.minimum(sigma, 0.003))
    lead = np.full(len(best.rows), np.inf)
    np.minimum.at(lead, spectrum[apart], behind(found)[apart])
    return lead
