"""A banded matrix held as dense tiles, so that applying it is a few batched matrix products."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int


class Tiles(NamedTuple):
    """Consecutive blocks of outputs, each fed by one window of the inputs."""

    starts: Int[Array, " tile"]
    weights: Float[Array, "tile window output"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Banded:
    groups: tuple[Tiles, ...]
    inputs: int = field(metadata={"static": True})
    outputs: int = field(metadata={"static": True})

    def __call__(self, values: Float[Array, "*batch input"]) -> Float[Array, "*batch output"]:
        rows = values.reshape(-1, self.inputs)
        folded = jnp.concatenate([_apply(tiles, rows) for tiles in self.groups])
        # Without the barrier XLA repeats this transposition, slowly, inside everything that uses it.
        in_order = lax.optimization_barrier(folded.swapaxes(0, 1))
        return in_order.reshape(*values.shape[:-1], -1)[..., : self.outputs]


def _apply(tiles: Tiles, rows: Float[Array, "row input"]) -> Float[Array, "tile row output"]:
    width = tiles.weights.shape[1]
    windows = jax.vmap(lambda start: lax.dynamic_slice_in_dim(rows, start, width, axis=1))(tiles.starts)
    return jnp.matmul(windows, tiles.weights, precision="highest")
