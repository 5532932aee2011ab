"""Between parameters' values and the coordinates in which a fit moves them, along the last axis.

A model is nearly linear in each coordinate, and unlike v itself the width coordinate has a slope at v = 0.
Its floor v0 is about the narrowest line that the instrument can show.
"""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from xsurvey_kernels.spectra.models.parameters import LIGHT_KM_S, PLASMA_ROLES, Role

ArrayT = TypeVar("ArrayT", bound=Any)
LOGARITHMIC = (Role.TEMPERATURE, Role.NORM, Role.SCALE)
# For each kind of width, its floor in units of v0: that of a sigma in keV is for a line at 6 keV.
FLOORS = {Role.WIDTH: 1.0, Role.SIGMA: 6 / LIGHT_KM_S}
LEAST_SQUARE = 1e-10  # of a width on the device, in units of its floor; the root of 0 has no slope


def coordinate_of(role: Role, value: Any, floor: Any) -> Any:
    xp = value.__array_namespace__()
    if role in FLOORS:
        return xp.log(value**2 + (floor * FLOORS[role]) ** 2)
    return xp.log(value) if role in LOGARITHMIC else xp.log1p(value) if role is Role.SHIFT else value


def value_of(role: Role, coordinate: Any, floor: Any) -> Any:
    xp = coordinate.__array_namespace__()
    if role in FLOORS:
        square = xp.exp(coordinate) - (floor * FLOORS[role]) ** 2
        if xp is np:
            return np.sqrt(np.maximum(square, 0))
        from jax import lax

        least = xp.maximum(lax.stop_gradient(square), LEAST_SQUARE * (floor * FLOORS[role]) ** 2)
        return xp.sqrt(least + (square - lax.stop_gradient(square)))
    return xp.exp(coordinate) if role in LOGARITHMIC else xp.expm1(coordinate) if role is Role.SHIFT else coordinate


def to_coordinates(values: ArrayT, floor: Any, roles: Sequence[Role] = PLASMA_ROLES) -> ArrayT:
    columns = [coordinate_of(role, values[..., index], floor) for index, role in enumerate(roles)]
    return values.__array_namespace__().stack(columns, axis=-1)


def to_values(coords: np.ndarray, floor: float, roles: Sequence[Role] = PLASMA_ROLES) -> np.ndarray:
    return np.stack([value_of(role, coords[..., index], floor) for index, role in enumerate(roles)], axis=-1)


def to_errors(values: np.ndarray, errors: np.ndarray, floor: float, roles: Sequence[Role] = PLASMA_ROLES) -> np.ndarray:
    """The errors of the values, from those of their coordinates."""

    def error_of(role: Role, value: np.ndarray, error: np.ndarray) -> np.ndarray:
        if role in FLOORS:  # the error of v^2 over 2v would diverge at 0, where its root takes over
            of_square = error * (value**2 + (floor * FLOORS[role]) ** 2)
            return of_square / np.maximum(np.maximum(2 * value, np.sqrt(of_square)), 1e-30)
        return error * (abs(value) if role in LOGARITHMIC else 1 + value if role is Role.SHIFT else 1)

    return np.stack([error_of(role, values[..., n], errors[..., n]) for n, role in enumerate(roles)], axis=-1)


def line_width(width_coordinate: ArrayT) -> ArrayT:
    """The Gaussian sigma in ln E, with the floor."""
    return width_coordinate.__array_namespace__().exp(width_coordinate / 2) / LIGHT_KM_S
