"""Turns minima into values, errors and a status."""

from collections.abc import Mapping, Sequence

import numpy as np

from xsurvey.spectra.fitting.config import PROFILE, FitConfig
from xsurvey.spectra.fitting.variables import ENDINGS, Status, bulk_velocity_names
from xsurvey.spectra.models.spec import ModelSpec
from xsurvey_kernels.spectra.inference.covariance import coordinate_covariance
from xsurvey_kernels.spectra.models.coordinates import to_errors, to_values
from xsurvey_kernels.spectra.models.parameter_map import ParameterMap
from xsurvey_kernels.spectra.models.parameters import LIGHT_KM_S, REDSHIFT, Role
from xsurvey_kernels.spectra.search.intervals import profile
from xsurvey_kernels.spectra.search.minimum import POOR_FIT_SIGMAS
from xsurvey_kernels.spectra.search.solution import Solution
from xsurvey_kernels.spectra.search.space import Search

Columns = dict[str, np.ndarray]  # a value for each spectrum, by the variable's name

AMBIGUOUS_DELTA_CSTAT = 12.0
MAX_RELATIVE_ERROR = 0.5  # of a temperature or a norm
MAX_BULK_VELOCITY = 7500.0  # km/s; neutral iron passes for Fe XXV 14,000 km/s away
NEAR_BOUND = 2.0  # errors
SMALL_SHARE = 1e-4


def status_of(flags: Mapping[Status, np.ndarray]) -> np.ndarray:
    return np.sum([flag.value * raised for flag, raised in flags.items()], axis=0)


def summarise_fits(config: FitConfig, search: Search, solution: Solution, velocity_floor: float) -> Columns:
    model, structure, minima, bounds = config.model, search.parameter_map, solution.best.minima, config.model.bounds

    def as_values(coords: np.ndarray) -> np.ndarray:
        """Bounds come back exactly as given."""
        values, (low, high) = to_values(coords.astype(float), velocity_floor, model.roles), search.space.bounds
        return np.where(coords == low, bounds[0], np.where(coords == high, bounds[1], values))

    values = as_values(minima.coords)
    covariance = coordinate_covariance(minima.curvature, minima.free)
    errors = to_errors(values, np.sqrt(np.einsum("bii->bi", covariance)), velocity_floor, model.roles)
    is_tied, is_of_source = np.zeros(len(model.names), bool), np.ones(len(model.names), bool)
    is_tied[[tie.coordinate for tie in model.ties]], is_of_source[structure.background_coordinates] = True, False
    if model.ties:
        values, errors = model.tied(values), np.where(is_tied, _tied_errors(model, values, errors, covariance), errors)
    is_loose = has_large_errors(structure, values, errors)
    is_near = (np.abs(values[:, None] - bounds) < NEAR_BOUND * errors[:, None]).any(axis=1)
    # A fit that constrains little is near every bound, and is flagged anyway.
    profiled = minima.free & (True if config.errors == PROFILE else is_near & ~is_loose[:, None] & is_of_source)
    intervals = profile(search, solution.best, profiled)
    symmetric = np.clip(values[:, None] + errors[:, None] * [[-1], [1]], *bounds)
    ends = np.where(profiled[:, None], as_values(intervals.ends), symmetric)
    is_limit = minima.free & (np.where(profiled[:, None], ends, values[:, None]) == bounds).any(axis=1)

    is_pinned = minima.free & is_of_source & ((values[:, None] == bounds) & (bounds != 0)).any(axis=1)
    for term in (term for term in structure.sources if term.norm in structure.extra_amplitudes):
        shapes = np.intersect1d(term.slots[:-1], structure.extras).astype(int)
        if structure.plasma_terms or term.component.is_line:  # what may be absent can have any shape
            is_pinned[:, shapes] &= ~is_near[:, [term.norm]]
        else:  # one of several continua, without whose shape the others' errors mean little
            is_pinned[:, shapes] |= is_near[:, [term.norm]] & minima.free[:, shapes]
    columns = np.stack([values, np.where(is_limit, np.nan, errors), ends[:, 0], ends[:, 1]])
    _blank_what_is_absent(columns, structure, solution)
    is_ambiguous = solution.runner_up_delta_cstat < AMBIGUOUS_DELTA_CSTAT
    if config.z0 is not None:
        velocities = _bulk_velocity(values[:, structure.plasmas[:1, REDSHIFT]], config.z0)
        is_ambiguous |= (np.abs(velocities) > MAX_BULK_VELOCITY).any(axis=1)
    is_tie_broken = ~np.isclose(model.tied(values, within_limits=False), values, atol=0)[:, is_tied].all(axis=1)
    flags = {
        Status.NOT_CONVERGED: ~minima.converged | ~np.isfinite(minima.cstat) | intervals.found_lower,
        Status.AT_BOUND: is_limit[:, structure.plasmas.ravel()].any(axis=1),
        Status.UNCONSTRAINED: is_loose | is_tie_broken | solution.has_understated_errors | is_pinned.any(axis=1),
        Status.AMBIGUOUS_REDSHIFT: is_ambiguous,
        Status.POOR_FIT: ~(minima.goodness < POOR_FIT_SIGMAS),
    }
    named = named_columns(model.names, columns)
    return (
        named
        | {alias + ending: named[name + ending] for alias, name in model.aliases for ending in ENDINGS}
        | {
            "n_components": solution.plasmas,
            "free": minima.free.sum(axis=1),
            "cstat": minima.cstat,
            "goodness": minima.goodness,
            "status": status_of(flags),
        }
    )


