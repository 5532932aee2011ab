"""A batch of spectra on the device: in its channels, in coarse bins, and on the grid of the scan and the networks."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from xsurvey_kernels.programs import Program
from xsurvey_kernels.spectra.baseline import Gridded, baseline
from xsurvey_kernels.spectra.likelihood.background import Background, regrouped
from xsurvey_kernels.spectra.likelihood.dataset import Dataset
from xsurvey_kernels.spectra.likelihood.folding import Banded, block_sums
from xsurvey_kernels.spectra.likelihood.objective import MIN_RATE, Objective

CELLS_PER_BIN = 2  # of the scan's grid, in a coarse bin


class Rebinning(NamedTuple):
    to_grid: Banded  # from channels
    # Where the coarse model and the grid look up a spectrum's `area`, and the coarse bins its background's groups.
    coarse_cells: Int[Array, " coarse_cell"]
    grid_cells: Int[Array, " grid_cell"]
    bin_channels: Int[Array, " bin"]


class Batch(NamedTuple):
    exact: Dataset
    coarse: Dataset
    gridded: Gridded
    total: Float[Array, " spectrum"]
    is_valid: Bool[Array, " spectrum"]  # finite and not negative; other spectra are emptied
    is_whole: Bool[Array, " spectrum"]  # counts are integers


@Program
def prepare(exact: Objective, start: Float[Array, " n"], rebinning: Rebinning, data: Dataset) -> Batch:
    """The grid's area includes the absorption at `start`, so that networks see the spectrum without it."""
    counts = jnp.where(data.exposure > 0, data.counts, 0)
    valid = (jnp.min(counts, axis=1) >= 0) & jnp.isfinite(counts.sum(axis=1)) & jnp.all(data.exposure >= 0, axis=1)
    counts, exposure = (jnp.where(valid[:, None], values, 0) for values in (counts, data.exposure))
    to_grid, channel_area = rebinning.to_grid, exact.flat_rates(start)[None]
    per_second, uniform = to_grid(channel_area), exposure.shape[1] == 1
    area = exposure * per_second if uniform else to_grid(exposure * channel_area)
    gridded = Gridded(to_grid(counts), area)
    bin_exposure = exposure if uniform else _binned(area) / jnp.maximum(_binned(per_second), 1e-30)
    whole = jnp.max(jnp.abs(counts - jnp.round(counts)), axis=1) == 0
    coarse = Dataset(_binned(gridded.counts), bin_exposure)
    if data.area is not None:
        coarse = coarse._replace(area=data.area[:, rebinning.coarse_cells])
        gridded = gridded._replace(area=area * data.area[:, rebinning.grid_cells])
    if data.background is not None:
        if exact.background:  # whose level is a factor on its rates
            rates = exact.background.rates(start[None])[:, 0] + MIN_RATE
            background_counts = to_grid(data.background.level * rates)
            level = _binned(background_counts) / (_binned(to_grid(rates)) + MIN_RATE)
        else:
            level = _binned(background_counts := to_grid(data.background.expected))
        coarse = coarse._replace(background=_coarse_background(rebinning, data.background, level))
        gridded = gridded._replace(counts=gridded.counts * _source_share(gridded, background_counts))
    return Batch(data._replace(counts=counts, exposure=exposure), coarse, gridded, counts.sum(axis=1), valid, whole)


def _coarse_background(rebinning: Rebinning, background: Background, template: Array) -> Background:
    if background.scale is None:
        return Background(template)
    level, scale, channels = (
        _binned(rebinning.to_grid(values))
        for values in (background.level, background.scale, jnp.ones_like(background.level))
    )
    return Background(
        level, scale / jnp.maximum(channels, 1e-6), regrouped(background.group, rebinning.bin_channels), channels
    )


def _source_share(spectra: Gridded, background_counts: Array) -> Array:
    """Thinning the counts by this, rather than subtracting, keeps them positive and mutes the background's lines."""
    net = jnp.maximum(
        baseline(spectra.counts - background_counts, spectra.area, 0.06),
        0.05 * baseline(spectra.counts, spectra.area, 0.06),
    )
    return net / jnp.maximum(net + background_counts, 1e-20)


def _binned(cells: Array) -> Array:
    return block_sums(cells, cells.shape[1] // CELLS_PER_BIN)
