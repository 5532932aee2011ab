"""The C-statistic of the folded model, with its gradient and curvature."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from xsurvey_kernels.spectra.likelihood.background import Background, best_level, lost_curvature
from xsurvey_kernels.spectra.likelihood.folding import Banded, block_sums
from xsurvey_kernels.spectra.likelihood.goodness import goodness
from xsurvey_kernels.spectra.models import compose as source
from xsurvey_kernels.spectra.models import plasma
from xsurvey_kernels.spectra.models.compose import Emission, Extras, total_row
from xsurvey_kernels.spectra.models.parameters import NORM, Layout

LEAST_COUNTS = 1e-10  # keeps the logarithm finite where the model underflows
LEAST_RATE = 1e-25


class Spectra(NamedTuple):
    counts: Float[Array, "spectrum channel"]
    # Seconds, times AREASCAL and grey vignetting; 0 leaves a channel out. One column stands for all channels.
    exposure: Float[Array, "spectrum channel_or_1"]
    area: Float[Array, "spectrum cell"] | None = None  # over that of the model's folding
    background: Any = None  # a `Background`


class Likelihood(NamedTuple):
    """Derivatives are those of cstat / 2. Where one norm scales all counts, `at` has the best inside its bounds."""

    at: Float[Array, "batch n"]
    cstat: Float[Array, " batch"]
    score: Float[Array, "batch n"]  # minus the gradient
    fisher: Float[Array, "batch n n"]  # the curvature expected if the model is true
    hessian: Float[Array, "batch n n"]  # the curvature seen
    goodness: Float[Array, " batch"]


class Expected(NamedTuple):
    """Counts."""

    total: Float[Array, "batch channel"]
    under: Any = None  # from the background, if there is one
    measured: Any = None  # in the background's own spectrum, if it has one


class Model(NamedTuple):
    table: plasma.PlasmaTable
    folding: Banded  # absorption, ARF and RMF: from the table's cells to counts/s in channels
    extras: Extras = Extras()

    def emission(self, at: Float[Array, "batch n"], area: Array | None) -> Emission:
        return jax.vmap(partial(source.emit, self.table, self.extras, self.folding.inputs))(at, area)

    def likelihood(self, data: Spectra, at: Float[Array, "batch n"], bounds: Float[Array, "batch 2 n"]) -> Likelihood:
        """For Fisher scoring: the curvature is the expected one, and goodness is not measured."""
        layout, emission = self.extras.layout, self.emission(at, data.area)
        rates = self.folding(emission.slopes)
        at, _, expected = _expected(layout, rates[:, total_row(layout)], emission.unit, data, at, bounds)
        slopes = _log_slopes(layout, rates, data, expected)
        fisher = _curvature(at.shape[1], slopes, data, expected, expected.total, expected.measured)
        score = jnp.sum(slopes.rows * ((data.counts - expected.total) * slopes.factor)[:, None], axis=2)[
            :, : at.shape[1]
        ]
        return Likelihood(at, _statistic(data, expected), score, fisher, fisher, jnp.zeros(len(at)))


class ExactModel(NamedTuple):
    """Takes every channel on its own for cstat and its gradient, yet folds only two vectors through them."""

    table: plasma.PlasmaTable
    folding: Banded
    transposed: Banded
    binned: Banded  # onto the channels' `block_sums`, which are fine enough for products of slopes
    extras: Extras = Extras()

    def expected(self, data: Spectra, at: Array, bounds: Array) -> tuple[Emission, Array, Array, Expected]:
        layout, emission = self.extras.layout, Model(self.table, self.folding, self.extras).emission(at, data.area)
        rates = self.folding(emission.slopes[:, total_row(layout)])
        return emission, *_expected(layout, rates, emission.unit, data, at, bounds)

    def likelihood(self, data: Spectra, at: Float[Array, "batch n"], bounds: Float[Array, "batch 2 n"]) -> Likelihood:
        layout, (emission, at, scale, expected) = self.extras.layout, self.expected(data, at, bounds)
        excess = jnp.where(expected.total > LEAST_COUNTS, (data.counts - expected.total) / expected.total, 0)
        score, bend = jax.vmap(partial(source.weighted_derivatives, layout))(emission, self.transposed(excess * scale))
        if "background_scale" in layout:
            score = score.at[:, layout["background_scale"]].set(jnp.sum(excess * data.background.level, axis=1))
        cstat = _statistic(data, expected)

        data, expected = _in_blocks(data, expected, self.binned.outputs)
        slopes = _log_slopes(layout, self.binned(emission.slopes), data, expected)
        fisher = _curvature(at.shape[1], slopes, data, expected, expected.total, expected.measured)
        seen = _curvature(at.shape[1], slopes, data, expected, data.counts, data.background and data.background.level)
        return Likelihood(at, cstat, score, fisher, seen - bend, goodness(data.counts, expected.total))


@jax.jit
def count_rates(model: Model, at: Float[Array, "batch 5"]) -> Float[Array, "batch channel"]:
    """Of one plasma."""
    mixtures = jax.vmap(partial(plasma.mixture, model.table, model.folding.inputs))(at)
    spectrum = jax.vmap(partial(plasma.spectra, along=slice(NORM, NORM + 1)))(mixtures)[:, 0]
    return jnp.maximum(model.folding(spectrum), 0) * jnp.exp(at[:, NORM, None])


def _expected(
    layout: Layout, rates: Array, unit: Array, data: Spectra, at: Array, bounds: Array
) -> tuple[Array, Array, Expected]:
    """The point, what turns `rates` into counts, and the counts."""
    if layout.has_one_norm and data.background is None:
        total = jnp.maximum(jnp.sum(rates * data.exposure, axis=1), LEAST_RATE)
        log_norm = jnp.clip(jnp.log(data.counts.sum(axis=1) / total), bounds[:, 0, NORM], bounds[:, 1, NORM])
        at, unit = at.at[:, NORM].set(log_norm), jnp.exp(log_norm)
    scale = data.exposure * unit[:, None]
    counts = jnp.maximum(rates * scale, LEAST_COUNTS)
    if data.background is None:
        return at, scale, Expected(counts)
    if data.background.scale is None:
        under = data.background.level * (at[:, layout["background_scale"], None] if "background_scale" in layout else 1)
        return at, scale, Expected(counts + under, under)
    level = best_level(data.background, data.counts, counts)
    return at, scale, Expected(counts + level * data.background.scale, level * data.background.scale, level)


def _in_blocks(data: Spectra, expected: Expected, blocks: int) -> tuple[Spectra, Expected]:
    background, summed = data.background, partial(block_sums, blocks=blocks)
    if background is not None:
        size = data.counts.shape[1]
        firsts = jnp.minimum(jnp.arange(blocks) * -(-size // blocks), size - 1)
        background = Background(summed(background.level), None, regrouped(background.group, firsts))
    return Spectra(summed(data.counts), data.exposure, None, background), jax.tree.map(summed, expected)


def regrouped(group: Array | None, channels: Array) -> Array | None:
    """Group numbers for bins that each follow one of the channels."""
    if group is None:
        return None
    picked = group[:, channels]
    return jnp.cumsum(jnp.diff(picked, axis=1, prepend=picked[:, :1]) > 0, axis=1)


class _LogSlopes(NamedTuple):
    """Those of ln(counts) are the product of these two, which is never formed: XLA would do it slowly."""

    rows: Float[Array, "batch row bin"]  # a last row beyond the coordinates is sliced from the results
    factor: Float[Array, "batch bin"]


def _log_slopes(layout: Layout, rates: Array, data: Spectra, expected: Expected) -> _LogSlopes:
    rate, total = rates[:, total_row(layout)], jnp.maximum(expected.total, LEAST_COUNTS)
    factor = jnp.where(rate > 1e-14, 1 / rate, 0)  # its square must fit in float32
    if expected.under is not None:
        factor *= 1 - expected.under / total
    if "background_scale" in layout:
        rows = (rates * factor[:, None]).at[:, layout["background_scale"]].set(data.background.level / total)
        return _LogSlopes(rows, jnp.ones_like(factor))
    return _LogSlopes(rates, factor)


def _curvature(size: int, slopes: _LogSlopes, data: Spectra, expected: Expected, counts: Array, measured: Any) -> Array:
    rows, factor = slopes
    gram = jnp.einsum("bic,bjc->bij", rows * (counts * factor**2)[:, None], rows, precision="highest")
    if expected.measured is not None:
        share = expected.under / jnp.maximum(expected.total, LEAST_COUNTS)
        coupling = rows * (factor * counts * share)[:, None]
        gram -= lost_curvature(data.background.group, coupling, measured + counts * share**2)
    return gram[:, :size, :size]


def _statistic(data: Spectra, expected: Expected) -> Float[Array, " batch"]:
    cstat = _cstat(data.counts, expected.total)
    return cstat if expected.measured is None else cstat + _cstat(data.background.level, expected.measured)


def _cstat(counts: Array, expected: Array) -> Float[Array, " batch"]:
    # Where m - d + d ln(d/m) would cancel in float32, at high counts, its series takes over.
    excess = (counts - expected) / (counts + expected)
    series = (counts - expected) * excess + 2 * counts * excess**3 * (1 / 3 + excess**2 / 5)
    direct = expected - counts + counts * jnp.log(jnp.maximum(counts, LEAST_COUNTS) / expected)
    return 2 * jnp.sum(jnp.where(jnp.abs(excess) < 0.05, series, direct), axis=1)
