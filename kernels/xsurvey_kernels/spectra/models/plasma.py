"""APEC emission and its derivatives on a grid uniform in ln E.

On that grid a redshift is a shift. Emission is linear in abundance and, as in XSPEC, in kT between
nodes, and it is smooth in the line width. So a spectrum is a weighted sum of a few table rows, shifted.
A plasma's coordinates are those of `NAMES`, and then any elements and lines that the table keeps apart.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from xsurvey_kernels.spectra.models.parameters import ABUNDANCE, KT, NAMES, REDSHIFT, VELOCITY
from xsurvey_kernels.spectra.models.splines import LAGRANGE, QUINTIC, slope_of

SHIFT_TAPS = len(QUINTIC)
WIDTH_TAPS = len(LAGRANGE)


class PlasmaTable(NamedTuple):
    # Spline coefficients of photons/cm^2/s per unit ln E at norm 1. The components are the elements
    # that are held (H, He, trace), those that `abundance` scales, each other group of elements, and each free line.
    emission: Float[Array, "kT width component rest_cell"]
    temperatures: Float[Array, " kT"]
    first_width: Float[Array, ""]
    width_step: Float[Array, ""]
    cell: Float[Array, ""]  # in ln E
    zero_shift: Int[Array, ""]  # the rest cell that lies at the first observed cell when z = 0
    # With free lines: for each component, the one whose abundance also scales it, or 0 for none.
    parents: Int[Array, " component"] | None = None


def kinks(table: PlasmaTable) -> dict[int, Float[Array, " kT"]]:
    """By coordinate, the nodes at which the slope jumps."""
    return {KT: jnp.log(table.temperatures)}


class Mixture(NamedTuple):
    """The table rows around one point. Each set of weights has a value, a slope and a second derivative."""

    rows: Float[Array, "row padded_cell"]
    by_kt: Float[Array, "derivative node"]  # for a distribution, then also a slope along its spread, and 0
    by_width: Float[Array, "3 4"]
    by_abundance: Float[Array, "derivative component"]  # the value, a slope for each abundance, and 0
    by_shift: Float[Array, "3 6"]


def _weights(polynomials: np.ndarray, fraction: Float[Array, ""], step: Float[Array, ""]) -> Float[Array, "3 tap"]:
    slopes = slope_of(polynomials)
    coefficients = np.stack([polynomials, slopes, slope_of(slopes)], axis=1).astype(np.float32)
    total = jnp.asarray(coefficients[-1])
    for row in coefficients[-2::-1]:
        total = total * fraction + row
    return total / jnp.array([[1.0], [step], [step * step]])


def mixture(table: PlasmaTable, cells: int, coords: Float[Array, " n"]) -> Mixture:
    node = jnp.searchsorted(kinks(table)[KT][1:-1], coords[KT], "right", method="compare_all")
    kt, (below, above) = jnp.exp(coords[KT]), lax.dynamic_slice(table.temperatures, (node,), (2,))
    by_kt = jnp.array([[above - kt, kt - below], [-kt, kt], [-kt, kt]]) / (above - below)
    return around(table, cells, coords, node, by_kt)


def around(table: PlasmaTable, cells: int, coords: Float[Array, " n"], node: Array, by_kt: Array) -> Mixture:
    """With these weights on the temperature nodes from `node` on."""
    _, abundance, shift, width, _, *elements = coords
    position = (width - table.first_width) / table.width_step
    width_node = jnp.clip(jnp.floor(position), 1, table.emission.shape[1] - 3)
    whole = jnp.floor(shift / table.cell)
    taps, slopes, bends = _weights(QUINTIC, shift / table.cell - whole, table.cell)

    corner = (node, width_node.astype(int) - 1, 0, table.zero_shift + whole.astype(int) - 2)
    shape = (by_kt.shape[1], WIDTH_TAPS, table.emission.shape[2], cells + SHIFT_TAPS - 1)
    return Mixture(
        rows=lax.dynamic_slice(table.emission, corner, shape).reshape(-1, shape[-1]),
        by_kt=by_kt,
        by_width=_weights(LAGRANGE, position - width_node, table.width_step),
        by_abundance=_by_abundance(jnp.array([1.0, abundance, *elements]), table.parents),
        # XSPEC divides by 1 + z for time dilation.
        by_shift=jnp.stack([taps, slopes - taps, bends - 2 * slopes + taps]) * jnp.exp(-shift),
    )


def _by_abundance(values: Float[Array, " component"], parents: Array | None) -> Float[Array, "derivative component"]:
    weights = jnp.eye(len(values) + 1, len(values)).at[0].set(values)
    if parents is None:
        return weights
    through_parent = jnp.arange(len(values) + 1)[:, None] == jnp.where(parents > 0, parents, -1)[None]
    return weights * values[parents][None] + through_parent * values[None]


def _row_weights(mix: Mixture, orders: np.ndarray) -> Float[Array, "derivative row"]:
    """Each row of `orders` says how often to differentiate along each coordinate."""
    last = len(NAMES) + mix.by_abundance.shape[1] - 2
    along_kt, along_spread = orders[:, KT], orders[:, last:].sum(axis=1)
    by_kt = mix.by_kt[np.where(along_spread > 0, np.minimum(2 + along_spread + along_kt, 4), along_kt)]
    by_width = mix.by_width[orders[:, VELOCITY]]
    abundances = orders[:, [ABUNDANCE, *range(len(NAMES), last)]]
    times = abundances.sum(axis=1)
    by_abundance = mix.by_abundance[np.where(times > 1, -1, times * (abundances.argmax(axis=1) + 1))]
    return (by_kt[:, :, None, None] * by_width[:, None, :, None] * by_abundance[:, None, None]).reshape(len(orders), -1)


def _filtered(values: Float[Array, "row padded_cell"], taps: Float[Array, "row 6"]) -> Float[Array, "row cell"]:
    cells = values.shape[1] - SHIFT_TAPS + 1
    return sum(taps[:, tap, None] * values[:, tap : tap + cells] for tap in range(SHIFT_TAPS))  # type: ignore[return-value]


def _slopes(mix: Mixture) -> np.ndarray:
    return np.eye(len(NAMES) + mix.by_abundance.shape[1] - 2 + (len(mix.by_kt) > 3), dtype=int)


def spectra(mix: Mixture, along: slice = slice(None)) -> Float[Array, "derivative cell"]:
    """The slopes along the coordinates, at norm 1. That along ln norm is the spectrum itself."""
    orders = _slopes(mix)[along]
    mixed = jnp.matmul(_row_weights(mix, orders), mix.rows, precision="highest")
    return _filtered(mixed, mix.by_shift[orders[:, REDSHIFT]])


def weighted_derivatives(mix: Mixture, weights: Float[Array, " cell"]) -> tuple[Array, Array]:
    """Gradient and Hessian of the spectrum's weighted sum, without forming the spectra behind them."""
    moved = _filtered(jnp.pad(weights, SHIFT_TAPS - 1)[None], mix.by_shift[:, ::-1])
    sums = jnp.einsum("rc,dc->rd", mix.rows, moved, precision="highest")
    slopes = _slopes(mix)
    size = len(slopes)
    orders = np.concatenate([slopes, (slopes[:, None] + slopes).reshape(-1, size)])
    derivatives = jnp.sum(_row_weights(mix, orders).T * sums[:, orders[:, REDSHIFT]], axis=0)
    return derivatives[:size], derivatives[size:].reshape(size, size)
