"""A convolutional network that finds the redshift first, and then reads the spectrum in its rest frame.

On a grid in ln E a redshift is a shift, so one kernel serves every redshift. The first kernels are as long as
the spectrum, since a plasma's lines lie far apart. The layers that follow see each line in one place.
"""

import jax
import jax.numpy as jnp
from flax import nnx
from jax import lax
from jaxtyping import Array, Float

from xsurvey_kernels.spectra.baseline import BLOCKS, Gridded, baseline, by_block
from xsurvey_kernels.spectra.models.parameters import REDSHIFT
from xsurvey_kernels.spectra.networks.mlp import Estimate, Regressor, continuum, mean_flux

KERNELS, TAPS, CHANNELS = 8, 5, 8
PEAK_CELLS = 2  # on each side of the best lag


def _features(spectra: Gridded, passes: int) -> tuple[Float[Array, "batch cell"], Float[Array, "batch feature"]]:
    """The lines' contrast, and the continuum. Both have parts linear in the counts, as Poisson estimators are."""
    level = flat = spectra.area * mean_flux(spectra)[:, None]
    for _ in range(passes):  # a second follows a steep spectrum through a steep window
        level = baseline(spectra.counts, level, 1.5 / BLOCKS)
    shares = by_block(spectra.counts) / (spectra.counts.sum(axis=1, keepdims=True) + 1)
    blocks = jnp.concatenate([*continuum(spectra.counts, flat), shares * BLOCKS / 2], axis=1)
    return (spectra.counts - level) / (level + 1), blocks


class Matcher(nnx.Module):
    """Logits of each lag. The continuum chooses the mix of kernels, since it tells which lines to expect."""

    def __init__(self, rest_cells: int, lags: int, *, rngs: nnx.Rngs) -> None:
        self.lags = lags
        self.kernels = nnx.Param(1e-3 * jax.random.normal(rngs.params(), (KERNELS, rest_cells)))
        self.context = nnx.Linear(3 * BLOCKS, 24, rngs=rngs)
        self.gates = nnx.Linear(24, KERNELS, bias_init=nnx.initializers.ones, rngs=rngs)
        self.widen = nnx.Conv(1, CHANNELS, TAPS, padding="REFLECT", rngs=rngs)
        self.narrow = nnx.Conv(CHANNELS, 1, TAPS, padding="REFLECT", kernel_init=nnx.initializers.zeros, rngs=rngs)

    def __call__(self, spectra: Gridded) -> Float[Array, "batch lag"]:
        contrast, blocks = _features(spectra, passes=1)
        kernel = self.gates(nnx.silu(self.context(blocks))) @ self.kernels[...]
        size, squashed = kernel.shape[1], contrast * lax.rsqrt(1 + jnp.abs(contrast) / 2)
        match = jnp.fft.irfft(jnp.fft.rfft(squashed, size).conj() * jnp.fft.rfft(kernel), size)[:, : self.lags]
        return match + self.narrow(nnx.silu(self.widen(match[..., None] / 4)))[..., 0]


def _peak(logits: Float[Array, "batch lag"]) -> tuple[Array, Array, Array]:
    """The likeliest lag, to a fraction of a cell; the scatter about it; and the probability near it."""
    odds, lags = nnx.softmax(logits), jnp.arange(logits.shape[1], dtype=float)[None]
    near = odds * (jnp.abs(lags - jnp.argmax(logits, axis=1)[:, None].astype(float)) <= PEAK_CELLS)
    lag = jnp.sum(near * lags, axis=1) / near.sum(axis=1)
    return lag, jnp.sqrt(jnp.sum(odds * (lags - lag[:, None]) ** 2, axis=1) + 0.1), near.sum(axis=1)


def _shifted(values: Float[Array, " cell"], lag: Float[Array, ""], size: int) -> Float[Array, " rest_cell"]:
    room, whole = size - len(values), jnp.floor(lag)
    moved = lax.dynamic_slice(jnp.pad(values, (room + 1, room)), (room - whole.astype(int),), (size + 1,))
    return moved[1:] + (lag - whole) * (moved[:-1] - moved[1:])


class Cnn(Regressor):
    """Tries the redshifts at which ln(1 + z) is `step` times `first_lag`, `first_lag` + 1 and so on."""

    def __init__(
        self, cells: int, width: int, depth: int, step: float, first_lag: int, lags: int, classes: int = 0,
        *, rngs: nnx.Rngs,
    ) -> None:  # fmt: skip
        super().__init__(width // 2 + 3 * BLOCKS + 4, width, depth, True, rngs)
        self.step, self.first_lag, self.rest_cells = step, first_lag, cells + lags + -lags % BLOCKS
        self.matcher = Matcher(self.rest_cells, lags, rngs=rngs)
        self.lines = nnx.Linear(self.rest_cells, width // 2, kernel_init=nnx.initializers.normal(1e-3), rngs=rngs)
        self.classes = nnx.Linear(width, classes, kernel_init=nnx.initializers.zeros, rngs=rngs) if classes else None

    def lag_of(self, coords: Float[Array, "batch 5"]) -> Float[Array, " batch"]:
        return coords[:, REDSHIFT] / self.step - self.first_lag

    def __call__(self, spectra: Gridded) -> Estimate:
        logits = self.matcher(spectra)
        lag, scatter, sureness = _peak(lax.stop_gradient(logits))
        shift = jax.vmap(lambda values, by: _shifted(values, by, self.rest_cells))
        contrast, blocks = _features(Gridded(*(shift(values, lag) for values in spectra)), passes=2)
        # A shift by half a cell blurs the lines most.
        found = [2 * lag / self.matcher.lags - 1, jnp.log(scatter) / 2, sureness, jnp.cos(2 * jnp.pi * lag) / 4]
        hidden = self.hidden(jnp.concatenate([self.lines(contrast / 2), blocks, jnp.stack(found, axis=1)], axis=1))

        # The redshift is the peak's, corrected by about as much as the peak is in doubt.
        centre, spread = self.centre[...][None], self.spread[...][None]
        searched = (jnp.arange(spread.shape[1]) == REDSHIFT)[None] & (spread > 0)
        centre = jnp.where(searched, (lag[:, None] + self.first_lag) * self.step, centre)
        spread = jnp.where(searched, scatter[:, None] * self.step, spread)
        components = None if self.classes is None else self.classes(hidden)
        return self.estimate(hidden, spectra, centre, spread)._replace(shifts=logits, components=components)
