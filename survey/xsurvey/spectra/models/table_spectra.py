"""Puts the spectra of an OGIP table model on a grid in ln E."""

import math
from functools import lru_cache
from typing import TYPE_CHECKING

import jax
import numpy as np

from xsurvey.options import Span
from xsurvey.runtime.cache import cached_on_disk
from xsurvey.spectra.instrument import regrid, tiling
from xsurvey.spectra.instrument.grid import LogGrid
from xsurvey.spectra.models.rest_frame import rest_frame
from xsurvey.spectra.ogip.table_model import TableParameter, read_spectra, read_table_model
from xsurvey.store.provenance import InputFile
from xsurvey_kernels.spectra.likelihood.folding import Banded
from xsurvey_kernels.spectra.models.sharpening import HALF_LENGTH, SAMPLING_VARIANCE, sharpened
from xsurvey_kernels.spectra.models.table_model import SPLINE_ORDERS, Spectra

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MAX_RESAMPLED_BYTES = 128 * 1024**2  # beyond which rows keep their own bins, if those are fewer than the cells
SLAB_VALUES = 2**21
REACH = 6  # sigmas of the smoothing
WHOLE = tiling.Tolerance(dropped=0, smoothed=0, max_weights=2**40)


@lru_cache(maxsize=4)
def on_device(file: InputFile, is_additive: bool, observed: LogGrid, shifts: Span) -> Spectra:
    rest, frame = rest_frame(observed, shifts)
    rows, to_cells = _tabulate(file, is_additive, rest)
    parameters = read_table_model(file).interpolated
    rows = rows[(*(slice(-len(_coordinates(each)), None) for each in parameters),)]
    return jax.device_put(Spectra(rows, tuple(map(_coordinates, parameters)), frame, to_cells))  # type: ignore[arg-type]


def _coordinates(parameter: TableParameter) -> np.ndarray:
    nodes = parameter.nodes
    return (np.log(nodes[nodes > 0]) if parameter.is_logarithmic else nodes).astype(np.float32)


@cached_on_disk
def _tabulate(file: InputFile, is_additive: bool, rest: LogGrid) -> tuple[np.ndarray, Banded | None]:
    table, wide = read_table_model(file), rest.widened(HALF_LENGTH, HALF_LENGTH)
    low, high = wide.widened(2 * REACH, 2 * REACH).edges[[0, -1]]
    first = max(int(np.searchsorted(table.edges, low, "right")) - 1, 0)
    edges = table.edges[first : np.searchsorted(table.edges, high) + 1]
    spectra = read_spectra(file, slice(first, first + len(edges) - 1))

    # One more bin at each end holds what the table is beyond its energies.
    edges = np.array([min(low, edges[0]), *edges, max(high, edges[-1])])
    rows = np.pad(spectra, ((0, 0), (0, 0), (1, 1)))
    del spectra
    if not is_additive:
        rows[:, 0, 0], rows[:, 0, -1] = table.beyond
    matrix = _smoothing(edges, wide, is_additive)

    flat, shape = rows.reshape(-1, rows.shape[-1]), (*table.shape, len(table.columns), -1)
    if 4 * len(flat) * rest.size > MAX_RESAMPLED_BYTES and flat.shape[1] < rest.size:
        return rows.reshape(shape), tiling.tiled(matrix.astype(np.float32), tolerance=WHOLE)
    resampled, slab = np.empty((len(flat), rest.size), np.float32), max(SLAB_VALUES // max(matrix.shape), 1)
    for top in range(0, len(flat), slab):
        resampled[top : top + slab] = sharpened((matrix @ flat[top : top + slab].T).T, SPLINE_ORDERS)
    return resampled.reshape(shape), None


def _smoothing(edges: np.ndarray, cells: LogGrid, is_additive: bool) -> "csr_array":
    """(cell, bin), by a Gaussian of `SAMPLING_VARIANCE`. Photons lie evenly in energy within a bin, as in XSPEC."""
    from scipy import sparse, special

    sigma, positions = math.sqrt(SAMPLING_VARIANCE), cells.position(edges)
    nearest = np.floor(positions[:-1] - REACH * sigma).astype(int).clip(0)
    furthest = np.ceil(positions[1:] + REACH * sigma).astype(int).clip(max=cells.size - 1)
    bins, columns = regrid.ranges(nearest, furthest)
    # Weighting by energy moves a Gaussian in ln E upwards.
    centres = columns + (SAMPLING_VARIANCE * cells.step if is_additive else 0)
    weights = special.ndtr((positions[bins + 1] - centres) / sigma) - special.ndtr((positions[bins] - centres) / sigma)
    if is_additive:
        widths = np.diff(edges)[bins]
        weights = np.divide(weights * cells.centres[columns], widths, np.zeros(len(bins)), where=widths > 0)
    return sparse.csr_array((weights, (columns, bins)), shape=(cells.size, len(edges) - 1))
