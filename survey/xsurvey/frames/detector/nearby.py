"""Finds what lies near a point in the same frame."""

from typing import NamedTuple

import numpy as np

from xsurvey.frames.detector.pixels import bounds, spans, take

FRAME_SPACING = 1e5  # farther than any two pixels of one frame
FEW = 16
# Up to this many others in a frame, and nearest ones wanted, trying every pair is quicker than a tree.
MAX_TRIED, MAX_CHOSEN, POINTS_AT_ONCE = 96, 6, 2048


class Points(NamedTuple):
    frame: np.ndarray
    x: np.ndarray
    y: np.ndarray


def nearest(points: Points, others: Points, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of rows: each point, in order, with its `count` nearest others. `others` are in frame order.

    A frame with only a few more than that gives them all, which is quicker than choosing.
    """
    starts, stops = bounds(others.frame, points.frame)
    crowded = stops - starts > max(count, FEW)
    owner, other = spans(starts, np.where(crowded, starts + count, stops))
    if crowded.any() and count <= MAX_CHOSEN and (stops - starts).max() <= MAX_TRIED:
        other[crowded[owner]] = _nearest_of_all(take(points, crowded), others, count).ravel()
    elif crowded.any():
        from scipy.spatial import KDTree

        rows = spans(np.unique(starts[crowded]), np.unique(stops[crowded]))[1]
        tree = KDTree(_coordinates(take(others, rows)), balanced_tree=False, compact_nodes=False)
        other[crowded[owner]] = rows[tree.query(_coordinates(take(points, crowded)), count)[1].ravel()]
    return owner, other


def _nearest_of_all(points: Points, others: Points, count: int) -> np.ndarray:
    """(point, count): rows of `others`, of which each point's frame must have at least `count`."""
    frames, frame = np.unique(points.frame, return_inverse=True)
    starts, stops = bounds(others.frame, frames)
    rows = starts[:, None] + np.arange((stops - starts).max())
    x, y = (np.where(rows < stops[:, None], axis.take(rows, mode="clip"), np.inf).astype("f4") for axis in others[1:])
    chosen = np.empty((len(frame), count), int)
    for start in range(0, len(frame), POINTS_AT_ONCE):
        part = slice(start, start + POINTS_AT_ONCE)
        squares = np.square(x[frame[part]] - points.x[part, None].astype("f4"))
        squares += np.square(y[frame[part]] - points.y[part, None].astype("f4"))
        for rank in range(count):
            chosen[part, rank] = squares.argmin(axis=1)
            squares[np.arange(len(squares)), chosen[part, rank]] = np.inf
    return starts[frame, None] + chosen


def nearest_distance(points: Points, others: Points, own: np.ndarray | None = None) -> np.ndarray:
    """Infinite where there is nothing else in the frame. `own` is each point's row in `others`, if it has one."""
    owner, other = nearest(points, others, 1 if own is None else 2)
    distances = np.hypot(points.x[owner] - others.x[other], points.y[owner] - others.y[other], dtype=np.float32)
    if own is not None:
        distances[own[owner] == other] = np.inf
    least = np.full(len(points.frame), np.inf, np.float32)
    np.minimum.at(least, owner, distances)
    return least


def _coordinates(points: Points) -> np.ndarray:
    return np.column_stack([points.frame * FRAME_SPACING, points.x, points.y])
