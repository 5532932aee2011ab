"""The network that makes the first guess, after Ichinohe et al. 2018."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from xsurvey_kernels.spectra.baseline import BLOCKS, Gridded, baseline, by_block
from xsurvey_kernels.spectra.parameters import NAMES, NORM

VELOCITY_FLOOR = 100.0  # of the coordinates that networks speak, whatever the instrument


class Scaling(nnx.Variable):
    """Fixed before training, and saved with the weights."""


def features(spectra: Gridded) -> tuple[Float[Array, "batch feature"], Float[Array, " batch"]]:
    """Inputs from which the instrument's area is divided out, and the log of the mean flux.

    They are the lines' contrast in each cell, then each block's flux, then how well that is measured.
    """
    flux = (spectra.counts.sum(axis=1) + 0.5) / jnp.maximum(spectra.area.sum(axis=1), 1e-20)
    flat = spectra.area * flux[:, None]
    contrast = jnp.sqrt((spectra.counts + 1) / (baseline(spectra.counts, flat, 1.5 / BLOCKS) + 1)) - 1
    shape = jnp.log((by_block(spectra.counts) + 0.5) / (by_block(flat) + 0.5))
    depth = jnp.log1p(by_block(flat))
    return jnp.concatenate([4 * contrast, shape / 2, depth / 8], axis=1), jnp.log(flux)


class Residual(nnx.Module):
    def __init__(self, width: int, *, rngs: nnx.Rngs) -> None:
        self.norm = nnx.LayerNorm(width, rngs=rngs)
        self.linear = nnx.Linear(width, width, rngs=rngs)

    def __call__(self, hidden: Array) -> Array:
        return hidden + nnx.silu(self.linear(self.norm(hidden)))


class Mlp(nnx.Module):
    def __init__(self, cells: int, width: int, depth: int, *, rngs: nnx.Rngs) -> None:
        self.first = nnx.Linear(cells + 2 * BLOCKS, width, rngs=rngs)
        self.layers = nnx.List([Residual(width, rngs=rngs) for _ in range(depth)])
        self.last = nnx.Linear(width, len(NAMES), kernel_init=nnx.initializers.zeros, rngs=rngs)
        self.centre = Scaling(jnp.zeros(len(NAMES)))
        self.spread = Scaling(jnp.ones(len(NAMES)))

    def __call__(self, spectra: Gridded) -> Float[Array, "batch 5"]:
        """Coordinates, with `VELOCITY_FLOOR`."""
        inputs, log_flux = features(spectra)
        hidden = nnx.silu(self.first(inputs))
        for layer in self.layers:
            hidden = layer(hidden)
        scaled = self.last(hidden) * self.spread[...][None] + self.centre[...][None]
        return scaled.at[:, NORM].add(log_flux)
