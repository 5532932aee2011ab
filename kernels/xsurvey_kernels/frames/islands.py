"""Event reconstruction on sparse pixels: local maxima, their islands and the conventional filter."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from xsurvey_kernels.frames.grading import CENTRE, classify


class Cuts(NamedTuple):
    """In keV."""

    event: float
    mip: float
    lowest: float
    highest: float


class Islands(NamedTuple):
    """For every pixel, the event that it would be the centre of."""

    is_peak: Bool[Array, " pixel"]
    members: Int[Array, "pixel 9"]  # positions in the pixel list, or -1
    energy: Float[Array, " pixel"]
    grade: Int[Array, " pixel"]
    pattern: Int[Array, " pixel"]
    valid: Bool[Array, " pixel"]


def _first_from(keys: Int[Array, " pixel"], offset: Int[Array, ""]) -> Int[Array, " pixel"]:
    """`searchsorted(keys, keys + offset)`. Few pixels are lit within a row's length, so only those are searched."""
    own = jnp.arange(len(keys), dtype=keys.dtype)

    def is_too_short(span: Array) -> Array:
        return jnp.any((own + span < len(keys)) & (jnp.roll(keys, -span) - keys <= jnp.abs(offset)))

    def halve(state: tuple[Array, Array]) -> tuple[Array, Array]:
        position, step = state
        is_below = (position + step <= 0) | (keys.at[position + step - 1].get(mode="clip") < keys + offset)
        return jnp.where(is_below, position + step, position), step // 2

    span = lax.while_loop(is_too_short, lambda span: 2 * span, jnp.ones((), keys.dtype))
    first = jnp.where(offset < 0, own - span + 1, own + 1)
    return lax.while_loop(lambda state: state[1] > 0, halve, (first, span // 2))[0].clip(0, len(keys))


def _members(keys: Int[Array, " pixel"], stride: Int[Array, ""]) -> Int[Array, "pixel 9"]:
    def three_from(first: Array, position: Array) -> list[Array]:
        found = []
        for step in range(3):
            present = keys.at[position].get(mode="clip") == first + step
            found.append(jnp.where(present, position, -1))
            position = position + present.astype(position.dtype)
        return found

    own = jnp.arange(len(keys), dtype=keys.dtype)
    below, above = (three_from(keys + offset, _first_from(keys, offset)) for offset in (-stride - 1, stride - 1))
    left, right = (jnp.where(jnp.roll(keys, -step) == keys + step, own + step, -1) for step in (-1, 1))
    return jnp.stack([*below, left, own, right, *above], axis=1)


@jax.jit
def reconstruct(
    keys: Int[Array, " pixel"],
    stride: Int[Array, ""],
    energy: Float[Array, " pixel"],
    on_border: Bool[Array, " pixel"],
    cuts: Cuts,
) -> Islands:
    """`keys` ascend, and differ by 1 along x and by `stride` along y. All pixels exceed the split threshold."""
    members = _members(keys, stride)
    islands = jnp.where(members >= 0, energy[members], 0)
    # Of equal neighbours, the first in row order is the maximum.
    beats_earlier, beats_later = energy > islands[:, :CENTRE].max(axis=1), energy >= islands[:, CENTRE:].max(axis=1)
    total = islands.sum(axis=1)
    grade, pattern = classify(islands)
    pattern = jnp.where(on_border, -1, pattern)
    valid = (pattern >= 0) & (total >= cuts.lowest) & (total <= cuts.highest) & (energy <= cuts.mip)
    return Islands(beats_earlier & beats_later & (energy > cuts.event), members, total, grade, pattern, valid)
