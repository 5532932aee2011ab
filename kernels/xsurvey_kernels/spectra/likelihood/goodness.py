"""A goodness of fit that holds at any number of counts."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from xsurvey_kernels.spectra.likelihood.folding import block_sums


def goodness(counts: Float[Array, "batch n"], expected: Float[Array, "batch n"]) -> Float[Array, " batch"]:
    """The scatter beyond Poisson noise in Gaussian sigmas: the worse of a test of lines and one of shape."""
    counts, expected = (block_sums(values, min(values.shape[1], 1024)) for values in (counts, expected))
    return jnp.maximum(_excess(counts, expected), _excess(block_sums(counts, 32), block_sums(expected, 32)))


def _excess(counts: Float[Array, "batch n"], expected: Float[Array, "batch n"]) -> Float[Array, " batch"]:
    # (d - m)^2 - d has mean 0 and variance 2 m^2 at any count level, unlike the terms of cstat.
    excess = jnp.sum(((counts - expected) ** 2 - counts) / (expected + 1), axis=1)
    freedom = jnp.sum((expected / (expected + 1)) ** 2, axis=1) + 2
    variance = 2 / (9 * freedom)
    return (jnp.cbrt(1 + excess / freedom) - 1 + variance) / jnp.sqrt(variance)  # Wilson-Hilferty
