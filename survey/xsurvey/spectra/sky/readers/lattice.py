"""Finds a detector's layout, and its place on the sky, from the mean position of each pixel's events.

Positions in a plane are complex numbers, so that a turn and a scale are one product.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

SCATTER = 1 / 6  # mean square distance from a square pixel's centre, in pixels
REACH = 25  # pixels round the brightest in which the grid is first sought
MAX_MISFIT = 0.15


class Similarity(NamedTuple):
    factor: complex
    shift: complex
    is_mirrored: bool

    def __call__(self, places: np.ndarray) -> np.ndarray:
        return self.factor * (np.conj(places) if self.is_mirrored else places) + self.shift

    def misfit(self, places: np.ndarray, found: np.ndarray, events: np.ndarray) -> float:
        """The rms distance, in units of `places`, beyond what three times the scatter of so many events explains."""
        squares = events @ np.abs((found - self(places)) / self.factor) ** 2
        return float(np.sqrt(max(squares - 3 * SCATTER * len(events), 0) / events.sum()))


def fit_similarity(places: np.ndarray, found: np.ndarray, events: np.ndarray, mirrors: bool = True) -> Similarity:
    fits = []
    for is_mirrored in (False, True)[: 1 + mirrors]:
        design = np.column_stack([places.conj() if is_mirrored else places, np.ones(len(places))])
        factor, shift = np.linalg.lstsq(design * np.sqrt(events)[:, None], found * np.sqrt(events))[0]
        fits.append(Similarity(factor, shift, is_mirrored))
    return min(fits, key=lambda fit: events @ np.abs(found - fit(places)) ** 2)


def as_pairs(places: np.ndarray) -> np.ndarray:
    return np.column_stack([places.real, places.imag])


def spacing(found: np.ndarray, events: np.ndarray) -> float:
    """The usual distance from the best measured pixels to those beside them."""
    best = found[events >= np.median(events)]
    distances = KDTree(as_pairs(found)).query(as_pairs(best), range(2, min(len(found), 5) + 1))[0]
    return float(distances[distances <= 1.25 * np.median(distances[:, :2])].mean())


def square_lattice(found: np.ndarray, events: np.ndarray) -> np.ndarray | None:
    """Each pixel's whole column and row, from 0; None unless the pixels lie on a square grid."""
    offsets = (found - found[np.argmax(events)]) / spacing(found, events)
    distances = np.abs(offsets)
    grid = _strongest_grid(offsets[distances <= REACH], events[distances <= REACH])
    # Outwards, so that an error in the step never adds up to half a pixel.
    for radius in (*np.geomspace(REACH, distances.max() + REACH, 8), np.inf):
        near = distances <= radius
        places = np.round(exact := (offsets[near] - grid.shift) / grid.factor)
        if len(np.unique(places)) > 2:
            grid = fit_similarity(places, offsets[near], events[near], mirrors=False)
    if grid.misfit(places, offsets, events) > MAX_MISFIT:
        return None
    if len(np.unique(places)) < len(places):
        places = _one_each(exact, events)
    return None if places is None else places - complex(places.real.min(), places.imag.min())


def _strongest_grid(offsets: np.ndarray, events: np.ndarray) -> Similarity:
    """From the peak of the pattern's Fourier transform, which shows even at two events a pixel."""
    weights, waves = np.sinc(1 / events) ** events + 1e-3, np.linspace(-1.5, 1.5, 601)
    across, up = (np.exp(-2j * np.pi * np.outer(waves, axis)) for axis in (offsets.real, offsets.imag))
    power = np.abs((up * weights) @ across.T)
    wave = waves + 1j * waves[:, None]
    is_plausible = (np.abs(wave) > 0.6) & (np.abs(wave) < 1.3) & (wave.real >= np.abs(wave.imag))
    step = 1 / wave.flat[np.argmax((power + np.rot90(power)) * is_plausible)].conj()
    phases = np.angle(weights @ np.exp(2j * np.pi * as_pairs(offsets / step))) / (2 * np.pi)
    return Similarity(step, step * complex(*phases), False)


def _one_each(exact: np.ndarray, events: np.ndarray) -> np.ndarray | None:
    """A lone event at a pixel's edge may round into the next, so pixels are matched to the four places round them."""
    corners = (np.floor(exact.real) + 1j * np.floor(exact.imag))[:, None] + np.array([0, 1, 1j, 1 + 1j])
    places, columns = np.unique(corners.ravel(), return_inverse=True)
    costs = 1 + np.rint(100 * np.minimum(events, 100)[:, None] * np.abs(corners - exact[:, None]) ** 2)
    graph = sparse.csr_array((costs.ravel(), columns, 4 * np.arange(len(exact) + 1)))
    try:
        return places[sparse.csgraph.min_weight_full_bipartite_matching(graph)[1]]
    except ValueError:
        return None
