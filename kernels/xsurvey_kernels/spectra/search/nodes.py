"""Looks across temperature nodes, where the model's slope in kT jumps."""

import numpy as np

from xsurvey_kernels.spectra.models.parameters import NAMES, coordinate_covariance, coordinate_errors
from xsurvey_kernels.spectra.search.batch import Batch, Found, Problem, join, refit
from xsurvey_kernels.spectra.search.minimum import leaders, polish

LOPSIDED = 3.0
PAST_NODE = 1e-4  # in ln kT
WORTH_POLISHING = 1.0  # in cstat


def across_nodes(problem: Problem, batch: Batch, best: Found) -> tuple[Found, np.ndarray]:
    """The fits, moved to any lower minimum beyond a nearby node; and whether a kT is far less well known there."""
    # The more parameters trade off against kT, the more a node bends their valley.
    sigmas, rounds = (2, 1) if problem.layout.names == NAMES else (5, 3)
    lopsided, going = np.zeros(len(best.rows), bool), np.arange(len(best.rows))
    for _ in range(rounds):
        rivals, lopsided[going] = _look(problem, batch, best(going), sigmas)
        if not len(rivals.rows):
            break
        before, both = best.fits.cstat, join(best, polish(problem, batch, refit(problem, batch, rivals, exact=False)))
        both.fits.cstat[len(before) :] += 0.01  # so that the same minimum, found again, does not count
        best = both(leaders(both))
        going = np.flatnonzero(best.fits.cstat < before)
    return best, lopsided


def _look(problem: Problem, batch: Batch, best: Found, sigmas: float) -> tuple[Found, np.ndarray]:
    """Takes one step from each side of each nearby node, having followed the valley there."""
    nodes, kt = np.log(problem.coarse.table.temperatures), problem.layout.of_kind("kT")
    covariance = coordinate_covariance(best.fits.curvature, best.fits.free)
    errors = np.sqrt(covariance[:, kt, kt])
    above = np.searchsorted(nodes, best.fits.at[:, kt]).clip(1, len(nodes) - 1)
    offsets = nodes[above[..., None] + [-1, 0]] - best.fits.at[:, kt, None]
    near = np.abs(offsets) < sigmas * errors[..., None]
    # Errors that span several nodes smooth them over.
    near &= (errors < np.diff(offsets)[..., 0])[..., None] | (
        np.abs(offsets) == np.abs(offsets).min(axis=2, keepdims=True)
    )
    fit, plasma, side = (indices.repeat(2) for indices in np.nonzero(near))
    each, coordinate, outward = np.arange(len(fit)), kt[plasma], 2 * side - 1
    sides, slope = best(fit), covariance[fit, coordinate] / errors[fit, plasma, None] ** 2
    sides.fits.at[:] += (
        slope * (offsets[fit, plasma, side] + np.resize([-1, 1], len(fit)) * outward * PAST_NODE)[:, None]
    )
    there = refit(problem, batch, sides, exact=False, tolerance=np.inf)

    looser = coordinate_errors(there.fits.curvature, there.fits.free)[each, coordinate] > LOPSIDED * errors[fit, plasma]
    looser &= np.abs(offsets[fit, plasma, side]) < 2 * errors[fit, plasma]
    onward = ((there.fits.at - sides.fits.at)[each, coordinate] * outward > 0)[1::2]
    promising = onward & (there.fits.cstat[1::2] < there.fits.cstat[::2] + WORTH_POLISHING)
    return there(each[1::2][promising]), np.isin(np.arange(len(errors)), fit[looser])
