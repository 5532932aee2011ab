"""OGIP table models: spectra interpolated between the nodes of each parameter, and then shifted in ln E."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from xsurvey_kernels.spectra.models.sharpening import filtered, sharpened
from xsurvey_kernels.spectra.models.shifting import RestFrame
from xsurvey_kernels.spectra.models.splines import CUBIC, QUINTIC

SPLINE_ORDERS = len(QUINTIC) + len(CUBIC)  # of the shift and of the folding


class Spectra(NamedTuple):
    """Each grid point has an interpolated spectrum, and then one for each additional parameter."""

    rows: Float[Array, "*node column bin"]
    nodes: tuple[Float[Array, " node"], ...]  # of each interpolated parameter, in its coordinate
    frame: RestFrame
    # A `Banded` matrix from the rows' bins to smoothed rest cells; None if they are in sharpened rest cells already.
    to_cells: Any


def spectrum(table: Spectra, coords: Sequence[Array], additional: Sequence[Array], shift: Array) -> Array:
    corner, weights = [], jnp.ones(1)
    for nodes, coordinate in zip(table.nodes, coords, strict=True):
        node = jnp.searchsorted(nodes[1:-1], coordinate, "right", method="compare_all")
        corner.append(node)
        if len(nodes) > 1:
            below, above = lax.dynamic_slice(nodes, (node,), (2,))
            weights = jnp.outer(weights, jnp.array([above - coordinate, coordinate - below]) / (above - below)).ravel()
    weights = jnp.outer(weights, jnp.array([1.0, *additional])).ravel()

    def mixed(first: Any, bins: int) -> Array:
        sizes = (*(min(len(nodes), 2) for nodes in table.nodes), 1 + len(additional), bins)
        rows = lax.dynamic_slice(table.rows, (*corner, 0, first), sizes)
        return jnp.matmul(weights, rows.reshape(-1, bins), precision="highest")

    if table.to_cells is None:
        first, taps = table.frame.locate(shift)
        return filtered(mixed(first, table.frame.window), taps)
    return table.frame.shifted(sharpened(table.to_cells(mixed(0, table.rows.shape[-1])), SPLINE_ORDERS), shift)
