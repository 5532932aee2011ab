"""Joins atomic data and a response into the arrays that the kernels fold."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.runtime.cache import cached_on_disk
from xsurvey.spectra import atomic
from xsurvey.spectra.atomic.atomdb import HIGHEST_ENERGY, LOWEST_ENERGY
from xsurvey.spectra.instrument import regrid, tiling
from xsurvey.spectra.instrument.channels import Channels
from xsurvey.spectra.instrument.grid import LogGrid
from xsurvey.spectra.models.emission import TableSpec, tabulate
from xsurvey.spectra.models.settings import ModelSettings
from xsurvey.spectra.ogip.rmf import Response
from xsurvey_kernels.spectra.likelihood.objective import Model
from xsurvey_kernels.spectra.models.parameters import LIGHT_KM_S
from xsurvey_kernels.spectra.models.plasma import PlasmaTable

if TYPE_CHECKING:
    from scipy.sparse import sparray

IRON_THERMAL_WIDTH = 1.4e-4  # in ln E at 1 keV: no strong line is narrower
MAX_TABLE_BYTES = 1000 * 1024**2


class Sampling(NamedTuple):
    """How finely a table samples ln E and the line width."""

    step: float
    width_step: float
    velocity_floor: float

    @classmethod
    def exact(cls, channels: Channels, chosen: np.ndarray) -> "Sampling":
        narrowest = math.hypot(channels.blur_at(channels.bins[chosen, 1]).min(), IRON_THERMAL_WIDTH)
        step = float(f"{min(narrowest / 1.25, 1e-3):.1e}")  # rounded, so that similar responses share tables
        return cls(step, 0.3, float(f"{LIGHT_KM_S * step:.1e}"))

    def coarse(self) -> "Sampling":
        """Enough to come within a sigma or so of the minimum, at a quarter of the cost."""
        return Sampling(max(2.2 * self.step, 5e-4), 0.6, self.velocity_floor)


def absorbed(response: Response, chosen: np.ndarray, settings: ModelSettings) -> "sparray":
    """(chosen channel, energy): the response times the absorption."""
    through = atomic.transmission(response.energy_bins, settings.nh, settings.abund).astype(np.float32)
    matrix = response.matrix[chosen]
    matrix.data *= np.repeat(through, np.diff(matrix.indptr))
    return matrix.tocsr()


def flat_response(matrix: "sparray", energy_bins: np.ndarray, through: np.ndarray | float = 1.0) -> np.ndarray:
    """Counts/s in each row for one photon/cm^2/s per unit ln E, of which the share `through` arrives."""
    return matrix @ (np.diff(np.log(energy_bins))[:, 0] * through).astype(np.float32)


def splines(matrix: "sparray", energy_bins: np.ndarray, step: float) -> tuple[LogGrid, "sparray"]:
    """The grid of true energies that feed `matrix`, and the (energy bin, cell) integrals of its splines."""
    feeding = energy_bins[np.ones(matrix.shape[0], np.float32) @ matrix > 0]
    if not len(feeding):
        raise XsurveyError("no photon in the band gets through this absorption; check --nh, whose unit is 1e22 cm^-2")
    low, high = max(feeding.min(), LOWEST_ENERGY), min(feeding.max(), HIGHEST_ENERGY)
    grid = LogGrid.covering(low, high, step).widened(3, 3)
    grid = grid.widened(grid.first % 128, -(grid.first + grid.size) % 128)
    return grid, regrid.spline_integrals(energy_bins, grid).astype(np.float32)


def table_spec(settings: ModelSettings, observed: LogGrid, sampling: Sampling) -> TableSpec:
    kt, _, redshift, velocity, _ = settings.ranges
    widths = sampling.velocity_floor, sampling.width_step
    return TableSpec(settings.atomdb, settings.abund, observed, kt, redshift, velocity, *widths)


@cached_on_disk
def plasma_table(spec: TableSpec) -> PlasmaTable:
    size = (
        4
        * spec.components
        * len(spec.nodes(atomic.load_apec(spec.atomdb).temperatures))
        * len(spec.widths)
        * spec.rest.size
    )
    if size > MAX_TABLE_BYTES:
        raise XsurveyError(
            f"the model table would take {size / 1024**2:.0f} MB, over the limit of {MAX_TABLE_BYTES // 1024**2}; "
            "narrow --band or the --range of kT, velocity or redshift, or free fewer elements"
        )
    temperatures, emission = tabulate(spec)
    scalars = np.array([spec.widths[0], spec.width_step, spec.observed.step], np.float32)
    zero_shift = np.int32(spec.observed.first - spec.rest.first)
    return PlasmaTable(emission, temperatures.astype(np.float32), *scalars, zero_shift)  # type: ignore[arg-type, call-arg]


def build_model(matrix: "sparray", energy_bins: np.ndarray, settings: ModelSettings, sampling: Sampling) -> Model:
    observed, integrals = splines(matrix, energy_bins, sampling.step)
    return Model(plasma_table(table_spec(settings, observed, sampling)), tiling.tiled(matrix, integrals))
