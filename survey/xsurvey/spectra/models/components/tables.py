"""Models that come as OGIP tables: XSPEC's atable and mtable."""

import math
import re
from dataclasses import replace
from typing import Any

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.spectra.models.component import Additive, Component, Multiplicative, TableRequest, jnp
from xsurvey.spectra.models.components.common import REDSHIFT, kernels, norm
from xsurvey.spectra.ogip.table_model import TableModel, TableParameter, read_table_model
from xsurvey.store.provenance import InputFile
from xsurvey_kernels.spectra.models.parameters import Parameter, Role

ENERGY_SCALE = Parameter(
    "Escale", start=1, range=(0.5, 2), limits=(0.01, 100), role=Role.SCALE, is_held=True, other_starts=(),
    name="escale", meaning="factor on the table's energies", title="Energy scale",
)  # fmt: skip
TABLE_REDSHIFT = replace(REDSHIFT, xspec="z", name="z", meaning="redshift of the table", title="Table redshift")
TABLE_NORM = replace(norm("factor on the table's photons", "Table norm"), name="norm")


class _Table(Component):
    """Its variables' names start with the table's own, so that none is mistaken for another component's."""

    def __init__(self, file: InputFile) -> None:
        self.arguments, self.table = (file,), read_table_model(file)
        if self.table.is_additive not in (None, self.is_additive):
            kind, other = ("an additive", "atable") if self.table.is_additive else ("a multiplicative", "mtable")
            raise XsurveyError(f"{file.path}: is {kind} table; use it as {other}, not {self.xspec}")
        own = [*map(_parameter, self.table.interpolated + self.table.additional)]
        standard = {
            ENERGY_SCALE: self.table.has_energy_scale,
            TABLE_REDSHIFT: self.table.has_redshift,
            TABLE_NORM: self.is_additive,
        }
        self.parameters = _named(self.table, [*own, *(each for each, is_there in standard.items() if is_there)])

    def tables(self, request: TableRequest) -> Any:
        from xsurvey.spectra.models.table_spectra import on_device

        low = high = 0.0
        for parameter in self.parameters[len(self.table.interpolated + self.table.additional) :]:
            if parameter.role is Role.SHIFT:
                redshift = request.bindings[parameter.name]
                low, high = low + math.log1p(redshift.low), high + math.log1p(redshift.high)
            elif parameter.role is Role.SCALE:
                scale = request.bindings[parameter.name]
                low, high = low - math.log(scale.high), high - math.log(scale.low)
        return on_device(self.arguments[0], self.is_additive, request.grid.cells, (low, high))

    def flux(self, tables: Any, *values: Any) -> Any:
        given = iter(values)
        coords = [jnp.log(next(given)) if each.is_logarithmic else next(given) for each in self.table.interpolated]
        additional = [next(given) for _ in self.table.additional]
        scale = next(given) if self.table.has_energy_scale else 1.0
        redshift = next(given) if self.table.has_redshift else 0.0
        spectrum = kernels("table_model").spectrum(tables, coords, additional, jnp.log1p(redshift) - jnp.log(scale))
        return spectrum * (1 / (1 + redshift)) if self.is_additive else spectrum

    def kinks(self, tables: Any) -> dict[int, Any]:
        return {place: nodes for place, nodes in enumerate(tables.nodes) if len(nodes) > 2}


class AdditiveTable(_Table, Additive):
    xspec = "atable"


class MultiplicativeTable(_Table, Multiplicative):
    xspec = "mtable"


def _parameter(listed: TableParameter) -> Parameter:
    """Its limits stay within the nodes, and for a logarithmic one within those that are positive."""
    nodes = listed.nodes[listed.nodes > 0] if listed.is_logarithmic else listed.nodes
    limits = np.clip(listed.hard_limits, nodes[0], nodes[-1]) if len(nodes) else np.array(listed.hard_limits)
    soft = np.clip(listed.soft_limits, *limits)
    (least, most), (low, high) = limits.tolist(), (soft if soft[0] < soft[1] else limits).tolist()
    start = min(max(listed.initial, least), most)
    return Parameter(
        listed.name,
        start=start,
        range=(min(low, start), max(high, start)),
        limits=(least, most),
        unit=listed.unit or None,
        meaning=f"{listed.name} of the table",
        title=listed.name,
        role=Role.SCALE if listed.is_logarithmic else Role.SHAPE,
        other_starts=None if len(nodes) > 2 else (),  # the spectrum is linear in it
        prior=(low, high),
        is_held=listed.is_frozen or least == most,
        name=_identifier(listed.name) or "parameter",
    )


def _identifier(text: str) -> str:
    return "_".join(re.findall("[a-z0-9]+", text.lower()))


def _named(table: TableModel, parameters: list[Parameter]) -> tuple[Parameter, ...]:
    """Where names clash, the last, such as the norm, keeps its own."""
    prefix = _identifier(table.name)
    prefix = prefix if prefix[:1].isalpha() else "table"
    names: list[str] = []
    for place, parameter in reversed(list(enumerate(parameters, start=1))):
        name = f"{prefix}_{parameter.name}"
        while name in names:
            name += f"_p{place}"
        names.append(name)
    return tuple(replace(each, name=name) for each, name in zip(parameters, reversed(names), strict=True))