def _tied_errors(model: ModelSpec, values: np.ndarray, errors: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """From the changes that a small share of each free parameter's error makes."""
    sigmas = np.sqrt(np.einsum("bii->bi", covariance)).clip(1e-150)
    correlation = covariance / sigmas[:, :, None] / sigmas[:, None]
    steps = SMALL_SHARE * np.minimum(errors, np.abs(values) + 1e-12)
    moved = model.tied(values[:, None] + steps[:, None] * np.eye(values.shape[1])) - model.tied(values)[:, None]
    changes = moved * (errors / steps.clip(1e-300))[:, :, None]
    return np.sqrt(np.einsum("bit,bij,bjt->bt", changes, correlation, changes).clip(0))


def _blank_what_is_absent(columns: np.ndarray, structure: ParameterMap, solution: Solution) -> None:
    """All but the amplitudes of the extras, which are 0."""
    is_absent = np.zeros(columns.shape[1:], bool)
    for further in range(1, len(structure.plasmas)):
        is_absent[np.ix_(solution.plasmas <= further, structure.own_coordinates(further))] = True
    is_absent[np.ix_(~solution.has_extras, structure.extras)] = True
    columns[1:, is_absent] = np.nan
    is_absent[:, structure.extra_amplitudes] = False
    columns[0, is_absent] = np.nan


def named_columns(names: Sequence[str], columns: np.ndarray) -> Columns:
    return {
        name + ending: part[:, index]
        for ending, part in zip(ENDINGS, columns, strict=True)
        for index, name in enumerate(names)
    }


def has_large_errors(structure: ParameterMap, values: np.ndarray, errors: np.ndarray) -> np.ndarray:
    limits, scales = (
        np.tile([each.max_error for each in structure.parameters], (len(values), 1)),
        np.setdiff1d(structure.with_role(Role.TEMPERATURE, Role.NORM), structure.background_coordinates),
    )
    limits[:, scales] = MAX_RELATIVE_ERROR * values[:, scales]
    return np.sum(errors >= limits, axis=1) > 0


def _bulk_velocity(redshift: np.ndarray, z0: float) -> np.ndarray:
    return LIGHT_KM_S * (redshift - z0) / (1 + z0)


def bulk_velocities(results: Columns, model: ModelSpec, z0: float) -> Columns:
    velocities, barycentric = {}, np.nan_to_num(results["barycentric"])
    for redshift, name in bulk_velocity_names(model).items():
        for ending in ENDINGS if redshift in results else ():
            values = results[redshift + ending]
            velocities[name + ending] = (
                LIGHT_KM_S * values / (1 + z0) if ending == "_err" else _bulk_velocity(values, z0) + barycentric
            )
    return velocities
