"""Turns minima into values, errors and a status."""

from collections.abc import Mapping

import numpy as np

from xsurvey.spectra.fitting.config import PROFILE, Fitting
from xsurvey.spectra.fitting.loading import Fitter, Rows
from xsurvey.spectra.fitting.variables import ENDINGS, Status
from xsurvey.spectra.models.fit_model import FitModel
from xsurvey_kernels.spectra.models.parameters import (
    ABUNDANCE,
    LIGHT_KM_S,
    NAMES,
    NUCLEUS,
    Layout,
    coordinate_errors,
    to_errors,
    to_values,
)
from xsurvey_kernels.spectra.search.batch import Batch
from xsurvey_kernels.spectra.search.intervals import profile
from xsurvey_kernels.spectra.search.minimum import POOR_FIT_SIGMAS
from xsurvey_kernels.spectra.search.solution import Solution

AMBIGUOUS_LEAD = 12.0  # in cstat
LOOSE_SCALE = 0.5  # error of kT or norm over its value
LOOSE_ERRORS = {"abundance": 1.0, "redshift": 0.02, "velocity": 500.0}
FASTEST_FLOW = 7500.0  # km/s
NEAR_BOUND = 2.0  # errors


def status_of(flags: Mapping[Status, np.ndarray]) -> np.ndarray:
    return np.sum([flag.value * raised for flag, raised in flags.items()], axis=0)


def judge(fitting: Fitting, fitter: Fitter, batch: Batch, solution: Solution) -> Rows:
    model, layout, fits = fitting.model, fitting.model.layout, solution.best.fits
    values = _as_values(fits.at, model, fitter)
    errors = to_errors(values, coordinate_errors(fits.curvature, fits.free), fitter.velocity_floor, model.names)
    loose = _loose(layout, values, errors)

    near = (np.abs(values[:, None] - model.bounds) < NEAR_BOUND * errors[:, None]).any(axis=1)
    # A fit that constrains little is near every bound, and is flagged anyway.
    profiled = fits.free & (True if fitting.errors == PROFILE else near & ~loose[:, None])
    intervals = profile(fitter.problem, batch, solution.best, profiled)
    symmetric = np.clip(values[:, None] + errors[:, None] * [[-1], [1]], *model.bounds)
    ends = np.where(profiled[:, None], _as_values(intervals.ends, model, fitter), symmetric)
    limited = fits.free & (np.where(profiled[:, None], ends, values[:, None]) == model.bounds).any(axis=1)

    pinned = fits.free & ((values[:, None] == model.bounds) & (model.bounds != 0)).any(axis=1)
    if model.nucleus:  # a power law that may be absent can have any index
        pinned[:, layout["photon_index"]] &= ~near[:, layout["powerlaw_norm"]]
    columns = np.stack([values, np.where(limited, np.nan, errors), ends[:, 0], ends[:, 1]])
    _blank_what_is_absent(columns, layout, solution)
    flags = {
        Status.NOT_CONVERGED: ~fits.converged | ~np.isfinite(fits.cstat) | intervals.found_lower,
        Status.AT_BOUND: limited[:, layout.of_kind(*NAMES)].any(axis=1),
        Status.UNCONSTRAINED: loose | solution.lopsided | pinned.any(axis=1),
        Status.AMBIGUOUS_REDSHIFT: (solution.lead < AMBIGUOUS_LEAD) | _far_from_source(values, model),
        Status.POOR_FIT: ~(fits.goodness < POOR_FIT_SIGMAS),
    }
    return {
        **_named(model.names, columns),
        **(_named(("Fe",), columns[..., [ABUNDANCE]]) if model.iron_is_abundance else {}),
        "n_components": solution.plasmas,
        "free": fits.free.sum(axis=1),
        "cstat": fits.cstat,
        "goodness": fits.goodness,
        "status": status_of(flags),
    }


