"""Each spectrum's first coarse fit: the best from several starting points."""

import numpy as np

from xsurvey_kernels.spectra.models.coordinates import line_width
from xsurvey_kernels.spectra.models.parameter_map import ABSENT
from xsurvey_kernels.spectra.models.parameters import ABUNDANCE, KT, NORM, REDSHIFT, VELOCITY, Role
from xsurvey_kernels.spectra.search.space import Candidates, Search, SearchSpace, join

FAR_WIDTHS = 10.0
COOLER = (-1.0, 0.3)  # in ln kT and abundance


def from_plasma(search: Search, rows: np.ndarray, plasma: np.ndarray, has_extras: bool) -> Candidates:
    """With one plasma that starts at these five coordinates, and with or without what the model adds to it."""
    space, structure, first = search.space, search.parameter_map, search.parameter_map.plasmas[0]
    start, held = np.tile(space.start, (len(rows), 1)), np.zeros(len(space.start), bool)
    metals = [n for n, parameter in enumerate(structure.parameters) if parameter.follows]
    start[:, metals], start[:, first] = plasma[:, ABUNDANCE, None], plasma
    for further in range(1, len(structure.plasmas)):
        start[:, structure.plasmas[further, NORM]], held[structure.own_coordinates(further)] = ABSENT, True
    if not has_extras:
        start[:, structure.extra_amplitudes], held[structure.extras] = 0, True

    starts = [start]
    if has_extras or not held[structure.with_role(Role.COLUMN)].all():  # either passes for a hotter plasma
        starts.append(start.copy())
        starts[-1][:, first[[KT, ABUNDANCE]]] += COOLER
    if has_extras and space.expected_shift is not None:  # the scan may have taken their line for the plasma's
        starts += [at_expected_redshift(space, each, first) for each in starts]
    return _best_from(search, rows, starts, held)


def without_plasma(search: Search, rows: np.ndarray) -> Candidates:
    """The norm starts at the flux of a flat spectrum with as many counts."""
    start, gridded = np.tile(search.space.start, (len(rows), 1)), search.batch.gridded
    counts, area = (np.asarray(values)[rows].sum(axis=1) for values in gridded)
    start[:, search.parameter_map.norm] = np.log((counts + 1) / (area + 1e-20))
    return with_given_start(search, _best_from(search, rows, [start], np.zeros(start.shape[1], bool)))


def with_given_start(search: Search, coarse: Candidates) -> Candidates:
    """The better of each fit and one from the user's values, with the norms scaled to the spectrum's counts.

    The values were settled on one spectrum, so its plasmas are also tried at the redshift found for this one.
    """
    space, structure = search.space, search.parameter_map
    if space.given is None:
        return coarse
    given = coarse.copy()
    given.minima.coords[:] = space.given
    expected, counts = search.coarse_counts(given), np.asarray(search.batch.coarse.counts)[given.rows].sum(axis=1)
    background = 0 if expected.background is None else expected.background.sum(axis=1)
    scale = np.maximum(counts - background, 0.05 * counts) / np.maximum(expected.total.sum(axis=1) - background, 1e-10)
    given.minima.coords[:, np.intersect1d(structure.norms, structure.with_role(Role.NORM))] += np.log(scale)[:, None]
    given.minima.coords[:, np.intersect1d(structure.norms, structure.with_role(Role.AMPLITUDE))] *= scale[:, None]
    for first in structure.plasmas[:1]:
        moved, shift = given.copy(), coarse.minima.coords[:, [first[REDSHIFT]]] - space.given[first[REDSHIFT]]
        moved.minima.coords[:, np.unique(structure.plasmas[:, REDSHIFT])] += shift
        is_far = np.abs(shift[:, 0]) > FAR_WIDTHS * line_width(coarse.minima.coords[:, first[VELOCITY]])
        given = join(moved, given.take(is_far))
    return join(coarse, search.refit(given, exact=False)).best_per_spectrum()


def at_expected_redshift(space: SearchSpace, coords: np.ndarray, plasma: np.ndarray) -> np.ndarray:
    """With broad lines, which have a wide basin. `plasma` says where in `coords` its five are."""
    moved, broadest = coords.copy(), space.bounds[1, space.parameter_map.plasmas[0, VELOCITY]]
    moved[:, plasma[[REDSHIFT, VELOCITY]]] = space.expected_shift, broadest - 1
    return moved


def _best_from(search: Search, rows: np.ndarray, starts: list[np.ndarray], held: np.ndarray) -> Candidates:
    """The parameters' other starts vary the first of `starts`, one at a time; a column's vary them all."""
    varied = [
        np.where(np.arange(len(held)) == index, coordinate, start)
        for index, coordinate in search.space.other_starts
        for start in (starts if search.parameter_map.parameters[index].role is Role.COLUMN else starts[:1])
        if not held[index]
    ]
    starts = [*starts, *varied]
    return search.fit(np.tile(rows, len(starts)), np.concatenate(starts), held, exact=False).best_per_spectrum()
