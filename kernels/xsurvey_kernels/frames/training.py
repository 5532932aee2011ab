"""The losses of the three networks, and the one loop that minimises any of them."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jaxtyping import Array, PyTree

from xsurvey_kernels.frames.cnn import WindowClassifier
from xsurvey_kernels.frames.context import ContextNetwork, Neighbours
from xsurvey_kernels.frames.unet import UNet

# Particle events count this much against X-rays in every loss, so that all the networks' odds share one scale.
TRAINING_ODDS = 0.2


def context_loss(network: ContextNetwork, key: Array, batch: tuple[Neighbours, Array, Array, Array]) -> Array:
    near, owner, is_particle, weight = batch
    logit = network.log_ratio(network.evidence(near, owner, len(weight))) + jnp.log(TRAINING_ODDS)
    return jnp.average(optax.sigmoid_binary_cross_entropy(logit, is_particle), weights=weight)


def window_loss(network: WindowClassifier, key: Array, batch: tuple[Array, Array, Array, Array]) -> Array:
    images, binning, label, weight = batch
    losses = optax.softmax_cross_entropy_with_integer_labels(network(images, binning, key), label)
    return jnp.mean(losses * weight)


def pixel_loss(network: UNet, key: Array, batch: tuple[Array, Array, Array]) -> Array:
    images, labels, weights = batch
    losses = optax.softmax_cross_entropy_with_integer_labels(network(images), labels)
    return jnp.sum(losses * weights) / len(images)


def train(
    network: nnx.Module, loss: Callable[..., Array], batches: Iterator[Any], steps: int, peak_rate: float, seed: int
) -> Iterator[float]:
    """Yields the loss of each step, and at the end updates `network`."""
    graph, weights = nnx.split(network)
    schedule = optax.warmup_cosine_decay_schedule(0, peak_rate, steps // 30 + 1, steps + 2, peak_rate / 100)
    optimiser = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(schedule, weight_decay=0.03))

    @jax.jit
    def step(weights: PyTree, moments: PyTree, index: Array, batch: PyTree) -> tuple:
        key = jax.random.fold_in(jax.random.key(seed), index)
        value, slopes = jax.value_and_grad(lambda trial: loss(nnx.merge(graph, trial), key, batch))(weights)
        updates, moments = optimiser.update(slopes, moments, weights)
        return optax.apply_updates(weights, updates), moments, value

    moments = optimiser.init(weights)
    for index in range(steps):
        weights, moments, value = step(weights, moments, index, next(batches))
        yield float(value)
    nnx.update(network, weights)
