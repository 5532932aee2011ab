"""Moves between nested models: adds plasmas to a fit, and takes from it the extras that it does not need."""

from itertools import product

import numpy as np

from xsurvey_kernels.spectra.models.coordinates import line_width
from xsurvey_kernels.spectra.models.parameter_map import ABSENT
from xsurvey_kernels.spectra.models.parameters import ABUNDANCE, KT, NORM, REDSHIFT, VELOCITY, Role
from xsurvey_kernels.spectra.search.minimum import distinct, polish
from xsurvey_kernels.spectra.search.space import Candidates, Search, join

# Falls in cstat that noise alone exceeds in under 1% of spectra; see docs/validation.md.
PLASMA_DELTA_CSTAT, REDSHIFT_DELTA_CSTAT, NUCLEUS_DELTA_CSTAT = 10.0, 8.0, 11.0
HINT_DELTA_CSTAT = 4.0
WORTH_POLISHING = 3.0
DECISIVE, GOOD_FIT_SIGMAS = 100.0, 3.0  # a fall in cstat and a goodness after which no other start is worth trying
# Ways to split a plasma: the changes in ln kT of what stays and of what leaves, and the share of the norm that leaves.
EVEN_SPLITS = ((-0.35, 0.35, 0.5), (-0.8, 0.4, 0.6))
UNEVEN_SPLITS = ((0.1, -0.9, 0.15), (-0.15, 0.9, 0.2), (0.02, -1.9, 0.03))
FRESH_PAIRS, THICK_COLUMN = ((0.6, 4.0), (4.0, 0.6)), 2.0  # keV, and 1e22 cm^-2
DISTANT_REDSHIFTS = 3


def with_another_plasma(search: Search, best: Candidates, present: int) -> Candidates:
    """The best fits with one more plasma than the `present` ones."""
    more = _best_of(search, best, present, _even_splits(search, best.minima.coords, present))
    fall = best.minima.cstat - more.minima.cstat
    if (in_doubt := ~(more.minima.converged & (fall > DECISIVE) & (more.minima.goodness < GOOD_FIT_SIGMAS))).any():
        doubtful = best.take(in_doubt)
        more = join(more, _best_of(search, doubtful, present, _uneven_splits(search, doubtful, present)))
    return more.best_per_spectrum()


def _best_of(search: Search, best: Candidates, present: int, starts: list[np.ndarray]) -> Candidates:
    held = ~best.minima.free
    held[:, search.parameter_map.own_coordinates(present)] = False
    found = search.fit(
        np.tile(best.rows, len(starts)), np.concatenate(starts), np.tile(held, (len(starts), 1)), exact=False
    )
    found = distinct(search.parameter_map.plasmas, by_temperature(search, found))
    return polish(search, found.take(found.delta_cstat() < WORTH_POLISHING)).best_per_spectrum()


def _even_splits(search: Search, coords: np.ndarray, present: int) -> list[np.ndarray]:
    plasmas = search.parameter_map.plasmas
    starts, new = [], plasmas[present]
    if not _are_interchangeable(search):
        starts += _fresh_pairs(search, coords, plasmas[0], new)
    for old in plasmas[:present]:
        starts += [_split(coords, old, new, way) for way in EVEN_SPLITS]
        for side in (-1, 1) if new[REDSHIFT] != old[REDSHIFT] else ():  # two bulk velocities pass for one broad line
            starts.append(start := _split(coords, old, new, (-0.3, 0.3, 0.5)))
            start[:, [old[REDSHIFT], new[REDSHIFT]]] += side * line_width(coords[:, old[VELOCITY], None]) * [-0.8, 0.8]
            start[:, np.unique([old[VELOCITY], new[VELOCITY]])] -= 1
    return starts


def _uneven_splits(search: Search, best: Candidates, present: int) -> list[np.ndarray]:
    plasmas, coords = search.parameter_map.plasmas, best.minima.coords
    first, new = plasmas[0], plasmas[present]
    starts = [_split(coords, old, new, way) for old in plasmas[:present] for way in UNEVEN_SPLITS]
    if not _are_interchangeable(search):
        starts += [_split(coords, first, new, (leaves, stays, 1 - share)) for stays, leaves, share in EVEN_SPLITS]
    if new[REDSHIFT] != first[REDSHIFT]:
        peaks = search.scan(best.rows, coords[:, first], thorough=True).coords[..., REDSHIFT]
        is_near = np.abs(peaks - coords[:, first[REDSHIFT], None]) < 3 * line_width(coords[:, first[VELOCITY], None])
        order = np.argsort(is_near, axis=1, kind="stable")[:, :DISTANT_REDSHIFTS]
        for shift in np.take_along_axis(peaks, order, axis=1).T:
            starts.append(_split(coords, first, new, (0, 0, 0.3)))
            starts[-1][:, new[REDSHIFT]] = shift
    return starts


