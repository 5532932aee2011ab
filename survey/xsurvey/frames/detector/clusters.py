"""Connected groups of lit pixels, which are tracks, blobs or single events, and their shapes."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from xsurvey.frames.detector.pixels import Layout, Pixels


class Clusters(NamedTuple):
    """In frame order. Positions are true ones, with any gap between quadrants."""

    frame: np.ndarray
    x: np.ndarray
    y: np.ndarray
    angle: np.ndarray  # of the long axis
    length: np.ndarray
    width: np.ndarray
    skew: np.ndarray
    size: np.ndarray
    energy: np.ndarray
    peak: np.ndarray
    on_border: np.ndarray


def label_clusters(members: np.ndarray) -> np.ndarray:
    """The cluster of each pixel, numbered in order of first appearance."""
    earlier = members[:, :4]
    linked = earlier >= 0
    starts = np.concatenate([[0], np.cumsum(linked.ravel(), dtype=np.int32)[3::4]])
    graph = csr_array((np.ones(starts[-1]), earlier[linked], starts), shape=(len(members),) * 2)
    return connected_components(graph, directed=False)[1].astype(np.intp)


def measure_clusters(pixels: Pixels, label: np.ndarray, layout: Layout) -> Clusters:
    size, energy = np.bincount(label), np.bincount(label, pixels.energy)
    # The root keeps faint diffused fringes from widening a track, and one bright pixel from shortening it.
    weight = np.sqrt(pixels.energy, dtype=float)
    total = np.bincount(label, weight)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(label, weight * values) / total

    x, y = layout.true_position(pixels.x, pixels.y)
    centre_x, centre_y = mean(x), mean(y)
    dx, dy = x - centre_x[label], y - centre_y[label]
    xx, yy, xy = mean(dx * dx), mean(dy * dy), mean(dx * dy)
    angle, excess = np.arctan2(2 * xy, xx - yy) / 2, np.hypot(xx - yy, 2 * xy)
    length, width = (np.sqrt(np.maximum(6 * (xx + yy + sign * excess), 0)) for sign in (1, -1))
    skew = (mean(weight * dx) * np.cos(angle) + mean(weight * dy) * np.sin(angle)) * total / energy
    frame, peak = np.zeros(len(size), np.int64), np.zeros(len(size), np.float32)
    frame[label] = pixels.frame
    np.maximum.at(peak, label, pixels.energy)
    on_border = np.bincount(label, layout.on_border(pixels.x, pixels.y)) > 0
    columns = (centre_x, centre_y, angle, length, width, skew, size, energy, peak, on_border)
    return Clusters(frame, *(column.astype(np.float32) for column in columns))
