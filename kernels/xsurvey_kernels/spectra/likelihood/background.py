"""A background under the source: a known template, or one measured with Poisson noise of its own.

A measured background has one unknown level for each group of channels, which is fitted to both spectra
at every step. With one channel a group that is XSPEC's W-statistic; groups of tens of counts remove its bias.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

NEWTON_STEPS = 2
TINY = 1e-12


class Background(NamedTuple):
    # Counts: those of a template; or those measured, averaged over each group.
    level: Float[Array, "spectrum channel"]
    # These have the same shape, and are None for a template.
    scale: Any = None  # counts under the source for each one measured
    group: Any = None  # rising, and below the number of channels
    width: Any = None  # channels in each, where these are bins

    @property
    def expected(self) -> Float[Array, "spectrum channel"]:
        return self.level if self.scale is None else self.level * self.scale


def group_sums(group: Int[Array, "batch n"], values: Float[Array, "batch n *rest"]) -> Float[Array, "batch n *rest"]:
    return jax.vmap(lambda ids, rows: jax.ops.segment_sum(rows, ids, len(ids), indices_are_sorted=True))(group, values)


def best_level(background: Background, counts: Array, source: Array) -> Float[Array, "batch channel"]:
    """The true level behind `background.level` that both spectra make most likely."""
    measured, scale, group, width = background
    width = jnp.ones_like(measured) if width is None else width

    def totals(*values: Array) -> list[Array]:
        return [group_sums(group, each) for each in values]

    # Exact where the source is flat across a group.
    seen, due, found, under, reach = totals(counts, source, measured, scale * width, (scale + 1) * width)
    product, linear = under * reach, under * (seen + found) - reach * due
    root = jnp.sqrt(linear**2 + 4 * product * found * due)
    level = jnp.where(linear > 0, (linear + root) / (2 * product + TINY), 2 * found * due / (root - linear + TINY))
    level = jnp.where(due > TINY, level, (seen + found) / (reach + TINY)) + TINY
    for _ in range(NEWTON_STEPS):
        mine = jnp.take_along_axis(level, group, axis=1) * scale * width
        share = mine / (source + mine + TINY)
        claimed, firm = totals(counts * share, counts * share**2)
        level *= jnp.clip(1 + (found + claimed - level * reach) / (found + firm + TINY**2), 0.2, 5)
    return jnp.take_along_axis(level, group, axis=1) * width + TINY


def lost_curvature(
    group: Int[Array, "batch bin"], coupling: Float[Array, "batch row bin"], firmness: Float[Array, "batch bin"]
) -> Float[Array, "batch row row"]:
    """What the unknown levels take from the curvature, given its terms across and along their logarithms."""
    coupling, firmness = group_sums(group, coupling.swapaxes(1, 2)), group_sums(group, firmness) + TINY
    return jnp.einsum("bgi,bgj->bij", coupling / firmness[..., None], coupling, precision="highest")