def _fresh_pairs(search: Search, coords: np.ndarray, old: np.ndarray, new: np.ndarray) -> list[np.ndarray]:
    """Where plasmas are unlike, as behind unlike absorbers, the fit of one alone says little of either."""
    space, columns = search.space, search.parameter_map.with_role(Role.COLUMN)
    columns, starts = columns[space.bounds[0, columns] < space.bounds[1, columns]], []
    for temperatures, is_absorbed in product(FRESH_PAIRS, range(1 + bool(len(columns)))):
        starts.append(start := _split(coords, old, new, (0, 0, 0.5)))
        start[:, [old[KT], new[KT]]] = np.log(temperatures)
        start[:, [old[ABUNDANCE], new[ABUNDANCE]]] = space.start[[old[ABUNDANCE], new[ABUNDANCE]]]
        start[:, columns] = THICK_COLUMN if is_absorbed else space.start[columns]
    return starts


def _split(coords: np.ndarray, old: np.ndarray, new: np.ndarray, way: tuple[float, float, float]) -> np.ndarray:
    start, (stays, leaves, share) = coords.copy(), way
    start[:, new] = coords[:, old]
    start[:, old[[KT, NORM]]] += [stays, np.log1p(-share)]
    start[:, new[[KT, NORM]]] += [leaves, np.log(share)]
    return start


def _are_interchangeable(search: Search) -> bool:
    bounds = search.space.bounds[:, search.parameter_map.plasmas]
    return search.parameter_map.has_like_plasmas and bool(np.all(bounds == bounds[:, :1]))


def by_temperature(search: Search, found: Candidates, like: np.ndarray | None = None) -> Candidates:
    """Coolest plasma first, or in the order that they have at a point `like`; unless the user has told them apart."""
    plasmas, coords = search.parameter_map.plasmas, found.minima.coords
    if not _are_interchangeable(search):
        return found
    ranked = (
        plasmas
        if like is None or (coords == ABSENT).any()
        else plasmas[np.argsort(like[plasmas[:, KT]], kind="stable")]
    )
    each, order = np.arange(len(coords))[:, None], np.tile(np.arange(coords.shape[1]), (len(coords), 1))
    log_kt = np.where(coords[:, plasmas[:, NORM]] == ABSENT, np.inf, coords[:, plasmas[:, KT]])
    order[:, ranked] = plasmas[np.argsort(log_kt, axis=1, kind="stable")]
    curvature = found.minima.curvature[each[..., None], order[:, :, None], order[:, None]]
    return found._replace(minima=found.minima._replace(coords=coords[each, order], curvature=curvature))


def needs_another_plasma(search: Search, fewer: Candidates, more: Candidates) -> np.ndarray:
    has_own_redshift = len(set(search.parameter_map.plasmas[:, REDSHIFT])) > 1
    threshold = PLASMA_DELTA_CSTAT + (REDSHIFT_DELTA_CSTAT if has_own_redshift else 0)
    return fewer.minima.cstat - more.minima.cstat > threshold


def hints_at_extras(search: Search, best: Candidates) -> np.ndarray:
    """Which of these fits without the extras deserve the search with them."""
    trial = best.copy()
    trial.minima.free[:, search.parameter_map.extra_amplitudes] = True
    fall = search.refit(best, exact=False).minima.cstat - search.refit(trial, exact=False).minima.cstat
    return ~((fall < HINT_DELTA_CSTAT) & (best.minima.goodness < GOOD_FIT_SIGMAS))


def without_idle_extras(search: Search, best: Candidates) -> tuple[Candidates, np.ndarray]:
    """The fits after a likelihood-ratio test of their extras, and which of them passed."""
    trial = best.copy()
    trial.minima.coords[:, search.parameter_map.extra_amplitudes] = 0
    trial.minima.free[:, search.parameter_map.extras] = False
    trial = polish(search, search.refit(trial, exact=False))
    is_idle = trial.minima.cstat - best.minima.cstat < NUCLEUS_DELTA_CSTAT
    return best.replaced(is_idle, trial.take(is_idle)), ~is_idle
