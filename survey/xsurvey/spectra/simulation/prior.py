"""Random parameters for simulations and training."""

import numpy as np

from xsurvey.spectra.models.spec import ModelSpec
from xsurvey_kernels.spectra.models.parameters import Role


def log_uniform(rng: np.random.Generator, low: float, high: float, size: int | tuple[int, ...]) -> np.ndarray:
    return low * (high / low) ** rng.random(size)


def draw(model: ModelSpec, rng: np.random.Generator, size: int) -> np.ndarray:
    """Rows of the coordinates' values, uniform over each range; a plasma's norm is uniform in its logarithm."""
    columns = [
        log_uniform(rng, low, high, size) if role is Role.NORM else rng.uniform(low, high, size)
        for role, low, high in zip(model.roles, *model.bounds, strict=True)
    ]
    return model.tied(np.column_stack(columns))
