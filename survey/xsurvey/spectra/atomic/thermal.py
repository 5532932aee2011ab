"""Thermal continua as smooth curves: the logarithm of exp(E / kT) times the photons per unit ln E."""

from functools import cache

import numpy as np

from xsurvey.spectra.atomic import FOLDER

DISK_CONSTANT = 2.77007e-3  # as in XSPEC, whose norm is (R_in / km)^2 cos i at 10 kpc
DISK_RATIOS, DISK_POINTS, DISK_OVERSAMPLING = (1e-5, 120), 801, 20


@cache
def bremsstrahlung() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """ln kT, even steps of ln(E / kT), and a curve at each temperature."""
    with np.load(FOLDER / "bremss.npz") as table:
        return table["log_kt"], table["log_ratio"], table["log_factor"]


@cache
def multicolour_disk() -> tuple[np.ndarray, np.ndarray]:
    """Even steps of ln(E / kT), and the curve at an inner temperature of 1 keV (Mitsuda et al. 1984)."""
    low, high = np.log(DISK_RATIOS)
    log_ratio, step = np.linspace(low, high, (DISK_POINTS - 1) * DISK_OVERSAMPLING + 1, retstep=True)
    middles = np.exp(log_ratio + step / 2)
    cooler_rings = np.cumsum((step * middles ** (8 / 3) / np.expm1(middles))[::-1])[::-1]
    curve = np.log(DISK_CONSTANT * cooler_rings) + log_ratio / 3 + np.exp(log_ratio)
    return log_ratio[::DISK_OVERSAMPLING], curve[::DISK_OVERSAMPLING]
