"""A background under the source: a known template, or one measured with Poisson noise of its own.

A measured background has one unknown level for each group of channels, which is fitted to both spectra
at every step. With one channel a group that is XSPEC's W-statistic; groups of tens of counts remove its bias.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

NEWTON_STEPS = 2
TINY = 1e-12


class Background(NamedTuple):
    # Counts: those of a template; or those measured, averaged over each group.
    level: Float[Array, "spectrum channel"]
    # These are None for a template.
    scale: Float[Array, "spectrum channel"] | None = None  # counts under the source for each one measured
    group: Int[Array, "spectrum channel"] | None = None  # rising, and below the number of channels
    width: Float[Array, "spectrum channel"] | None = None  # channels in each, where these are bins

    @property
    def expected(self) -> Float[Array, "spectrum channel"]:
        return self.level if self.scale is None else self.level * self.scale


def group_sums(group: Int[Array, "batch n"], values: Float[Array, "batch n *rest"]) -> Float[Array, "batch n *rest"]:
    return jax.vmap(lambda ids, rows: jax.ops.segment_sum(rows, ids, len(ids), indices_are_sorted=True))(group, values)


def regrouped(group: Array | None, channels: Array) -> Array | None:
    """Group numbers for bins that each follow one of the channels."""
    if group is None:
        return None
    picked = group[:, channels]
    return jnp.cumsum(jnp.diff(picked, axis=1, prepend=picked[:, :1]) > 0, axis=1)


def best_level(background: Background, counts: Array, source: Array) -> Float[Array, "batch channel"]:
    """The true level behind `background.level` that both spectra make most likely."""
    measured, scale, group, width = background
    assert scale is not None and group is not None
    width = jnp.ones_like(measured) if width is None else width

    def totals(*values: Array) -> list[Array]:
        return [group_sums(group, each) for each in values]

    # The W-statistic's root, which is exact where the source is flat across a group.
    on, off, source_counts, on_exposure, exposure = totals(counts, measured, source, scale * width, (scale + 1) * width)
    product, linear = on_exposure * exposure, on_exposure * (on + off) - exposure * source_counts
    constant = off * source_counts
    root = jnp.sqrt(linear**2 + 4 * product * constant)
    level = jnp.where(linear > 0, (linear + root) / (2 * product + TINY), 2 * constant / (root - linear + TINY))
    level = jnp.where(source_counts > TINY, level, (on + off) / (exposure + TINY)) + TINY
    for _ in range(NEWTON_STEPS):
        background_counts = jnp.take_along_axis(level, group, axis=1) * scale * width
        share = background_counts / (source + background_counts + TINY)
        claimed, curvature = totals(counts * share, counts * share**2)
        level *= jnp.clip(1 + (off + claimed - level * exposure) / (off + curvature + TINY**2), 0.2, 5)
    return jnp.take_along_axis(level, group, axis=1) * width + TINY


def lost_curvature(
    group: Int[Array, "batch bin"], coupling: Float[Array, "batch row bin"], along_levels: Float[Array, "batch bin"]
) -> Float[Array, "batch row row"]:
    """What the unknown levels take from the curvature, given its terms across and along their logarithms."""
    coupling, along_levels = group_sums(group, coupling.swapaxes(1, 2)), group_sums(group, along_levels) + TINY
    return jnp.einsum("bgi,bgj->bij", coupling / along_levels[..., None], coupling, precision="highest")
