"""Puts a model's tables on the device, beside a folding."""

from typing import TYPE_CHECKING

import jax
import numpy as np

from xsurvey.spectra.instrument.sampling import ModelGrid, Sampling
from xsurvey.spectra.instrument.tiling import tiled
from xsurvey.spectra.models.spec import ModelSpec
from xsurvey_kernels.spectra.likelihood.folding import Banded
from xsurvey_kernels.spectra.likelihood.objective import Objective
from xsurvey_kernels.spectra.models.compose import SourceModel
from xsurvey_kernels.spectra.models.parameter_map import Node

if TYPE_CHECKING:
    from scipy.sparse import sparray


def source_on(grid: ModelGrid, model: ModelSpec, expression: Node, is_for_fits: bool = True) -> SourceModel:
    """With the tables of the model's own expression, or of its background's."""
    tables = {
        term.number: term.component.tables(model.table_request(term, grid, is_for_fits)) for term in expression.terms
    }
    numbers = (np.array(each, np.float32) for each in (list(model.constants.values()), grid.sampling.velocity_floor))
    return SourceModel(model.parameter_map, grid.cells.size, tables, *jax.device_put(tuple(numbers)))


def objective_on(grid: ModelGrid, model: ModelSpec, *foldings: Banded, is_for_fits: bool = True) -> Objective:
    return jax.device_put(Objective(source_on(grid, model, model.expression, is_for_fits), *foldings))  # type: ignore[arg-type]


def folded_through(matrix: "sparray", energy_bins: np.ndarray, model: ModelSpec, sampling: Sampling) -> Objective:
    """For simulations, with any (output, energy bin) matrix."""
    grid, integrals = ModelGrid.feeding(matrix, energy_bins, sampling)
    grid = grid.with_area(energy_bins, np.ones(matrix.shape[0], np.float32) @ matrix)
    return objective_on(grid, model, tiled(matrix, integrals), is_for_fits=False)
