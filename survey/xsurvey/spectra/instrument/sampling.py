"""How finely a model must be sampled for a response, and the grid of true energies that feeds it."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from xsurvey.spectra.atomic.atomdb import HIGHEST_ENERGY, LOWEST_ENERGY
from xsurvey.spectra.instrument import regrid
from xsurvey.spectra.instrument.channels import Channels
from xsurvey.spectra.instrument.grid import LogGrid
from xsurvey_kernels.spectra.models.parameters import LIGHT_KM_S

if TYPE_CHECKING:
    from scipy.sparse import sparray

IRON_THERMAL_WIDTH = 1.4e-4  # in ln E at 1 keV: no strong line is narrower


class Sampling(NamedTuple):
    """Steps in ln E and in the coordinate of the line width, and that coordinate's floor in km/s."""

    step: float
    width_step: float
    velocity_floor: float

    @classmethod
    def exact(cls, channels: Channels, chosen: np.ndarray) -> "Sampling":
        narrowest = math.hypot(channels.blur_at(channels.bins[chosen, 1]).min(), IRON_THERMAL_WIDTH)
        step = float(f"{min(narrowest / 1.25, 1e-3):.1e}")  # rounded, so that similar responses share tables
        return cls(step, 0.3, float(f"{LIGHT_KM_S * step:.1e}"))

    def coarse(self, least_step: float = 0) -> "Sampling":
        """Enough to come within a sigma or so of the minimum, at a quarter of the cost."""
        return Sampling(max(2.2 * self.step, 5e-4, float(f"{min(least_step, 0.01):.0e}")), 0.6, self.velocity_floor)


class ModelGrid(NamedTuple):
    """A model's values in these cells are the coefficients of cubic B-splines."""

    cells: LogGrid
    sampling: Sampling
    response_edges: np.ndarray  # keV, of the response's own energy bins
    area: np.ndarray | None = None  # cm^2 in each cell, which a change of gain needs

    @classmethod
    def feeding(cls, matrix: "sparray", energy_bins: np.ndarray, sampling: Sampling) -> tuple["ModelGrid", "sparray"]:
        """The grid for a (channel, energy bin) matrix, and the (energy bin, cell) integrals of its splines."""
        feeding = energy_bins[np.ones(matrix.shape[0], np.float32) @ matrix > 0]
        low, high = max(feeding.min(), LOWEST_ENERGY), min(feeding.max(), HIGHEST_ENERGY)
        cells = LogGrid.covering(low, high, sampling.step).widened(3, 3)
        cells = cells.widened(cells.first % 128, -(cells.first + cells.size) % 128)
        integrals = regrid.spline_integrals(energy_bins, cells).astype(np.float32)
        return cls(cells, sampling, np.unique(energy_bins)), integrals

    def with_area(self, energy_bins: np.ndarray, totals: np.ndarray) -> "ModelGrid":
        """From the area in each of the response's bins, which overlap where it has several matrices."""
        energy_bins = energy_bins.clip(1e-6)
        widths = np.diff(np.log(energy_bins))[:, 0] / self.cells.step
        return self._replace(area=regrid.overlaps(energy_bins, self.cells) @ (totals * widths))

    def cell_means(self, by_bin: np.ndarray) -> np.ndarray:
        """Of a value in each of the response's bins, weighted by each cell's spline, so that no photon is lost."""
        bin_edges, cell_edges = np.log(self.response_edges), np.log(self.cells.widened(1, 1).edges)
        integral = np.interp(cell_edges, bin_edges, np.append(0, np.cumsum(by_bin * np.diff(bin_edges))))
        covered = np.diff(cell_edges.clip(*bin_edges[[0, -1]]))
        total, weight = (np.convolve(each, [1, 4, 1], "valid") for each in (np.diff(integral), covered))
        return np.interp(np.arange(self.cells.size), np.flatnonzero(weight), total[weight > 0] / weight[weight > 0])
