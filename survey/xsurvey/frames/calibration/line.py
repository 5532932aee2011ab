"""Finds the strongest narrow line among some pulse heights, and how it drifts across an amplifier."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

FANO_KEV = 0.115 * 3.65e-3  # silicon's Fano factor, times the energy that frees an electron
STEP = 0.002  # of the search, in ln(height)
SLOPES = np.linspace(-0.3, 0.3, 61)
MIN_SIGMAS, MIN_COUNTS = 5.0, 15
WINDOW_SIGMAS = 4


class Line(NamedTuple):
    """ln(height) is `centre` plus `slope` times the position, which runs from -0.5 to 0.5."""

    centre: float
    slope: float
    sigma: float
    counts: float
    spread: float  # of the positions of its events

    @property
    def centre_error(self) -> float:
        return self.sigma / np.sqrt(self.counts)

    @property
    def slope_error(self) -> float:
        return self.centre_error / max(self.spread, 1e-3)

    @property
    def sharpness(self) -> float:
        return self.counts / self.sigma


def find_line(heights: np.ndarray, positions: np.ndarray, energy: float, noise: float) -> Line | None:
    """`noise` is in the units of `heights`. The slope is 0 unless it is significant."""
    if len(heights) < MIN_COUNTS:
        return None
    logs = np.log(heights)
    edges = np.arange(logs.min() - 0.5, logs.max() + 0.5, STEP)
    # The search kernel is as wide as a line near the upper end can be narrow.
    width = np.sqrt(FANO_KEV / energy + (noise / np.quantile(heights, 0.8)) ** 2 + 0.005**2)
    bins = ((logs - slope * positions - edges[0]) // STEP for slope in SLOPES)
    counts = np.array([np.bincount(row.astype(int), minlength=len(edges)) for row in bins], float)
    narrow, wide = (gaussian_filter1d(counts, scale * width / STEP, axis=1) for scale in (1, 5))
    excess = narrow - wide
    # Of slopes that do about as well, the least is the likeliest.
    row, column = np.unravel_index(np.argmax(excess * (1 - np.abs(SLOPES))[:, None]), excess.shape)
    line = _refined(logs, positions, Line(edges[column], SLOPES[row], width, 0, 0), sloped=True)
    if line is None or not _stands_out((logs - line.centre - line.slope * positions) / line.sigma):
        return None
    if abs(line.slope) < 4 * line.slope_error:
        level = _refined(logs, positions, line._replace(slope=0), sloped=False)
        return level and level._replace(spread=line.spread)
    return line


def _stands_out(pulls: np.ndarray) -> bool:
    """Above the continuum on both sides, as the edge of a spectrum is not."""
    below, _, peak, _, above = np.histogram(pulls, [-11, -3, -2, 2, 3, 11])[0]
    continuum = max(below, above) / 2
    return peak - continuum > MIN_SIGMAS * np.sqrt(1.5 * continuum + 1)


def _refined(logs: np.ndarray, positions: np.ndarray, line: Line, sloped: bool) -> Line | None:
    """A Gaussian on a flat continuum, by expectation-maximisation in a window that follows it."""
    share, expected = 0.7, line.sigma
    for _ in range(40):
        pulls = (logs - line.centre - line.slope * positions) / line.sigma
        near = np.abs(pulls) < WINDOW_SIGMAS
        peak = share * np.exp(-(pulls[near] ** 2) / 2) / np.sqrt(2 * np.pi)
        weight = peak / (peak + (1 - share) / (2 * WINDOW_SIGMAS))
        if weight.sum() < MIN_COUNTS:
            return None
        x, y, share = positions[near], logs[near], min(float(weight.mean()), 0.99)
        mean_x, mean_y = np.average(x, weights=weight), np.average(y, weights=weight)
        variance = np.average((x - mean_x) ** 2, weights=weight)
        slope = np.average((x - mean_x) * y, weights=weight) / variance if sloped and variance > 1e-6 else 0.0
        centre = mean_y - slope * mean_x
        # A few counts' worth of the expected width keeps a weak line from shrinking onto a chance cluster.
        squares = weight @ (y - centre - slope * x) ** 2 + MIN_COUNTS * expected**2
        sigma = min(np.sqrt(squares / (weight.sum() + MIN_COUNTS)), 4 * expected)
        line = Line(*map(float, (centre, slope, sigma, weight.sum(), np.sqrt(variance))))
    return line
