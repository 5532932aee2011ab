"""Emission and absorption lines. As in XSPEC, each is normalised over positive energies."""

from dataclasses import replace
from typing import Any

import numpy as np

from xsurvey.spectra.models.component import Additive, Energies, Multiplicative, jnp
from xsurvey.spectra.models.components.common import REDSHIFT, kernels, norm
from xsurvey_kernels.spectra.models.parameters import Parameter, Role

ENERGY = Parameter(
    "LineE", start=6.4, range=(0.1, 20), limits=(1e-3, 1e6), role=Role.CENTRE, unit="keV", other_starts=(),
    meaning="energy of the line", title="Line energy",
)  # fmt: skip
SIGMA = Parameter(
    "Sigma", start=0.01, range=(0, 1), limits=(0, 20), role=Role.SIGMA, unit="keV", trust=1.5, other_starts=(),
    prior=(0.002, 0.05), meaning="Gaussian sigma of the line", title="Line sigma",
)  # fmt: skip
WIDTH = Parameter(
    "Width", start=0.01, range=(0, 2), limits=(0, 20), unit="keV", other_starts=(), prior=(0.002, 0.05),
    meaning="Lorentzian full width of the line at half maximum", title="Line width",
)  # fmt: skip
LINE_REDSHIFT = replace(REDSHIFT, meaning="redshift of the line", title="Line redshift")
NORM = replace(norm("photons in the line", "Line norm", "cm-2 s-1"), limits=(-1e10, 1e10))
SHIFTED_NORM = replace(NORM, meaning="photons in the line, times 1 + z")

# Energies and full widths in keV from Hoelzer et al. (1997), with the shares that XSPEC's zfeklor gives them.
IRON_K_ALPHA = np.array([
    (6.404148, 1.613e-3, 0.387637), (6.403295, 1.965e-3, 0.209111), (6.402077, 2.803e-3, 0.075640),
    (6.400653, 4.833e-3, 0.048943), (6.391190, 2.487e-3, 0.188543), (6.390275, 4.433e-3, 0.056730),
    (6.389106, 2.339e-3, 0.033370),
], np.float32)  # fmt: skip


class _Line(Additive):
    is_line = True


class Gaussian(_Line):
    xspec = "gaussian"
    line_energy, line_sigma, line_norm = ENERGY, SIGMA, NORM

    def flux(self, tables: Energies, energy: Any, sigma: Any) -> Any:
        return kernels("lines").gaussian(tables, energy, sigma)


class RedshiftedGaussian(_Line):
    """Its energy and width are those at the source."""

    xspec = "zgauss"
    line_energy, line_sigma, line_redshift, line_norm = ENERGY, SIGMA, LINE_REDSHIFT, SHIFTED_NORM

    def flux(self, tables: Energies, energy: Any, sigma: Any, redshift: Any) -> Any:
        scale = 1 / (1 + redshift)
        return kernels("lines").gaussian(tables, energy * scale, sigma * scale) * scale


class Lorentzian(_Line):
    xspec = "lorentz"
    line_energy, line_width, line_norm = ENERGY, WIDTH, NORM

    def flux(self, tables: Energies, energy: Any, width: Any) -> Any:
        return kernels("lines").lorentzians(tables, jnp.atleast_1d(energy), jnp.atleast_1d(width), np.ones(1, "f4"))


class Voigt(_Line):
    xspec = "voigt"
    line_energy, line_sigma, line_width, line_norm = ENERGY, SIGMA, replace(WIDTH, xspec="Gamma"), NORM

    def flux(self, tables: Energies, energy: Any, sigma: Any, width: Any) -> Any:
        return kernels("lines").voigt(tables, energy, sigma, width)


class IronKAlpha(_Line):
    """Fluorescence of neutral iron, as seven Lorentzians."""

    xspec = "zfeklor"
    line_redshift, line_norm = LINE_REDSHIFT, SHIFTED_NORM

    def flux(self, tables: Energies, redshift: Any) -> Any:
        (energies, widths, shares), scale = IRON_K_ALPHA.T, 1 / (1 + redshift)
        return kernels("lines").lorentzians(tables, scale * energies, scale * widths, shares) * scale


class GaussianAbsorption(Multiplicative):
    """Without width it is saturated and absorbs nothing, so fits stay a little above that."""

    xspec = "gabs"
    line_energy, line_sigma = ENERGY, replace(SIGMA, range=(1e-4, 1))
    line_strength = Parameter(
        "Strength", start=0, range=(0, 10), limits=(0, 1e6), role=Role.DEPTH, unit="keV", other_starts=(),
        prior=(0, 0.02), meaning="optical depth of the line, integrated over energy", title="Line strength",
    )  # fmt: skip

    def flux(self, tables: Energies, energy: Any, sigma: Any, strength: Any) -> Any:
        return kernels("lines").gaussian_transmission(tables, energy, sigma, strength)
