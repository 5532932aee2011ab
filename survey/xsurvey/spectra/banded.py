"""Builds the sparse matrices between grids, and cuts them into the dense tiles that kernels apply."""

from typing import TYPE_CHECKING

import numpy as np

from xsurvey.spectra.grid import LogGrid
from xsurvey_kernels.spectra.folding import Banded, Tiles
from xsurvey_kernels.spectra.splines import CUBIC

if TYPE_CHECKING:
    from scipy.sparse import csr_array, sparray

# The share of an output's weight that its window may leave out on each side.
EXACT, ROUGH = 3e-7, 1e-3
MAX_GROUPS = 4


def _ranges(first: np.ndarray, last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every (i, j) with first[i] <= j <= last[i]."""
    lengths = np.maximum(last - first + 1, 0)
    rows = np.repeat(np.arange(len(first)), lengths)
    return rows, np.arange(len(rows)) - (np.cumsum(lengths) - lengths - first)[rows]


def overlaps(bins: np.ndarray, grid: LogGrid) -> "csr_array":
    """(cell, bin): the share of each bin that lies in each cell."""
    from scipy import sparse

    low, high = grid.position(bins).T + 0.5
    rows, cells = _ranges(np.floor(low).astype(int).clip(0), np.floor(high).astype(int).clip(max=grid.size - 1))
    inside = np.minimum(high[rows], cells + 1) - np.maximum(low[rows], cells)
    shares = inside / np.maximum(high - low, 1e-12)[rows]
    return sparse.csr_array((shares, (cells, rows)), shape=(grid.size, len(bins)))


def spline_integrals(bins: np.ndarray, grid: LogGrid) -> "csr_array":
    """(bin, cell): each cell's cubic B-spline integrated over each bin, in ln E."""
    from scipy import sparse

    low, high = grid.position(bins).T
    rows, cells = _ranges(np.floor(low).astype(int).clip(1), np.floor(high).astype(int).clip(max=grid.size - 3))
    powers = np.arange(1, len(CUBIC) + 1)
    start, stop = ((end[rows] - cells).clip(0, 1)[:, None] ** powers / powers for end in (low, high))
    integrals = grid.step * (stop - start) @ CUBIC
    columns = cells[:, None] + np.arange(-1, 3)
    return sparse.csr_array((integrals.ravel(), (rows.repeat(4), columns.ravel())), shape=(len(bins), grid.size))


def grouping(inputs: int, groups: int) -> "csr_array":
    """(group, input): the sums that the kernels' `block_sums` makes."""
    from scipy import sparse

    each = np.arange(inputs)
    return sparse.csr_array((np.ones(inputs, np.float32), (each // -(-inputs // groups), each)), shape=(groups, inputs))


def gaussian(sigma: np.ndarray) -> "csr_array":
    """(cell, cell): each row spreads one cell by its own sigma, in cells."""
    from scipy import sparse

    centres, reach = np.arange(len(sigma)), np.ceil(4 * sigma).astype(int)
    rows, cells = _ranges((centres - reach).clip(0), (centres + reach).clip(max=len(sigma) - 1))
    weights = np.exp(-0.5 * ((cells - rows) / sigma[rows]) ** 2)
    return sparse.csr_array((weights / np.bincount(rows, weights)[rows], (rows, cells)))


def tiled(matrix: "sparray", negligible: float = EXACT) -> Banded:
    """An (output, input) matrix whose entries follow a rising diagonal."""
    matrix = matrix.tocsr()
    outputs, inputs = matrix.shape
    # Tall tiles waste products on a narrow band; short ones copy a broad band's windows too often.
    breadth = matrix.nnz / max(np.count_nonzero(np.bincount(matrix.indices, minlength=inputs)), 1)
    height = int(np.clip(2 ** np.floor(np.log2(max(breadth, 1) / 2)), 32, 1024))
    blocks = [_trimmed(matrix, first, height, negligible) for first in range(0, outputs, height)]
    groups = []
    for members in np.split(np.arange(len(blocks)), _cuts(np.array([len(block) for _, block in blocks]))):
        width = max(len(blocks[member][1]) for member in members)
        width = min(width + -width % 8, inputs)
        starts = np.array([min(blocks[member][0], inputs - width) for member in members], np.int32)
        weights = np.zeros((len(members), width, height), np.float32)
        for tile, start, member in zip(weights, starts, members, strict=True):
            first, block = blocks[member]
            tile[first - start :][: len(block)] = block
        groups.append(Tiles(starts, weights))  # type: ignore[arg-type]
    return Banded(tuple(groups), inputs, outputs)


def _trimmed(matrix: "csr_array", first: int, height: int, negligible: float) -> tuple[int, np.ndarray]:
    """One tile's first input that matters, and its (input, output) weights from there on."""
    pointers = matrix.indptr[first : first + height + 1]
    columns, values = matrix.indices[pointers[0] : pointers[-1]], matrix.data[pointers[0] : pointers[-1]]
    if not values.any():
        return 0, np.zeros((1, height), np.float32)
    block = np.zeros((np.ptp(columns) + 1, height), np.float32)
    block[columns - columns.min(), np.repeat(np.arange(len(pointers) - 1), np.diff(pointers))] = values
    shares = block / np.maximum(block.sum(axis=0, dtype=float), 1e-40)
    low, high = (np.argmax(np.cumsum(side, axis=0).max(axis=1) > negligible) for side in (shares, shares[::-1]))
    return int(columns.min() + low), block[low : len(block) - high]


def _cuts(widths: np.ndarray) -> list[int]:
    """Where to split the tiles into groups, each padded to its widest, for the least work."""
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
