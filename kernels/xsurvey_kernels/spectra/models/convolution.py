"""Linear operators on a spectrum's cells. Nothing is known beyond the grid, so it is continued from within."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from xsurvey_kernels.spectra.models import profiles
from xsurvey_kernels.spectra.models.sharpening import SAMPLING_VARIANCE, filtered, interpolating
from xsurvey_kernels.spectra.models.shifting import TAPS_BELOW, quintic_taps
from xsurvey_kernels.spectra.models.splines import QUINTIC

Cells = Any  # with each cell's `energy`, and their `step` in ln E


class Smoothing(NamedTuple):
    """A Gaussian whose width in ln E varies is a blend of a few that are constant."""

    widths: Float[Array, " width"]  # sigma / E, for each keV of the parameter
    shares: Float[Array, "width padded_cell"]  # of each cell's photons; the padding mirrors both ends
    offsets: Float[Array, " padded_cell"]  # E / E0 - 1 around a cell at E0, in the order of an FFT
    step: Float[Array, ""]


def smoothed(table: Smoothing, spectrum: Float[Array, " cell"], sigma: Array) -> Float[Array, " cell"]:
    """The kernels are widened so that they can be sampled, and that widening is then divided out."""

    def transform(variance: Array) -> Array:
        kernel = (1 + table.offsets) * table.step
        return jnp.fft.rfft(kernel[None] * profiles.gaussian(table.offsets[None], variance[:, None]))

    size, widths, sampling = len(table.offsets), sigma * table.widths, SAMPLING_VARIANCE * table.step**2
    below = (size - len(spectrum)) // 2
    padded = jnp.pad(spectrum, (below, size - len(spectrum) - below), "symmetric")
    shares = table.shares / profiles.gaussian_share(jnp.ones(()), widths)[:, None]
    blend = jnp.sum(jnp.fft.rfft(shares * padded[None]) * transform(widths**2 + sampling), axis=0)
    return jnp.fft.irfft(blend / transform(jnp.atleast_1d(sampling))[0], size)[below : below + len(spectrum)]


def regained(cells: Cells, spectrum: Float[Array, " cell"], slope: Array, offset: Array) -> Float[Array, " cell"]:
    """Each energy E takes the photons at E / slope - offset."""
    size, lowest = len(spectrum), cells.energy[0] / 2
    fraction = jnp.maximum(-offset * slope / cells.energy, jnp.minimum(lowest * slope / cells.energy - 1, 0))
    moved = (jnp.log1p(fraction) - jnp.log(slope)) / cells.step
    whole = jnp.floor(moved)
    cell = jnp.clip(np.arange(size, dtype=np.int32) + whole.astype(int), 0, size - 1)

    taps = interpolating()
    reach = len(taps) // 2 + TAPS_BELOW
    coefficients = filtered(jnp.pad(spectrum, (reach, reach + 1), "edge"), taps.tolist())
    neighbours = (coefficients[tap : tap + size].at[cell].get(mode="promise_in_bounds") for tap in range(len(QUINTIC)))
    return sum(map(jnp.multiply, quintic_taps(moved - whole), neighbours)) / (1 + fraction)
