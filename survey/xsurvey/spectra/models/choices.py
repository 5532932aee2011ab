"""Each parameter of a model under all its names, and what has been said of it so far."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from xsurvey.errors import XsurveyError
from xsurvey.options import Span
from xsurvey.spectra.models.definition import Setting
from xsurvey.spectra.models.expression import numbered
from xsurvey.spectra.models.formula import parse_formula, substituted
from xsurvey.spectra.models.spec import BACKGROUND_SCALE
from xsurvey_kernels.spectra.models.parameter_map import Node, Term
from xsurvey_kernels.spectra.models.parameters import Parameter
from xsurvey_kernels.spectra.models.ties import Formula

BACKGROUND_PREFIX = "background_"
MAX_LISTED = 40


@dataclass(eq=False)
class Choice:
    name: str
    parameter: Parameter
    term: Term | None
    start: float
    is_frozen: bool
    is_constant: bool  # while it is frozen: so neither a coordinate nor a variable
    tie: Formula | None = None  # in terms of other choices' names
    span: Span | None = None  # if it is not the usual one
    has_start: bool = False  # from the user
    is_named: bool = False
    is_from_file: bool = False  # whose limits may pass ours

    @property
    def is_of_plasma(self) -> bool:
        return bool(self.term and self.term.component.is_plasma)


class Choices:
    """A parameter's name is that of its attribute, with _2 and so on for repeats. Plasmas are named first."""

    def __init__(self, expression: Node, background: Node | None, has_template: bool, renamed: Mapping[str, str]):
        self._expressions = expression, background
        self.by_name: dict[str, Choice] = {}
        self.by_term: dict[int, dict[str, Choice]] = {}  # by the component's own names
        self._add(sorted(expression.terms, key=lambda term: not term.component.is_plasma), "", renamed)
        self._add(list(background.terms if background else ()), BACKGROUND_PREFIX, {})
        if has_template:
            self.by_name[BACKGROUND_SCALE.name] = Choice(BACKGROUND_SCALE.name, BACKGROUND_SCALE, None, 1, True, True)

    def _add(self, terms: list[Term], prefix: str, renamed: Mapping[str, str]) -> None:
        for term in terms:
            own = self.by_term[term.number] = {}
            for parameter in term.component.parameters:
                name, repeat = prefix + renamed.get(parameter.name, parameter.name), 1
                while (unique := name if repeat == 1 else f"{name}_{repeat}") in self.by_name:
                    repeat += 1
                is_held = parameter.is_held or not parameter.is_fittable
                tie = parameter.follows and own[parameter.follows].name
                choice = Choice(unique, parameter, term, parameter.start, is_held, is_held or bool(tie), tie)
                own[parameter.name] = self.by_name[unique] = choice

    def __iter__(self) -> Iterator[Choice]:
        return iter(self.by_name.values())

    def numbered(self, is_background: bool = False) -> list[Choice]:
        """In XSPEC's order."""
        terms = numbered(expression.terms if (expression := self._expressions[is_background]) else ())
        return [self.by_term[term.number][each.name] for term in terms for each in term.component.in_xspec(None)[1]]

    def find(self, key: str, is_background: bool = False) -> Choice | None:
        """By our name, XSPEC's name or number, or either name after a component's, as in gaussian_2.LineE."""
        label, _, name = (key := str(key).strip()).rpartition(".")
        if number := re.fullmatch(r"[pP]?(\d{1,6})", key):
            return dict(enumerate(self.numbered(is_background), 1)).get(int(number[1]))
        known = self._of_component(label.lower(), is_background) if label else self.by_name
        spellings = (
            [choice for own, choice in known.items() if own == name],
            [choice for own, choice in known.items() if own.lower() == name.lower()],
            [choice for choice in known.values() if choice.parameter.xspec.lower() == name.lower() != ""],
        )
        found = next(filter(None, spellings), [])
        if len(found := [choice for choice in found if choice.tie is None] or found[:1]) > 1:
            raise XsurveyError(f"{key}: could be {' or '.join(choice.name for choice in found)}; give one of those")
        return found[0] if found else None

    def _of_component(self, label: str, is_background: bool) -> dict[str, Choice]:
        seen, expression = Counter[str](), self._expressions[is_background]
        for term in expression.terms if expression else ():
            seen[name := term.component.xspec.lower()] += 1
            if label in (name, f"{name}_{seen[name]}"):
                return self.by_term[term.number]
        return {}

    def found(self, key: str, is_background: bool = False) -> Choice:
        if choice := self.find(key, is_background):
            return choice
        names = [each.name for each in self if each.parameter.xspec != each.parameter.name or each.name[0].islower()]
        elements = ", or an element" * any(each.is_of_plasma for each in self)
        raise XsurveyError(f"{key}: unknown parameter; use one of {', '.join(names[:MAX_LISTED])}{elements}")

    def apply(self, choice: Choice, setting: Setting, is_background: bool = False) -> None:
        """Freezing or freeing a parameter undoes its tie."""
        value, is_frozen, span, tie = setting
        if (is_frozen is False or tie) and not choice.parameter.is_fittable:
            raise XsurveyError(f"{choice.name} cannot be fitted or tied; freeze it")
        if tie:
            choice.tie = substituted(parse_formula(tie), lambda key: self.found(key, is_background).name)
        elif is_frozen is not None:
            choice.is_frozen, choice.tie = is_frozen, None
        if value is not None:
            choice.start, choice.has_start = value, True
        if span is not None:
            choice.span, choice.is_from_file = span, False
        choice.is_named |= bool(tie) or is_frozen is not None
