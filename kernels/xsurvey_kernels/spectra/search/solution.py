"""The whole fit of a batch: the minimum, and the parts of the model that each spectrum gets."""

from typing import NamedTuple

import numpy as np

from xsurvey_kernels.spectra.search import nested
from xsurvey_kernels.spectra.search.features import WORTH_ANOTHER_ROUND, feature_scans, free_lines, with_features_found
from xsurvey_kernels.spectra.search.minimum import find_minimum, is_other_redshift, polish
from xsurvey_kernels.spectra.search.nodes import across_nodes
from xsurvey_kernels.spectra.search.space import Candidates, Search, join
from xsurvey_kernels.spectra.search.starts import beside_a_line, from_given, without_plasma
from xsurvey_kernels.spectra.search.tables import along_tables

WORTH_TESTING = 0.02  # the classifier's probability of more plasmas
CLEARLY_LOWER = 0.2  # in cstat, of two coarse fits
SUSPECT_SIGMAS = 2.5  # a goodness that earns a test, whatever the classifier says


class Solution(NamedTuple):
    best: Candidates
    runner_up_delta_cstat: np.ndarray  # of the best minimum at another redshift
    has_understated_errors: np.ndarray  # as seen from beyond the nodes of a table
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
        best, has_rival = along_tables(search, polish(search, without_plasma(search, rows)))
        return Solution(best, np.full(len(rows), np.inf), has_rival, 0 * plasmas, has_extras)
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
    if odds is None and not test_extras and (feature_scans(search) or search.space.given is not None):
        best, runner_up = _with_users_features(search, best, runner_up, guess)
    best, has_rival = along_tables(search, best)
    best, error_grows = across_nodes(search, best)
    return Solution(
        nested.by_temperature(search, best, search.space.given), runner_up, error_grows | has_rival, plasmas, has_extras
    )


def _with_users_features(
    search: Search, best: Candidates, runner_up: np.ndarray, guess: np.ndarray
) -> tuple[Candidates, np.ndarray]:
    """After a fit from the user's own start, and the scans for lines; and how far other redshifts then lie above."""
    coarse, first = search.refit(best, exact=False), search.parameter_map.plasmas[0]
    found, is_in_doubt = coarse, np.isfinite(runner_up) | ~(best.minima.goodness < SUSPECT_SIGMAS)
    if search.space.given is not None:
        found = join(coarse, from_given(search, best, is_in_doubt)).best_per_spectrum()
    found = with_features_found(search, found)
    is_in_doubt |= found.minima.cstat < coarse.minima.cstat - WORTH_ANOTHER_ROUND
    if is_in_doubt.any() and free_lines(search):
        rivals = beside_a_line(search, found.take(is_in_doubt), guess[is_in_doubt].clip(*search.space.bounds[:, first]))
        found = found.replaced(is_in_doubt, with_features_found(search, rivals))
    is_lower = found.minima.cstat < coarse.minima.cstat - CLEARLY_LOWER
    better = join(best, polish(search, found.take(is_lower))).best_per_spectrum()
    has_moved = is_other_redshift(better.minima.coords[:, first], best.minima.coords[:, first])
    return better, np.where(has_moved, best.minima.cstat - better.minima.cstat, runner_up)
