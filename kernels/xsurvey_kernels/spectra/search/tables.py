"""Finds the lowest C-statistic between each pair of a table's nodes, where it may have a minimum of its own."""

from itertools import pairwise

import numpy as np

from xsurvey_kernels.spectra.inference.covariance import coordinate_errors
from xsurvey_kernels.spectra.search.minimum import polish
from xsurvey_kernels.spectra.search.space import Candidates, Search, join

MAX_STRETCHES = 9  # along each parameter
TOLERANCE = 0.3
WORTH_POLISHING, RIVAL = -0.2, 4.0  # in cstat, above the best fit
FAR_SIGMAS = 3.5  # a rival at this distance is one that the errors would rule out


def along_tables(search: Search, best: Candidates) -> tuple[Candidates, np.ndarray]:
    """The fits, moved to any lower minimum; and whether another, far beyond their errors, does nearly as well."""
    structure, (low, high) = search.parameter_map, search.space.bounds
    of_plasmas, stretches = structure.coordinates_in(structure.plasma_terms), []
    for index, nodes in search.space.coarse.kinks().items():
        if index not in of_plasmas and low[index] < high[index]:
            edges = np.unique(np.clip(np.asarray(nodes), low[index], high[index]))
            edges = edges[np.unique(np.linspace(0, len(edges) - 1, MAX_STRETCHES + 1).round().astype(int))]
            stretches += [(index, ends) for ends in pairwise(edges)]
    if not stretches:
        return best, np.zeros(len(best.rows), bool)

    coarse, (indices, ends) = search.refit(best, exact=False), map(np.array, zip(*stretches, strict=True))
    starts = coarse.take(np.arange(len(best.rows)).repeat(len(stretches)))
    each, moved, ends = (
        np.arange(len(starts.rows)),
        np.tile(indices, len(best.rows)),
        np.tile(ends, (len(best.rows), 1)),
    )
    within = np.tile(search.space.bounds, (len(each), 1, 1))
    starts.minima.coords[each, moved], within[each, :, moved] = ends.mean(axis=1), ends
    fits = search.fit(
        starts.rows, starts.minima.coords, ~starts.minima.free, exact=False, tolerance=TOLERANCE, within=within
    )
    rivals = join(coarse, fits)

    found = rivals.best_per_spectrum()
    best = join(
        best, polish(search, found.take(found.minima.cstat < coarse.minima.cstat + WORTH_POLISHING))
    ).best_per_spectrum()
    own, errors = np.searchsorted(best.rows, rivals.rows), coordinate_errors(best.minima.curvature, best.minima.free)
    is_far = (np.abs(rivals.minima.coords - best.minima.coords[own]) > FAR_SIGMAS * errors[own])[:, indices].any(axis=1)
    return best, np.isin(best.rows, rivals.rows[is_far & (rivals.delta_cstat() < RIVAL)])
