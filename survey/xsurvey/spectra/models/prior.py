"""Random parameters for simulations and training."""

import numpy as np

from xsurvey.spectra.models.settings import ModelSettings
from xsurvey_kernels.spectra.models.parameters import NAMES


def log_uniform(rng: np.random.Generator, low: float, high: float, size: int | tuple[int, ...]) -> np.ndarray:
    return low * (high / low) ** rng.random(size)


def draw(
    settings: ModelSettings, rng: np.random.Generator, size: int, in_log: tuple[str, ...] = ("norm",)
) -> np.ndarray:
    """Rows of parameters, uniform over each range or over its logarithm."""
    columns = [
        log_uniform(rng, *span, size) if name in in_log else rng.uniform(*span, size)
        for name, span in zip(NAMES, settings.ranges, strict=True)
    ]
    return np.column_stack(columns)
