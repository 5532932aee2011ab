"""Lines of any width, down to zero, as the coefficients of the cells' splines. Energies and widths are in keV.

In a window round its centre a line is smoothed until the cells can sample it, and then sharpened. Beyond the window
its profile is smooth, and is only sampled.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from xsurvey_kernels.spectra.models import profiles
from xsurvey_kernels.spectra.models.sharpening import HALF_LENGTH, SAMPLING_VARIANCE, SPLINE_VARIANCE, sharpened

WINDOW = 64  # cells; no grid is shorter
# An absorption line narrower than this many cells is integrated at these offsets, in sigmas.
RESOLVED_SIGMA, NODE_SPACING = 4.0, 0.25
NODES = NODE_SPACING * np.arange(-23.5, 24, dtype=np.float32)
MIN_SIGMA = 1e-7  # keV

Cells = Any  # with each cell's `energy`, and their `step` in ln E


def _with_core(
    cells: Cells, outside: Float[Array, " cell"], centre: Array, core: Callable[[Array, Array, Array], Array]
) -> Float[Array, " cell"]:
    """`core` gives the smoothed line from the window's energies, their offsets, and the width of a cell."""
    energy = jnp.asarray(cells.energy)
    position = jnp.log(lax.stop_gradient(centre) / energy[0]) / cells.step
    first = jnp.clip(jnp.round(position) - WINDOW // 2, 0, len(energy) - WINDOW).astype(int)
    middle = energy[first + WINDOW // 2]
    places = np.arange(-WINDOW // 2 - HALF_LENGTH, WINDOW // 2 + HALF_LENGTH, dtype=np.float32)
    above_middle = middle * jnp.expm1(cells.step * places)  # far more precise than a difference of two energies
    smoothed = core(middle + above_middle, (middle - centre) + above_middle, middle * cells.step)
    return lax.dynamic_update_slice(outside, sharpened(smoothed), (first,))


def _emission(cells: Cells, centre: Array, wings: Array, smoothed: Callable[[Array, Array], Array]) -> Array:
    """From profiles per keV: `wings` in every cell, and `smoothed` at given offsets by a given further variance."""

    def core(energy: Array, offset: Array, width: Array) -> Array:
        return energy * smoothed(offset, SAMPLING_VARIANCE * width**2)

    return _with_core(cells, cells.energy * wings, centre, core)


def gaussian(cells: Cells, centre: Array, sigma: Array) -> Float[Array, " cell"]:
    cell_variance = (centre * cells.step) ** 2
    narrowed = jnp.maximum(sigma**2 - SPLINE_VARIANCE * cell_variance, cell_variance)
    wings = profiles.gaussian(cells.energy - centre, narrowed)
    line = _emission(cells, centre, wings, lambda offset, extra: profiles.gaussian(offset, sigma**2 + extra))
    return line * (1 / profiles.gaussian_share(centre, sigma))


def lorentzians(cells: Cells, centres: Array, full_widths: Array, weights: np.ndarray) -> Float[Array, " cell"]:
    """A blend that is narrow enough to share one window."""
    half_widths = full_widths / 2
    areas, middle = weights / profiles.lorentzian_share(centres, half_widths), (centres[0] + centres[-1]) / 2

    def smoothed(offset: Array, extra: Array) -> Array:
        each = profiles.voigt(offset[None] - (centres - middle)[:, None], extra, half_widths[:, None])
        return jnp.sum(areas[:, None] * each, axis=0)

    wings = sum(areas[n] * profiles.lorentzian(cells.energy - centres[n], half_widths[n]) for n in range(len(weights)))
    return _emission(cells, middle, jnp.asarray(wings), smoothed)


def voigt(cells: Cells, centre: Array, sigma: Array, full_width: Array) -> Float[Array, " cell"]:
    variance, half_width = sigma**2 + MIN_SIGMA**2, full_width / 2
    wings = profiles.voigt(cells.energy - centre, variance, half_width)
    line = _emission(cells, centre, wings, lambda offset, extra: profiles.voigt(offset, variance + extra, half_width))
    return line * (1 / profiles.voigt_share(centre, variance, half_width))


def gaussian_transmission(cells: Cells, centre: Array, sigma: Array, strength: Array) -> Float[Array, " cell"]:
    """Through an optical depth whose integral is `strength`. A narrow line saturates within a cell."""
    strength, cell_width = strength / profiles.gaussian_share(centre, sigma), centre * cells.step
    is_resolved = sigma > RESOLVED_SIGMA * cell_width

    broad = jnp.where(is_resolved, sigma, RESOLVED_SIGMA * cell_width) ** 2
    offset = cells.energy - centre
    depth = jnp.where(is_resolved, strength, 0) * profiles.gaussian(offset, broad)
    curvature = depth * (1 + (depth - 1) * offset**2 * (1 / broad)) * (cell_width**2 / broad)
    resolved = jnp.exp(-depth) * (1 - SPLINE_VARIANCE / 2 * curvature)

    narrow = jnp.hypot(sigma, MIN_SIGMA)
    absorbed = -jnp.expm1(-jnp.where(is_resolved, 0, strength) / narrow * profiles.gaussian(jnp.asarray(NODES), 1.0))

    def core(energy: Array, offset: Array, width: Array) -> Array:
        spread = profiles.gaussian(offset[None] - narrow * NODES[:, None], SAMPLING_VARIANCE * width**2)
        return NODE_SPACING * narrow * jnp.sum(absorbed[:, None] * spread, axis=0)

    return resolved - _with_core(cells, jnp.zeros_like(resolved), centre, core)
