"""Photoelectric absorption, and a constant factor. The TB models are those of Wilms, Allen & McCray (2000)."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.spectra.atomic.absorption import optical_depth, phabs_depth
from xsurvey.spectra.models.component import Binding, Multiplicative, TableRequest, jnp
from xsurvey.spectra.models.components.common import REDSHIFT
from xsurvey.spectra.models.rest_frame import rest_frame
from xsurvey_kernels.spectra.models.parameters import Parameter, Role

if TYPE_CHECKING:
    from xsurvey_kernels.spectra.models.shifting import RestFrame

COLUMN = Parameter("nH", start=0, range=(0, 1000), limits=(0, 1e6), role=Role.COLUMN, unit="1e22 cm-2", other_starts=())
GALACTIC_COLUMN = replace(COLUMN, is_held=True, meaning="absorbing column", title="Absorbing column")
ABSORBER_REDSHIFT = replace(REDSHIFT, meaning="redshift of the absorber", title="Absorber redshift")
USUAL_COLUMN, MIN_TRANSMISSION = 0.1, 1e-37
SAMPLES_PER_CELL = 8

CrossSections = Callable[[np.ndarray, str], np.ndarray]  # as `optical_depth`


class Depths(NamedTuple):
    """Optical depths for 1e22 cm^-2: in the observed cells or, if the redshift varies, in a rest frame's."""

    depth: np.ndarray
    frame: "RestFrame | None" = None

    def transmission(self, column: Any, redshift: Any = 0) -> Any:
        depth = self.depth if self.frame is None else self.frame.shifted(self.depth, jnp.log1p(redshift))  # type: ignore[arg-type]
        return jnp.exp(-column * depth)


class TBabs(Multiplicative):
    xspec = "TBabs"
    nh = GALACTIC_COLUMN

    def tables(self, request: TableRequest) -> Depths:
        return _covering_depths(request, optical_depth, *request.bindings.values())

    def flux(self, tables: Depths, column: Any) -> Any:
        return tables.transmission(column)


class Phabs(TBabs):
    xspec = "phabs"

    def tables(self, request: TableRequest) -> Depths:
        return _covering_depths(request, phabs_depth, *request.bindings.values())


class RedshiftedTBabs(Multiplicative):
    """It has no dust grains."""

    xspec = "zTBabs"
    intrinsic_nh = replace(
        COLUMN, other_starts=(5, 30), meaning="absorbing column at the source", title="Intrinsic column"
    )
    absorber_redshift = ABSORBER_REDSHIFT

    def tables(self, request: TableRequest) -> Depths:
        return _covering_depths(request, partial(optical_depth, grains=False), *request.bindings.values())

    def flux(self, tables: Depths, column: Any, redshift: Any) -> Any:
        return tables.transmission(column, redshift)


class PartialTBabs(Multiplicative):
    xspec = "TBpcf"
    partial_nh = replace(
        COLUMN, start=3, other_starts=(30,), meaning="column that covers part of the source", title="Partial column"
    )
    covering_fraction = Parameter(
        "pcf", start=0.5, range=(0, 1), trust=0.3, other_starts=(), prior=(0.2, 0.9), title="Covering fraction"
    )
    absorber_redshift = replace(ABSORBER_REDSHIFT, xspec="redshift")

    def tables(self, request: TableRequest) -> Depths:
        return _depths(request, optical_depth, request.bindings["partial_nh"], request.bindings["absorber_redshift"])

    def flux(self, tables: Depths, column: Any, fraction: Any, redshift: Any) -> Any:
        return 1 - fraction + fraction * tables.transmission(column, redshift)


class Constant(Multiplicative):
    xspec = "constant"
    factor = Parameter(
        "factor", start=1, range=(0, 100), limits=(0, 1e10), is_held=True, other_starts=(), meaning="constant factor"
    )

    def tables(self, request: TableRequest) -> tuple:
        return ()

    def flux(self, tables: tuple, factor: Any) -> Any:
        return factor


def _depths(request: TableRequest, sections: CrossSections, column: Binding, redshift: Binding | None) -> Depths:
    """XSPEC's absorption is constant within each of the response's bins.

    At one redshift, a cell's depth gives their mean transmission at the frozen column or, if that is free, at a usual
    one. Where the redshift varies, an edge moves smoothly, and not from bin to bin.
    """
    if redshift and redshift.low < redshift.high:
        rest, frame = rest_frame(request.grid.cells, (math.log1p(redshift.low), math.log1p(redshift.high)))
        edges = np.geomspace(rest.edges[0], rest.edges[-1], rest.size * SAMPLES_PER_CELL + 1)
        fine = sections(np.column_stack([edges[:-1], edges[1:]]), request.abund)
        return Depths(fine.reshape(rest.size, -1).mean(axis=1).astype(np.float32), frame)
    edges = request.grid.response_edges * (1 + redshift.low if redshift else 1)
    by_bin = sections(np.column_stack([edges[:-1], edges[1:]]), request.abund)
    reference = max(column.low, 1e-3) if column.low == column.high else USUAL_COLUMN
    through = request.grid.cell_means(np.exp(-reference * by_bin))
    return Depths((-np.log(through.clip(MIN_TRANSMISSION)) / reference).astype(np.float32))


def _covering_depths(
    request: TableRequest, sections: CrossSections, column: Binding, redshift: Binding | None = None
) -> Depths:
    """Of an absorber that covers the whole source, and so must let some of it through."""
    depths = _depths(request, sections, column, redshift)
    if math.exp(-column.low * depths.depth.min()) < 2 * MIN_TRANSMISSION:
        raise XsurveyError(f"no photon in the band gets through {column.name}={column.low:g}, whose unit is 1e22 cm^-2")
    return depths
