"""The multilayer perceptron that makes the first guess, and the parts that other networks share with it."""

from typing import NamedTuple

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from xsurvey_kernels.spectra.baseline import BLOCKS, Gridded, baseline, by_block
from xsurvey_kernels.spectra.models.parameters import NAMES, NORM

VELOCITY_FLOOR = 100.0  # of the coordinates that networks speak, whatever the instrument


class Scaling(nnx.Variable):
    """Fixed before training, and saved with the weights."""


class Estimate(NamedTuple):
    coords: Float[Array, "batch 5"]  # with `VELOCITY_FLOOR`
    error: Float[Array, "batch 5"]  # that 68% of estimates lie within; NaN from a network that cannot say
    shifts: Float[Array, "batch lag"] | None = None  # logits of the redshifts tried
    components: Float[Array, "batch 3"] | None = None  # logits of one, two and three temperatures


def mean_flux(spectra: Gridded) -> Float[Array, " batch"]:
    return (spectra.counts.sum(axis=1) + 0.5) / jnp.maximum(spectra.area.sum(axis=1), 1e-20)


def continuum(counts: Float[Array, "batch cell"], flat: Float[Array, "batch cell"]) -> list[Array]:
    """Each block's flux against a flat spectrum's, and how well that is measured."""
    return [jnp.log((by_block(counts) + 0.5) / (by_block(flat) + 0.5)) / 2, jnp.log1p(by_block(flat)) / 8]


def features(spectra: Gridded) -> Float[Array, "batch feature"]:
    """The lines' contrast in each cell, then the continuum. The instrument's area is divided out of both."""
    flat = spectra.area * mean_flux(spectra)[:, None]
    contrast = jnp.sqrt((spectra.counts + 1) / (baseline(spectra.counts, flat, 1.5 / BLOCKS) + 1)) - 1
    return jnp.concatenate([4 * contrast, *continuum(spectra.counts, flat)], axis=1)


class Residual(nnx.Module):
    def __init__(self, width: int, *, rngs: nnx.Rngs) -> None:
        self.norm = nnx.LayerNorm(width, rngs=rngs)
        self.linear = nnx.Linear(width, width, rngs=rngs)

    def __call__(self, hidden: Array) -> Array:
        return hidden + nnx.silu(self.linear(self.norm(hidden)))


class Regressor(nnx.Module):
    """Residual layers from features to coordinates. Weights of format 1 have no `errors`."""

    def __init__(self, inputs: int, width: int, depth: int, errors: bool, rngs: nnx.Rngs) -> None:
        self.first = nnx.Linear(inputs, width, rngs=rngs)
        self.layers = nnx.List([Residual(width, rngs=rngs) for _ in range(depth)])
        self.last = nnx.Linear(width, len(NAMES), kernel_init=nnx.initializers.zeros, rngs=rngs)
        self.errors = nnx.Linear(width, len(NAMES), kernel_init=nnx.initializers.zeros, rngs=rngs) if errors else None
        self.centre = Scaling(jnp.zeros(len(NAMES)))
        self.spread = Scaling(jnp.ones(len(NAMES)))

    def scale_to(self, spectra: Gridded, truth: Float[Array, "batch 5"], estimated: Bool[Array, "5"]) -> None:
        targets = truth.at[:, NORM].add(-jnp.log(mean_flux(spectra)))
        self.centre[...] = targets.mean(axis=0)
        self.spread[...] = jnp.where(estimated, targets.std(axis=0) + 1e-9, 0)

    def hidden(self, inputs: Float[Array, "batch feature"]) -> Float[Array, "batch width"]:
        hidden = nnx.silu(self.first(inputs))
        for layer in self.layers:
            hidden = layer(hidden)
        return hidden

    def estimate(self, hidden: Array, spectra: Gridded, centre: Array, spread: Array) -> Estimate:
        coords = (self.last(hidden) * spread + centre).at[:, NORM].add(jnp.log(mean_flux(spectra)))
        if self.errors is None:
            return Estimate(coords, jnp.full_like(coords, jnp.nan))
        return Estimate(coords, spread * jnp.exp(jnp.clip(self.errors(hidden), -12, 6)))


class Mlp(Regressor):
    def __init__(self, cells: int, width: int, depth: int, errors: bool = True, *, rngs: nnx.Rngs) -> None:
        super().__init__(cells + 2 * BLOCKS, width, depth, errors, rngs)

    def __call__(self, spectra: Gridded) -> Estimate:
        return self.estimate(self.hidden(features(spectra)), spectra, self.centre[...][None], self.spread[...][None])
