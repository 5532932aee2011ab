"""Joins an instrument and a model on this worker's device."""

import math

import jax
import numpy as np

from xsurvey.spectra.fitting.patterns import SCAN_VALUES, patterns_for
from xsurvey.spectra.instrument.channels import read_channels
from xsurvey.spectra.instrument.folding import STEPPED_BIN_WIDTH, Instrument, InstrumentKey, tile_response
from xsurvey.spectra.instrument.sampling import IRON_THERMAL_WIDTH
from xsurvey.spectra.models.objective import objective_on
from xsurvey.spectra.models.spec import ModelSpec
from xsurvey_kernels.spectra.models.coordinates import coordinate_of, to_coordinates
from xsurvey_kernels.spectra.models.parameters import LIGHT_KM_S, VELOCITY, Role
from xsurvey_kernels.spectra.search.space import SearchSpace

RESTART_SIGMAS, RESTART_BINS = (0.5, 1, 1.7, 2.6, 4), (0.3, 0.6, 1, 1.4)
MIN_SPREAD_STARTS, MAX_SPREAD_STARTS = 3, 64


class LoadedInstrument:
    def __init__(self, key: InstrumentKey, model: ModelSpec, z0: float | None) -> None:
        instrument, self.channels = tile_response(key), read_channels(key.files)
        self.chosen, self.cells = self.channels.in_band(key.band), instrument.exact_grid.cells
        self.scan_grid, self.velocity_floor = instrument.scan_grid, instrument.exact_grid.sampling.velocity_floor
        bounds, start = (to_coordinates(each, self.velocity_floor, model.roles) for each in (model.bounds, model.start))
        self.space = SearchSpace(
            exact=objective_on(instrument.exact_grid, model, *instrument.exact),
            coarse=objective_on(instrument.coarse_grid, model, instrument.coarse),
            rebinning=jax.device_put(instrument.rebinning),
            patterns=jax.device_put(patterns_for(instrument, model)),
            bounds=bounds.astype(np.float32),
            start=start.astype(np.float32),
            other_starts=_other_starts(model, bounds, self.velocity_floor),
            expected_shift=None if z0 is None else math.log1p(z0),
            restarts=_restarts(instrument, model),
        )


def _other_starts(model: ModelSpec, bounds: np.ndarray, floor: float) -> list[tuple[int, float]]:
    """The search finds the plasmas' own; any other shape is tried across its range, a trust region apart."""
    starts, structure = [], model.parameter_map
    for index in np.setdiff1d(
        np.flatnonzero(model.free), [slot for term in structure.plasma_terms for slot in term.slots]
    ):
        parameter, (low, high) = structure.parameters[index], bounds[:, index]
        if parameter.other_starts is not None:
            starts += [
                (index, coordinate_of(parameter.role, np.float64(each), floor)) for each in parameter.other_starts
            ]
        elif parameter.role not in (Role.NORM, Role.AMPLITUDE):
            count = np.clip(
                math.ceil((high - low) / (2 * (parameter.trust or np.inf))), MIN_SPREAD_STARTS, MAX_SPREAD_STARTS
            )
            starts += [(index, each) for each in np.linspace(low, high, 2 * count + 1)[1::2]]
    return starts


def _restarts(instrument: Instrument, model: ModelSpec) -> np.ndarray:
    restarts = [(0.0, 0.0)]
    for slowest, fastest in model.bounds[:, model.parameter_map.plasmas[:1, VELOCITY]].T:
        velocity = np.clip(SCAN_VALUES["velocity"][0], slowest, fastest)  # few plasmas are calmer
        if instrument.bin_width > STEPPED_BIN_WIDTH * math.hypot(velocity / LIGHT_KM_S, IRON_THERMAL_WIDTH):
            restarts += [(sign * sigmas, 0) for sigmas in RESTART_SIGMAS for sign in (-1, 1)]
            restarts += [(0, sign * share * instrument.bin_width) for share in RESTART_BINS for sign in (-1, 1)]
    return np.array(restarts, np.float32)
