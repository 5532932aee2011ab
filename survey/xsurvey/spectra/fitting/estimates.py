"""Turns a network's estimates into values, errors and a status."""

import numpy as np

from xsurvey.spectra.fitting.config import FitConfig
from xsurvey.spectra.fitting.summary import Columns, has_large_errors, named_columns, status_of
from xsurvey.spectra.fitting.variables import Status
from xsurvey_kernels.spectra.models.parameters import NAMES
from xsurvey_kernels.spectra.search.minimum import POOR_FIT_SIGMAS


def summarise_estimates(config: FitConfig, values: np.ndarray, errors: np.ndarray, exposure: np.ndarray) -> Columns:
    """A network can answer only from within the ranges that it was trained on."""
    estimated, trained = np.isin(NAMES, config.network.estimates), config.network.record["settings"]["ranges"]
    low, high = np.transpose([trained.get(name, (-np.inf, np.inf)) for name in NAMES])
    shortest, longest = config.network.record.get("exposure") or (0, np.inf)
    untrained = (exposure < shortest / 2) | (exposure > 2 * longest)
    bounds, free = config.model.bounds, config.model.free
    allowed = values.clip(*bounds)
    flags = {
        Status.AT_BOUND: (estimated & free & ~((values > low) & (values < high) & (values == allowed))).any(axis=1),
        Status.UNCONSTRAINED: has_large_errors(
            config.model.parameter_map, allowed, np.where(estimated & free, errors, 0)
        )
        | untrained,
        # The other estimates take no account of a held value, so they stand only if the network agrees with it.
        Status.POOR_FIT: (estimated & ~free & (np.abs(values - allowed) > POOR_FIT_SIGMAS * errors)).any(axis=1),
    }
    errors = np.where(free, errors, 0)
    ends = np.clip([allowed - errors, allowed + errors], *bounds)
    return named_columns(NAMES, np.stack([allowed, errors, *ends])) | {"status": status_of(flags)}
