"""Trains the network on spectra drawn afresh at every step."""

from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jaxtyping import Array, Bool, Float, PyTree

from xsurvey_kernels.spectra.baseline import Gridded
from xsurvey_kernels.spectra.mlp import Mlp, features
from xsurvey_kernels.spectra.parameters import NORM

PEAK_RATE = 2e-3

# Takes the number of the step; gives expected counts, and the coordinates that they were made from.
Examples = Callable[[int], tuple[Gridded, Float[Array, "batch 5"]]]


def poisson(key: Array, mean: Array) -> Array:
    """Exact below a mean of 6 and right to the third moment above: far quicker than `jax.random.poisson`."""
    uniform = jax.random.uniform(key, mean.shape, minval=1e-7, maxval=1 - 1e-7)
    small = jnp.minimum(mean, 6)
    term = below = jnp.exp(-small)
    few = jnp.zeros_like(mean)
    for count in range(1, 20):
        few = few + (uniform > below).astype(float)
        term = term * small / count
        below = below + term
    normal = jax.scipy.special.erfinv(2 * uniform - 1) * 2**0.5
    many = jnp.round(mean + jnp.sqrt(mean) * normal + (normal**2 - 1) / 6)
    return jnp.where(mean < 6, few, jnp.maximum(many, 0))


def loss(network: Mlp, spectra: Gridded, truth: Array, estimated: Bool[Array, "5"]) -> Array:
    """The mean absolute error, which spectra too faint to measure do not dominate."""
    return jnp.mean(jnp.abs(network(spectra) - truth) * jnp.where(estimated, 1 / network.spread[...], 0)[None])


def train(network: Mlp, examples: Examples, estimated: Bool[Array, "5"], steps: int, seed: int) -> Iterator[Array]:
    """Updates `network` in place, and yields the loss of each step."""
    spectra, truth = examples(0)
    targets = jnp.asarray(truth).at[:, NORM].add(-features(spectra)[1])
    network.centre[...] = targets.mean(axis=0)
    network.spread[...] = jnp.where(estimated, targets.std(axis=0) + 1e-9, 0)

    graph, weights, *scaling = nnx.split(network, nnx.Param, ...)
    schedule = optax.warmup_cosine_decay_schedule(0, PEAK_RATE, steps // 30 + 1, steps + 1, PEAK_RATE / 300)
    optimiser = optax.adamw(schedule, weight_decay=1e-2)

    @jax.jit
    def step(weights: PyTree, moments: PyTree, index: Array, expected: Gridded, truth: Array) -> tuple:
        noisy = expected._replace(counts=poisson(jax.random.fold_in(jax.random.key(seed), index), expected.counts))
        value, slopes = jax.value_and_grad(lambda w: loss(nnx.merge(graph, w, *scaling), noisy, truth, estimated))(
            weights
        )
        updates, moments = optimiser.update(slopes, moments, weights)
        return optax.apply_updates(weights, updates), moments, value

    moments = optimiser.init(weights)
    for index in range(steps):
        weights, moments, value = step(weights, moments, index, *examples(index))
        yield value
    nnx.update(network, weights)
