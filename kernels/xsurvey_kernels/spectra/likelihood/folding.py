"""A nearly banded matrix held as dense tiles, so that applying it is a few batched matrix products."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int


class Tiles(NamedTuple):
    """Consecutive blocks of outputs, each fed by a few equal windows of the inputs."""

    starts: Int[Array, "tile window"]
    weights: Float[Array, "tile joined_windows output"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Banded:
    groups: tuple[Tiles, ...]
    # What lies outside the windows, if anything, is smooth, and acts on the inputs' `block_sums`.
    tail: Float[Array, "block output"] | None
    inputs: int = field(metadata={"static": True})
    outputs: int = field(metadata={"static": True})

    def __call__(self, values: Float[Array, "*batch input"]) -> Float[Array, "*batch output"]:
        rows = values.reshape(-1, self.inputs)
        folded = jnp.concatenate([_apply(tiles, rows) for tiles in self.groups])
        # Without the barrier XLA repeats this transposition, slowly, inside everything that uses it.
        result = lax.optimization_barrier(folded.swapaxes(0, 1)).reshape(len(rows), -1)[:, : self.outputs]
        if self.tail is not None:
            result += jnp.matmul(block_sums(rows, len(self.tail)), self.tail, precision="highest")
        return result.reshape(*values.shape[:-1], -1)


def _apply(tiles: Tiles, rows: Float[Array, "row input"]) -> Float[Array, "tile row output"]:
    count, joined, _ = tiles.weights.shape

    def window(start: Array) -> Array:
        return lax.dynamic_slice_in_dim(rows, start, joined // tiles.starts.shape[1], axis=1)

    windows = jax.vmap(jax.vmap(window, out_axes=1))(tiles.starts).reshape(count, len(rows), joined)
    return jnp.matmul(windows, tiles.weights, precision="highest")


def block_sums(values: Float[Array, "batch n"], blocks: int) -> Float[Array, "batch block"]:
    """Sums over equal runs of neighbours, as short as will do; the last may be empty."""
    size = -(-values.shape[1] // blocks)
    padded = jnp.pad(values, ((0, 0), (0, size * blocks - values.shape[1])))
    if size <= 8:  # XLA's reductions are slow along so short an axis
        return sum(padded[:, offset::size] for offset in range(size))  # type: ignore[return-value]
    return padded.reshape(len(values), -1, size).sum(axis=2)
