"""Adds plasmas to a fit and takes the nucleus from it, as asked or where a likelihood-ratio test says so."""

import numpy as np

from xsurvey_kernels.spectra.models.parameters import ABSENT, KT, NORM, NUCLEUS, REDSHIFT, VELOCITY, line_width
from xsurvey_kernels.spectra.search.batch import Batch, Found, Problem, fit_rows, join, refit, replaced, scan_rows
from xsurvey_kernels.spectra.search.minimum import behind, distinct, leaders, polish

# Falls in cstat that noise alone exceeds in under 1% of spectra; see docs/validation.md.
ANOTHER_PLASMA, ANOTHER_REDSHIFT, A_NUCLEUS = 10.0, 8.0, 11.0
HINT = 4.0
WORTH_POLISHING = 3.0
DECISIVE, GOOD_FIT_SIGMAS = 100.0, 3.0  # a fall in cstat and a goodness after which no other start is worth trying
# Ways to split a plasma: the changes in ln kT of what stays and of what leaves, and the share of the norm that leaves.
EVEN_SPLITS = ((-0.35, 0.35, 0.5), (-0.8, 0.4, 0.6))
UNEVEN_SPLITS = ((0.1, -0.9, 0.15), (-0.15, 0.9, 0.2), (0.02, -1.9, 0.03))
DISTANT_REDSHIFTS = 3


def with_another_plasma(problem: Problem, batch: Batch, best: Found, present: int) -> Found:
    """From fits with `present` plasmas."""
    more = _best_of(problem, batch, best, present, _even_splits(problem, best.fits.at, present))
    unsure = ~(
        more.fits.converged & (best.fits.cstat - more.fits.cstat > DECISIVE) & (more.fits.goodness < GOOD_FIT_SIGMAS)
    )
    if unsure.any():
        starts = _uneven_splits(problem, batch, best(unsure), present)
        more = join(more, _best_of(problem, batch, best(unsure), present, starts))
    return more(leaders(more))


def _best_of(problem: Problem, batch: Batch, best: Found, present: int, starts: list[np.ndarray]) -> Found:
    held = ~best.fits.free
    held[:, problem.layout.plasmas[present]] = False
    rows, held = np.tile(best.rows, len(starts)), np.tile(held, (len(starts), 1))
    found = distinct(
        problem, by_temperature(problem, fit_rows(problem, batch, rows, np.concatenate(starts), False, held))
    )
    found = polish(problem, batch, found(behind(found) < WORTH_POLISHING))
    return found(leaders(found))


def _even_splits(problem: Problem, at: np.ndarray, present: int) -> list[np.ndarray]:
    starts, new = [], problem.layout.plasmas[present]
    for old in problem.layout.plasmas[:present]:
        starts += [_split(at, old, new, *way) for way in EVEN_SPLITS]
        for side in (-1, 1) if new[REDSHIFT] != old[REDSHIFT] else ():  # two bulk velocities pass for one broad line
            starts.append(_split(at, old, new, -0.3, 0.3, 0.5))
            starts[-1][:, [old[REDSHIFT], new[REDSHIFT]]] += side * line_width(at)[:, None] * [-0.8, 0.8]
            starts[-1][:, VELOCITY] -= 1
    return starts


def _uneven_splits(problem: Problem, batch: Batch, best: Found, present: int) -> list[np.ndarray]:
    plasmas, at = problem.layout.plasmas, best.fits.at
    starts = [_split(at, old, plasmas[present], *way) for old in plasmas[:present] for way in UNEVEN_SPLITS]
    if plasmas[present, REDSHIFT] != REDSHIFT:
        peaks = scan_rows(problem, batch, best.rows, at, thorough=True).at[..., REDSHIFT]
        order = np.argsort(np.abs(peaks - at[:, REDSHIFT, None]) < 3 * line_width(at)[:, None], axis=1, kind="stable")
        for shift in np.take_along_axis(peaks, order[:, :DISTANT_REDSHIFTS], axis=1).T:
            starts.append(_split(at, plasmas[0], plasmas[present], 0, 0, 0.3))
            starts[-1][:, plasmas[present, REDSHIFT]] = shift
    return starts


def _split(at: np.ndarray, old: np.ndarray, new: np.ndarray, stays: float, leaves: float, share: float) -> np.ndarray:
    start = at.copy()
    start[:, new] = at[:, old]
    start[:, old[[KT, NORM]]] += [stays, np.log1p(-share)]
    start[:, new[[KT, NORM]]] += [leaves, np.log(share)]
    return start


def by_temperature(problem: Problem, found: Found) -> Found:
    """Coolest first, unless the user has told the plasmas apart by their bounds."""
    plasmas, fits = problem.layout.plasmas, found.fits
    bounds = np.asarray(problem.bounds)[:, plasmas]
    if np.any(bounds != bounds[:, :1]):
        return found
    order = np.tile(np.arange(fits.at.shape[1]), (len(fits.at), 1))
    absent = fits.at[:, plasmas[:, NORM]] == ABSENT
    order[:, plasmas] = plasmas[np.argsort(np.where(absent, np.inf, fits.at[:, plasmas[:, KT]]), axis=1, kind="stable")]
    each = np.arange(len(order))[:, None]
    curvature = fits.curvature[each[..., None], order[:, :, None], order[:, None]]
    return found._replace(fits=fits._replace(at=fits.at[each, order], curvature=curvature))


def needs_another_plasma(problem: Problem, fewer: Found, more: Found) -> np.ndarray:
    own_redshifts = problem.layout.plasmas[-1, REDSHIFT] != REDSHIFT
    return fewer.fits.cstat - more.fits.cstat > ANOTHER_PLASMA + ANOTHER_REDSHIFT * own_redshifts


def hints_at_nucleus(problem: Problem, batch: Batch, best: Found) -> np.ndarray:
    """From fits without one, which of them deserve the search with one."""
    plain, trial = refit(problem, batch, best, exact=False), best(np.arange(len(best.rows)))
    trial.fits.free[:, problem.layout.of_kind("powerlaw_norm", "line_norm")] = True
    fall = plain.fits.cstat - refit(problem, batch, trial, exact=False).fits.cstat
    return ~((fall < HINT) & (best.fits.goodness < GOOD_FIT_SIGMAS))


def without_idle_nucleus(problem: Problem, batch: Batch, best: Found) -> tuple[Found, np.ndarray]:
    """The fits, and which of them keep their nucleus."""
    layout, trial = problem.layout, best(np.arange(len(best.rows)))
    trial.fits.at[:, layout.of_kind("powerlaw_norm", "line_norm")] = 0
    trial.fits.free[:, layout.of_kind(*NUCLEUS)] = False
    trial = polish(problem, batch, refit(problem, batch, trial, exact=False))
    idle = trial.fits.cstat - best.fits.cstat < A_NUCLEUS
    return replaced(best, idle, trial(idle)), ~idle
