"""The whole fit of a batch: the minimum, and the parts of the model that each spectrum gets."""

from typing import NamedTuple

import numpy as np

from xsurvey_kernels.spectra.search import nested
from xsurvey_kernels.spectra.search.minimum import find_minimum, polish
from xsurvey_kernels.spectra.search.nodes import across_nodes
from xsurvey_kernels.spectra.search.space import Candidates, Search
from xsurvey_kernels.spectra.search.starts import without_plasma

WORTH_TESTING = 0.02  # the classifier's probability of more plasmas
SUSPECT_SIGMAS = 2.5  # a goodness that earns a test, whatever the classifier says


class Solution(NamedTuple):
    best: Candidates
    runner_up_delta_cstat: np.ndarray  # of the best minimum at another redshift
    kt_error_grows_past_node: np.ndarray
    plasmas: np.ndarray
    has_extras: np.ndarray


def solve(
    search: Search,
    rows: np.ndarray,
    guess: np.ndarray | None,
    odds: np.ndarray | None = None,
    test_extras: bool = False,
) -> Solution:
    """`guess` is for the first plasma, if the model has one.

    Each spectrum gets all the model's plasmas or, given the `odds` of each number, those that it needs.
    """
    plasmas, has_extras = np.ones(len(rows), int), np.full(len(rows), len(search.parameter_map.extras) > 0)
    if guess is None:
        best = polish(search, without_plasma(search, rows))
        return Solution(best, np.full(len(rows), np.inf), np.zeros(len(rows), bool), 0 * plasmas, has_extras)
    best, runner_up = find_minimum(search, rows, guess, has_extras[0] and not test_extras)
    if test_extras and (has_extras := nested.hints_at_extras(search, best)).any():
        found, runner_up[has_extras] = find_minimum(search, rows[has_extras], guess[has_extras], True)
        best = best.replaced(has_extras, found)
    for present in range(1, len(search.parameter_map.plasmas)):
        tried = plasmas == present
        if odds is not None:
            tried &= (odds[:, present:].sum(axis=1) > WORTH_TESTING) | (best.minima.goodness > SUSPECT_SIGMAS)
        if tried.any():
            more = nested.with_another_plasma(search, best.take(tried), present)
            kept = nested.needs_another_plasma(search, best.take(tried), more) | (odds is None)
            tried[tried] = kept
            best, plasmas = best.replaced(tried, more.take(kept)), plasmas + tried
    if test_extras:
        found, kept = nested.without_idle_extras(search, best.take(has_extras))
        best = best.replaced(has_extras, found)
        has_extras[has_extras] = kept
    best, error_grows = across_nodes(search, best)
    return Solution(nested.by_temperature(search, best), runner_up, error_grows, plasmas, has_extras)
