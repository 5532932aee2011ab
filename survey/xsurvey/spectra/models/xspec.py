"""A fitted model in XSPEC's terms."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xsurvey.options import Span
from xsurvey.spectra import atomic
from xsurvey.spectra.atomic.transitions import Transition
from xsurvey.spectra.models.component import Binding
from xsurvey.spectra.models.expression import mapped, numbered, written
from xsurvey.spectra.models.formula import parse_formula, substituted, written_formula
from xsurvey.spectra.models.spec import ModelSpec
from xsurvey_kernels.spectra.models.parameter_map import Group, Node, Term
from xsurvey_kernels.spectra.models.parameters import LIGHT_KM_S


class XspecParameter(NamedTuple):
    component: str
    name: str  # XSPEC's
    ours: str | None  # None if it is no variable of the store
    value: float
    range: Span | None  # None if it is frozen or tied
    tie: str | None = None  # a formula of others, such as p2


class XspecModel(NamedTuple):
    expression: str
    parameters: list[XspecParameter]  # in XSPEC's order
    gain: tuple[XspecParameter, ...] = ()  # its slope and offset, if it has them
    settings: tuple[str, ...] = ()  # for `xset`


def xspec_numbers(model: ModelSpec) -> dict[str, int]:
    """Of each binding that XSPEC has a parameter for; a background's are counted from 1 again."""
    return {name: n for node in (model.expression, model.background) for name, n in _numbers(model, node).items()}


def _numbers(model: ModelSpec, expression: Node | None) -> dict[str, int]:
    listed = [
        ((term.number, parameter.name), own[parameter.name])
        for term in numbered(expression.terms if expression else ())
        for own in [model.bindings_of(term)]
        for parameter in term.component.in_xspec(own)[1]
    ]
    numbers: dict[str, int] = {}
    for number, (place, binding) in enumerate(listed, 1):
        if binding.name not in numbers or place == binding.owner:
            numbers[binding.name] = number
    return numbers


def model_for(model: ModelSpec, values: Mapping[str, float]) -> XspecModel:
    """Components that a spectrum was found not to need, whose `values` are NaN, are left out.

    XSPEC can remove a line but not scale it, so such a line is removed and comes back as a frozen Gaussian.
    """
    absent = {name for name, value in values.items() if math.isnan(value)}
    extras = {model.names[n] for n in model.parameter_map.extras}
    absent |= extras if absent & extras else set()  # whose amplitudes are then 0
    values = {binding.name: binding.start for binding in model.bindings} | dict(values)
    whole = mapped(model.expression, lambda term: None if absent & {*model.links[term.number]} else term)
    whole, gain = whole or model.expression, None
    if isinstance(whole, Group) and whole.terms[0] not in numbered(whole.terms):
        gain, whole = whole.terms[0], replace(whole, parts=whole.parts[1:])
    numbers = _numbers(model, whole)

    def parameter(
        component: str, name: str, binding: Binding, number: int | None, shift: Mapping[int, int]
    ) -> XspecParameter:
        own, tie = numbers.get(binding.name, number), None
        if binding.formula and number in (own, None):
            named = substituted(
                parse_formula(binding.formula), lambda n: f"p{shift[numbers[n]]}" if n in numbers else values[n]
            )
            tie = written_formula(named)
        elif number and own != number:
            tie = f"p{shift[own or 0]}"
        span = (binding.low, binding.high) if binding.low < binding.high and not tie else None
        return XspecParameter(
            component, name, None if binding.is_constant else binding.name, values[binding.name], span, tie
        )

    names, places, lines = {}, list[tuple[str, str, Binding] | XspecParameter](), dict[Transition, None]()
    for term in whole.terms:
        own = model.bindings_of(term)
        name, listed = term.component.in_xspec(own)
        places += [(name, each.xspec, own[each.name]) for each in listed]
        lines |= dict.fromkeys(term.component.lines if term.component.is_plasma else ())
        put_back = _lines_put_back(model, term, values)
        places += [each for gaussian in put_back for each in gaussian]
        names[term] = f"({name}{' + gaussian' * len(put_back)})" if put_back else name
    ours = [place for place, each in enumerate(places, 1) if not isinstance(each, XspecParameter)]
    shift = dict(enumerate(ours, 1))
    parameters = [
        each if isinstance(each, XspecParameter) else parameter(*each, ours.index(place) + 1, shift)
        for place, each in enumerate(places, 1)
    ]
    of_gain = gain and zip(gain.component.parameters, model.bindings_of(gain).values(), strict=True)
    settings = [f'APECREMOVELINES "{" ".join(map(str, lines))}"'] if lines else []
    if any(
        term.component.is_plasma and term.component.is_thermal > term.component.is_broadened for term in whole.terms
    ):
        settings.append("APECTHERMAL yes")
    return XspecModel(
        written(whole, names.__getitem__),
        parameters,
        tuple(parameter("gain", each.xspec, binding, None, shift) for each, binding in of_gain or ()),
        tuple(settings),
    )


def _lines_put_back(model: ModelSpec, term: Term, values: Mapping[str, float]) -> list[list[XspecParameter]]:
    own = {name: values[binding.name] for name, binding in model.bindings_of(term).items()}
    return [
        [
            XspecParameter("gaussian", name, None, value, None)
            for name, value in _gaussian(model, term, line, own).items()
        ]
        for line in (term.component.lines if term.component.is_plasma else ())
        if own[line.variable] > 0
    ]


def _gaussian(model: ModelSpec, term: Term, line: Transition, own: Mapping[str, float]) -> dict[str, float]:
    """With the line's flux and variance over all the plasma's temperature nodes."""
    apec, stretch = atomic.load_apec(model.atomdb), 1 + own["redshift"]
    energies, fluxes = zip(*(apec.line(node, line.code) for node in range(len(apec.temperatures))), strict=True)
    by_node = term.component.node_weights(apec.temperatures, own) * [flux.sum() for flux in fluxes] + 1e-300
    kt = np.average(apec.temperatures, weights=by_node)
    thermal = term.component.is_thermal * kt / (atomic.ATOMIC_WEIGHTS[line.element] * atomic.AMU_KEV)
    energy = np.concatenate(energies).mean() / stretch
    scale = own["norm"] * own[line.variable] * own[line.symbol] * atomic.relative_abundances(model.abund)[line.element]
    sigma = energy * math.sqrt(thermal + (own["velocity"] / LIGHT_KM_S) ** 2)
    return {"LineE": float(energy), "Sigma": float(sigma), "norm": float(scale * by_node.sum() / stretch)}
