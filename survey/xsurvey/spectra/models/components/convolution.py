"""Components that move photons from one energy to another."""

import math
from typing import Any

import numpy as np

from xsurvey.spectra.models.component import Convolution, Energies, TableRequest
from xsurvey.spectra.models.components.common import kernels
from xsurvey_kernels.spectra.models.parameters import Parameter, Role

PIVOT = 6.0  # keV
REACH, MIN_PADDING = 5, 16  # sigmas, and cells
MIN_AREA = 1e-3  # of the peak
BLEND_ERROR = 3e-4  # of a narrow line's photons


class GaussianSmoothing(Convolution):
    """Its sigma at an energy E is Sig_6keV (E / 6 keV)^Index."""

    xspec = "gsmooth"
    smoothing_sigma = Parameter(
        "Sig_6keV", start=0.005, range=(0, 0.1), limits=(0, 20), role=Role.SIGMA, unit="keV", trust=1.5,
        other_starts=(), prior=(0.001, 0.02), meaning="Gaussian sigma of the smoothing at 6 keV", title="Smoothing",
    )  # fmt: skip
    smoothing_index = Parameter(
        "Index", start=0, range=(-1, 1), is_held=True, is_fittable=False, meaning="power of energy in the smoothing"
    )

    def tables(self, request: TableRequest) -> Any:
        from scipy import fft

        cells, (sigma, index) = request.grid.cells, request.bindings.values()
        log_widths = (index.start - 1) * np.log(cells.centres / PIVOT) - math.log(PIVOT)
        widest = max(sigma.high, self.smoothing_sigma.range[1]) * math.exp(log_widths.max())
        padding = min(math.ceil(REACH * widest / cells.step) + MIN_PADDING, cells.size)
        size = fft.next_fast_len(cells.size + 2 * padding, real=True)
        below = (size - cells.size) // 2
        nodes, shares = _blend(np.pad(log_widths, (below, size - cells.size - below), "edge"))
        offsets = np.expm1(cells.step * fft.fftfreq(size, 1 / size))
        arrays = (np.exp(nodes), shares, offsets, np.array(cells.step))
        return kernels("convolution").Smoothing._make(each.astype(np.float32) for each in arrays)

    def applied(self, tables: Any, spectrum: Any, sigma: Any, index: Any) -> Any:
        return kernels("convolution").smoothed(tables, spectrum, sigma)


class Gain(Convolution):
    """XSPEC's `gain` command: a response's bin at E takes the photons, and the area, at E / slope - offset."""

    xspec = "gain"
    gain_slope = Parameter(
        "slope", start=1, range=(0.95, 1.05), limits=(0.5, 2), is_held=True, other_starts=(), trust=1e-3,
        meaning="slope of the response's energy scale", title="Gain slope",
    )  # fmt: skip
    gain_offset = Parameter(
        "offset", start=0, range=(-0.1, 0.1), limits=(-1, 1), is_held=True, other_starts=(), trust=0.005,
        unit="keV", meaning="offset of the response's energy scale", title="Gain offset",
    )  # fmt: skip

    def tables(self, request: TableRequest) -> tuple[Energies, np.ndarray]:
        area = np.ones(request.grid.cells.size) if request.grid.area is None else request.grid.area
        return super().tables(request), (area / area.max()).clip(MIN_AREA).astype(np.float32)

    def applied(self, tables: tuple[Energies, np.ndarray], spectrum: Any, slope: Any, offset: Any) -> Any:
        cells, area = tables
        return kernels("convolution").regained(cells, spectrum * area, slope, offset) / area


def _blend(log_widths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Chebyshev nodes, and each one's weight in the interpolation to these widths.

    A Gaussian is analytic within pi / 4 of the real logarithms of its width, which sets how many are needed.
    """
    middle, half = (log_widths.max() + log_widths.min()) / 2, np.ptp(log_widths) / 2
    if half == 0:
        return np.array([middle]), np.ones((1, len(log_widths)))
    degree = math.ceil(-math.log(BLEND_ERROR) / math.asinh(math.pi / 4 / half)) - 1
    nodes, vander = np.polynomial.chebyshev.chebpts1(degree + 1), np.polynomial.chebyshev.chebvander
    return middle + half * nodes, np.linalg.solve(
        vander(nodes, degree).T, vander((log_widths - middle) / half, degree).T
    )
