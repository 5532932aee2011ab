"""Adaptive bins: the accretion of Cappellari & Copin (2003), then the weighted tessellation of Diehl & Statler (2006).

The papers even out the signal about a target. Here the target is a floor, so bins grow a little past it,
and any that the tessellation leaves short are shared among their neighbours.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from xsurvey.spectra.sky.bins.connecting import connected_bins

MARGIN = 1.1
MAX_ROUNDNESS = 0.6  # a bin's radius over that of a disc of its area, less 1
ITERATIONS = 20
CANDIDATES = 8  # nearest generators among which a pixel chooses
MAX_POINTS = 20_000  # beyond which faint pixels are joined in blocks
MAX_BLOCKS = 1_500_000  # beyond which the blocks may be brighter
QUERY_POINTS = 2**18
BLOCKS_PER_BIN = 100
ROOMY = 1.2  # mean counts, over the floor, at which few bins fall short


class Points(NamedTuple):
    """Pixels, blocks of them, or bins."""

    places: np.ndarray  # (point, 2)
    counts: np.ndarray
    areas: np.ndarray

    def joined(self, labels: np.ndarray) -> "Points":
        areas = np.bincount(labels, self.areas)
        moments = np.column_stack([np.bincount(labels, self.areas * axis) for axis in self.places.T])
        return Points(moments / areas[:, None], np.bincount(labels, self.counts), areas)

    def at(self, index: np.ndarray) -> "Points":
        return Points(*(array[index] for array in self))


def voronoi_bins(
    x: np.ndarray, y: np.ndarray, counts: np.ndarray, least: float, shown: np.ndarray | None = None
) -> np.ndarray:
    """A connected bin for each pixel, numbered from the brightest, or -1 as `connected_bins` gives it.

    Each holds `least` counts, if any can. `x` and `y` are in pixels. `shown` is the map of the pixels, by which they
    touch; without it they lie on whole `x` and `y`.
    """
    if shown is None:
        shown = np.full((y.max() + 1, x.max() + 1), -1, np.int32)
        shown[y, x] = np.arange(len(x))
    labels = connected_bins(_tessellation(x, y, counts, least), shown, counts, least)
    sums, areas = (np.bincount(labels + 1, weights)[1:] for weights in (counts, None))
    return np.append(np.argsort(np.argsort(-sums / areas, kind="stable")), -1).astype(np.int32)[labels]


def _tessellation(x: np.ndarray, y: np.ndarray, counts: np.ndarray, least: float) -> np.ndarray:
    blocks, most = np.arange(len(x), dtype=np.int32), least / BLOCKS_PER_BIN
    if len(x) > MAX_POINTS:
        while (blocks := _blocks(x, y, counts, most)).max() > MAX_BLOCKS and most < least:
            most *= 3
    areas = np.bincount(blocks)
    places = np.column_stack([np.bincount(blocks, axis) / areas for axis in (x, y)])
    points = Points(places, np.bincount(blocks, counts), areas.astype(float))
    labels = _dissolved(points, _relaxed(points, _accreted(points, least)), least)
    # Ragged bins were shared out, which leaves the rest fuller than they need be.
    while (finer := _with_more_bins(points, labels, least)).max() > 1.02 * labels.max():
        labels = finer
    return labels.astype(np.int32)[blocks]


def _renumbered(labels: np.ndarray) -> np.ndarray:
    is_used = np.zeros(labels.max() + 1, bool)
    is_used[labels] = True
    return (np.cumsum(is_used, dtype=labels.dtype) - 1)[labels]


def _blocks(x: np.ndarray, y: np.ndarray, counts: np.ndarray, most: float) -> np.ndarray:
    """Joins faint pixels in squares of up to `most` counts, so that the work grows with the bins, not the pixels."""
    x, y = ((axis - axis.min()).round().astype(np.int32, copy=False) for axis in (x, y))
    labels, is_free = np.arange(len(x), dtype=np.int32), np.ones(len(x), bool)
    for level in range(4, 0, -1):
        squares = (y >> level) * ((x.max() >> level) + 1) + (x >> level)
        faint = is_free & (np.bincount(squares, counts) <= most)[squares]
        np.copyto(labels, labels.max() + 1 + squares, where=faint)
        is_free &= ~faint
    return _renumbered(labels)


def _accreted(points: Points, least: float) -> np.ndarray:
    """Bins grow outwards from the brightest point. Those that end up short or ragged go to their neighbours."""
    tree, is_free = KDTree(points.places), points.counts < least
    labels = np.where(is_free, -1, np.arange(len(is_free)))
    peak = points.places[np.argmax(points.counts / points.areas)]
    reach = 16
    for seed in np.argsort(np.hypot(*(points.places - peak).T), kind="stable"):
        if is_free[seed]:
            members, reach = _grown(points, tree, is_free, seed, least, reach)
            is_free[members] = False
            if points.counts[members].sum() >= least:
                labels[members] = seed
    if (labels < 0).all():
        return np.zeros(len(labels), int)
    binned = labels >= 0
    labels[binned] = _renumbered(labels[binned])
    labels[~binned] = KDTree(points.at(binned).joined(labels[binned]).places).query(points.places[~binned])[1]
    return labels


def _grown(
    points: Points, tree: KDTree, is_free: np.ndarray, seed: int, least: float, reach: int
) -> tuple[np.ndarray, int]:
    """A bin's members, and how many neighbours to look at for the next."""
    while True:
        near = np.atleast_1d(tree.query(points.places[seed], min(reach, tree.n))[1])
        free = near[is_free[near]]
        # Hemmed in by other bins, it could only grow by leaping over them.
        if points.counts[free].sum() >= 2 * least or reach >= tree.n or 4 * len(free) < reach:
            break
        reach *= 2
    places, members = points.places[free], np.zeros(1, int)
    for _ in range(3):  # each pass adds the points nearest to the last one's centroid
        distances = np.hypot(*(places - places[members].sum(axis=0) / len(members)).T)
        order = distances.argsort(kind="stable")
        members = order[: points.counts[free[order]].cumsum().searchsorted(MARGIN * least) + 1]
    radius = np.sqrt(points.areas[free[members]].sum() / np.pi)
    if distances[members[-1]] > (1 + MAX_ROUNDNESS) * radius:
        members = np.flatnonzero(np.hypot(*(places - places[0]).T) <= radius / 2)
    return free[members], max(4 * len(members), 16)


