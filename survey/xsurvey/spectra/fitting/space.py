"""Joins an instrument and a model on this worker's device."""

import math

import jax
import numpy as np

from xsurvey.spectra.fitting.patterns import SCAN_VALUES, patterns_for
from xsurvey.spectra.instrument.channels import read_channels
from xsurvey.spectra.instrument.folding import (
    STEPPED_BIN_WIDTH,
    Instrument,
    InstrumentKey,
    tile_response,
    tile_without_area,
)
from xsurvey.spectra.instrument.sampling import IRON_THERMAL_WIDTH
from xsurvey.spectra.models.objective import objective_on, source_on
from xsurvey.spectra.models.spec import ModelSpec
from xsurvey_kernels.spectra.likelihood.objective import FoldedBackground
from xsurvey_kernels.spectra.models.coordinates import coordinate_of, to_coordinates
from xsurvey_kernels.spectra.models.parameters import LIGHT_KM_S, REDSHIFT, VELOCITY, Role
from xsurvey_kernels.spectra.search.batch import CELLS_PER_BIN
from xsurvey_kernels.spectra.search.space import SearchSpace

RESTART_SIGMAS, RESTART_BINS = (0.5, 1, 1.7, 2.6, 4), (0.3, 0.6, 1, 1.4)
MIN_SPREAD_STARTS, MAX_SPREAD_STARTS = 3, 64


class LoadedInstrument:
    def __init__(self, key: InstrumentKey, model: ModelSpec, z0: float | None, is_diagonal: bool = False) -> None:
        """`is_diagonal` is for the model's background."""
        instrument, self.channels = tile_response(key), read_channels(key.files)
        self.chosen, self.cells = self.channels.in_band(key.band), instrument.exact_grid.cells
        self.scan_grid, self.velocity_floor = instrument.scan_grid, instrument.exact_grid.sampling.velocity_floor
        bounds, given = (to_coordinates(each, self.velocity_floor, model.roles) for each in (model.bounds, model.start))
        bounds, start, structure = np.where(model.free, bounds, given), given.copy(), model.parameter_map
        start[np.intersect1d(structure.norms, structure.with_role(Role.AMPLITUDE))] = 0
        exact, coarse = _backgrounds(key, model, is_diagonal)
        self.space = SearchSpace(
            exact=objective_on(instrument.exact_grid, model, *instrument.exact)._replace(background=exact),
            coarse=objective_on(instrument.coarse_grid, model, instrument.coarse)._replace(background=coarse),
            rebinning=jax.device_put(instrument.rebinning),
            patterns=jax.device_put(patterns_for(instrument, model)),
            bounds=bounds.astype(np.float32),
            start=start.clip(*bounds).astype(np.float32),
            given=given.astype(np.float32) if model.has_starts else None,
            other_starts=_other_starts(model, bounds, self.velocity_floor),
            expected_shift=None if z0 is None else math.log1p(z0),
            restarts=_restarts(instrument, model),
            log_energies=self.scan_grid.log_centres(CELLS_PER_BIN),
        )


def _backgrounds(key: InstrumentKey, model: ModelSpec, is_diagonal: bool) -> list[FoldedBackground | None]:
    """Exact and coarse."""
    if model.background is None:
        return [None, None]
    foldings = tile_without_area(key, is_diagonal)
    return jax.device_put([FoldedBackground(source_on(grid, model, model.background), each) for grid, each in foldings])


def _other_starts(model: ModelSpec, bounds: np.ndarray, floor: float) -> list[tuple[int, float]]:
    """Scans find plasmas, lines and redshifts; any other shape is tried across its range, a trust region apart."""
    starts, structure = [], model.parameter_map
    shapes = np.setdiff1d(
        structure.coordinates_in(structure.expression.terms), structure.coordinates_in(structure.plasma_terms)
    )
    for index in shapes[model.free[shapes]]:
        parameter, (low, high) = structure.parameters[index], bounds[:, index]
        if parameter.other_starts is not None:
            starts += [
                (index, coordinate_of(parameter.role, np.float64(each), floor)) for each in parameter.other_starts
            ]
        elif parameter.role in (Role.SHAPE, Role.TEMPERATURE, Role.SCALE, Role.COLUMN, Role.ABUNDANCE):
            count = np.clip(
                math.ceil((high - low) / (2 * (parameter.trust or np.inf))), MIN_SPREAD_STARTS, MAX_SPREAD_STARTS
            )
            starts += [(index, each) for each in np.linspace(low, high, 2 * count + 1)[1::2]]
    return starts


def _restarts(instrument: Instrument, model: ModelSpec) -> np.ndarray:
    restarts, first = [(0.0, 0.0)], model.parameter_map.plasmas[:1]
    for slowest, fastest in model.bounds[:, first[model.free[first[:, REDSHIFT]], VELOCITY]].T:
        velocity = np.clip(SCAN_VALUES["velocity"][0], slowest, fastest)  # few plasmas are calmer
        if instrument.bin_width > STEPPED_BIN_WIDTH * math.hypot(velocity / LIGHT_KM_S, IRON_THERMAL_WIDTH):
            restarts += [(sign * sigmas, 0) for sigmas in RESTART_SIGMAS for sign in (-1, 1)]
            restarts += [(0, sign * share * instrument.bin_width) for share in RESTART_BINS for sign in (-1, 1)]
    return np.array(restarts, np.float32)
