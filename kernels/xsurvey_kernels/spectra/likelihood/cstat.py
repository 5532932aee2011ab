"""The C-statistic of a dataset, and the Gauss-Newton part of its curvature."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from xsurvey_kernels.spectra.likelihood.background import Background, lost_curvature, regrouped
from xsurvey_kernels.spectra.likelihood.dataset import Dataset, ExpectedCounts
from xsurvey_kernels.spectra.likelihood.folding import block_sums

MIN_COUNTS = 1e-10  # keeps the logarithm finite where the model underflows


class LogSlopes(NamedTuple):
    """Those of ln(counts) are the product of these two, which is never formed: XLA would do it slowly."""

    rows: Float[Array, "batch row bin"]
    factor: Float[Array, "batch bin"]


def cstat(data: Dataset, expected: ExpectedCounts) -> Float[Array, " batch"]:
    """With that of the background's own spectrum, if it has one."""
    if data.background is None or expected.measured is None:
        return _deviance(data.counts, expected.total)
    return _deviance(data.counts, expected.total) + _deviance(data.background.level, expected.measured)


def _deviance(counts: Array, expected: Array) -> Float[Array, " batch"]:
    # Where m - d + d ln(d/m) would cancel in float32, at high counts, its series takes over.
    excess = (counts - expected) / (counts + expected)
    series = (counts - expected) * excess + 2 * counts * excess**3 * (1 / 3 + excess**2 / 5)
    direct = expected - counts + counts * jnp.log(jnp.maximum(counts, MIN_COUNTS) / expected)
    return 2 * jnp.sum(jnp.where(jnp.abs(excess) < 0.05, series, direct), axis=1)


def curvature(slopes: LogSlopes, data: Dataset, expected: ExpectedCounts, *, is_observed: bool) -> Array:
    """Weighted by the observed counts, or by the expected ones, which gives Fisher's information."""
    (rows, factor), counts = slopes, data.counts if is_observed else expected.total
    gram = jnp.einsum("bic,bjc->bij", rows * (counts * factor**2)[:, None], rows, precision="highest")
    if data.background is None or data.background.group is None:
        return gram
    assert expected.background is not None and expected.measured is not None
    share = expected.background / jnp.maximum(expected.total, MIN_COUNTS)
    along_levels = (data.background.level if is_observed else expected.measured) + counts * share**2
    return gram - lost_curvature(data.background.group, rows * (factor * counts * share)[:, None], along_levels)


def in_blocks(data: Dataset, expected: ExpectedCounts, blocks: int) -> tuple[Dataset, ExpectedCounts]:
    """Both summed over equal runs of channels."""
    background, summed = data.background, partial(block_sums, blocks=blocks)
    if background is not None:
        size = data.counts.shape[1]
        firsts = jnp.minimum(jnp.arange(blocks) * -(-size // blocks), size - 1)
        background = Background(summed(background.level), None, regrouped(background.group, firsts))
    return Dataset(summed(data.counts), data.exposure, None, background), jax.tree.map(summed, expected)
