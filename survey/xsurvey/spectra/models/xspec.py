"""A fitted model in XSPEC's terms."""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from xsurvey.options import Span
from xsurvey.spectra import atomic
from xsurvey.spectra.atomic.transitions import Transition
from xsurvey.spectra.models.component import Binding
from xsurvey.spectra.models.components.apec import Plasma
from xsurvey.spectra.models.expression import mapped, numbered, written
from xsurvey.spectra.models.formula import parse_formula, substituted, written_formula
from xsurvey.spectra.models.spec import ModelSpec
from xsurvey_kernels.spectra.models.parameter_map import Group, Term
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
    expressions = (model.expression.terms, model.background.terms if model.background else ())
    listings = ([slot for term in numbered(terms) for slot in _slots(model, term)] for terms in expressions)
    return {name: number for slots in listings for name, number in _numbers(slots).items()}


class _Slot(NamedTuple):
    """One line of XSPEC's list of parameters."""

    component: str
    name: str
    binding: Binding
    is_owner: bool = True  # or else it is tied to another with this binding


def _slots(model: ModelSpec, term: Term) -> list[_Slot]:
    own = model.bindings_of(term)
    component, listed = term.component.in_xspec(own)
    return [
        _Slot(component, each.xspec, own[each.name], own[each.name].owner == (term.number, each.name))
        for each in listed
    ]


def _numbers(slots: list[_Slot]) -> dict[str, int]:
    """By binding: its owner's number or, if that is not listed, its first."""
    numbers: dict[str, int] = {}
    for number, slot in enumerate(slots, 1):
        if slot.is_owner or slot.binding.name not in numbers:
            numbers[slot.binding.name] = number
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
    whole, gain = whole or model.expression, list[_Slot]()
    if isinstance(whole, Group) and not numbered(whole.terms[:1]):
        gain, whole = _slots(model, whole.terms[0]), replace(whole, parts=whole.parts[1:])
    slots, names = list[_Slot](), {}
    for term in whole.terms:
        name, lines = term.component.in_xspec(model.bindings_of(term))[0], _lines_put_back(model, term, values)
        slots += chain(_slots(model, term), *lines)
        names[term] = f"({name}{' + gaussian' * len(lines)})" if lines else name
    numbers = _numbers(slots)
    return XspecModel(
        written(whole, names.__getitem__),
        [_parameter(slot, values, numbers, number) for number, slot in enumerate(slots, 1)],
        tuple(_parameter(slot, values, numbers, None) for slot in gain),
        _settings([term.component for term in whole.terms if term.component.is_plasma]),
    )


def _parameter(
    slot: _Slot, values: Mapping[str, float], numbers: Mapping[str, int], number: int | None
) -> XspecParameter:
    binding, tie = slot.binding, None
    if number and binding.name and numbers[binding.name] != number:
        tie = f"p{numbers[binding.name]}"
    elif binding.formula:
        formula = parse_formula(binding.formula)
        tie = written_formula(
            substituted(formula, lambda name: f"p{numbers[name]}" if name in numbers else values[name])
        )
    span = (binding.low, binding.high) if binding.low < binding.high and not tie else None
    ours = None if binding.is_constant else binding.name
    return XspecParameter(slot.component, slot.name, ours, values.get(binding.name, binding.start), span, tie)


def _settings(plasmas: list[Plasma]) -> tuple[str, ...]:
    settings = [f'APECREMOVELINES "{" ".join(map(str, each.lines))}"' for each in plasmas[:1] if each.lines]
    if any(each.is_thermal and not each.is_broadened for each in plasmas):
        settings.append("APECTHERMAL yes")
    return tuple(settings)


def _lines_put_back(model: ModelSpec, term: Term, values: Mapping[str, float]) -> list[list[_Slot]]:
    own = {name: values[binding.name] for name, binding in model.bindings_of(term).items()}
    lines = [line for line in (term.component.lines if term.component.is_plasma else ()) if own[line.variable] > 0]
    return [
        [
            _Slot("gaussian", name, Binding("", at, at, at, is_constant=True))
            for name, at in _gaussian(model, term, line, own).items()
        ]
        for line in lines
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
