"""Turns minima into values, errors and a status."""

import numpy as np

from xsurvey.spectra.settings import ModelSettings
from xsurvey.spectra.variables import Status
from xsurvey_kernels.spectra.parameters import (
    ABUNDANCE,
    KT,
    NAMES,
    NORM,
    REDSHIFT,
    VELOCITY,
    to_coordinates,
    to_errors,
    to_values,
)
from xsurvey_kernels.spectra.search import POOR_FIT_SIGMAS, Solution

AMBIGUOUS_LEAD = 12.0  # in cstat
LOOSE_SCALE = 0.5  # error of kT or norm over its value
LOOSE_ERRORS = {ABUNDANCE: 1.0, REDSHIFT: 0.02, VELOCITY: 500.0}


def judge(solution: Solution, settings: ModelSettings, velocity_floor: float) -> dict[str, np.ndarray]:
    fits, free = solution.fits, settings.free
    at, bounds = fits.at.astype(float), to_coordinates(settings.bounds, velocity_floor)
    touches = fits.at[:, None] == bounds.astype(np.float32)
    values = to_values(at, velocity_floor)
    for side in (0, 1):
        values = np.where(touches[:, side] | ~free, settings.bounds[side], values)

    spread = _coordinate_errors(fits.curvature.astype(float), free)
    errors = to_errors(values, spread, velocity_floor)
    loose = ~(spread[:, [KT, NORM]] < LOOSE_SCALE).all(axis=1)
    for index, limit in LOOSE_ERRORS.items():
        loose |= ~(errors[:, index] < limit)

    flags = {
        Status.NOT_CONVERGED: ~fits.converged | ~np.isfinite(fits.cstat),
        Status.AT_BOUND: (touches & free).any(axis=(1, 2)),
        Status.UNCONSTRAINED: loose,
        Status.AMBIGUOUS_REDSHIFT: solution.lead < AMBIGUOUS_LEAD,
        Status.POOR_FIT: ~(fits.goodness < POOR_FIT_SIGMAS),
    }
    return {
        **dict(zip(NAMES, values.T, strict=True)),
        **{f"{name}_err": error for name, error in zip(NAMES, errors.T, strict=True)},
        "cstat": fits.cstat,
        "goodness": fits.goodness,
        "status": np.sum([flag.value * raised for flag, raised in flags.items()], axis=0),
    }


def _coordinate_errors(curvature: np.ndarray, free: np.ndarray) -> np.ndarray:
    """From the covariance of the free coordinates; one that the data do not constrain gets a huge error."""
    matrix = np.nan_to_num(curvature[:, free][:, :, free], posinf=0, neginf=0)
    scale = np.sqrt(np.einsum("bii->bi", matrix) + 1e-4)
    matrix = matrix / scale[:, :, None] / scale[:, None]
    matrix[:, np.eye(free.sum(), dtype=bool)] = 1
    strengths, directions = np.linalg.eigh(matrix)
    errors = np.zeros((len(curvature), len(free)))
    errors[:, free] = np.sqrt(np.sum(directions**2 / np.maximum(strengths, 1e-9)[:, None], axis=2)) / scale
    return errors
