"""The five plasma parameters, and the coordinates in which the fit moves them.

Coordinates are ln kT, abundance, ln(1 + z), ln(v^2 + v0^2) and ln norm. The model is nearly linear
in each, and unlike v itself the width coordinate has a slope at v = 0. The floor v0 is about the
narrowest line that the instrument can show.
"""

from typing import Any, TypeVar

import numpy as np

ArrayT = TypeVar("ArrayT", bound=Any)

NAMES = ("kT", "abundance", "redshift", "velocity", "norm")
KT, ABUNDANCE, REDSHIFT, VELOCITY, NORM = range(len(NAMES))
LIGHT_KM_S = 299792.458


def to_coordinates(values: ArrayT, velocity_floor: Any) -> ArrayT:
    xp = values.__array_namespace__()
    kt, abundance, redshift, velocity, norm = xp.moveaxis(values, -1, 0)
    width = xp.log(velocity**2 + velocity_floor**2)
    return xp.stack([xp.log(kt), abundance, xp.log1p(redshift), width, xp.log(norm)], axis=-1)


def to_values(coordinates: np.ndarray, velocity_floor: float) -> np.ndarray:
    log_kt, abundance, shift, width, log_norm = np.moveaxis(coordinates, -1, 0)
    velocity = np.sqrt(np.maximum(np.exp(width) - velocity_floor**2, 0))
    return np.stack([np.exp(log_kt), abundance, np.expm1(shift), velocity, np.exp(log_norm)], axis=-1)


def coordinate_covariance(curvature: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Zero for a frozen coordinate, and huge for one that the data do not constrain."""
    matrix = np.where(np.outer(free, free), np.nan_to_num(curvature.astype(float), posinf=0, neginf=0), 0)
    scale = (np.abs(np.einsum("bii->bi", matrix)) + 1e-4) ** -0.5
    scales = scale[:, :, None] * scale[:, None]
    strengths, directions = np.linalg.eigh(np.where(np.eye(len(free), dtype=bool), 1, matrix * scales))
    inverse = directions / np.maximum(strengths, 1e-9)[:, None] @ directions.swapaxes(1, 2)
    return inverse * scales * np.outer(free, free)


def coordinate_errors(curvature: np.ndarray, free: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("bii->bi", coordinate_covariance(curvature, free)))


def to_errors(values: np.ndarray, coordinate_errors: np.ndarray, velocity_floor: float) -> np.ndarray:
    kt, _, redshift, velocity, norm = np.moveaxis(values, -1, 0)
    slopes = [kt, np.ones_like(kt), 1 + redshift, velocity**2 + velocity_floor**2, norm]
    errors = coordinate_errors * np.stack(slopes, axis=-1)
    # So far this is the error of v^2. Divided by 2v it would diverge at 0, where its root takes over.
    squared = errors[..., VELOCITY]
    errors[..., VELOCITY] = squared / np.maximum(np.maximum(2 * velocity, np.sqrt(squared)), 1e-30)
    return errors
