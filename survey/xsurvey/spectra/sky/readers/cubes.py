"""Count cubes, read for binning."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xsurvey.runtime.partitions import Box, extent, grown, tiles
from xsurvey.spectra.data.spectral_axis import SpectralAxis
from xsurvey.spectra.data.stack import Stack
from xsurvey.spectra.data.wcs import celestial
from xsurvey.spectra.instrument.channels import Channels
from xsurvey.spectra.sky.counting import SavedTally, Tally
from xsurvey.spectra.sky.events.cutout import seen_through
from xsurvey.spectra.sky.field import Field, footprint
from xsurvey.spectra.sky.regions.region import Region

VALUES_PER_TASK = 2**25


@dataclass(frozen=True)
class CubeReader:
    stack: Stack
    in_band: np.ndarray  # for each plane
    planes: np.ndarray  # of each channel, or -1
    cutout: Region | None

    @classmethod
    def of(cls, stack: Stack, channels: Channels, chosen: np.ndarray, cutout: Region | None) -> "CubeReader":
        """Refuses a cube that lacks one of the response's `chosen` channels."""
        assert isinstance(stack.numbering, SpectralAxis)
        in_band = np.zeros(stack.values.shape[-1], bool)
        in_band[stack.columns(channels, chosen)] = True
        return cls(stack, in_band, stack.numbering.planes(stack.path, len(in_band), channels), cutout)

    def parts(self) -> list[Box]:
        shape, pixels = extent(self.stack.region), max(VALUES_PER_TASK // len(self.in_band), 1)
        return tiles(self.stack.region, grown(self.stack.chunk, shape, pixels))

    def placed_on(self, shape: Sequence[int], physical: Sequence[float]) -> "CubeReader":
        return self

    def _spectra(self, box: Box) -> np.ndarray:
        return self.stack.values[(*box, slice(None))].reshape(-1, len(self.in_band))

    def survey(self, box: Box) -> Tally:
        """A pixel with missing or negative counts in the band has NaN."""
        spectra = self._spectra(box).compress(self.in_band, axis=1)
        counts = spectra.sum(axis=1, dtype=float)
        counts[~(spectra.min(axis=1) >= 0) | np.isinf(counts)] = np.nan
        return Tally(int(np.ceil(np.nansum(counts))), {"counts": counts.reshape(extent(box))})

    def histogram(self, box: Box, bins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shape, spectra = extent(self.stack.region), self._spectra(box)
        own = bins.take(np.ravel_multi_index(np.mgrid[box], shape), mode="clip")
        present = np.unique(own[own >= 0])
        sums = np.zeros((len(present), spectra.shape[1]))
        for pixel in np.flatnonzero(own >= 0):
            sums[present.searchsorted(own.flat[pixel])] += spectra[pixel]
        if not np.array_equal(self.planes, np.arange(spectra.shape[1])):
            sums = np.where(self.planes >= 0, sums[:, self.planes], 0)
        rows, channels = np.nonzero(sums)
        return present[rows].astype(np.int64) * len(self.planes) + channels, sums[rows, channels]

    @staticmethod
    def field(readers: Sequence["CubeReader"], tallies: Sequence[list[SavedTally]]) -> Field:
        stack = readers[0].stack
        counts = np.zeros(extent(stack.region))
        for box, tally in zip(readers[0].parts(), tallies[0], strict=True):
            counts[box] = tally["counts"]
        inside = footprint(np.nan_to_num(counts)) & np.isfinite(counts)
        placement = {"wcs": celestial(stack.wcs), "stated_grid": stack.physical_grid}
        back_scale = 1.0 if stack.back_scale is None else stack.back_scale
        field = Field.of_grid(inside, counts, stack.exposure, back_scale=back_scale, **placement)  # type: ignore[arg-type]
        cutout = readers[0].cutout
        return field.only(seen_through(cutout, field, field.counts)) if cutout else field
