"""The whole fit of a batch: the minimum, and the parts of the model that each spectrum gets."""

from typing import NamedTuple

import numpy as np

from xsurvey_kernels.spectra.search import components
from xsurvey_kernels.spectra.search.batch import Batch, Found, Problem, replaced
from xsurvey_kernels.spectra.search.minimum import find_minimum
from xsurvey_kernels.spectra.search.nodes import across_nodes

WORTH_TESTING = 0.02  # the classifier's probability of more plasmas
SUSPECT_SIGMAS = 2.5  # a goodness that earns a test, whatever the classifier says


class Solution(NamedTuple):
    best: Found
    lead: np.ndarray  # in cstat, over the best minimum at another redshift
    lopsided: np.ndarray
    plasmas: np.ndarray
    has_nucleus: np.ndarray


def solve(
    problem: Problem,
    batch: Batch,
    rows: np.ndarray,
    guess: np.ndarray,
    odds: np.ndarray | None = None,
    test_nucleus: bool = False,
) -> Solution:
    """Each spectrum gets all the layout's plasmas or, given the `odds` of each number, those that it needs."""
    plasmas, has_nucleus = np.ones(len(rows), int), np.full(len(rows), "powerlaw_norm" in problem.layout)
    best, lead = find_minimum(problem, batch, rows, guess, has_nucleus[0] and not test_nucleus)
    if test_nucleus and (has_nucleus := components.hints_at_nucleus(problem, batch, best)).any():
        found, lead[has_nucleus] = find_minimum(problem, batch, rows[has_nucleus], guess[has_nucleus], True)
        best = replaced(best, has_nucleus, found)
    for present in range(1, len(problem.layout.plasmas)):
        tried = plasmas == present
        if odds is not None:
            tried &= (odds[:, present:].sum(axis=1) > WORTH_TESTING) | (best.fits.goodness > SUSPECT_SIGMAS)
        if tried.any():
            more = components.with_another_plasma(problem, batch, best(tried), present)
            kept = components.needs_another_plasma(problem, best(tried), more) | (odds is None)
            tried[tried] = kept
            best, plasmas = replaced(best, tried, more(kept)), plasmas + tried
    if test_nucleus:
        found, kept = components.without_idle_nucleus(problem, batch, best(has_nucleus))
        best = replaced(best, has_nucleus, found)
        has_nucleus[has_nucleus] = kept
    best, lopsided = across_nodes(problem, batch, best)
    return Solution(components.by_temperature(problem, best), lead, lopsided, plasmas, has_nucleus)
