"""Prepares everything that the search needs for one response, band and model."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import jax
import numpy as np

from xsurvey.options import Span
from xsurvey.runtime.cache import cached_on_disk
from xsurvey.spectra import atomic
from xsurvey.spectra.band import Band
from xsurvey.spectra.instrument import regrid, tiling
from xsurvey.spectra.instrument.channels import Channels, read_channels
from xsurvey.spectra.instrument.grid import LogGrid
from xsurvey.spectra.instrument.tiling import tiled
from xsurvey.spectra.models import model
from xsurvey.spectra.models.emission import TableSpec
from xsurvey.spectra.models.extras import extras_on
from xsurvey.spectra.models.fit_model import FitModel
from xsurvey.spectra.models.model import Sampling
from xsurvey.spectra.models.settings import ModelSettings
from xsurvey.spectra.ogip.response import Parts, ResponseFiles, read_response
from xsurvey_kernels.spectra.baseline import BLOCKS
from xsurvey_kernels.spectra.likelihood.folding import Banded
from xsurvey_kernels.spectra.likelihood.objective import ExactModel, Model
from xsurvey_kernels.spectra.models.compose import Extras
from xsurvey_kernels.spectra.models.parameters import (
    ABUNDANCE,
    ELEMENTS,
    LIGHT_KM_S,
    REDSHIFT,
    VELOCITY,
    to_coordinates,
)
from xsurvey_kernels.spectra.models.plasma import PlasmaTable
from xsurvey_kernels.spectra.search.batch import CELLS_PER_BIN, Problem
from xsurvey_kernels.spectra.search.scan import Patterns, pattern_transforms

RESTART_SIGMAS, RESTART_BINS = (0.5, 1, 1.7, 2.6, 4), (0.3, 0.6, 1, 1.4)
ALIKE = 0.3  # in the logarithm of the resolution
SCAN_ABUNDANCES = (0.15, 0.6, 2.5)
SCAN_VELOCITIES = (100.0, 400.0, 1300.0)


@dataclass(frozen=True)
class Setup:
    files: ResponseFiles | Parts
    band: Band  # with no gaps
    fit: FitModel
    like: ResponseFiles | None = None  # whose grids and shapes to share, if the two are alike


class Folded(NamedTuple):
    """The part of a problem that depends on the ARF; the tables that it names do not."""

    exact_spec: TableSpec
    exact: tuple[Banded, Banded, Banded, Extras]  # as `ExactModel` takes them
    coarse_spec: TableSpec
    coarse: tuple[Banded, Extras]
    restarts: np.ndarray
    grid: LogGrid
    to_grid: Banded
    channel_area: np.ndarray
    bin_channels: np.ndarray
    blur: tuple[tuple[float, ...], ...]


@cached_on_disk
def fold(setup: Setup) -> Folded:
    like = fold(Setup(setup.like, setup.band, setup.fit)) if setup.like else None
    response, channels, settings = read_response(setup.files), read_channels(setup.files), setup.fit.envelope
    chosen, energy_bins = channels.in_band(setup.band), response.energy_bins
    matrix, bins = model.absorbed(response, chosen, settings), channels.bins[chosen]
    read_response.cache_clear()  # the largest take most of a gigabyte
    del response
    if setup.like:
        guide = read_channels(setup.like)
        if np.all(np.abs(np.log(guide.blur_at(bins[:, 1]) / channels.blur_at(bins[:, 1]))) < ALIKE):
            channels = guide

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
    # Absorption that is yet to come can make any weight matter.
    rough = tiling.EXACT if "nh" in setup.fit.layout else tiling.ROUGH
    restarts = [(0.0, 0.0)]
    # At the iron L lines near 1 keV, or at the lowest lines in the band.
    (bin_width,) = _bin_widths(energy_bins, np.clip([1.0], *setup.band.span))
    if bin_width > 5 * _narrowest_line(settings):
        restarts += [(sign * sigmas, 0) for sigmas in RESTART_SIGMAS for sign in (-1, 1)]
        restarts += [(0, sign * share * bin_width) for share in RESTART_BINS for sign in (-1, 1)]
        blur = np.maximum(
            0.6 * _bin_widths(energy_bins, coarse_grid.centres), 0.25 * channels.blur_at(coarse_grid.centres)
        )
        coarse = coarse @ regrid.gaussian(blur / coarse_grid.step).T
        rough = tiling.EXACT  # a window's edge would pick up lines that are narrower than a cell
    shapes = (*like.exact[:3], like.coarse[0]) if like else (None,) * 4
    # Networks should see the spectrum without the column that the user expects.
    unfolded = atomic.transmission(energy_bins, setup.fit.plasma.nh - settings.nh, settings.abund)
    return Folded(
        exact_spec=_table_spec(setup.fit, exact_grid, exact),
        exact=(
            tiled(matrix, fine, like=shapes[0]),
            tiled(fine.T, matrix.T, rough, shapes[1]),
            tiled(to_groups @ matrix, fine, rough, shapes[2]),
            extras_on(exact_grid, energy_bins, setup.fit),
        ),
        coarse_spec=_table_spec(setup.fit, coarse_grid, exact.coarse()),
        coarse=(tiled(to_bins @ matrix, coarse, rough, shapes[3]), extras_on(coarse_grid, energy_bins, setup.fit)),
        restarts=np.array(restarts, np.float32),
        grid=grid,
        to_grid=tiled(to_grid),
        channel_area=model.flat_response(matrix, energy_bins, unfolded.clip(1e-4)),
        bin_channels=np.searchsorted(bins[:-1, 1], grid.edges[1::CELLS_PER_BIN]).astype(np.int32),
        blur=_rounded_blur(channels, grid),
    )


def _table_spec(fit: FitModel, observed: LogGrid, sampling: Sampling) -> TableSpec:
    return replace(
        model.table_spec(fit.envelope, observed, sampling),
        free_elements=tuple(ELEMENTS[name] for name in fit.names if name in ELEMENTS),
        held_elements=tuple((ELEMENTS[name], value) for name, value in fit.held if name in ELEMENTS),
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


@lru_cache(maxsize=2)
def _table(spec: TableSpec) -> PlasmaTable:
    return jax.device_put(model.plasma_table(spec))


def load_problem(setup: Setup) -> tuple[Problem, Folded]:
    """On this process's device."""
    folded, fit = fold(setup), setup.fit
    spec, cells = folded.coarse_spec, folded.exact_spec.observed
    bounds, start = (
        np.float32(to_coordinates(values, spec.velocity_floor, fit.names)) for values in (fit.bounds, fit.start)
    )
    start[REDSHIFT] = np.nan if fit.z0 is None else math.log1p(fit.z0)  # type: ignore[index]
    coarse_cells, grid_cells = (
        np.int32(cells.position(grid.centres).round().clip(0, cells.size - 1)) for grid in (spec.observed, folded.grid)
    )
    problem = Problem(
        ExactModel(_table(folded.exact_spec), *folded.exact),
        Model(_table(spec), *folded.coarse),
        folded.to_grid,
        _patterns(replace(spec, free_elements=()), folded.grid, folded.blur, fit.plasma.ranges[ABUNDANCE]),
        *jax.device_put(
            (folded.channel_area, bounds, start, coarse_cells, grid_cells, folded.bin_channels, folded.restarts)
        ),
    )
    return jax.device_put(problem), folded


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
