"""Sparse matrices from one grid to another."""

from typing import TYPE_CHECKING

import numpy as np

from xsurvey.spectra.instrument.grid import LogGrid
from xsurvey_kernels.spectra.models.splines import CUBIC

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def ranges(first: np.ndarray, last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every (i, j) with first[i] <= j <= last[i]."""
    lengths = np.maximum(last - first + 1, 0)
    rows = np.repeat(np.arange(len(first)), lengths)
    columns = np.arange(len(rows)) - (np.cumsum(lengths) - lengths - first)[rows]
    return rows.astype(np.int32), columns.astype(np.int32)  # or products would widen the RMF's indices too


def overlaps(bins: np.ndarray, grid: LogGrid) -> "csr_array":
    """(cell, bin): the share of each bin that lies in each cell."""
    from scipy import sparse

    low, high = grid.position(bins).T + 0.5
    rows, cells = ranges(np.floor(low).astype(int).clip(0), np.floor(high).astype(int).clip(max=grid.size - 1))
    inside = np.minimum(high[rows], cells + 1) - np.maximum(low[rows], cells)
    shares = inside / np.maximum(high - low, 1e-12)[rows]
    return sparse.csr_array((shares, (cells, rows)), shape=(grid.size, len(bins)))


def spline_integrals(bins: np.ndarray, grid: LogGrid) -> "csr_array":
    """(bin, cell): each cell's cubic B-spline integrated over each bin, in ln E."""
    from scipy import sparse

    low, high = grid.position(bins).T
    rows, cells = ranges(np.floor(low).astype(int).clip(1), np.floor(high).astype(int).clip(max=grid.size - 3))
    powers = np.arange(1, len(CUBIC) + 1)
    start, stop = ((end[rows] - cells).clip(0, 1)[:, None] ** powers / powers for end in (low, high))
    integrals = grid.step * (stop - start) @ CUBIC
    columns = cells[:, None] + np.arange(-1, 3, dtype=np.int32)
    return sparse.csr_array((integrals.ravel(), (rows.repeat(4), columns.ravel())), shape=(len(bins), grid.size))


def grouping(inputs: int, groups: int) -> "csr_array":
    """(group, input): the sums that the kernels' `block_sums` makes."""
    from scipy import sparse

    each = np.arange(inputs, dtype=np.int32)
    return sparse.csr_array((np.ones(inputs, np.float32), (each // -(-inputs // groups), each)), shape=(groups, inputs))


def gaussian(sigma: np.ndarray) -> "csr_array":
    """(cell, cell): each row spreads one cell by its own sigma, in cells."""
    from scipy import sparse

    centres, reach = np.arange(len(sigma)), np.ceil(4 * sigma).astype(int)
    rows, cells = ranges((centres - reach).clip(0), (centres + reach).clip(max=len(sigma) - 1))
    weights = np.exp(-0.5 * ((cells - rows) / sigma[rows]) ** 2)
    return sparse.csr_array((weights / np.bincount(rows, weights)[rows], (rows, cells)))
