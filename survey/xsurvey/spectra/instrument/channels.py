"""What planning a run needs of a response: its channels, their area and their resolution."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.runtime.cache import cached_on_disk
from xsurvey.spectra.band import Band, Flaw, report_flaws
from xsurvey.spectra.ogip.response import Parts, ResponseFiles, read_response
from xsurvey.spectra.ogip.rmf import Response
from xsurvey_kernels.spectra.models.parameters import LIGHT_KM_S

DEFAULT_BAND = (0.3, 12.0)
HARDEST_LINE = 8.0  # keV
USEFUL_AREA = 0.01  # of the peak
FWHM_PER_SIGMA = 2.3548
MAX_GAIN_ERROR = 2.0  # between a line's energy and that of the channel where it peaks


@dataclass(frozen=True)
class Channels:
    source: Path
    digest: str
    labels: dict[str, str]
    numbers: np.ndarray  # consecutive
    bins: np.ndarray  # (channel, 2) keV
    area: np.ndarray  # cm^2 that a flat spectrum sees in each channel
    blur: np.ndarray  # (2, sample): energies, and the sigma of the line core in ln E
    flaws: tuple[Flaw, ...]

    def blur_at(self, energy: np.ndarray) -> np.ndarray:
        return np.interp(energy, self.blur[0], self.blur[1])

    def velocity_resolution(self, band: Band) -> float:
        """The least sigma of the line core, in km/s, where the band may hold a plasma's lines."""
        energies = self.bins[self.in_band(band), 1]
        return float(LIGHT_KM_S * self.blur_at(energies.clip(max=max(HARDEST_LINE, energies[0]))).min())

    def default_band(self) -> Band:
        useful = self.bins[self.area > USEFUL_AREA * np.quantile(self.area[self.area > 0], 0.99)]
        low, high = max(useful.min(), DEFAULT_BAND[0]), min(useful.max(), DEFAULT_BAND[1])
        return Band.checked((round(float(low), 4), round(float(high), 4)))

    def in_band(self, band: Band) -> np.ndarray:
        """Indices of the channels that overlap the band, by rising energy."""
        low, high = band.span
        covered = self.bins[self.area > 0]
        overlap = band.overlaps(self.bins)
        outside = low < 0.99 * self.bins.min() or high > 1.01 * self.bins.max()
        if outside or not self.area[overlap].any():
            raise XsurveyError(
                f"{self.source}: the band {band} keV reaches outside this response, which covers "
                f"{covered.min():.3g}-{covered.max():.4g} keV; choose a --band inside that, in keV"
            )
        # Channels that no photon can reach tell nothing, and one stray count there would swamp cstat.
        chosen = np.flatnonzero(overlap & (self.area > 0))
        if len(chosen) < 8:
            raise XsurveyError(f"{self.source}: only {len(chosen)} channels lie in the band; widen --band")
        return chosen[np.argsort(self.bins[chosen, 0])]

    def checked_in(self, band: Band) -> np.ndarray:
        """As `in_band`, after refusing or warning of the response's flaws there."""
        report_flaws(self.flaws, band)
        return self.in_band(band)


def describe(response: Response, source: Path) -> Channels:
    widths = np.diff(response.channel_bins)[:, 0]
    area = response.matrix @ np.diff(response.energy_bins)[:, 0].astype(np.float32) / np.maximum(widths, 1e-9)
    energy, blur, gain = _line_cores(response, widths)
    if not 1 / MAX_GAIN_ERROR < np.median(gain) < MAX_GAIN_ERROR:
        raise XsurveyError(
            f"{source}: its lines peak at {np.median(gain):.3g} times their energy by EBOUNDS; "
            "check the units of E_MIN and ENERG_LO"
        )
    return Channels(
        source,
        response.digest(),
        response.labels,
        response.channel_numbers,
        response.channel_bins,
        area,
        np.array([energy, blur]),
        response.flaws,
    )


def _line_cores(response: Response, widths: np.ndarray) -> np.ndarray:
    """Sample energies; and for a line at each, the sigma of its core in ln E, and its peak's energy over its own."""
    matrix, energy = response.matrix, response.energy_bins.mean(axis=1)
    totals = response.totals()
    candidates = np.flatnonzero(totals > 0)
    candidates = candidates[np.argsort(energy[candidates])]
    samples = []
    for sample in np.geomspace(max(energy[candidates[0]], 0.05), energy[candidates[-1]], 64):
        # Of matrices side by side, the strongest at this energy holds the core.
        nearest = np.abs(energy[candidates] - sample)
        near = candidates[nearest <= nearest.min() + 0.002 * sample]
        column = near[np.argmax(totals[near])]
        part = slice(matrix.indptr[column], matrix.indptr[column + 1])
        values, channels = matrix.data[part], matrix.indices[part]
        core = values > values.max() / 10
        fwhm = np.sum(values[core] * widths[channels[core]]) / values.max()
        peak = response.channel_bins[channels[values.argmax()]].mean()
        samples.append((sample, fwhm / FWHM_PER_SIGMA / energy[column], peak / energy[column]))
    return np.array(samples).T


@lru_cache(maxsize=8)
@cached_on_disk
def read_channels(files: ResponseFiles | Parts) -> Channels:
    return describe(read_response(files), (files if isinstance(files, ResponseFiles) else files[0][0]).rmf.path)
