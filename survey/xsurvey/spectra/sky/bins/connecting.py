"""Makes each adaptive bin one piece, which a tessellation does not where the field has gaps or holes."""

import heapq
from collections import defaultdict

import numpy as np
from scipy import sparse

Neighbours = dict[int, set[int]]
SIDES, CORNERS = ((0, 1), (1, 0)), ((1, 1), (1, -1))  # steps in y and x


def connected_bins(labels: np.ndarray, shown: np.ndarray, counts: np.ndarray, least: float) -> np.ndarray:
    """Splits each bin into its pieces, and joins any with under `least` counts to a neighbour.

    `shown` has the pixel at each place on the map, or -1. Pixels that still fall short, being cut off from all the
    rest, get -1; but if all do, the brightest piece is the one bin.
    """
    pieces = _pieces(np.append(labels, np.int32(-1))[shown])
    piece_of_pixel = np.full(len(labels) + 1, -1, np.int32)
    piece_of_pixel[shown] = pieces
    piece_of_pixel = piece_of_pixel[:-1]
    sums = np.bincount(piece_of_pixel + 1, counts, pieces.max() + 2)[1:]
    owners = np.arange(len(sums))
    for steps in (SIDES, SIDES + CORNERS):  # a corner will do only for what touches nothing else
        if (is_short := sums[owners] < least).any():
            _join_short(_neighbours(pieces, steps, owners, is_short), owners, sums, least)
    is_kept = sums[owners] >= min(least, sums.max())
    numbers = np.unique(owners[is_kept]).searchsorted(owners)
    return np.append(np.where(is_kept, numbers, -1), -1).astype(np.int32)[piece_of_pixel]


def _pieces(image: np.ndarray) -> np.ndarray:
    """Numbers the patches of one value that hang together by their sides, and keeps -1."""
    starts = np.ones(image.shape, bool)
    starts[:, 1:] = image[:, 1:] != image[:, :-1]
    runs = starts.cumsum(dtype=np.int32).reshape(image.shape) - 1
    # Two runs in successive rows need be linked only where their overlap begins.
    linked = (image[1:] == image[:-1]) & (starts[1:] | starts[:-1])
    count, links = runs[-1, -1] + 1, (runs[1:][linked], runs[:-1][linked])
    graph = sparse.coo_array((np.ones(len(links[0]), bool), links), shape=(count, count))
    patches = sparse.csgraph.connected_components(graph, directed=False)[1]
    return np.where(image[starts] >= 0, patches, -1).astype(np.int32)[runs]


def _neighbours(
    pieces: np.ndarray, steps: tuple[tuple[int, int], ...], owners: np.ndarray, is_short: np.ndarray
) -> Neighbours:
    """The bins that touch each short one."""
    padded, (height, width) = np.pad(pieces, 1, constant_values=-1), pieces.shape
    is_wanted, neighbours = np.append(is_short, False)[pieces], defaultdict(set)
    for up, across in (*steps, *((-up, -across) for up, across in steps)):
        beside = padded[1 + up :, 1 + across :][:height, :width]
        touching = is_wanted & (beside >= 0) & (beside != pieces)
        pairs = np.unique(owners[pieces[touching]] * len(owners) + owners[beside[touching]])
        for one, other in zip(*np.divmod(pairs, len(owners)), strict=True):
            neighbours[int(one)].add(int(other))
    return neighbours


def _join_short(neighbours: Neighbours, owners: np.ndarray, sums: np.ndarray, least: float) -> None:
    """The faintest first, each to its faintest neighbour. Updates each piece's owner, and the owners' sums."""

    def owner_of(piece: int) -> int:
        while owners[piece] != piece:
            piece = int(owners[piece])
        return piece

    queue = sorted((sums[piece], piece) for piece in neighbours)
    while queue:
        total, piece = heapq.heappop(queue)
        if owners[piece] != piece or total != sums[piece]:  # it has moved or grown since it was queued
            continue
        if others := {owner_of(other) for other in neighbours[piece]} - {piece}:
            chosen = owners[piece] = min(others, key=lambda other: (sums[other], other))
            sums[chosen] += total
            if sums[chosen] < least:
                neighbours[chosen] |= others
                if total:
                    heapq.heappush(queue, (sums[chosen], chosen))
    while (owners != owners[owners]).any():
        owners[:] = owners[owners]
