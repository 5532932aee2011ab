"""Continua."""

from typing import Any

from xsurvey.spectra.models.component import Additive, Energies, jnp
from xsurvey_kernels.spectra.models.parameters import Parameter, Role


class PowerLaw(Additive):
    xspec = "powerlaw"
    photon_index = Parameter(
        "PhoIndex",
        start=1.9,
        range=(0.5, 3.5),
        limits=(-3, 10),
        unit=None,
        trust=0.7,
        other_starts=(1.0, 2.8),
        prior=(1.5, 2.5),
    )
    powerlaw_norm = Parameter(
        "norm", start=0, range=(0, 1e10), role=Role.AMPLITUDE, unit="cm-2 s-1 keV-1",
        meaning="unabsorbed photons of the power law at 1 keV", title="Power-law norm",
    )  # fmt: skip

    def flux(self, tables: Energies, index: Any) -> Any:
        return jnp.exp((1 - index) * tables.log_energy)
