"""How much likelier an event is to be a particle's, given everything else in its frame.

Particles arrive independently, so the chance of a secondary at some spot is a constant (for those that come
alone) plus one term for each thing in the frame that could be its sibling. The network has that form, which
is why it carries over to other rates. Nothing about the event itself goes in but where it lies.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

FEATURES, WIDTH, MESSAGE = 16, 48, 12

Column = Float[Any, " pair"]  # NumPy or JAX


class Neighbours(NamedTuple):
    """Connected groups of pixels, each as one event sees it. Lengths are in pixels, energies in keV."""

    along: Column  # the event's offset from the centroid, along the group's long axis
    across: Column
    length: Column
    width: Column
    skew: Column  # how far along the axis the energy lies from the middle of the pixels
    size: Column
    energy: Column
    peak: Column
    on_border: Column
    isolation: Column  # distance to the nearest other track
    weight: Column  # the chance that a particle made it, from how often such things are seen there
    track_rate: Column  # these two are of the whole observation
    closeness: Column


def features(near: Neighbours) -> Float[Array, "pair feature"]:
    """The same under rotations and reflections."""
    distance = jnp.hypot(near.along, near.across) + 1e-3
    to_end = jnp.hypot(jnp.maximum(jnp.abs(near.along) - near.length / 2, 0), near.across)
    elongation = jnp.tanh((near.length - near.width) / 3)
    cosine = near.along / distance
    columns = [
        jnp.log(to_end + 2) - 4,
        jnp.minimum(distance, 1500) / 200 - 1,
        # A track points back at the wall it came through, farther away the more it slants.
        jnp.log((distance + 2) / (near.length + 1)) - 3,
        elongation * (2 * cosine**2 - 1),
        elongation * (jnp.log(jnp.abs(near.across) / distance + 0.03) + 0.6),
        jnp.tanh(near.skew) * cosine,
        jnp.log1p(near.length) - 1,
        jnp.log1p(near.width) * 2 - 1,
        jnp.log(near.size) - 1,
        jnp.log(near.energy + 1) / 2 - 2,
        jnp.log(near.peak + 1) / 2 - 2,
        jnp.log((near.energy + 10) / jnp.hypot(near.length, 3.5)) - 3.5,
        near.on_border,
        jnp.log(near.isolation + 2) / 2 - 3,
        jnp.clip(jnp.log(near.track_rate), -1, 1) / 2,
        near.closeness * 2 - 1,
    ]
    return jnp.stack(columns, axis=1)


class ContextNetwork(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.first = nnx.Linear(FEATURES, WIDTH, rngs=rngs)
        self.tell = nnx.Linear(WIDTH, MESSAGE, rngs=rngs)
        self.second = nnx.Linear(WIDTH + MESSAGE, WIDTH, rngs=rngs)
        self.last = nnx.Linear(WIDTH, 1, kernel_init=nnx.initializers.zeros, rngs=rngs)
        self.alone = nnx.Param(jnp.full((), -0.4))

    def evidence(self, near: Neighbours, owner: Int[Array, " pair"], events: int) -> Float[Array, " event"]:
        """The sum over each event's neighbours. `owner` numbers each pair's event, and rises."""

        def total(values: Array) -> Array:
            return jax.ops.segment_sum(values, owner, events, indices_are_sorted=True)

        inputs, weight = features(near), near.weight / near.track_rate
        hidden = jax.nn.silu(self.first(inputs))
        # Each neighbour tells the event's others of itself: two tracks of one shower say more than two apart.
        messages = jax.nn.softplus(self.tell(hidden) - 2) * weight[:, None]
        hidden = jnp.concatenate([hidden, jnp.log1p(jnp.maximum(total(messages)[owner] - messages, 0))], axis=1)
        falloff = -inputs[:, 0] - 1
        strength = self.last(jax.nn.silu(self.second(hidden)))[:, 0] + falloff
        return total(weight * jnp.exp(jnp.minimum(strength, 12)))

    def log_ratio(self, evidence: Float[Array, " event"]) -> Float[Array, " event"]:
        """Of the likelihoods of particle and X-ray, from the sum over an event's neighbours."""
        return jnp.log(jnp.exp(self.alone[...]) + evidence)
