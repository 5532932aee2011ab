"""Puts a model's tables on the device, beside a folding."""

from typing import TYPE_CHECKING

import jax
import numpy as np

from xsurvey.spectra.instrument.sampling import ModelGrid, Sampling
from xsurvey.spectra.instrument.tiling import tiled
from xsurvey.spectra.models.expression import numbered
from xsurvey.spectra.models.spec import ModelSpec
from xsurvey_kernels.spectra.likelihood.folding import Banded
from xsurvey_kernels.spectra.likelihood.objective import Objective
from xsurvey_kernels.spectra.models.compose import SourceModel
from xsurvey_kernels.spectra.models.parameter_map import Node

if TYPE_CHECKING:
    from scipy.sparse import sparray

LEAST_ENERGY = 1e-5  # keV


def source_on(grid: ModelGrid, model: ModelSpec, expression: Node, is_for_fits: bool = True) -> SourceModel:
    """With the tables of the model's own expression, or of its background's."""
    has_fixed_bins = True
    for gain in {*expression.terms} - {*numbered(expression.terms)}:  # under which the response's bins lie elsewhere
        slope, offset = model.bindings_of(gain).values()
        grid = grid._replace(response_edges=(grid.response_edges / slope.start - offset.start).clip(LEAST_ENERGY))
        has_fixed_bins = slope.low == slope.high and offset.low == offset.high
    tables = {
        term.number: term.component.tables(
            model.table_request(term, grid, is_for_fits)._replace(has_fixed_bins=has_fixed_bins)
        )
        for term in expression.terms
    }
    numbers = (np.array(each, np.float32) for each in (list(model.constants.values()), grid.sampling.velocity_floor))
    return SourceModel(model.parameter_map, grid.cells.size, tables, *jax.device_put(tuple(numbers)))


def objective_on(grid: ModelGrid, model: ModelSpec, *foldings: Banded, is_for_fits: bool = True) -> Objective:
    return jax.device_put(Objective(source_on(grid, model, model.expression, is_for_fits), *foldings))  # type: ignore[arg-type]


def folded_through(
    matrix: "sparray", energy_bins: np.ndarray, model: ModelSpec, sampling: Sampling, area: tuple | None = None
) -> Objective:
    """For simulations, with any (output, energy bin) matrix. `area` is as `ModelGrid.with_area` takes it."""
    grid, integrals = ModelGrid.feeding(matrix, energy_bins, sampling)
    return objective_on(grid.with_area(*area) if area else grid, model, tiled(matrix, integrals), is_for_fits=False)
