"""The C-statistic of the folded model, with its gradient and curvature."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from xsurvey_kernels.spectra import plasma
from xsurvey_kernels.spectra.folding import Banded, block_sums
from xsurvey_kernels.spectra.goodness import goodness
from xsurvey_kernels.spectra.parameters import NORM

LEAST_COUNTS = 1e-10  # keeps the logarithm finite where the model underflows
LEAST_RATE = 1e-25


class Spectra(NamedTuple):
    counts: Float[Array, "spectrum channel"]
    # Seconds, times AREASCAL; 0 leaves a channel out. One column stands for all channels.
    exposure: Float[Array, "spectrum channel_or_1"]


class Likelihood(NamedTuple):
    """At a point whose norm is the best inside its bounds. Derivatives are those of cstat / 2."""

    at: Float[Array, "batch 5"]
    cstat: Float[Array, " batch"]
    score: Float[Array, "batch 5"]  # minus the gradient
    fisher: Float[Array, "batch 5 5"]  # the curvature expected if the model is true
    hessian: Float[Array, "batch 5 5"]  # the curvature seen
    goodness: Float[Array, " batch"]


class Model(NamedTuple):
    table: plasma.PlasmaTable
    folding: Banded  # absorption, ARF and RMF: from the table's cells to counts/s in channels

    def mixtures(self, at: Float[Array, "batch 5"]) -> plasma.Mixture:
        return jax.vmap(partial(plasma.mixture, self.table, self.folding.inputs))(at)

    def likelihood(self, data: Spectra, at: Float[Array, "batch 5"], bounds: Float[Array, "2 5"]) -> Likelihood:
        """For Fisher scoring: the curvature is the expected one, and goodness is not measured."""
        slopes = self.folding(jax.vmap(plasma.spectra)(self.mixtures(at)))
        at, expected = _normalised(slopes[:, NORM], data, at, bounds)
        fisher = _gram(slopes, expected)
        score = jnp.sum(slopes * ((data.counts - expected) * _per_rate(slopes))[:, None], axis=2)
        return Likelihood(at, _cstat(data.counts, expected), score, fisher, fisher, jnp.zeros(len(at)))


class ExactModel(NamedTuple):
    """Takes every channel on its own for cstat and its gradient, yet folds only two vectors through them."""

    table: plasma.PlasmaTable
    folding: Banded
    transposed: Banded
    binned: Banded  # onto the channels' `block_sums`, which are fine enough for products of slopes

    def likelihood(self, data: Spectra, at: Float[Array, "batch 5"], bounds: Float[Array, "2 5"]) -> Likelihood:
        mixtures = Model(self.table, self.folding).mixtures(at)
        slopes = jax.vmap(plasma.spectra)(mixtures)
        at, expected = _normalised(self.folding(slopes[:, NORM]), data, at, bounds)
        scale = data.exposure * jnp.exp(at[:, NORM, None])
        pull = self.transposed(jnp.where(expected > LEAST_COUNTS, (data.counts - expected) / expected * scale, 0))
        score, bend = jax.vmap(plasma.weighted_derivatives)(mixtures, pull)

        binned = self.binned(slopes)
        seen, due = (block_sums(values, self.binned.outputs) for values in (data.counts, expected))
        cstat = _cstat(data.counts, expected)
        return Likelihood(at, cstat, score, _gram(binned, due), _gram(binned, seen) - bend, goodness(seen, due))


@jax.jit
def count_rates(model: Model, at: Float[Array, "batch 5"]) -> Float[Array, "batch channel"]:
    spectrum = jax.vmap(partial(plasma.spectra, orders=plasma.SLOPES[NORM:]))(model.mixtures(at))[:, 0]
    return jnp.maximum(model.folding(spectrum), 0) * jnp.exp(at[:, NORM, None])


def _normalised(rates: Array, data: Spectra, at: Array, bounds: Array) -> tuple[Array, Array]:
    """The point with the norm that matches the total counts, and the counts expected there."""
    total = jnp.maximum(jnp.sum(rates * data.exposure, axis=1), LEAST_RATE)
    log_norm = jnp.clip(jnp.log(data.counts.sum(axis=1) / total), *bounds[:, NORM])
    expected = jnp.maximum(rates * (data.exposure * jnp.exp(log_norm)[:, None]), LEAST_COUNTS)
    return at.at[:, NORM].set(log_norm), expected


def _per_rate(slopes: Float[Array, "batch 5 bin"]) -> Float[Array, "batch bin"]:
    return jnp.where(slopes[:, NORM] > 1e-14, 1 / slopes[:, NORM], 0)  # its square must fit in float32


def _gram(slopes: Float[Array, "batch 5 bin"], counts: Float[Array, "batch bin"]) -> Float[Array, "batch 5 5"]:
    """Products of the slopes of ln(model), summed over counts."""
    weighted = slopes * (counts * _per_rate(slopes) ** 2)[:, None]
    return jnp.einsum("bic,bjc->bij", weighted, slopes, precision="highest")


def _cstat(counts: Array, expected: Array) -> Float[Array, " batch"]:
    # Where m - d + d ln(d/m) would cancel in float32, at high counts, its series takes over.
    excess = (counts - expected) / (counts + expected)
    series = (counts - expected) * excess + 2 * counts * excess**3 * (1 / 3 + excess**2 / 5)
    direct = expected - counts + counts * jnp.log(jnp.maximum(counts, LEAST_COUNTS) / expected)
    return 2 * jnp.sum(jnp.where(jnp.abs(excess) < 0.05, series, direct), axis=1)
