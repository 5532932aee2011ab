"""Errors beyond the covariance: intervals in which cstat, minimised over the rest, stays within 1 of its minimum."""

from typing import NamedTuple

import numpy as np

from xsurvey_kernels.spectra.inference.covariance import coordinate_covariance
from xsurvey_kernels.spectra.models.parameters import Role
from xsurvey_kernels.spectra.search.space import Candidates, Search

ROUNDS = 12
CLOSE = 0.1  # in the logarithm of the rise; one more, unchecked correction follows
FIRST_STRIDE = 0.7  # in any logarithmic coordinate


class Intervals(NamedTuple):
    ends: np.ndarray  # (fit, 2, coordinate); NaN where not wanted
    found_lower: np.ndarray  # the fit was no minimum


def profile(search: Search, best: Candidates, wanted: np.ndarray) -> Intervals:
    """Both ends for each `wanted` (fit, coordinate), all searched at once. An interval may end at a bound."""
    ends, found_lower = np.full((len(wanted), 2, wanted.shape[1]), np.nan), np.zeros(len(wanted), bool)
    if not len(some := np.flatnonzero(wanted.any(axis=1))):
        return Intervals(ends, found_lower)
    centre = search.refit(best.take(some), exact=_is_exact(search), tolerance=1e-3)
    fit, side, coordinate = np.nonzero(wanted[some, None] & np.ones((2, 1), bool))
    sign, bound = 2.0 * side - 1, search.space.bounds[side, coordinate]
    room = np.abs(bound - centre.minima.coords[fit, coordinate]).astype(float)
    distance, lowest = _distances(search, centre.take(fit), coordinate, sign, room)
    end = np.clip(best.minima.coords[some[fit], coordinate] + sign * distance, *search.space.bounds[:, coordinate])
    ends[some[fit], side, coordinate] = np.where(distance >= room, bound, end)
    found_lower[some[fit[lowest < -1]]] = True
    return Intervals(ends, found_lower)


def _is_exact(search: Search) -> bool:
    """As for the covariance, a response that moves lines in steps is smoothed."""
    return len(search.space.restarts) == 1


def _distances(
    search: Search, centre: Candidates, coordinate: np.ndarray, sign: np.ndarray, room: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """How far each coordinate goes until cstat has risen by 1, taken as a power law; and the least rise seen."""
    each, fits = np.arange(len(sign)), centre.minima
    covariance = coordinate_covariance(fits.curvature, fits.free)[each, coordinate]
    variance = covariance[each, coordinate]
    direction = covariance * (sign / variance)[:, None]
    stride = np.abs(direction[:, search.parameter_map.with_role(Role.TEMPERATURE, Role.NORM, Role.WIDTH)]).max(axis=1)
    distance = np.minimum(np.minimum(np.sqrt(variance), FIRST_STRIDE / (stride + 1e-30)), room)
    held = ~fits.free
    held[each, coordinate] = True

    inside, outside, lowest = np.zeros(len(each)), np.full(len(each), np.inf), np.zeros(len(each))
    before = np.full((2, len(each)), np.nan)
    going = each[room > 0]
    for _ in range(ROUNDS):
        if not len(going):
            break
        here = distance[going]
        starts = fits.coords[going] + direction[going] * here[:, None]
        there = search.fit(centre.rows[going], starts, held[going], exact=_is_exact(search), tolerance=2e-3).minima
        rise = there.cstat - fits.cstat[going]
        lowest[going] = np.fmin(lowest[going], rise)
        direction[going] = (there.coords - fits.coords[going]) / here[:, None]
        direction[going, coordinate[going]] = sign[going]
        (inside[going[rise < 1]], outside[going[~(rise < 1)]]) = here[rise < 1], here[~(rise < 1)]

        logs = np.log([here, np.nan_to_num(rise, nan=1e6).clip(1e-3)])
        with np.errstate(divide="ignore", invalid="ignore"):
            power = np.nan_to_num(np.divide(*(logs - before[:, going])[::-1]), nan=2).clip(0.5, 4)
        before[:, going] = logs
        guess = here * np.exp(-logs[1] / power).clip(0.1, 3)
        bracketed = (inside[going] <= guess) & (guess <= outside[going])
        distance[going] = np.minimum(np.where(bracketed, guess, (inside + outside)[going] / 2), room[going])
        settled = (np.abs(logs[1]) < CLOSE) | (inside >= np.minimum(room, 0.98 * outside))[going]
        going = going[~settled]
    return distance, lowest
