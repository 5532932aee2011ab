"""Thermal continua, in photons per unit ln E, at the cost of one exponential a cell."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

KNOT_SPACING = 16  # cells between the points at which a smooth curve is looked up
SERIES_BELOW = 0.05  # in E / kT, where 1 - exp(-E / kT) loses precision

Cells = Any  # with each cell's `energy` and `log_energy`, and their `step` in ln E


def planck(cells: Cells, kt: Array) -> Float[Array, " cell"]:
    """x^3 / (exp(x) - 1) at x = E / kT."""
    x = cells.energy * (1 / kt)
    wien = jnp.exp(-x)
    return x**3 * wien / jnp.where(x < SERIES_BELOW, x * (1 - x / 2 * (1 - x / 3)), 1 - wien)


def cut_off_curve(cells: Cells, kt: Array, log_ratio: Array, curve: Array) -> Float[Array, " cell"]:
    """exp(curve - E / kT), for a curve at even steps of ln(E / kT). Beyond its ends it goes on straight."""
    size = len(cells.energy)
    knots = cells.log_energy[0] + cells.step * np.arange(0, size + KNOT_SPACING, KNOT_SPACING, dtype=np.float32)
    position = (knots - jnp.log(kt) - log_ratio[0]) * ((len(curve) - 1) / (log_ratio[-1] - log_ratio[0]))
    below, curve = jnp.clip(jnp.floor(position), 0, len(curve) - 2).astype(int), jnp.asarray(curve)
    at_knots = curve[below] + (position - below) * (curve[below + 1] - curve[below])
    # As a matrix product, or XLA would look the knots up again for every cell.
    ramps = np.vander(np.arange(KNOT_SPACING) / KNOT_SPACING, 2).T.astype(np.float32)
    pieces = jnp.stack([jnp.diff(at_knots), at_knots[:-1]], axis=1)
    in_cells = jnp.matmul(pieces, ramps, precision="highest").ravel()[:size]
    return jnp.exp(in_cells - cells.energy * (1 / kt))


def curve_at(kt: Array, log_kt: Float[Array, " kT"], curves: Float[Array, "kT point"]) -> Float[Array, " point"]:
    node = jnp.searchsorted(log_kt[1:-1], jnp.log(kt), "right", method="compare_all")
    log_kt, curves = jnp.asarray(log_kt), jnp.asarray(curves)
    fraction = (jnp.log(kt) - log_kt[node]) / (log_kt[node + 1] - log_kt[node])
    return curves[node] + fraction * (curves[node + 1] - curves[node])
