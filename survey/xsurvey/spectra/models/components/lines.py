"""Emission lines."""

from typing import Any

from xsurvey.spectra.models.component import Additive, Energies, jnp
from xsurvey_kernels.spectra.models.parameters import Parameter, Role

SPLINE_VARIANCE, MIN_VARIANCE = 1 / 3, 0.3  # in cells squared: what the folding adds, and the least that cells can hold


class RedshiftedGaussian(Additive):
    """By default, neutral iron at the source's redshift."""

    xspec = "zgauss"
    line_energy = Parameter("LineE", start=6.4, range=(0.05, 50), unit="keV", is_fittable=False)
    line_sigma = Parameter("Sigma", start=0.01, range=(0.002, 1), unit="keV", is_fittable=False)
    line_redshift = Parameter("Redshift", start=0, range=(-0.5, 5), role=Role.SHIFT, is_fittable=False)
    line_norm = Parameter(
        "norm", start=0, range=(0, 1e10), role=Role.AMPLITUDE, unit="cm-2 s-1",
        meaning="photons in the line, as XSPEC's zgauss norm", title="Line norm",
    )  # fmt: skip

    def flux(self, tables: Energies, energy: Any, sigma: Any, redshift: Any) -> Any:
        ratio = tables.energy * (1 + redshift) / energy
        variance = jnp.maximum((sigma / energy) ** 2 - SPLINE_VARIANCE * tables.step**2, MIN_VARIANCE * tables.step**2)
        return jnp.exp(-((ratio - 1) ** 2) / (2 * variance)) / jnp.sqrt(2 * jnp.pi * variance) * ratio / (1 + redshift)