def _nearest(bins: Points, places: np.ndarray) -> np.ndarray:
    """By distance over each bin's scale, which is larger for one that lacks counts."""
    tree, scales, chosen = KDTree(bins.places), np.sqrt(bins.areas / np.maximum(bins.counts, 1)), []
    for part in np.array_split(places, len(places) // QUERY_POINTS + 1):
        distances, near = tree.query(part, range(1, min(CANDIDATES, len(bins.areas)) + 1))
        chosen.append(near[np.arange(len(near)), np.argmin(distances / scales[near], axis=1)])
    return np.concatenate(chosen)


def _relaxed(points: Points, labels: np.ndarray) -> np.ndarray:
    for _ in range(ITERATIONS):
        labels, before = _renumbered(_nearest(points.joined(labels), points.places)), labels
        if np.mean(labels != before) < 3e-3:
            break
    return labels


def _with_more_bins(points: Points, labels: np.ndarray, least: float) -> np.ndarray:
    """Halves as many of the fullest bins as the counts allow, across their longer side, and lets all settle."""
    bins = points.joined(labels)
    divisible = np.flatnonzero(np.bincount(labels) > 1)
    spare = int(bins.counts[divisible].sum() / (ROOMY * least)) - len(divisible)
    if spare < 1:
        return labels
    fullest = divisible[np.argsort(-bins.counts[divisible], kind="stable")[:spare]]
    offsets = points.places - bins.places[labels]
    longer = np.argmax([np.bincount(labels, axis**2) for axis in offsets.T], axis=0)
    moved = np.isin(labels, fullest) & (offsets[np.arange(len(labels)), longer[labels]] > 0)
    return _dissolved(points, _relaxed(points, _renumbered(labels + len(bins.counts) * moved)), least)


def _dissolved(points: Points, labels: np.ndarray, least: float) -> np.ndarray:
    """The faintest go first, since their pixels may be enough to save the others."""
    while len((bins := points.joined(labels)).counts) > 1 and (short := np.count_nonzero(bins.counts < least)):
        kept = np.sort(np.argsort(bins.counts, kind="stable")[-(-short // 4) :])
        moved = ~np.isin(labels, kept)
        labels[moved] = kept[_nearest(bins.at(kept), points.places[moved])]
        labels = _renumbered(labels)
    return labels
