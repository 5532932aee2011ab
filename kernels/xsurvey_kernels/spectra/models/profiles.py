"""Line profiles of unit area, at an offset from their centre. They have finite slopes at zero width."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr
from jaxtyping import Array, ArrayLike

FADDEEVA_TERMS = 16
FADDEEVA_SCALE = math.sqrt(FADDEEVA_TERMS / math.sqrt(2))
WINGS = 50.0  # squared distance in sigmas, beyond which a Voigt profile is a series in the variance
MIN_WIDTH = 1e-9  # keV
TAIL_NODES, TAIL_WEIGHTS = (each.astype(np.float32) for each in np.polynomial.legendre.leggauss(24))


def gaussian(offset: Array, variance: ArrayLike) -> Array:
    return jnp.exp(offset**2 * (-0.5 / variance)) * (2 * jnp.pi * variance) ** -0.5


def lorentzian(offset: Array, half_width: Array) -> Array:
    return half_width / jnp.pi / (offset**2 + (half_width**2 + MIN_WIDTH**2))


def voigt(offset: Array, variance: ArrayLike, half_width: ArrayLike) -> Array:
    """The variance must be positive, however little."""
    distance = offset**2 + half_width**2
    is_wing = distance > WINGS * variance
    scale = (2 * variance) ** -0.5
    core = _faddeeva(jnp.where(is_wing, 0, offset * scale), jnp.where(is_wing, 0, half_width * scale))[0]

    # The imaginary part of (1 + v / u^2 + 3 v^2 / u^4 + 15 v^3 / u^6) / u, for u = offset - i half_width.
    inverse = 1 / jnp.where(is_wing, distance, 1)
    ratio, cosine = variance * inverse, 2 * (offset**2 - half_width**2) * inverse
    third = cosine + 1  # sin 3a / sin a, and so on
    fifth = cosine * third - 1
    series = 1 + ratio * (third + ratio * (3 * fifth + 15 * ratio * (cosine * fifth - third)))
    return jnp.where(is_wing, half_width / jnp.pi * inverse * series, core * (scale / math.sqrt(math.pi)))


def gaussian_share(centre: Array, sigma: Array) -> Array:
    """Of the profile that lies at positive energies, to which XSPEC normalises a line."""
    return ndtr(centre / jnp.maximum(sigma, centre / 10))


def lorentzian_share(centre: ArrayLike, half_width: ArrayLike) -> Array:
    return 1 - jnp.arctan(half_width / centre) / jnp.pi


def voigt_share(centre: Array, variance: Array, half_width: Array) -> Array:
    scale = centre + jnp.sqrt(variance + centre**2) + half_width
    offsets = centre + scale / 4 * (1 + TAIL_NODES) / (1 - TAIL_NODES)
    return 1 - scale / 2 * jnp.sum(TAIL_WEIGHTS / (1 - TAIL_NODES) ** 2 * voigt(offsets, variance, half_width))


def _weideman_coefficients() -> list[float]:
    """Highest power first."""
    angle = np.pi * np.arange(1 - 2 * FADDEEVA_TERMS, 2 * FADDEEVA_TERMS) / (2 * FADDEEVA_TERMS)
    t = FADDEEVA_SCALE * np.tan(angle / 2)
    cosines = np.cos(np.outer(np.arange(FADDEEVA_TERMS, 0, -1), angle))
    return (cosines @ (np.exp(-(t**2)) * (FADDEEVA_SCALE**2 + t**2)) / (4 * FADDEEVA_TERMS)).tolist()


@jax.custom_jvp
def _faddeeva(x: Array, y: Array) -> tuple[Array, Array]:
    """w(x + iy) after Weideman (1994), in real arithmetic, which XLA vectorises."""
    inverse = 1 / ((FADDEEVA_SCALE + y) ** 2 + x**2)
    a, b = (FADDEEVA_SCALE + y) * inverse, x * inverse  # 1 / (L - iz)
    p, q = 2 * FADDEEVA_SCALE * a - 1, 2 * FADDEEVA_SCALE * b  # (L + iz) / (L - iz)
    twice_real, modulus = 2 * p, p**2 + q**2
    first, second, *others = _weideman_coefficients()
    linear, constant = jnp.full_like(p, first), jnp.full_like(p, second)
    for coefficient in others:
        linear, constant = constant + twice_real * linear, coefficient - modulus * linear
    c, d = linear * p + constant, linear * q
    c, d = 2 * (c * a - d * b) + 1 / math.sqrt(math.pi), 2 * (c * b + d * a)
    return c * a - d * b, c * b + d * a


@_faddeeva.defjvp
def _faddeeva_slope(point: tuple[Array, Array], change: tuple[Array, Array]) -> tuple[tuple, tuple]:
    (x, y), (dx, dy) = point, change
    real, imaginary = _faddeeva(x, y)
    c, d = 2 * (y * imaginary - x * real), 2 / math.sqrt(math.pi) - 2 * (x * imaginary + y * real)
    return (real, imaginary), (c * dx - d * dy, c * dy + d * dx)
