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
    coordinate_errors,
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

    spread = coordinate_errors(fits.curvature, free)
    errors = to_errors(values, spread, velocity_floor)
    loose = ~(spread[:, [KT, NORM]] < LOOSE_SCALE).all(axis=1)
    for index, limit in LOOSE_ERRORS.items():
        loose |= ~(errors[:, index] < limit)

    flags = {
        Status.NOT_CONVERGED: ~fits.converged | ~np.isfinite(fits.cstat),
        Status.AT_BOUND: (touches & free).any(axis=(1, 2)),
        Status.UNCONSTRAINED: loose | solution.lopsided,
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
