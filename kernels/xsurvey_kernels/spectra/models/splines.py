"""Interpolation weights, as polynomials in the fractional position.

Each matrix has one row per power of the fraction and one column per neighbouring sample.
"""

from math import comb, factorial

import numpy as np
from numpy.polynomial import Polynomial


def _b_spline(order: int) -> np.ndarray:
    def piece(tap: int) -> Polynomial:
        start = order - 1 - tap
        terms = ((-1) ** k * comb(order, k) * Polynomial([start - k, 1]) ** (order - 1) for k in range(start + 1))
        return sum(terms, Polynomial([0])) / factorial(order - 1)

    return np.column_stack([piece(tap).coef for tap in range(order)])


CUBIC = _b_spline(4)  # samples -1 to 2
QUINTIC = _b_spline(6)  # samples -2 to 3
LAGRANGE = np.linalg.inv(np.vander([-1.0, 0, 1, 2], increasing=True))  # passes through samples -1 to 2


def slope_of(polynomials: np.ndarray) -> np.ndarray:
    return np.roll(polynomials * np.arange(len(polynomials))[:, None], -1, axis=0)
