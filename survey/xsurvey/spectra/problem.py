"""Prepares everything that the search needs for one response, band and model."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xsurvey.runtime.cache import cached_on_disk
from xsurvey.spectra import model, regrid, tiling
from xsurvey.spectra.channels import Channels, read_channels
from xsurvey.spectra.emission import TableSpec
from xsurvey.spectra.grid import LogGrid
from xsurvey.spectra.model import Sampling
from xsurvey.spectra.response import ResponseFiles, read_response
from xsurvey.spectra.settings import ModelSettings, Span
from xsurvey.spectra.tiling import tiled
from xsurvey_kernels.spectra.baseline import BLOCKS
from xsurvey_kernels.spectra.batch import CELLS_PER_BIN, Problem
from xsurvey_kernels.spectra.folding import Banded
from xsurvey_kernels.spectra.likelihood import ExactModel, Model
from xsurvey_kernels.spectra.parameters import ABUNDANCE, LIGHT_KM_S, VELOCITY, to_coordinates
from xsurvey_kernels.spectra.scan import Patterns, pattern_transforms

RESTART_SIGMAS, RESTART_BINS = (0.5, 1, 1.7, 2.6, 4), (0.3, 0.6, 1, 1.4)
SCAN_ABUNDANCES = (0.15, 0.6, 2.5)
SCAN_VELOCITIES = (100.0, 400.0, 1300.0)


@dataclass(frozen=True)
class Setup:
    files: ResponseFiles
    band: Span
    settings: ModelSettings


class Folded(NamedTuple):
    """The part of a problem that depends on the ARF; the tables that it names do not."""

    exact_spec: TableSpec
    exact: tuple[Banded, ...]  # as `ExactModel` takes them
    coarse_spec: TableSpec
    coarse: Banded
    restarts: np.ndarray
    grid: LogGrid
    to_grid: Banded
    channel_area: np.ndarray
    blur: tuple[tuple[float, ...], ...]


@cached_on_disk
def fold(setup: Setup) -> Folded:
    response, channels = read_response(setup.files), read_channels(setup.files)
    chosen, energy_bins = channels.in_band(setup.band), response.energy_bins
    matrix, bins = model.absorbed(response, chosen, setup.settings), channels.bins[chosen]
    read_response.cache_clear()  # the largest take most of a gigabyte
    del response

    exact = Sampling.exact(channels, chosen)
    grid = LogGrid.covering(bins.min(), bins.max(), exact.coarse().step, BLOCKS)
    to_grid = regrid.overlaps(bins, grid).astype(np.float32)
    to_bins = regrid.grouping(grid.size, grid.size // CELLS_PER_BIN) @ to_grid
    # Groups of about one sigma of the line spread lose under 3% of the accuracy of any parameter.
    sigmas = channels.blur_at(bins[:, 1]) * bins[:, 1] / np.diff(bins)[:, 0]
    groups = math.ceil(len(chosen) / max(round(np.quantile(sigmas, 0.1)), 1))
    to_groups = regrid.grouping(len(chosen), groups + -groups % tiling.HEIGHT)

    exact_grid, fine = model.splines(matrix, energy_bins, exact.step)
    coarse_grid, coarse = model.splines(matrix, energy_bins, exact.coarse().step)
    rough, restarts = tiling.ROUGH, [(0.0, 0.0)]
    # At the iron L lines near 1 keV, or at the lowest lines in the band.
    (bin_width,) = _bin_widths(energy_bins, np.clip([1.0], *setup.band))
    if bin_width > 5 * _narrowest_line(setup.settings):
        restarts += [(sign * sigmas, 0) for sigmas in RESTART_SIGMAS for sign in (-1, 1)]
        restarts += [(0, sign * share * bin_width) for share in RESTART_BINS for sign in (-1, 1)]
        blur = np.maximum(
            0.6 * _bin_widths(energy_bins, coarse_grid.centres), 0.25 * channels.blur_at(coarse_grid.centres)
        )
        coarse = coarse @ regrid.gaussian(blur / coarse_grid.step).T
        rough = tiling.EXACT  # a window's edge would pick up lines that are narrower than a cell
    return Folded(
        exact_spec=model.table_spec(setup.settings, exact_grid, exact),
        exact=(tiled(matrix, fine), tiled(fine.T, matrix.T, rough), tiled(to_groups @ matrix, fine, rough)),
        coarse_spec=model.table_spec(setup.settings, coarse_grid, exact.coarse()),
        coarse=tiled(to_bins @ matrix, coarse, rough),
        restarts=np.array(restarts, np.float32),
        grid=grid,
        to_grid=tiled(to_grid),
        channel_area=model.flat_response(matrix, energy_bins),
        blur=_rounded_blur(channels, grid),
    )


def _bin_widths(energy_bins: np.ndarray, energies: np.ndarray) -> np.ndarray:
    """In ln E, of the finest matrix."""
    edges = np.log(np.unique(energy_bins[:, 0]))
    return np.interp(np.log(energies), edges[:-1], np.diff(edges))


def _narrowest_line(settings: ModelSettings) -> float:
    """In ln E."""
    slowest, fastest = settings.ranges[VELOCITY]
    velocity = min(max(slowest, SCAN_VELOCITIES[0]), fastest)  # few plasmas are calmer
    return math.hypot(velocity / LIGHT_KM_S, model.IRON_THERMAL_WIDTH)


def _rounded_blur(channels: Channels, grid: LogGrid) -> tuple[tuple[float, ...], ...]:
    energies = np.geomspace(grid.edges[0], grid.edges[-1], 8)
    return tuple(tuple(float(f"{x:.2g}") for x in row) for row in (energies, channels.blur_at(energies)))


def load_problem(setup: Setup) -> tuple[Problem, Folded]:
    folded = fold(setup)
    spec = folded.coarse_spec
    exact = ExactModel(model.plasma_table(folded.exact_spec), *folded.exact)
    coarse = Model(model.plasma_table(spec), folded.coarse)
    patterns = _patterns(spec, folded.grid, folded.blur, setup.settings.ranges[ABUNDANCE])
    bounds = to_coordinates(setup.settings.bounds, spec.velocity_floor).astype(np.float32)
    return Problem(exact, coarse, folded.to_grid, folded.channel_area, patterns, bounds, folded.restarts), folded  # type: ignore[arg-type]


@cached_on_disk
def _patterns(spec: TableSpec, grid: LogGrid, blur: tuple[tuple[float, ...], ...], abundance: Span) -> Patterns:
    from scipy import fft

    table = model.plasma_table(spec)
    low, high = (math.log1p(z) / grid.step for z in spec.redshift)
    lags = np.arange(round(low), max(round(high), round(low) + 1) + 1)
    rest = LogGrid(grid.step, grid.first + lags[0], -(-(grid.size + len(lags)) // BLOCKS) * BLOCKS)

    trial = np.ones((len(SCAN_VELOCITIES), 5))
    trial[:, VELOCITY] = np.clip(SCAN_VELOCITIES, *spec.velocity)
    wanted = to_coordinates(trial, spec.velocity_floor)[:, VELOCITY]
    rungs = np.unique(np.abs(spec.widths[:, None] - wanted).argmin(axis=0))
    abundances = np.unique(np.clip(SCAN_ABUNDANCES, *abundance))

    cells = np.arange(rest.size) + rest.first - spec.rest.first
    rows = np.asarray(table.emission)[:, rungs].take(cells, axis=-1, mode="clip")
    sigma = np.interp(rest.centres / math.exp(lags.mean() * grid.step), blur[0], blur[1]) / grid.step
    # A cell's width, and the two splines whose smoothing the table has undone, add 11/12 cell^2.
    rows = (rows.reshape(-1, rest.size) @ regrid.gaussian(np.sqrt(sigma**2 + 11 / 12))).reshape(rows.shape)
    spectra = rows[:, None, :, 0] + abundances[:, None, None] * rows[:, None, :, 1]

    log_kt, length = np.log(table.temperatures), 2 * fft.next_fast_len(rest.size // 2, real=True)
    flat = spectra.reshape(-1, rest.size).clip(0).astype(np.float32)
    energies = rest.centres.astype(np.float32)
    transforms = pattern_transforms(flat, energies, log_kt.repeat(len(flat) // len(log_kt)), grid.step, length)
    axes = (np.float32(axis) for axis in (log_kt, abundances, spec.widths[rungs], lags * grid.step, grid.centres))
    return Patterns(np.asarray(transforms).reshape(*spectra.shape[:3], 2, -1), *axes, grid.step)  # type: ignore[arg-type, call-arg]
