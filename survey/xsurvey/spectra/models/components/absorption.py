"""Photoelectric absorption, after Wilms, Allen & McCray (2000)."""

from dataclasses import replace
from typing import Any

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.spectra import atomic
from xsurvey.spectra.models.component import Binding, Multiplicative, TableRequest, jnp
from xsurvey_kernels.spectra.models.parameters import Parameter, Role

COLUMN = Parameter("nH", start=0, range=(0, 1000), role=Role.COLUMN, unit="1e22 cm-2", other_starts=())
USUAL_COLUMN, MIN_TRANSMISSION = 0.1, 1e-37


class TBabs(Multiplicative):
    xspec = "TBabs"
    nh = replace(COLUMN, is_held=True, meaning="absorbing column", title="Absorbing column")

    def tables(self, request: TableRequest) -> np.ndarray:
        return _optical_depth(request, request.bindings["nh"], 0, has_grains=True)

    def flux(self, depth: np.ndarray, column: Any) -> Any:
        return jnp.exp(-column * depth)


class RedshiftedTBabs(Multiplicative):
    xspec = "zTBabs"
    intrinsic_nh = replace(
        COLUMN, other_starts=(5, 30), meaning="absorbing column at the source", title="Intrinsic column"
    )
    absorber_redshift = Parameter("Redshift", start=0, range=(-0.5, 5), role=Role.SHIFT, is_fittable=False)

    def tables(self, request: TableRequest) -> np.ndarray:
        column, redshift = request.bindings.values()
        return _optical_depth(request, column, redshift.start, has_grains=False)

    def flux(self, depth: np.ndarray, column: Any, redshift: Any) -> Any:
        return jnp.exp(-column * depth)


def _optical_depth(request: TableRequest, column: Binding, redshift: float, has_grains: bool) -> np.ndarray:
    """For 1e22 cm^-2 in each cell.

    XSPEC's absorption is constant within each of the response's bins. A cell's depth gives their mean transmission
    at the frozen column or, if that is free, at a usual one.
    """
    edges = request.grid.response_edges * (1 + redshift)
    by_bin = atomic.optical_depth(np.column_stack([edges[:-1], edges[1:]]), request.abund, has_grains)
    reference = max(column.low, 1e-3) if column.low == column.high else USUAL_COLUMN
    through = request.grid.cell_means(np.exp(-reference * by_bin))
    if through.max() < MIN_TRANSMISSION:
        raise XsurveyError(f"no photon in the band gets through {column.name}={reference:g}, whose unit is 1e22 cm^-2")
    return (-np.log(through.clip(MIN_TRANSMISSION)) / reference).astype(np.float32)
