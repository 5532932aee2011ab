"""Each spectrum's first coarse fit: the best from several starting points."""

from dataclasses import replace

import numpy as np

from xsurvey_kernels.spectra.baseline import Gridded
from xsurvey_kernels.spectra.models.coordinates import line_width
from xsurvey_kernels.spectra.models.parameter_map import ABSENT
from xsurvey_kernels.spectra.models.parameters import ABUNDANCE, KT, NORM, REDSHIFT, VELOCITY, Role
from xsurvey_kernels.spectra.search.features import strongest_features, with_features_found
from xsurvey_kernels.spectra.search.residuals import coarse_goodness
from xsurvey_kernels.spectra.search.space import Candidates, Search, SearchSpace, join

SAME_MINIMUM = 0.5  # in cstat
GOOD_FIT_SIGMAS, COARSE_SYSTEMATIC = 2.5, 0.005
FAR_WIDTHS = 10.0
HOTTEST_GUESS, USUAL_ABUNDANCE = 7.0, 0.6  # in place of a network's guess that a strange line may have misled
NEUTRAL_IRON_SHIFT = np.log(6.40 / 6.70)  # in ln(1 + z), if the line that was taken for Fe XXV is neutral
MIN_SOURCE_SHARE = 0.05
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
    # The scan may have taken their line for the plasma's. A user's own start is tried later.
    if has_extras and space.expected_shift is not None and space.given is None:
        starts += [at_expected_redshift(space, each, first) for each in starts]
    elif has_extras and any(term.component.is_line for term in structure.sources):
        starts.append(start.copy())
        starts[-1][:, first[REDSHIFT]] += NEUTRAL_IRON_SHIFT
    starts += _varied(search, starts, held)
    return search.fit(np.tile(rows, len(starts)), np.concatenate(starts), held, exact=False).best_per_spectrum()


def without_plasma(search: Search, rows: np.ndarray) -> Candidates:
    """From two starts that lie far apart; and from all the others too, unless those two agree on a good fit.

    The norm starts at the flux of a flat spectrum with as many counts.
    """
    space, structure = search.space, search.parameter_map
    start, held = np.tile(space.start, (len(rows), 1)), np.zeros(len(space.start), bool)
    counts, area = (np.asarray(values)[rows].sum(axis=1) for values in search.batch.gridded)
    start[:, structure.norm] = np.log((counts + 1) / (area + 1e-20))
    # Lines stay put until the continuum is found, or they would stand in for a part of it.
    held[structure.with_role(Role.CENTRE, Role.SIGMA, Role.SHIFT)] = True
    far, others = start.copy(), _varied(search, [start], held)
    for index, coordinate in space.other_starts:
        far[:, index] = far[:, index] if held[index] else coordinate
    if space.given is not None:
        start, others = _scaled_to_counts(search, rows, np.tile(space.given, (len(rows), 1))), [start, *others]

    def fitted(chosen: np.ndarray, starts: list[np.ndarray]) -> tuple[Candidates, np.ndarray]:
        found = search.fit(
            np.tile(rows[chosen], len(starts)), np.concatenate([each[chosen] for each in starts]), held, exact=False
        )
        best, spread = found.best_per_spectrum(), np.ptp(found.minima.cstat.reshape(len(starts), -1), axis=0)
        if (held & (space.bounds[0] < space.bounds[1])).any():
            best.minima.free[:] = True
            best = join(search.refit(best, exact=False), with_features_found(search, best)).best_per_spectrum()
        return best, spread

    best, spread = fitted(np.ones(len(rows), bool), [start, far] if others else [start])
    if not others:
        return best
    goodness = coarse_goodness(search, rows, best.minima.coords, COARSE_SYSTEMATIC)
    is_clear = (spread < SAME_MINIMUM) & (goodness < GOOD_FIT_SIGMAS) & best.minima.converged
    if not (in_doubt := ~is_clear).any():
        return best
    return join(best, fitted(in_doubt, others)[0]).best_per_spectrum()


