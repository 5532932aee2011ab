"""Free absorption and the nucleus, on the grid of a model's table."""

import numpy as np

from xsurvey.spectra import atomic
from xsurvey.spectra.instrument import regrid
from xsurvey.spectra.instrument.grid import LogGrid
from xsurvey.spectra.models.fit_model import FitModel
from xsurvey_kernels.spectra.models.compose import Extras

IRON_LINE_KEV = 6.4
SPLINE_VARIANCE = 1 / 3  # cell^2, which the folding adds


def extras_on(grid: LogGrid, energy_bins: np.ndarray, fit: FitModel) -> Extras:
    # XSPEC's absorption is constant within each of the response's energy bins.
    shares, abund = regrid.overlaps(energy_bins, grid), fit.plasma.abund
    shares = shares.multiply(np.diff(np.log(energy_bins)).T).tocsr()

    def by_cell(values: np.ndarray) -> np.ndarray:
        covered = shares.sum(axis=1) > 0
        means = (shares @ values)[covered] / shares.sum(axis=1)[covered]
        return np.interp(grid.centres, grid.centres[covered], means)

    arrays: dict[str, np.ndarray | float] = {}
    if "nh" in fit.layout:
        arrays |= {"depth": by_cell(atomic.optical_depth(energy_bins, abund)), "folded_nh": fit.envelope.nh}
    if fit.nucleus and fit.z0 is not None:
        arrays |= {
            "log_energy": np.log(grid.centres),
            "nucleus_depth": by_cell(atomic.optical_depth(energy_bins * (1 + fit.z0), abund, grains=False)),
            "iron_line": _iron_line(grid, fit.z0, dict(fit.held)["line_sigma"]),
        }
    return Extras(fit.layout, **{name: np.float32(values) for name, values in arrays.items()})  # type: ignore[arg-type]


def _iron_line(grid: LogGrid, redshift: float, sigma: float) -> np.ndarray:
    """XSPEC's zgauss, per unit ln E."""
    centre = IRON_LINE_KEV / (1 + redshift)
    variance = max((sigma / IRON_LINE_KEV / grid.step) ** 2 - SPLINE_VARIANCE, 0.3)
    offsets = (grid.centres / centre - 1) / grid.step
    density = np.exp(-(offsets**2) / (2 * variance)) / np.sqrt(2 * np.pi * variance)
    return density * grid.centres / centre / grid.step / (1 + redshift)
