"""Looks across temperature nodes, where the model's slope in kT jumps."""

import numpy as np

from xsurvey_kernels.spectra.inference.covariance import coordinate_covariance, coordinate_errors
from xsurvey_kernels.spectra.models.parameter_map import Term
from xsurvey_kernels.spectra.models.parameters import KT
from xsurvey_kernels.spectra.search.minimum import polish
from xsurvey_kernels.spectra.search.space import Candidates, Search, join

MAX_ERROR_GROWTH = 3.0
PAST_NODE = 1e-4  # in ln kT
WORTH_POLISHING = 1.0  # in cstat


def across_nodes(search: Search, best: Candidates) -> tuple[Candidates, np.ndarray]:
    """The fits, moved to any lower minimum beyond a nearby node; and whether a kT is far less well known there."""
    # The more parameters trade off against kT, the more a node bends their valley.
    sigmas, rounds = (2, 1) if search.parameter_map.is_one_plasma else (5, 3)
    error_grows, going = np.zeros(len(best.rows), bool), np.arange(len(best.rows))
    tables = search.space.coarse.source.tables
    kinked = [term for term in search.parameter_map.plasma_terms if term.component.kinks(tables[term.number])]
    for _ in range(rounds if kinked else 0):
        rivals, error_grows[going] = _probe_nodes(search, best.take(going), kinked, sigmas)
        if not len(rivals.rows):
            break
        before, both = best.minima.cstat, join(best, polish(search, search.refit(rivals, exact=False)))
        both.minima.cstat[len(before) :] += 0.01  # so that the same minimum, found again, does not count
        best = both.best_per_spectrum()
        going = np.flatnonzero(best.minima.cstat < before)
    return best, error_grows


def _probe_nodes(search: Search, best: Candidates, plasmas: list[Term], sigmas: float) -> tuple[Candidates, np.ndarray]:
    """Takes one step from each side of each nearby node, having followed the valley there."""
    tables = search.space.coarse.source.tables
    nodes = np.log(np.unique(np.concatenate([tables[term.number].temperatures for term in plasmas])))
    kt = np.array([term.slots[KT] for term in plasmas])
    covariance = coordinate_covariance(best.minima.curvature, best.minima.free)
    errors = np.sqrt(covariance[:, kt, kt])
    above = np.searchsorted(nodes, best.minima.coords[:, kt]).clip(1, len(nodes) - 1)
    offsets = nodes[above[..., None] + [-1, 0]] - best.minima.coords[:, kt, None]
    is_near = np.abs(offsets) < sigmas * errors[..., None]
    # Errors that span several nodes smooth them over.
    is_nearest = np.abs(offsets) == np.abs(offsets).min(axis=2, keepdims=True)
    is_near &= (errors < np.diff(offsets)[..., 0])[..., None] | is_nearest
    fit, plasma, side = (indices.repeat(2) for indices in np.nonzero(is_near))
    each, coordinate, outward = np.arange(len(fit)), kt[plasma], 2 * side - 1
    offset, error = offsets[fit, plasma, side], errors[fit, plasma]
    sides, slope = best.take(fit), covariance[fit, coordinate] / error[:, None] ** 2
    sides.minima.coords[:] += slope * (offset + np.resize([-1, 1], len(fit)) * outward * PAST_NODE)[:, None]
    there = search.refit(sides, exact=False, tolerance=np.inf)

    error_there = coordinate_errors(there.minima.curvature, there.minima.free)[each, coordinate]
    error_grows = (error_there > MAX_ERROR_GROWTH * error) & (np.abs(offset) < 2 * error)
    goes_on = ((there.minima.coords - sides.minima.coords)[each, coordinate] * outward > 0)[1::2]
    is_promising = goes_on & (there.minima.cstat[1::2] < there.minima.cstat[::2] + WORTH_POLISHING)
    return there.take(each[1::2][is_promising]), np.isin(np.arange(len(errors)), fit[error_grows])
