"""Spectra on a grid in ln E, and the smooth level against which their lines stand out."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

BLOCKS = 64  # grids hold a whole number of cells per block


class Gridded(NamedTuple):
    counts: Float[Array, "batch cell"]
    area: Float[Array, "batch cell"]  # the counts that one photon/cm^2/s per unit ln E would give


def by_block(values: Float[Array, "batch cell"]) -> Float[Array, "batch block"]:
    return values.reshape(len(values), BLOCKS, -1).sum(axis=2)


def baseline(counts: Float[Array, "batch cell"], shape: Float[Array, "batch cell"], sigma: Array | float) -> Array:
    """`shape`, bent to follow `counts` on scales longer than `sigma`, a fraction of the grid's length."""
    centres, edges = (jnp.arange(BLOCKS, dtype=float) + 0.5) / BLOCKS, jnp.linspace(0, 1, BLOCKS + 1)
    kernel = jnp.exp(-0.5 * ((centres[:, None] - edges[None]) / sigma) ** 2)
    ratio = (by_block(counts) @ kernel) / jnp.maximum(by_block(shape) @ kernel, 1e-30)
    size = counts.shape[1] // BLOCKS
    along = (jnp.arange(size, dtype=float)[None, None] + 0.5) / size
    return shape * (ratio[:, :-1, None] * (1 - along) + ratio[:, 1:, None] * along).reshape(counts.shape)
