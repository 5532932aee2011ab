"""Finds where a free line lies, or the redshift of a component other than a plasma, by scanning the residuals."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations

import numpy as np

from xsurvey_kernels.spectra.models.coordinates import coordinate_of, value_of
from xsurvey_kernels.spectra.models.parameter_map import Term
from xsurvey_kernels.spectra.models.parameters import Role
from xsurvey_kernels.spectra.search.batch import CELLS_PER_BIN
from xsurvey_kernels.spectra.search.space import Candidates, Search, join

WINDOWS = (1, 3, 7, 17, 41, 101)  # in coarse bins
SIGMAS_PER_WINDOW = 3.5
SMOOTH_WINDOW = 0.25  # in ln E
PEAKS = 3
MIN_SIGMAS, RIVAL_SHARE = 2.0, 0.7  # a peak is fitted if it has this significance, and this share of the highest
MIN_LIGHT = 0.05  # the share of the counts that a component is given in its pattern, if it has faded
ROUNDS, WORTH_ANOTHER_ROUND = 3, 9.0  # one line may have taken another's place

Scan = Callable[[Candidates], Candidates]


def _movable(search: Search, term: Term, role: Role) -> np.ndarray:
    structure, (low, high) = search.parameter_map, search.space.bounds
    movable = np.setdiff1d(np.flatnonzero(low < high), structure.coordinates_in(structure.plasma_terms))
    return np.intersect1d(np.intersect1d(movable, term.slots), structure.with_role(role))


def free_lines(search: Search) -> dict[int, Term]:
    """By the coordinate of its energy, the first line that has it."""
    terms = reversed(search.parameter_map.expression.terms)
    return dict(sorted({int(centre): term for term in terms for centre in _movable(search, term, Role.CENTRE)}.items()))


def feature_scans(search: Search) -> list[Scan]:
    """Each takes coarse fits, and gives starting points."""
    lines, sources = free_lines(search), search.parameter_map.sources
    shifts = {int(shift) for term in sources for shift in _movable(search, term, Role.SHIFT)}
    return [
        *(partial(_line_starts, search, term, centre) for centre, term in lines.items()),
        *(partial(_shift_starts, search, shift) for shift in sorted(shifts)),
        *(
            partial(_swapped, search, one, other)
            for one, other in combinations([item for item in lines.items() if item[1] in sources], 2)
            if one[1].component != other[1].component
        ),
    ]


def strongest_features(search: Search, fits: Candidates) -> Iterator[tuple[Candidates, np.ndarray]]:
    """Starts with a free line at one excess over the fits; and the batch's cells on the scan's grid that it covers."""
    log_energies = search.space.log_energies
    for centre, term in free_lines(search).items():
        starts, places, windows = _at_excesses(search, term, centre, fits, share=0)
        rank = np.arange(len(places)) - np.searchsorted(starts.rows, starts.rows)
        for chosen in (rank == each for each in np.unique(rank)):
            is_covered = np.zeros((len(search.batch.total), len(log_energies)), bool)
            is_covered[starts.rows[chosen]] = (
                np.abs(np.arange(len(log_energies)) - places[chosen, None]) <= windows[chosen, None] + 1
            )
            yield starts.take(chosen), is_covered.repeat(CELLS_PER_BIN, axis=1)


def with_features_found(search: Search, coarse: Candidates) -> Candidates:
    """`coarse` has one fit for each spectrum, by rising row."""
    scans, going = feature_scans(search), np.ones(len(coarse.rows), bool)
    for _ in range(ROUNDS):
        before = coarse.minima.cstat
        for scan in scans if going.any() else ():
            coarse = join(coarse, search.refit(scan(coarse.take(going)), exact=False)).best_per_spectrum()
        going = before - coarse.minima.cstat > WORTH_ANOTHER_ROUND
    return coarse


def _swapped(search: Search, one: tuple[int, Term], other: tuple[int, Term], fits: Candidates) -> Candidates:
    """Two lines of unlike shapes, each in the other's place."""
    starts = fits.copy()
    for (_, term), (centre, _) in ((one, other), (other, one)):
        own = search.parameter_map.coordinates_in([term])
        own = np.setdiff1d(own, search.parameter_map.with_role(Role.SHIFT, Role.NORM))
        starts.minima.coords[:, own] = search.space.start[own]
        starts.minima.coords[:, one[0] + other[0] - centre] = fits.minima.coords[:, centre]
    return starts


def _line_starts(search: Search, term: Term, centre: int, fits: Candidates) -> Candidates:
    """But for where the line already lies."""
    starts, _, windows = _at_excesses(search, term, centre, fits, RIVAL_SHARE)
    own, strength = fits.minima.coords[np.searchsorted(fits.rows, starts.rows)], _strength(term)
    step = np.diff(search.space.log_energies[:2])[0]
    is_there = np.abs(np.log(starts.minima.coords[:, centre] / own[:, centre])) < step * windows / 2
    has_faded = strength < own.shape[1] and own[:, strength] == 0
    return starts.take(has_faded | ~is_there | (windows > WINDOWS[2]))


def _strength(term: Term) -> int:
    roles = [each.role for each in term.component.parameters]
    return term.slots[roles.index(Role.DEPTH)] if Role.DEPTH in roles else term.norm


