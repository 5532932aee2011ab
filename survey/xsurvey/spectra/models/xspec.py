"""A fitted model in XSPEC's terms."""

from collections.abc import Mapping
from math import isnan
from typing import NamedTuple

from xsurvey.options import Span
from xsurvey.spectra.models.expression import mapped, written
from xsurvey.spectra.models.spec import ModelSpec
from xsurvey_kernels.spectra.models.parameter_map import Term


class XspecParameter(NamedTuple):
    component: str
    name: str  # XSPEC's
    ours: str | None  # None if it is no variable of the store
    value: float
    range: Span | None  # None if it is frozen or tied
    tied_to: int | None = None  # the number of another parameter, from 1


class XspecModel(NamedTuple):
    expression: str
    parameters: list[XspecParameter]  # in XSPEC's order


def model_for(model: ModelSpec, values: Mapping[str, float]) -> XspecModel:
    """Components that a spectrum was found not to need, whose `values` are NaN, are left out."""

    absent, extras = (
        {name for name, value in values.items() if isnan(value)},
        {model.names[n] for n in model.parameter_map.extras},
    )
    absent |= extras if absent & extras else set()  # whose amplitudes are then 0

    def kept(term: Term) -> Term | None:
        return None if absent & {*model.links[term.number]} else term

    expression, spans = (
        mapped(model.expression, kept) or model.expression,
        dict(zip(model.names, model.bounds.T.tolist(), strict=True)),
    )
    parameters: list[XspecParameter] = []
    names = {}
    for term in expression.terms:
        bindings = model.bindings_of(term)
        names[term], listed = term.component.in_xspec(bindings)
        for parameter in listed:
            binding = bindings[parameter.name]
            ours = None if binding.is_constant else binding.name
            first = next((number for number, other in enumerate(parameters, 1) if ours and other.ours == ours), None)
            span = tuple(spans[binding.name]) if binding.low < binding.high and not first else None
            parameters.append(
                XspecParameter(names[term], parameter.xspec, ours, values.get(binding.name, binding.start), span, first)
            )
    return XspecModel(written(expression, names.__getitem__), parameters)