def beside_a_line(search: Search, best: Candidates, guess: np.ndarray) -> Candidates:
    """Fits in which a free line takes one of the strongest features, and the plasma's redshift comes from the rest."""
    first, bare, found = search.parameter_map.plasmas[0], best.copy(), [best]
    abundances = [n for n, each in enumerate(search.parameter_map.parameters) if each.follows] + [first[ABUNDANCE]]
    bare.minima.coords[:, abundances], guess = 0, guess.copy()
    guess[:, KT], guess[:, ABUNDANCE] = np.minimum(guess[:, KT], np.log(HOTTEST_GUESS)), USUAL_ABUNDANCE
    for starts, is_masked in strongest_features(search, bare):
        gridded = Gridded(*(np.where(is_masked, np.float32(0), each) for each in search.batch.gridded))  # type: ignore[arg-type]
        own = np.searchsorted(best.rows, starts.rows)
        peaks = replace(search, batch=search.batch._replace(gridded=gridded)).scan(
            starts.rows, guess[own], thorough=True
        )
        starts.minima.coords[:, abundances] = search.space.start[abundances]
        starts.minima.coords[:, first] = peaks.coords[:, 0]
        found.append(search.refit(starts, exact=False))
    return join(*found).best_per_spectrum()


def from_given(search: Search, best: Candidates, is_in_doubt: np.ndarray) -> Candidates:
    """Fits of a model with a plasma from the user's values, which were settled on another spectrum.

    They are moved to the redshift of each `best` fit, and also tried unmoved where that is in doubt.
    """
    given, plasmas = np.tile(search.space.given, (len(best.rows), 1)), search.parameter_map.plasmas  # type: ignore[arg-type]
    moved, shift = given.copy(), (best.minima.coords - given)[:, plasmas[0, REDSHIFT]]
    moved[:, np.unique(plasmas[:, REDSHIFT])] += shift[:, None]
    is_far = is_in_doubt & (np.abs(shift) > FAR_WIDTHS * line_width(best.minima.coords[:, plasmas[0, VELOCITY]]))
    rows, starts = np.append(best.rows, best.rows[is_far]), np.concatenate([moved, given[is_far]])
    return search.fit(rows, _scaled_to_counts(search, rows, starts), np.zeros(given.shape[1], bool), exact=False)


def _scaled_to_counts(search: Search, rows: np.ndarray, starts: np.ndarray) -> np.ndarray:
    structure, starts = search.parameter_map, starts.clip(*search.space.bounds)
    expected, counts = search.coarse_counts(rows, starts), np.asarray(search.batch.coarse.counts)[rows].sum(axis=1)
    background = 0 if expected.background is None else expected.background.sum(axis=1)
    source = np.maximum(counts - background, MIN_SOURCE_SHARE * counts)
    scale = source / np.maximum(expected.total.sum(axis=1) - background, 1e-10)
    starts[:, np.intersect1d(structure.norms, structure.with_role(Role.NORM))] += np.log(scale)[:, None]
    starts[:, np.intersect1d(structure.norms, structure.with_role(Role.AMPLITUDE))] *= scale[:, None]
    return starts


def at_expected_redshift(space: SearchSpace, coords: np.ndarray, plasma: np.ndarray) -> np.ndarray:
    """With broad lines, which have a wide basin. `plasma` says where in `coords` its five are."""
    moved, broadest = coords.copy(), space.bounds[1, space.parameter_map.plasmas[0, VELOCITY]]
    moved[:, plasma[[REDSHIFT, VELOCITY]]] = space.expected_shift, broadest - 1
    return moved


def _varied(search: Search, starts: list[np.ndarray], held: np.ndarray) -> list[np.ndarray]:
    """The parameters' other starts vary the first of `starts`, one at a time; a column's vary them all."""
    return [
        np.where(np.arange(len(held)) == index, coordinate, start)
        for index, coordinate in search.space.other_starts
        for start in (starts if search.parameter_map.parameters[index].role is Role.COLUMN else starts[:1])
        if not held[index]
    ]