def _at_excesses(
    search: Search, term: Term, centre: int, fits: Candidates, share: float
) -> tuple[Candidates, np.ndarray, np.ndarray]:
    """Starts at the most significant excesses, or deficits, over the model without the line; their bins and widths."""
    space, without = search.space, fits.copy()
    slots = {each.role: slot for each, slot in zip(term.component.parameters, term.slots, strict=True)}
    strength = _strength(term)
    signs, hidden = ([1], [term]) if term.component.is_additive else ([-1], [])
    if strength < len(space.start) and search.parameter_map.parameters[strength].role is not Role.NORM:
        without.minima.coords[:, strength] = np.clip(0, *space.bounds[:, strength])
        signs = [signs[0] * int(np.sign(end)) for end in space.bounds[:, strength]]
    expected = np.asarray(search.coarse_counts(fits.rows, without.minima.coords, hidden).total)
    counts = np.asarray(search.batch.coarse.counts)[fits.rows]
    excess = np.array([2 * (np.sqrt(_sums(counts, n) + 0.375) - np.sqrt(_sums(expected, n) + 0.375)) for n in WINDOWS])
    excess = np.max([sign * excess for sign in set(signs)], axis=0)

    stretch = 1 + (_values(search, fits, slots[Role.SHIFT]) if Role.SHIFT in slots else np.zeros(len(fits.rows)))
    energies, step = np.exp(space.log_energies) * stretch[:, None], np.diff(space.log_energies[:2])[0]
    low, high = space.bounds[:, centre] * np.exp([-step, step])
    windows = np.array(WINDOWS)[excess.argmax(axis=0)]
    fit, place = _peaks(np.where((energies > low) & (energies < high), excess.max(axis=0), 0), windows, share)
    starts, energy, window = without.take(fit), energies[fit, place], windows[fit, place]
    starts.minima.coords[:, centre] = energy
    if (width := slots.get(Role.SIGMA, len(space.start))) < len(space.start):
        sigma, floor = energy * window * step / SIGMAS_PER_WINDOW, float(space.coarse.source.velocity_floor)
        starts.minima.coords[:, width] = coordinate_of(Role.SIGMA, sigma, floor)
    return starts, place, window


def _shift_starts(search: Search, shift: int, fits: Candidates) -> Candidates:
    """Where the pattern of the components at this redshift best matches the data."""
    space, structure, lit = search.space, search.parameter_map, fits.copy()
    moving = [term for term in structure.sources if shift in term.slots]
    amplitudes = np.intersect1d([term.norm for term in moving], structure.with_role(Role.AMPLITUDE))
    least = 1e-6 * np.exp(fits.minima.coords[:, [structure.norm]])
    lit.minima.coords[:, amplitudes] = np.maximum(fits.minima.coords[:, amplitudes], least)
    rest = search.coarse_counts(fits.rows, fits.minima.coords, moving).total
    alone = search.coarse_counts(
        fits.rows, lit.minima.coords, [term for term in structure.sources if term not in moving]
    )
    own = (alone.total - (0 if alone.background is None else alone.background)).clip(0).astype(float)
    counts, step = np.asarray(search.batch.coarse.counts)[fits.rows], np.diff(space.log_energies[:2])[0]
    own *= np.maximum(MIN_LIGHT * counts.sum(axis=1) / (own.sum(axis=1) + 1e-30), 1)[:, None]
    area = np.asarray(search.batch.gridded.area)[fits.rows].reshape(len(own), -1, CELLS_PER_BIN).sum(axis=2)

    def bent(shape: np.ndarray, towards: np.ndarray) -> np.ndarray:
        window = round(SMOOTH_WINDOW / step) | 1
        return shape * _sums(towards, window) / (_sums(shape, window) + 1e-30)

    smooth, floor = bent(area, own) + rest, 1e-3 * counts.mean(axis=1, keepdims=True) + 1e-10
    pattern, baseline = np.log((own + rest + floor) / (smooth + floor)), bent(smooth, counts)
    lags = np.arange(1 - own.shape[1], own.shape[1])

    def correlation(data: np.ndarray, template: np.ndarray) -> np.ndarray:
        length = 1 << len(lags).bit_length()
        return np.fft.irfft(np.fft.rfft(data, length) * np.fft.rfft(template, length).conj(), length)[:, lags]

    sigmas = correlation(counts - baseline, pattern) / np.sqrt(correlation(baseline, pattern**2).clip(0) + 1)
    shifts, (low, high) = fits.minima.coords[:, [shift]] - lags * step, space.bounds[:, shift]
    allowed = np.where((shifts > low - step) & (shifts < high + step), sigmas, 0)
    fit, place = _peaks(allowed, np.full(sigmas.shape, WINDOWS[2]), RIVAL_SHARE)
    starts = fits.take(fit)
    starts.minima.coords[:, shift] = shifts[fit, place]
    return starts.take(np.abs(lags[place]) > 1)


def _values(search: Search, fits: Candidates, slot: int) -> np.ndarray:
    source, size = search.space.coarse.source, len(search.space.start)
    if slot >= size:
        return np.full(len(fits.rows), float(source.constants[slot - size]))
    return value_of(source.parameter_map.parameters[slot].role, fits.minima.coords[:, slot], source.velocity_floor)


def _sums(values: np.ndarray, window: int) -> np.ndarray:
    """Over an odd number of bins round each."""
    totals = np.cumsum(np.pad(values, ((0, 0), (window // 2 + 1, window // 2))), axis=1, dtype=float)
    return (totals[:, window:] - totals[:, :-window]).astype(np.float32).clip(0)


def _peaks(sigmas: np.ndarray, widths: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    """The rows and places of those worth fitting. Each hides what lies within its own width."""

    def highest(left: np.ndarray) -> Iterator[np.ndarray]:
        for _ in range(PEAKS):
            place = left.argmax(axis=1)
            yield np.where(left[each, place] > least, place, -1)
            left = np.where(np.abs(np.arange(left.shape[1]) - place[:, None]) > widths[each, place, None], left, 0)

    each, least = np.arange(len(sigmas)), np.maximum(MIN_SIGMAS, share * sigmas.max(axis=1))
    places = np.array(list(highest(sigmas))).T
    return np.nonzero(places >= 0)[0], places[places >= 0]
