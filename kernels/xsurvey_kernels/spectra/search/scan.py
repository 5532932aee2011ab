"""The likelihood of every redshift at once, by cross-correlation with line patterns.

A spectrum is taken to be its own baseline b times a shifted pattern 1 + r. The Poisson
log-likelihood, sum(d ln(1 + r) - b r), is then two correlations, and needs no accurate continuum.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Complex, Float

from xsurvey_kernels.programs import Program
from xsurvey_kernels.spectra.baseline import Gridded, baseline
from xsurvey_kernels.spectra.models.parameters import ABUNDANCE, KT, NORM, REDSHIFT

BASELINE_SIGMA = 0.12  # in ln E
NARROW_BAND = 0.5
PEAKS_PER_WIDTH = 3


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Patterns:
    transforms: Complex[Array, "kT abundance width 2 frequency"]  # of ln(1 + r), and of r
    log_kt: Float[Array, " kT"]
    abundances: Float[Array, " abundance"]
    widths: Float[Array, " width"]
    shifts: Float[Array, " shift"]  # ln(1 + z) at each lag, one cell apart
    is_allowed: Bool[Array | np.ndarray, " shift"]  # by the range of redshifts
    energies: Float[Array, " cell"]
    step: float = field(metadata={"static": True})

    @property
    def is_narrow(self) -> bool:
        """Whether the band holds so few lines that they say little of kT, and nothing is ruled out unfitted."""
        return self.step * len(self.energies) < NARROW_BAND


class Peaks(NamedTuple):
    coords: Float[np.ndarray, "batch peak 5"]
    fall: Float[np.ndarray, "batch peak"]  # roughly how much the lines lower cstat; -inf where there is no peak


def _baseline(spectra: Gridded, energies: Array, log_kt: Array, step: float) -> Array:
    bremsstrahlung = jnp.exp(jnp.maximum((energies[0] - energies[None]) / jnp.exp(log_kt)[:, None], -40))
    return baseline(spectra.counts, spectra.area * bremsstrahlung, BASELINE_SIGMA / (step * len(energies)))


@partial(jax.jit, static_argnames=("step", "length"))
def pattern_transforms(
    spectra: Float[Array, "pattern cell"], energies: Array, log_kt: Array, step: float, length: int
) -> Complex[Array, "pattern 2 frequency"]:
    """From rest-frame spectra as the instrument would blur them."""
    smooth = _baseline(Gridded(spectra, jnp.ones_like(spectra)), energies, log_kt, step)
    ratio = jnp.clip(spectra / jnp.maximum(smooth, 1e-30), 0.03, 1e3)
    return jnp.fft.rfft(jnp.stack([jnp.log(ratio), ratio - 1], axis=1), length)


@Program
def scan(patterns: Patterns, spectra: Gridded, rows: Array, near: Float[Array, "batch 5"], thorough: bool) -> Peaks:
    """Likely starting points, best first.

    The quick scan gives two redshifts, from patterns like `near` at every line width. The thorough one
    also varies kT and abundance, and gives several for each width: a faint blend can be broad or narrow.
    """
    spectra = Gridded(spectra.counts[rows], spectra.area[rows])
    length = 2 * (patterns.transforms.shape[-1] - 1)
    smooth = _baseline(spectra, patterns.energies, near[:, KT] - near[:, REDSHIFT], patterns.step)
    data = jnp.fft.rfft(jnp.stack([spectra.counts, smooth], axis=1), length).conj()

    offsets = [-4, -1, 1, 4] if patterns.is_narrow else [-1, 1]

    def one(data: Array, near: Array) -> Peaks:
        node = jnp.argmin(jnp.abs(patterns.log_kt - near[KT]))
        nodes = jnp.clip(node + jnp.array(offsets if thorough else [0]), 0, len(patterns.log_kt) - 1)
        level = jnp.argmin(jnp.abs(jnp.sqrt(patterns.abundances) - jnp.sqrt(near[ABUNDANCE])))
        levels = jnp.arange(len(patterns.abundances)) if thorough else level[None]
        chosen = patterns.transforms[nodes[:, None], levels[None]]
        products = chosen * data[None, None, None]

        def correlations(products: Array) -> Array:
            return jnp.fft.irfft(products, length)[..., : len(patterns.shifts)]

        if thorough:
            # With the pattern's norm free: in a band that holds few lines, their sum is far from the baseline's.
            matched, added = jnp.moveaxis(correlations(products), 3, 0)
            counts, smooth_counts = data[:, 0].real
            falls = 2 * (matched - counts * jnp.log(jnp.maximum(1 + added / smooth_counts, 0.03))).max(axis=0)
            fall, lag, best = jax.vmap(
                partial(_peaks, is_allowed=patterns.is_allowed, count=PEAKS_PER_WIDTH * len(offsets) // 2), in_axes=1
            )(falls)
            abundance, width = patterns.abundances[best], patterns.widths[:, None]
        else:
            fall, lag, best = _peaks(
                2 * correlations(products[0, 0, :, 0] - products[0, 0, :, 1]), patterns.is_allowed, 2
            )
            abundance, width = near[ABUNDANCE], patterns.widths[best]
        shift = patterns.shifts[0] + lag * patterns.step
        # The continuum fixes kT / (1 + z), so another redshift means another temperature.
        coords = jnp.broadcast_arrays(near[KT] + shift - near[REDSHIFT], abundance, shift, width, near[NORM])
        order = jnp.argsort(-fall.ravel())
        return Peaks._make((jnp.stack(coords, axis=-1).reshape(-1, 5)[order], fall.ravel()[order]))

    return jax.vmap(one)(data, near)


def _peaks(
    falls: Float[Array, "pattern lag"], is_allowed: Bool[Array | np.ndarray, " lag"], count: int
) -> tuple[Array, Array, Array]:
    """Height, fractional lag and best pattern of the highest local maxima."""
    profile = jnp.pad(jnp.where(is_allowed, falls.max(axis=0), -jnp.inf), 1, constant_values=-jnp.inf)
    is_peak = (profile[1:-1] > profile[:-2]) & (profile[1:-1] >= profile[2:])
    fall, lags = lax.top_k(jnp.where(is_peak, profile[1:-1], -jnp.inf), min(count, len(is_peak)))
    before, after = profile[lags], profile[lags + 2]
    offset = jnp.nan_to_num((after - before) / (2 * (2 * fall - before - after)), posinf=0, neginf=0)
    return fall, lags.astype(float) + offset, falls[:, lags].argmax(axis=0)
