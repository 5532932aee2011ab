"""Continua."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from xsurvey.spectra.atomic import thermal
from xsurvey.spectra.models.component import Additive, Energies, TableRequest, jnp
from xsurvey.spectra.models.components.common import REDSHIFT, kernels, norm
from xsurvey_kernels.spectra.models.parameters import Parameter, Role

TEMPERATURE = Parameter(
    "kT", start=1, range=(0.03, 20), limits=(1e-3, 200), role=Role.TEMPERATURE, unit="keV", trust=0.7,
    other_starts=(0.2,), prior=(0.3, 3),
)  # fmt: skip
BLACKBODY_CONSTANT = 8.0525
MIN_JUMP_SLOPE = 5.0  # of a curve against ln kT


class PowerLaw(Additive):
    xspec = "powerlaw"
    photon_index = Parameter(
        "PhoIndex", start=1.9, range=(0.5, 3.5), limits=(-3, 10), unit=None, trust=0.7, other_starts=(1.0, 2.8),
        prior=(1.5, 2.5),
    )  # fmt: skip
    powerlaw_norm = norm("unabsorbed photons of the power law at 1 keV", "Power-law norm", "cm-2 s-1 keV-1")

    def flux(self, tables: Energies, index: Any) -> Any:
        return jnp.exp((1 - index) * tables.log_energy)


class RedshiftedPowerLaw(Additive):
    xspec = "zpowerlw"
    photon_index = PowerLaw.photon_index
    powerlaw_redshift = replace(REDSHIFT, meaning="redshift of the power law", title="Power-law redshift")
    powerlaw_norm = replace(PowerLaw.powerlaw_norm, meaning="unabsorbed photons of the power law at 1 keV / (1 + z)")

    def flux(self, tables: Energies, index: Any, redshift: Any) -> Any:
        return jnp.exp((1 - index) * tables.log_energy - index * jnp.log1p(redshift))


class CutOffPowerLaw(Additive):
    xspec = "cutoffpl"
    photon_index = replace(PowerLaw.photon_index, range=(-1, 3.5))
    cutoff_energy = Parameter(
        "HighECut", start=15, range=(1, 500), limits=(0.01, 500), role=Role.SCALE, unit="keV", trust=1,
        other_starts=(), prior=(5, 50), meaning="e-folding energy of the cut-off", title="Cut-off energy",
    )  # fmt: skip
    powerlaw_norm = PowerLaw.powerlaw_norm

    def flux(self, tables: Energies, index: Any, cutoff: Any) -> Any:
        return jnp.exp((1 - index) * tables.log_energy - tables.energy * (1 / cutoff))


class Blackbody(Additive):
    xspec = "bbody"
    bbody_kT = replace(TEMPERATURE, meaning="temperature of the blackbody", title="Blackbody temperature")
    bbody_norm = norm("luminosity of the blackbody in 1e39 erg/s, at 10 kpc", "Blackbody norm")

    def flux(self, tables: Energies, kt: Any) -> Any:
        return BLACKBODY_CONSTANT / kt * kernels("thermal").planck(tables, kt)


class Curves(NamedTuple):
    cells: Energies
    log_ratio: np.ndarray
    curves: np.ndarray
    log_kt: np.ndarray | None = None


class DiskBlackbody(Additive):
    xspec = "diskbb"
    diskbb_kT = replace(
        TEMPERATURE, xspec="Tin", limits=(1e-3, 1000), meaning="temperature at the disk's inner edge",
        title="Disk temperature",
    )  # fmt: skip
    diskbb_norm = norm("(inner radius / km)^2 cos(inclination) of the disk, at 10 kpc", "Disk norm")

    def tables(self, request: TableRequest) -> Curves:
        return Curves(super().tables(request), *(each.astype(np.float32) for each in thermal.multicolour_disk()))

    def flux(self, tables: Curves, kt: Any) -> Any:
        return kt**3 * kernels("thermal").cut_off_curve(tables.cells, kt, tables.log_ratio, tables.curves)


class Bremsstrahlung(Additive):
    """Of hydrogen and helium. XSPEC's Gaunt factors jump at four temperatures, and so do these."""

    xspec = "bremss"
    bremss_kT = replace(
        TEMPERATURE, start=7, range=(0.1, 200), limits=(0.01, 200), other_starts=(1,), prior=(1, 10),
        meaning="temperature of the bremsstrahlung", title="Bremsstrahlung temperature",
    )  # fmt: skip
    bremss_norm = norm("3.02e-15 / (4 pi D^2) times the integral of n_e n_I dV", "Bremsstrahlung norm", "cm-5")

    def tables(self, request: TableRequest) -> Curves:
        log_kt, log_ratio, curves = thermal.bremsstrahlung()
        return Curves(super().tables(request), log_ratio.astype(np.float32), curves, log_kt)

    def flux(self, tables: Curves, kt: Any) -> Any:
        curve = kernels("thermal").curve_at(kt, tables.log_kt, tables.curves)
        return kernels("thermal").cut_off_curve(tables.cells, kt, tables.log_ratio, curve)

    def kinks(self, tables: Curves) -> dict[int, Any]:
        log_kt, _, curves = thermal.bremsstrahlung()
        (jumps,) = np.nonzero(np.abs(np.diff(curves, axis=0)).max(axis=1) > MIN_JUMP_SLOPE * np.diff(log_kt))
        return {0: jnp.asarray(log_kt[np.unique([0, *jumps, *(jumps + 1), len(log_kt) - 1])])}
