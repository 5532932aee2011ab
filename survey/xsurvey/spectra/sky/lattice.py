"""Finds a detector's layout, and its place on the sky, from the mean position of each pixel's events.

Positions in a plane are complex numbers, so that a turn and a scale are one product.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

SCATTER = 1 / 6  # mean square distance from a square pixel's centre, in pixels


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


def neighbour_steps(found: np.ndarray, events: np.ndarray) -> np.ndarray:
    """From each of the best measured pixels to those beside it."""
    best = found[events >= np.median(events)]
    near = KDTree(as_pairs(found)).query(as_pairs(best), range(2, min(len(found), 5) + 1))[1]
    steps = found[near] - best[:, None]
    return steps[np.abs(steps) <= 1.25 * np.median(np.abs(steps[:, :2]))]


def square_lattice(found: np.ndarray, events: np.ndarray) -> np.ndarray | None:
    """Each pixel's whole column and row, from 0; None unless the pixels lie on a square grid."""
    steps = neighbour_steps(found, events)
    step = np.abs(steps).mean() * np.exp(1j * np.angle(np.sum(steps**4)) / 4)
    centre = found[np.argmax(events)]
    grid, distances = Similarity(step, centre, False), np.abs((found - centre) / step)
    # Outwards, so that an error in the step never adds up to half a pixel.
    for radius in (*np.geomspace(2.5, distances.max() + 2.5, 12), np.inf):
        near = distances <= radius
        places = np.round((found[near] - grid.shift) / grid.factor)
        if len(np.unique(places)) > 2:
            grid = fit_similarity(places, found[near], events[near], mirrors=False)
    if len(np.unique(places)) < len(places) or grid.misfit(places, found, events) > 0.15:
        return None
    return places - complex(places.real.min(), places.imag.min())
