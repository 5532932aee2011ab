"""Short filters that undo smoothing in advance, so that features narrower than a cell survive the folding's spline."""

from functools import cache
from typing import Any

import numpy as np

from xsurvey_kernels.spectra.models.splines import CUBIC, QUINTIC

# In cells squared: a profile smoothed by this much can be sampled once a cell without aliasing.
SAMPLING_VARIANCE = 0.7
SPLINE_VARIANCE = len(CUBIC) / 12
RESOLUTION_VARIANCE = 1.3  # of the sharpest response that `Sampling.exact` puts on these cells
HALF_LENGTH, INTERPOLATING_HALF_LENGTH = 16, 12


@cache
def sharpening(spline_order: int) -> np.ndarray:
    """Taps that undo a Gaussian of `SAMPLING_VARIANCE`, and B-splines whose orders sum to `spline_order`.

    They sum to 1, and minimise the squared error of a narrow line, aliases included, behind the sharpest response.
    """
    frequency = np.linspace(0, 0.5, 200)[1:]

    def gaussian(variance: float, at: np.ndarray) -> np.ndarray:
        return np.exp(-2 * np.pi**2 * variance * at**2)

    wanted = gaussian(RESOLUTION_VARIANCE, frequency)
    passed, aliased = (
        wanted * np.sinc(frequency) ** spline_order * gaussian(SAMPLING_VARIANCE, at)
        for at in (frequency, 1 - frequency)
    )
    # Broad features, which have only low frequencies, must come out far better than the narrowest.
    weight = np.tile(frequency**-2, 2)
    gain, target = np.append(passed, aliased), np.append(wanted, 0 * wanted)
    pairs = 2 * np.cos(2 * np.pi * np.outer(np.tile(frequency, 2), np.arange(1, HALF_LENGTH + 1))) - 2
    side = np.linalg.lstsq(pairs * (gain * weight)[:, None], (target - gain) * weight)[0]
    return np.array([*side[::-1], 1 - 2 * side.sum(), *side])


def filtered(values: Any, taps: Any) -> Any:
    """Along the last axis, wherever all the taps fit. It takes NumPy's arrays or JAX's."""
    size = values.shape[-1] - len(taps) + 1
    return sum(taps[tap] * values[..., tap : tap + size] for tap in range(len(taps)))


def sharpened(values: Any, spline_order: int = len(CUBIC)) -> Any:
    """Shorter by `HALF_LENGTH` at each end. The large taps act on differences, which float32 keeps precise."""
    taps = np.cumsum(np.cumsum(sharpening(spline_order) - (np.arange(2 * HALF_LENGTH + 1) == HALF_LENGTH)))[:-2]
    steps = values[..., 1:] - values[..., :-1]
    return values[..., HALF_LENGTH:-HALF_LENGTH] + filtered(steps[..., 1:] - steps[..., :-1], taps.tolist())


@cache
def interpolating() -> np.ndarray:
    """Taps that turn samples into the coefficients of the quintic spline through them."""
    size = 8 * INTERPOLATING_HALF_LENGTH
    taps = np.fft.irfft(1 / np.abs(np.fft.rfft(QUINTIC[0], size)))
    taps = taps[np.arange(-INTERPOLATING_HALF_LENGTH, INTERPOLATING_HALF_LENGTH + 1)]
    return taps / taps.sum()
