"""Tiles a response in a band. No model enters here, so one instrument serves every fit."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from xsurvey.runtime.cache import cached_on_disk
from xsurvey.spectra.band import Band
from xsurvey.spectra.instrument import regrid, tiling
from xsurvey.spectra.instrument.areas import true_area
from xsurvey.spectra.instrument.channels import read_channels
from xsurvey.spectra.instrument.grid import LogGrid
from xsurvey.spectra.instrument.sampling import IRON_THERMAL_WIDTH, ModelGrid, Sampling
from xsurvey.spectra.instrument.tiling import tiled
from xsurvey.spectra.ogip.response import Parts, ResponseFiles, read_redistribution, read_response
from xsurvey_kernels.spectra.baseline import BLOCKS
from xsurvey_kernels.spectra.likelihood.folding import Banded
from xsurvey_kernels.spectra.search.batch import CELLS_PER_BIN, Rebinning

if TYPE_CHECKING:
    from scipy.sparse import sparray

ALIKE = 0.3  # in the logarithm of the resolution
STEPPED_BIN_WIDTH = 5.0  # line widths, beyond which a line moves through the response's energy bins in steps


@dataclass(frozen=True)
class InstrumentKey:
    files: ResponseFiles | Parts
    band: Band  # with no gaps
    like: ResponseFiles | None = None  # whose grids and shapes to share, if the two are alike
    has_plasma: bool = True  # without one, a CCD's coarse grid need not resolve the response's energy bins


class Instrument(NamedTuple):
    exact_grid: ModelGrid
    exact: tuple[Banded, Banded, Banded]  # as `Objective` takes them
    coarse_grid: ModelGrid
    coarse: Banded
    scan_grid: LogGrid  # of measured energies
    rebinning: Rebinning
    bin_width: float  # in ln E, of the response's energy bins at the iron L lines, or as near as the band comes
    blur: tuple[tuple[float, ...], ...]  # as `Channels.blur`, but rounded, so that similar responses share tables


@cached_on_disk
def tile_response(key: InstrumentKey) -> Instrument:
    like = tile_response(InstrumentKey(key.like, key.band, has_plasma=key.has_plasma)) if key.like else None
    response, channels = read_response(key.files), read_channels(key.files)
    chosen, energy_bins = channels.in_band(key.band), response.energy_bins
    matrix, bins = response.matrix[chosen], channels.bins[chosen]
    area = true_area(key.files, response)
    read_response.cache_clear()  # the largest take most of a gigabyte
    del response
    matrix = matrix.tocsr()
    if key.like:
        guide = read_channels(key.like)
        if np.all(np.abs(np.log(guide.blur_at(bins[:, 1]) / channels.blur_at(bins[:, 1]))) < ALIKE):
            channels = guide

    sampling = Sampling.exact(channels, chosen)
    rough = sampling.coarse(0 if key.has_plasma else channels.blur_at(bins[:, 1]).min())
    exact_grid, fine = ModelGrid.feeding(matrix, energy_bins, sampling)
    coarse_grid, coarse = ModelGrid.feeding(matrix, energy_bins, rough)
    grid = LogGrid.covering(bins.min(), bins.max(), rough.step, BLOCKS)
    to_grid, to_bins = _from_channels(bins, grid)
    # Groups of about one sigma of the line spread lose under 3% of the accuracy of any parameter.
    sigmas = channels.blur_at(bins[:, 1]) * bins[:, 1] / np.diff(bins)[:, 0]
    groups = math.ceil(len(chosen) / max(round(np.quantile(sigmas, 0.1)), 1))
    to_groups = regrid.grouping(len(chosen), groups + -groups % tiling.HEIGHT)

    forward, backward = tiling.ROUGH_FORWARD, tiling.ROUGH_BACKWARD
    (bin_width,) = _bin_widths(energy_bins, np.clip([1.0], *key.band.span))
    if bin_width > STEPPED_BIN_WIDTH * IRON_THERMAL_WIDTH:
        energies = coarse_grid.cells.centres
        blur = np.maximum(0.6 * _bin_widths(energy_bins, energies), 0.25 * channels.blur_at(energies))
        coarse = coarse @ regrid.gaussian(blur / coarse_grid.cells.step).T
        forward = backward = tiling.EXACT  # a window's edge would pick up lines that are narrower than a cell
    shapes = (*like.exact, like.coarse) if like else (None,) * 4
    lookups = [exact_grid.cells.nearest(cells.centres) for cells in (coarse_grid.cells, grid)]
    lookups.append(np.searchsorted(bins[:-1, 1], grid.edges[1::CELLS_PER_BIN]))
    samples = np.geomspace(grid.edges[0], grid.edges[-1], 8)
    return Instrument(
        exact_grid=exact_grid.with_area(*area),
        exact=(
            tiled(matrix, fine, like=shapes[0]),
            tiled(fine.T, matrix.T, backward, shapes[1]),
            tiled(to_groups @ matrix, fine, forward, shapes[2]),
        ),
        coarse_grid=coarse_grid.with_area(*area),
        coarse=tiled(to_bins @ matrix, coarse, forward, shapes[3]),
        scan_grid=grid,
        rebinning=Rebinning._make([tiled(to_grid), *(lookup.astype(np.int32) for lookup in lookups)]),
        bin_width=float(bin_width),
        blur=tuple(tuple(float(f"{x:.2g}") for x in row) for row in (samples, channels.blur_at(samples))),
    )


@cached_on_disk
def tile_without_area(key: InstrumentKey, is_diagonal: bool) -> list[tuple[ModelGrid, Banded]]:
    """For a background's model: the grid and the folding onto the instrument's channels, and onto its coarse bins."""
    from scipy import sparse

    instrument, channels = tile_response(key), read_channels(key.files)
    chosen = channels.in_band(key.band)
    bins = energy_bins = channels.bins[chosen]
    matrix = sparse.eye_array(len(chosen), dtype=np.float32, format="csr")
    if not is_diagonal:
        parts = ((key.files, 1.0),) if isinstance(key.files, ResponseFiles) else key.files
        responses = ((read_redistribution(files.rmf, keeps_efficiency=True), share) for files, share in parts)
        matrices, grids = zip(
            *((each.matrix[chosen] * share, each.energy_bins) for each, share in responses), strict=True
        )
        matrix, energy_bins = sum(matrices[1:], matrices[0]).tocsr(), grids[0]
    _, to_bins = _from_channels(bins, instrument.scan_grid)
    (exact_grid, fine), (coarse_grid, coarse) = (
        ModelGrid.feeding(matrix, energy_bins, grid.sampling)
        for grid in (instrument.exact_grid, instrument.coarse_grid)
    )
    return [(exact_grid, tiled(matrix, fine)), (coarse_grid, tiled(to_bins @ matrix, coarse, tiling.ROUGH_FORWARD))]


def _from_channels(bins: np.ndarray, grid: LogGrid) -> tuple["sparray", "sparray"]:
    """The matrices onto the scan's grid, and onto its coarse bins."""
    to_grid = regrid.overlaps(bins, grid).astype(np.float32)
    return to_grid, regrid.grouping(grid.size, grid.size // CELLS_PER_BIN) @ to_grid


def _bin_widths(energy_bins: np.ndarray, energies: np.ndarray) -> np.ndarray:
    """In ln E, of the finest matrix."""
    edges = np.log(np.unique(energy_bins[:, 0]))
    return np.interp(np.log(energies), edges[:-1], np.diff(edges))
