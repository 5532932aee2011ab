"""A batch of spectra on the device, and the compiled steps run on any subset of it."""

from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from xsurvey_kernels.programs import Program
from xsurvey_kernels.spectra.baseline import Gridded, baseline
from xsurvey_kernels.spectra.inference.minimiser import Fits, minimise
from xsurvey_kernels.spectra.likelihood.background import Background
from xsurvey_kernels.spectra.likelihood.folding import Banded, block_sums
from xsurvey_kernels.spectra.likelihood.objective import ExactModel, Model, Spectra, regrouped
from xsurvey_kernels.spectra.models.parameters import NAMES, Layout
from xsurvey_kernels.spectra.search.scan import Patterns, Peaks, scan

T = TypeVar("T")

CELLS_PER_BIN = 2  # of the coarse model
ACCELERATOR_LANES = 1024
COARSE_TOLERANCE, EXACT_TOLERANCE = 0.05, 0.005  # in cstat


class Problem(NamedTuple):
    """All that spectra with one response and one set of settings share."""

    exact: ExactModel  # onto the channels themselves
    coarse: Model  # onto bins of the scan's grid
    to_grid: Banded
    patterns: Patterns
    channel_area: Float[Array, " channel"]  # as `Gridded.area`, for one second
    bounds: Float[Array, "2 n"]
    start: Float[Array, " n"]  # for the coordinates that networks do not guess; the redshift expected, or NaN
    # Where other grids look up a spectrum's `area`, and the coarse bins its background's groups.
    coarse_cells: Int[Array, " coarse_cell"]
    grid_cells: Int[Array, " grid_cell"]
    bin_channels: Int[Array, " bin"]
    # Exact fits start this far in redshift from a coarse one: sigmas, plus a shift. More than one is for
    # responses with energy bins wider than the lines, where XSPEC's model, and so ours, moves in steps.
    restarts: Float[Array, "restart 2"]

    @property
    def layout(self) -> Layout:
        return self.exact.extras.layout


class Batch(NamedTuple):
    exact: Spectra
    coarse: Spectra
    gridded: Gridded
    total: Float[Array, " spectrum"]
    valid: Array  # finite and not negative; other spectra are emptied
    whole: Array  # counts are integers


class Found(NamedTuple):
    rows: np.ndarray
    fits: Fits

    def __call__(self, chosen: np.ndarray) -> "Found":
        return _take(self, chosen)


@Program
def prepare(problem: Problem, data: Spectra) -> Batch:
    counts = jnp.where(data.exposure > 0, data.counts, 0)
    valid = (jnp.min(counts, axis=1) >= 0) & jnp.isfinite(counts.sum(axis=1)) & jnp.all(data.exposure >= 0, axis=1)
    counts, exposure = (jnp.where(valid[:, None], values, 0) for values in (counts, data.exposure))
    per_second = problem.to_grid(problem.channel_area[None])
    uniform = exposure.shape[1] == 1
    area = exposure * per_second if uniform else problem.to_grid(exposure * problem.channel_area[None])
    gridded = Gridded(problem.to_grid(counts), area)
    bin_exposure = exposure if uniform else _binned(area) / jnp.maximum(_binned(per_second), 1e-30)
    whole = jnp.max(jnp.abs(counts - jnp.round(counts)), axis=1) == 0
    coarse = Spectra(_binned(gridded.counts), bin_exposure)
    if data.area is not None:
        coarse = coarse._replace(area=data.area[:, problem.coarse_cells])
        gridded = gridded._replace(area=area * data.area[:, problem.grid_cells])
    if data.background is not None:
        under = problem.to_grid(data.background.expected)
        coarse = coarse._replace(background=_coarse_background(problem, data.background, _binned(under)))
        gridded = gridded._replace(counts=gridded.counts * _source_share(gridded, under))
    exact = data._replace(counts=counts, exposure=exposure)
    return Batch(exact, coarse, gridded, counts.sum(axis=1), valid, whole)


