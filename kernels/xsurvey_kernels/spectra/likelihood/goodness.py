"""A goodness of fit that holds at any number of counts."""

import math

import jax.numpy as jnp
from jaxtyping import Array, Float

from xsurvey_kernels.spectra.likelihood.folding import block_sums

LINE_BINS, SHAPE_BINS = 1024, 32

Counts = Float[Array, "batch n"]


def goodness(counts: Counts, expected: Counts) -> Float[Array, " batch"]:
    """The scatter beyond Poisson noise in Gaussian sigmas: the worse of a test of lines and one of shape."""
    return jnp.maximum(*(_excess(*binned, systematic=0) for binned in _binnings(counts, expected)))


def goodness_within(counts: Counts, expected: Counts, systematic: Array | float) -> Float[Array, " batch"]:
    """As `goodness`, and never worse, with a share of the model added in quadrature to the noise of each bin.

    The many bins that do better than that share would hide one that does far worse, so the worst is tested alone.
    """
    lines, shape = _binnings(counts, expected)
    scatter = jnp.maximum(_excess(*lines, systematic=systematic), _excess(*shape, systematic=systematic))
    return jnp.minimum(goodness(counts, expected), jnp.maximum(scatter, _worst_bin(*lines, systematic=systematic)))


def _binnings(counts: Counts, expected: Counts) -> tuple[tuple[Counts, Counts], tuple[Counts, Counts]]:
    counts, expected = (block_sums(values, min(values.shape[1], LINE_BINS)) for values in (counts, expected))
    return (counts, expected), (block_sums(counts, SHAPE_BINS), block_sums(expected, SHAPE_BINS))


def _excess(counts: Counts, expected: Counts, *, systematic: Array | float) -> Float[Array, " batch"]:
    # (d - m)^2 - d has mean 0 and variance 2 m^2 at any count level, unlike the terms of cstat.
    allowed = (systematic * expected) ** 2
    noise = expected + allowed
    excess = jnp.sum(((counts - expected) ** 2 - counts - allowed) / (noise + 1), axis=1)
    freedom = jnp.sum((noise / (noise + 1)) ** 2, axis=1) + 2
    variance = 2 / (9 * freedom)
    return (jnp.cbrt(1 + excess / freedom) - 1 + variance) / jnp.sqrt(variance)  # Wilson-Hilferty


def _worst_bin(counts: Counts, expected: Counts, *, systematic: Array | float) -> Float[Array, " batch"]:
    """In sigmas, less what the worst of so many bins has by chance."""
    noise = (counts + expected) / 2 + 1 + (systematic * expected) ** 2
    worst = jnp.max((counts - expected) ** 2 / noise, axis=1) - 2 * math.log(counts.shape[1])
    return jnp.sign(worst) * jnp.sqrt(jnp.abs(worst))
