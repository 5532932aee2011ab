"""Cuts a sparse matrix into the dense tiles that kernels apply.

The matrix is a product, made a slab at a time: a large RMF on the model's grid would not fit in memory.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from xsurvey_kernels.spectra.likelihood.folding import Banded, Tiles

if TYPE_CHECKING:
    from scipy.sparse import csr_array, sparray

HEIGHT, SLAB = 32, 512
MAX_GROUPS = 4
TAIL_BLOCKS = 256
ROOM = 1.4  # how much wider a matrix may be than the one that it is like


class Tolerance(NamedTuple):
    """The first two are shares of an output's weight."""

    dropped: float  # on each side of a window
    smoothed: float  # misplaced within the blocks of a tail
    max_weights: int  # of all windows, beyond which a smoothed tail is quicker
    keeps_tails: bool = False  # so that only the wings of a line are dropped


# Absorption is applied later, and may leave a channel nothing but its tail, so a forward folding drops none of it.
EXACT, ROUGH_FORWARD = Tolerance(3e-7, 5e-4, 8_000_000), Tolerance(1e-3, 2e-2, 2_000_000, keeps_tails=True)
ROUGH_BACKWARD = Tolerance(1e-3, 2e-2, 8_000_000)


class _Tile(NamedTuple):
    starts: np.ndarray
    weights: np.ndarray  # (joined windows, HEIGHT)


def tiled(
    left: "sparray", right: "sparray | None" = None, tolerance: Tolerance = EXACT, like: Banded | None = None
) -> Banded:
    """The (output, input) matrix `left @ right`, whose entries mostly follow a rising diagonal.

    All matrices that are much `like` one other get the same shapes, and so share compiled kernels.
    """
    left, right = left.tocsr(), None if right is None else right.tocsr()
    outputs, inputs = left.shape[0], (left if right is None else right).shape[1]
    tiles, weights = [], 0
    for first, block in _blocks(left, right):
        tiles.append(_window(first, block, tolerance))
        if (weights := weights + tiles[-1].weights.size) > tolerance.max_weights:
            tiles.clear()
            return _with_tail(_blocks(left, right), outputs, inputs, tolerance.smoothed, like)
    groups = _grouped(tiles, like if like and like.tail is None else None)
    return Banded(tuple(_one_window_each(*group, inputs) for group in groups), None, inputs, outputs)


def _blocks(left: "csr_array", right: "csr_array | None") -> Iterator[tuple[int, np.ndarray]]:
    """For each tile, its first input and its (input, output) weights from there on."""
    for top in range(0, left.shape[0], SLAB):
        slab = left[top : top + SLAB] if right is None else left[top : top + SLAB] @ right
        for row in range(0, slab.shape[0], HEIGHT):
            pointers = slab.indptr[row : row + HEIGHT + 1]
            columns, values = (array[pointers[0] : pointers[-1]] for array in (slab.indices, slab.data))
            first, last = (int(columns.min()), int(columns.max())) if len(columns) else (0, 0)
            block = np.zeros((HEIGHT, last - first + 1), np.float32)
            block[np.repeat(np.arange(len(pointers) - 1), np.diff(pointers)), columns - first] = values
            yield first, block.T


def _shares(block: np.ndarray) -> np.ndarray:
    return block / np.maximum(block.sum(axis=0), 1e-37)


def _window(first: int, block: np.ndarray, tolerance: Tolerance) -> _Tile:
    shares = _shares(block)
    beyond = [np.cumsum(side, axis=0).max(axis=1) for side in (shares, shares[::-1])]
    (low, high), whole = ([np.argmax(side > each.dropped) for side in beyond] for each in (tolerance, EXACT))
    if tolerance.keeps_tails and len(block) - sum(whole) > 2 * (len(block) - low - high):
        low, high = whole
    return _Tile(np.array([first + low]), block[low : len(block) - high].copy())


def _one_window_each(tiles: list[_Tile], width: int, inputs: int) -> Tiles:
    width = min(width + -width % 8, inputs)
    starts = np.minimum([tile.starts for tile in tiles], inputs - width).astype(np.int32)
    weights = np.zeros((len(tiles), width, HEIGHT), np.float32)
    for padded, (start,), tile in zip(weights, starts, tiles, strict=True):
        padded[tile.starts[0] - start :][: len(tile.weights)] = tile.weights
    return Tiles(starts, weights)  # type: ignore[arg-type]


def _with_tail(
    blocks: Iterator[tuple[int, np.ndarray]], outputs: int, inputs: int, smoothed: float, like: Banded | None
) -> Banded:
    """Keeps the blocks of inputs that have structure, such as the core and escape peaks, and averages the rest."""
    size = -(-inputs // TAIL_BLOCKS)
    tiles, tail = [], []
    for first, block in blocks:
        whole = np.zeros((HEIGHT, TAIL_BLOCKS, size), np.float32)
        whole.reshape(HEIGHT, -1)[:, first : first + len(block)] = block.T
        means = whole.mean(axis=2)
        roughness = np.abs(whole - means[..., None]).sum(axis=(0, 2)) / max(whole.sum(), 1e-37)
        order = np.argsort(roughness[: inputs // size], kind="stable")  # a part block cannot be a window
        kept = np.sort(order[min(np.searchsorted(np.cumsum(roughness[order]), smoothed), len(order) - 1) :])
        means[:, kept] = 0
        tiles.append(_Tile(kept * size, whole[:, kept].reshape(HEIGHT, -1).T.copy()))
        tail.append(means)
    groups = []
    for group, width in _grouped(tiles, like if like and like.tail is not None else None):
        starts = np.zeros((len(group), -(-width // size)), np.int32)
        weights = np.zeros((len(group), starts.shape[1] * size, HEIGHT), np.float32)
        for row, tile in enumerate(group):
            starts[row, : len(tile.starts)], weights[row, : len(tile.weights)] = tile
        groups.append(Tiles(starts, weights))  # type: ignore[arg-type]
    return Banded(tuple(groups), np.concatenate(tail)[:outputs].T.copy(), inputs, outputs)  # type: ignore[arg-type]


def _grouped(tiles: list[_Tile], like: Banded | None) -> list[tuple[list[_Tile], int]]:
    """Runs of tiles, each with the width to which it is padded."""
    widths = np.array([len(tile.weights) for tile in tiles])
    if like and sum(len(group.starts) for group in like.groups) == len(tiles):
        stops = np.cumsum([len(group.starts) for group in like.groups]).tolist()
        least = [round(ROOM * group.weights.shape[1]) for group in like.groups]
    else:
        stops = [*_cheapest_cuts(widths), len(tiles)]
        least = [0] * len(stops)
    runs = map(slice, [0, *stops], stops)
    return [(tiles[run], max(int(widths[run].max()), width)) for run, width in zip(runs, least, strict=True)]


def _cheapest_cuts(widths: np.ndarray) -> list[int]:
    cuts: list[int] = []

    def work(at: list[int]) -> int:
        return sum(len(part) * part.max() for part in np.split(widths, sorted(at)))

    places = set(np.linspace(0, len(widths), 64, endpoint=False).astype(int).tolist()) - {0}
    while len(cuts) < MAX_GROUPS - 1 and places - set(cuts):
        best = min(sorted(places - set(cuts)), key=lambda place: work([*cuts, place]))
        if work([*cuts, best]) > 0.9 * work(cuts):
            break
        cuts.append(best)
    return sorted(cuts)
