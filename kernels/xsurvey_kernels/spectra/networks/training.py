"""Trains a network on spectra that are simulated afresh, on the device, at every step."""

from typing import Protocol

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax import lax
from jaxtyping import Array, Bool, Float, PyTree

from xsurvey_kernels.spectra.networks.cnn import Cnn
from xsurvey_kernels.spectra.networks.mlp import Mlp
from xsurvey_kernels.spectra.networks.simulation import Examples, ExampleSampler

ADAM_RATE, MUON_RATE, DECAY = 2e-3, 1e-2, 1e-2
COVERAGE = 0.6827
CLASS_WEIGHT = 8.0


class Training(Protocol):
    """All that changes is in `state`, so a run that takes up a saved state ends as an unbroken one would."""

    state: PyTree

    def advance(self, start: int, stop: int) -> float:
        """Takes these steps, and returns the last one's loss."""

    def network(self) -> nnx.Module: ...


def loss(network: Mlp | Cnn, examples: Examples) -> Float[Array, ""]:
    estimate, spread = network(examples.spectra), network.spread[...][None]
    estimated = spread > 0
    miss, error = jnp.where(estimated, estimate.coords - examples.truth, 0), jnp.where(estimated, estimate.error, 1)
    # Misses count in units of the error that the network expects, so bright spectra are held to their
    # precision. The weight gives half of that back, in the logarithm, to the faint ones.
    sigma = lax.stop_gradient(error)
    weight = jnp.sqrt(20 * jnp.minimum(sigma / jnp.where(estimated, spread, 1), 1))
    accuracy = weight * (jnp.sqrt(1 + (miss / sigma) ** 2) - 1)
    # Least where the error is the 68th percentile of the misses, whatever their distribution.
    excess = jnp.log(lax.stop_gradient(jnp.abs(miss)) / error + 1e-6)
    honesty = jnp.maximum(COVERAGE * excess, (COVERAGE - 1) * excess)
    total = jnp.where(estimated, accuracy + honesty, 0).sum(axis=1)
    if isinstance(network, Cnn) and estimate.shifts is not None:
        distance = jnp.arange(estimate.shifts.shape[1], dtype=float)[None] - network.lag_of(examples.truth)[:, None]
        total += optax.softmax_cross_entropy(estimate.shifts, jnp.maximum(1 - jnp.abs(distance), 0))
    if estimate.components is not None and examples.components is not None:
        labels = examples.components - 1
        total += CLASS_WEIGHT * optax.softmax_cross_entropy_with_integer_labels(estimate.components, labels)
    return total.mean()


def _optimiser(steps: int) -> optax.GradientTransformation:
    """Muon for the hidden layers' matrices and Adam for the rest, with a short rise and a long fall in rate."""

    def rate(peak: float) -> optax.Schedule:
        rising = steps // 30 + 1
        return optax.join_schedules(
            [optax.linear_schedule(0, peak, rising), optax.linear_schedule(peak, 0, steps + 1 - rising)], [rising]
        )

    def kinds(weights: PyTree) -> PyTree:
        return jax.tree.map(lambda array: "hidden" if array.ndim == 2 and min(array.shape) >= 32 else "rest", weights)

    hidden = optax.contrib.muon(rate(MUON_RATE), weight_decay=DECAY)
    rest = optax.adamw(rate(ADAM_RATE), b2=0.99, weight_decay=DECAY)
    return optax.chain(optax.clip_by_global_norm(10), optax.multi_transform({"hidden": hidden, "rest": rest}, kinds))


class Streaming:
    """A `Training` in which no spectrum is seen twice."""

    def __init__(
        self, network: Mlp | Cnn, source: ExampleSampler, estimated: Bool[Array, "5"], steps: int, seed: int
    ) -> None:
        key, optimiser = jax.random.key(seed), _optimiser(steps)
        first = jax.jit(lambda source: source(jax.random.fold_in(key, steps)))(source)
        network.scale_to(first.spectra, first.truth, estimated)
        self._graph, weights, *self._scaling = nnx.split(network, nnx.Param, ...)
        self._source, self.state = source, (weights, jax.jit(optimiser.init)(weights))

        def step(source: ExampleSampler, index: Array, weights: PyTree, moments: PyTree) -> tuple[PyTree, Array]:
            examples = source(jax.random.fold_in(key, index))
            value, slopes = jax.value_and_grad(lambda weights: loss(self._merged(weights), examples))(weights)
            updates, moments = optimiser.update(slopes, moments, weights)
            return (optax.apply_updates(weights, updates), moments), value

        @jax.jit
        def advance(source: ExampleSampler, state: PyTree, start: int, stop: int) -> tuple[PyTree, Array]:
            return lax.fori_loop(start, stop, lambda index, last: step(source, index, *last[0]), (state, 0.0))

        self._advance = advance

    def _merged(self, weights: PyTree) -> Mlp | Cnn:
        return nnx.merge(self._graph, weights, *self._scaling)

    def advance(self, start: int, stop: int) -> float:
        self.state, value = self._advance(self._source, self.state, start, stop)
        return float(value)

    def network(self) -> Mlp | Cnn:
        return self._merged(self.state[0])