def _far_from_source(values: np.ndarray, model: FitModel) -> np.ndarray | bool:
    """As when neutral iron passes for Fe XXV, 14,000 km/s away."""
    if model.z0 is None:
        return False
    return LIGHT_KM_S * np.abs(values[:, model.layout["redshift"]] - model.z0) > FASTEST_FLOW * (1 + model.z0)


def _as_values(at: np.ndarray, model: FitModel, fitter: Fitter) -> np.ndarray:
    """Bounds come back exactly as given."""
    values, (low, high) = (
        to_values(at.astype(float), fitter.velocity_floor, model.names),
        np.asarray(fitter.problem.bounds),
    )
    return np.where(at == low, model.bounds[0], np.where(at == high, model.bounds[1], values))


def _blank_what_is_absent(columns: np.ndarray, layout: Layout, solution: Solution) -> None:
    """All but the norms of a nucleus, which are 0."""
    absent = np.zeros(columns.shape[1:], bool)
    for number, own in enumerate(layout.plasmas[1:], start=2):
        absent[np.ix_(solution.plasmas < number, np.setdiff1d(own, layout.plasmas[0]))] = True
    absent[np.ix_(~solution.has_nucleus, layout.of_kind(*NUCLEUS))] = True
    columns[1:, absent] = np.nan
    absent[:, layout.of_kind("powerlaw_norm", "line_norm")] = False
    columns[0, absent] = np.nan


def _named(names: tuple[str, ...], columns: np.ndarray) -> Rows:
    return {
        name + ending: part[:, index]
        for ending, part in zip(ENDINGS, columns, strict=True)
        for index, name in enumerate(names)
    }


def _loose(layout: Layout, values: np.ndarray, errors: np.ndarray) -> np.ndarray:
    limits = np.full_like(values, np.inf)
    limits[:, layout.of_kind("kT", "norm")] = LOOSE_SCALE * values[:, layout.of_kind("kT", "norm")]
    for kind, limit in LOOSE_ERRORS.items():
        limits[:, layout.of_kind(kind)] = limit
    return np.sum(errors >= limits, axis=1) > 0


def judge_estimates(fitting: Fitting, values: np.ndarray, errors: np.ndarray, exposure: np.ndarray) -> Rows:
    """A network can answer only from within the ranges that it was trained on."""
    estimated, trained = np.isin(NAMES, fitting.network.estimates), fitting.network.record["settings"]["ranges"]
    low, high = np.transpose([trained.get(name, (-np.inf, np.inf)) for name in NAMES])
    shortest, longest = fitting.network.record.get("exposure") or (0, np.inf)
    untrained = (exposure < shortest / 2) | (exposure > 2 * longest)
    bounds, free = fitting.model.bounds, fitting.model.plasma.free
    allowed = values.clip(*bounds)
    flags = {
        Status.AT_BOUND: (estimated & free & ~((values > low) & (values < high) & (values == allowed))).any(axis=1),
        Status.UNCONSTRAINED: _loose(Layout(), allowed, np.where(estimated & free, errors, 0)) | untrained,
        # The other estimates take no account of a held value, so they stand only if the network agrees with it.
        Status.POOR_FIT: (estimated & ~free & (np.abs(values - allowed) > POOR_FIT_SIGMAS * errors)).any(axis=1),
    }
    errors = np.where(free, errors, 0)
    ends = np.clip([allowed - errors, allowed + errors], *bounds)
    return _named(NAMES, np.stack([allowed, errors, *ends])) | {"status": status_of(flags)}


def bulk_velocities(results: Rows, z0: float) -> Rows:
    velocities = {}
    for name in results.keys() & {"redshift", "redshift_2", "redshift_3"}:
        for ending in ENDINGS:
            offset, shift = (0, 0) if ending == "_err" else (z0, np.nan_to_num(results["barycentric"]))
            velocity = LIGHT_KM_S * (results[name + ending] - offset) / (1 + z0) + shift
            velocities[name.replace("redshift", "bulk_velocity") + ending] = velocity
    return velocities
