"""Tries users' components out, to find their mistakes at once and to notice when their values change."""

from collections.abc import Iterable

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.spectra.instrument.grid import LogGrid
from xsurvey.spectra.instrument.sampling import ModelGrid, Sampling
from xsurvey.spectra.models.component import Binding, Component, TableRequest
from xsurvey_kernels.spectra.models.parameter_map import Term

Samples = tuple[tuple[str, tuple[float, ...]], ...]

SHARES = (0.037, 0.41)  # of the way from the start to the top of each range
FREQUENCIES = (0, 1e-3, 0.011, 0.07, 0.31, 1.3)  # radians a cell


def sampled(terms: Iterable[Term]) -> Samples:
    """Sums of each user's component under rapidly varying weights."""
    own = {term.component.xspec: term.component for term in terms if not term.component.is_built_in}
    return tuple((name, _sums(component)) for name, component in own.items())


def _sums(component: Component) -> tuple[float, ...]:
    cells = LogGrid.covering(0.1, 50, 5e-4)
    grid = ModelGrid(cells, Sampling(cells.step, 0.3, 300), cells.edges)
    weights = 1 + np.cos(np.outer(FREQUENCIES, np.arange(cells.size)))
    fluxes = np.array([_flux(component, grid, share) for share in SHARES])
    if np.isnan(fluxes).all(axis=1).any():
        raise XsurveyError(f"{component.xspec}: its `flux` is NaN inside its parameters' ranges; narrow those")
    return tuple(float(f"{total:.4e}") for total in (np.nan_to_num(fluxes, posinf=0) @ weights.T).ravel())


def _flux(component: Component, grid: ModelGrid, share: float) -> np.ndarray:
    import jax

    point = {each.name: each.start + share * (each.range[1] - each.start) for each in component.parameters}
    request = TableRequest(grid, {name: Binding(name, at, at, at) for name, at in point.items()}, "angr", None, False)
    values = np.array(list(point.values())[: len(point) - component.is_additive], "f4")
    try:  # a new function each time, or JAX would remember the last code
        flux = jax.jit(lambda *arguments: 1.0 * component.flux(*arguments))(component.tables(request), *values)
        return np.broadcast_to(np.asarray(flux, float), grid.cells.size)
    except Exception as error:
        raise XsurveyError(
            f"{component.xspec}: its `flux` failed ({type(error).__name__}: {str(error).partition(chr(10))[0][:120]}); "
            "it takes the tables and each value but the norm, uses jax.numpy with no `if` on a value, "
            "and returns a number for each cell"
        ) from error