def _coarse_background(problem: Problem, background: Background, under: Array) -> Background:
    if background.scale is None:
        return Background(under)
    level, scale, channels = (
        _binned(problem.to_grid(values)) for values in (*background[:2], jnp.ones_like(background.level))
    )
    return Background(
        level, scale / jnp.maximum(channels, 1e-6), regrouped(background.group, problem.bin_channels), channels
    )


def _source_share(spectra: Gridded, under: Array) -> Array:
    """Thinning the counts by this, rather than subtracting, keeps them positive and mutes the background's lines."""
    net = jnp.maximum(
        baseline(spectra.counts - under, spectra.area, 0.06), 0.05 * baseline(spectra.counts, spectra.area, 0.06)
    )
    return net / jnp.maximum(net + under, 1e-20)


def _binned(cells: Array) -> Array:
    return block_sums(cells, cells.shape[1] // CELLS_PER_BIN)


def _lanes(size: int, problem: Problem) -> int:
    """Spectra per pass: few enough to stay in a CPU's cache, or just enough to fill an accelerator."""
    rows = len(problem.layout.plasmas) * problem.exact.table.emission.shape[2]
    on_cpu = 16 if rows <= 2 else 8 if rows <= 6 else 4
    return min(size, on_cpu if jax.default_backend() == "cpu" else ACCELERATOR_LANES)


def fit_rows(
    problem: Problem,
    batch: Batch,
    rows: np.ndarray,
    starts: np.ndarray,
    exact: bool,
    held: np.ndarray | bool = False,
    tolerance: float | None = None,
) -> Found:
    model, data = (problem.exact, batch.exact) if exact else (problem.coarse, batch.coarse)
    limit, size = np.float32(tolerance or (EXACT_TOLERANCE if exact else COARSE_TOLERANCE)), len(batch.total)
    parts = [
        minimise(model, data, *some, problem.bounds, limit, lanes=_lanes(size, problem))
        for some in _padded(size, rows, starts.astype(np.float32), np.broadcast_to(held, starts.shape))
    ]
    return Found(rows, _take(join(*jax.device_get(parts)), slice(len(rows))))


def refit(problem: Problem, batch: Batch, found: Found, exact: bool, tolerance: float | None = None) -> Found:
    return fit_rows(problem, batch, found.rows, found.fits.at, exact, ~found.fits.free, tolerance)


def scan_rows(problem: Problem, batch: Batch, rows: np.ndarray, near: np.ndarray, thorough: bool) -> Peaks:
    size = min(_lanes(len(batch.total), problem) * 4, len(batch.total))
    parts = [
        scan(problem.patterns, batch.gridded, *some, thorough=thorough)
        for some in _padded(
            max(min(size // 4, 128) if thorough else size, 1), rows, near[:, : len(NAMES)].astype(np.float32)
        )
    ]
    return _take(join(*jax.device_get(parts)), slice(len(rows)))


def _padded(size: int, rows: np.ndarray, *others: np.ndarray) -> zip:
    """At least one part, all of one size, since each new shape would be compiled anew."""
    spare = max(-(-len(rows) // size), 1) * size - len(rows)
    padded = (np.concatenate([array, np.zeros((spare, array.shape[1]), array.dtype)]) for array in others)
    rows = np.append(rows, np.full(spare, -1)).astype(np.int32)
    return zip(rows.reshape(-1, size), *(array.reshape(-1, size, array.shape[1]) for array in padded), strict=True)


def _take(tree: T, chosen: np.ndarray | slice) -> T:
    return jax.tree.map(lambda array: array[chosen], tree)


def replaced(found: Found, chosen: np.ndarray, others: Found) -> Found:
    def merged(old: np.ndarray, new: np.ndarray) -> np.ndarray:
        result = old.copy()
        result[chosen] = new
        return result

    return jax.tree.map(merged, found, others)


def join(*trees: T) -> T:
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *trees)
