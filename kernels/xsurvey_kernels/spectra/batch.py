"""A batch of spectra on the device, and the compiled steps run on any subset of it."""

from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from xsurvey_kernels.spectra.baseline import Gridded
from xsurvey_kernels.spectra.fitter import Fits, minimise
from xsurvey_kernels.spectra.folding import Banded, block_sums
from xsurvey_kernels.spectra.likelihood import ExactModel, Model, Spectra
from xsurvey_kernels.spectra.scan import Patterns, Peaks, scan

T = TypeVar("T")

CELLS_PER_BIN = 2  # of the coarse model
COARSE_TOLERANCE, EXACT_TOLERANCE = 0.05, 0.005  # in cstat


class Problem(NamedTuple):
    """All that spectra with one response and one set of settings share."""

    exact: ExactModel  # onto the channels themselves
    coarse: Model  # onto bins of the scan's grid
    to_grid: Banded
    channel_area: Float[Array, " channel"]  # as `Gridded.area`, for one second
    patterns: Patterns
    bounds: Float[Array, "2 5"]
    # Exact fits start this far in redshift from a coarse one: sigmas, plus a shift. More than one is for
    # responses with energy bins wider than the lines, where XSPEC's model, and so ours, moves in steps.
    restarts: Float[Array, "restart 2"]

    @property
    def free(self) -> np.ndarray:
        return np.less(*np.asarray(self.bounds))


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


@jax.jit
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
    return Batch(Spectra(counts, exposure), coarse, gridded, counts.sum(axis=1), valid, whole)


def _binned(cells: Array) -> Array:
    return block_sums(cells, cells.shape[1] // CELLS_PER_BIN)


def _lanes(size: int) -> int:
    """Spectra per pass: few enough to stay in a CPU's cache, or all of them on an accelerator."""
    return 16 if jax.default_backend() == "cpu" else size


def fit_rows(
    problem: Problem, batch: Batch, rows: np.ndarray, starts: np.ndarray, exact: bool, tolerance: float | None = None
) -> Found:
    model, data = (problem.exact, batch.exact) if exact else (problem.coarse, batch.coarse)
    limit, size = np.float32(tolerance or (EXACT_TOLERANCE if exact else COARSE_TOLERANCE)), len(batch.total)
    parts = [
        minimise(model, data, some_rows, some_starts, problem.bounds, limit, _lanes(size))
        for some_rows, some_starts in _padded(rows, starts, size)
    ]
    return Found(rows, _take(join(*jax.device_get(parts)), slice(len(rows))))


def scan_rows(problem: Problem, batch: Batch, rows: np.ndarray, near: np.ndarray, thorough: bool) -> Peaks:
    gridded = jax.device_get(batch.gridded)
    parts = [
        scan(problem.patterns, _take(gridded, some_rows), some_near, thorough)
        for some_rows, some_near in _padded(rows, near, _lanes(len(batch.total)) * (1 if thorough else 4))
    ]
    return _take(join(*jax.device_get(parts)), slice(len(rows)))


def _padded(rows: np.ndarray, at: np.ndarray, size: int) -> zip:
    """At least one part, all of one size, since each new shape would be compiled anew."""
    total = max(-(-len(rows) // size), 1) * size
    padded_rows, padded_at = np.full(total, -1, np.int32), np.zeros((total, 5), np.float32)
    padded_rows[: len(rows)], padded_at[: len(rows)] = rows, at
    return zip(padded_rows.reshape(-1, size), padded_at.reshape(-1, size, 5), strict=True)


def _take(tree: T, chosen: np.ndarray | slice) -> T:
    return jax.tree.map(lambda array: array[chosen], tree)


def join(*trees: T) -> T:
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *trees)
