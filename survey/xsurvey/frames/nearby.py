"""Finds what lies near a point in the same frame."""

from typing import NamedTuple

import numpy as np

from xsurvey.frames.pixels import spans

FRAME_SPACING = 1e5  # farther than any two pixels of one frame


class Points(NamedTuple):
    frame: np.ndarray
    x: np.ndarray
    y: np.ndarray


def nearest(points: Points, others: Points, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of rows: each point, in order, with its `count` nearest others. `others` are in frame order."""
    starts, stops = np.searchsorted(others.frame, points.frame), np.searchsorted(others.frame, points.frame, "right")
    crowded = stops - starts > count
    owner, other = spans(starts, np.minimum(stops, starts + count))
    if crowded.any():
        from scipy.spatial import KDTree

        rows = spans(np.unique(starts[crowded]), np.unique(stops[crowded]))[1]
        tree = KDTree(_coordinates(others)[rows], balanced_tree=False)
        other[crowded[owner]] = rows[tree.query(_coordinates(points)[crowded], count)[1].ravel()]
    return owner, other


def nearest_distance(points: Points, others: Points, own: np.ndarray | None = None) -> np.ndarray:
    """Infinite where there is nothing else in the frame. `own` is each point's row in `others`, if it has one."""
    owner, other = nearest(points, others, 24)
    distances = np.hypot(points.x[owner] - others.x[other], points.y[owner] - others.y[other], dtype=np.float32)
    if own is not None:
        distances[own[owner] == other] = np.inf
    least = np.full(len(points.frame), np.inf, np.float32)
    np.minimum.at(least, owner, distances)
    return least


def _coordinates(points: Points) -> np.ndarray:
    return np.column_stack([points.frame * FRAME_SPACING, points.x, points.y])
