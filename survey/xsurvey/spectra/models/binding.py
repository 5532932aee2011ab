"""From what has been said of each parameter to the bindings of a model, with its ties resolved."""

import math
from collections.abc import Callable, Mapping
from functools import cache

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.options import Span
from xsurvey.spectra.atomic.atomdb import AtomdbFiles
from xsurvey.spectra.models.choices import Choice, Choices
from xsurvey.spectra.models.component import NORMS, Binding
from xsurvey.spectra.models.components.apec import Plasma
from xsurvey.spectra.models.formula import names_in, substituted, written_formula
from xsurvey.spectra.models.spec import MIN_NORM, bound, limits_of
from xsurvey_kernels.spectra.models.parameter_map import Term
from xsurvey_kernels.spectra.models.parameters import NAMES, Role
from xsurvey_kernels.spectra.models.ties import Formula, evaluated

REDSHIFT_ROOM = 1.1  # in 1 + z, above the source's own
VELOCITY_ROOM = 3.0
MAX_FORMULA_LENGTH = 2000
TIE_SAMPLES = 1000


class Binder:
    """Parameters that are tied as equals share one binding, under the first one's name; any other tie is a formula."""

    def __init__(
        self, choices: Choices, span_of: Callable[[Choice], Span], atomdb: AtomdbFiles | None, z0: float | None
    ) -> None:
        """`span_of` gives the range of a parameter that is neither frozen nor tied."""
        self._choices, self._span_of, self._atomdb, self._z0 = choices, span_of, atomdb, z0
        self._groups: dict[Choice, list[Choice]] = {}  # by the one that the others are tied to
        self._formula = cache(self._resolved)
        self._visiting: list[Choice] = []
        for choice in choices:
            self._formula(choice)
            self._groups.setdefault(self._root(choice), []).append(choice)

    def links(self, term: Term) -> tuple[str, ...]:
        return tuple(self._groups[self._root(each)][0].name for each in self._choices.by_term[term.number].values())

    def aliases(self) -> tuple[tuple[str, str], ...]:
        """The free parameter of a group keeps its own name too."""
        return tuple(
            (root.name, group[0].name)
            for root, group in self._groups.items()
            if root is not group[0] and not self._is_constant(root)
        )

    def bindings(self) -> tuple[Binding, ...]:
        return tuple(map(self._binding, self._groups))

    def _root(self, choice: Choice) -> Choice:
        other = self._choices.by_name.get(choice.tie) if isinstance(choice.tie, str) else None
        role = choice.parameter.role
        return self._root(other) if other and other.parameter.role is role and role not in NORMS else choice

    def _resolved(self, choice: Choice) -> Formula:
        """The value, in terms of parameters that are neither frozen nor tied."""
        if choice in self._visiting:
            circle = self._visiting[self._visiting.index(choice) :]
            raise XsurveyError(f"{' and '.join(each.name for each in circle)}: tied in a circle; untie one")
        if choice.tie is None:
            return float(choice.start) if choice.is_frozen else choice.name
        self._visiting.append(choice)
        formula = substituted(choice.tie, lambda name: self._formula(self._choices.by_name[name]))
        self._visiting.pop()
        if len(written_formula(formula)) > MAX_FORMULA_LENGTH:
            raise XsurveyError(f"{choice.name}: its ties come to over {MAX_FORMULA_LENGTH} characters; simplify them")
        return formula if names_in(formula) else self._value(choice, formula)

    def _value(self, choice: Choice, formula: Formula, starts: Mapping[str, float] = {}) -> float:
        with np.errstate(all="ignore"):
            value = float(evaluated(formula, {name: np.float64(start) for name, start in starts.items()}, np))
        if not math.isfinite(value):
            raise XsurveyError(f"{choice.name}: its tie gives {value} at the starting values; change those, or the tie")
        return value

    def _is_constant(self, root: Choice) -> bool:
        """Kernels take a plasma's main parameters, and at least one norm, as coordinates."""
        if not isinstance(self._formula(root), float) or not (root.is_constant or root.tie):
            return False
        is_needed = any(
            each.is_of_plasma and each.parameter.name in (*NAMES, "kT_sigma") for each in self._groups[root]
        )
        norms = [each for each in self._choices.numbered() if each.parameter.role in NORMS]
        norms = [each for each in norms if each.term and not each.term.component.is_line] or norms
        is_only_norm = root is norms[0] and all(each.tie or (each.is_frozen and each.is_constant) for each in norms)
        return not (is_needed or is_only_norm)

    def _binding(self, root: Choice) -> Binding:
        first, formula = self._groups[root][0], self._formula(root)
        owner = (root.term.number, root.parameter.name) if root.term else None
        if isinstance(formula, float):
            value = max(formula, MIN_NORM) if root.is_from_file and first.parameter.role is Role.NORM else formula
            binding = bound(first.name, first.parameter, (value, value), self._atomdb)
            return binding._replace(is_constant=self._is_constant(root), owner=owner)
        if root.tie is None:
            span = (
                self._within_limits(self._span_of(root), first, root.start)
                if root.is_from_file
                else self._span_of(root)
            )
            binding = bound(first.name, first.parameter, span, self._atomdb)
            return binding._replace(start=min(max(float(root.start), binding.low), binding.high), owner=owner)
        sources = {name: self._binding(self._choices.by_name[name]) for name in names_in(formula)}
        binding = bound(first.name, first.parameter, self._span_of_tie(first, formula, sources), self._atomdb)
        start = self._value(root, formula, {name: source.start for name, source in sources.items()})
        text = written_formula(substituted(formula, lambda name: sources[name].name))
        return binding._replace(start=min(max(start, binding.low), binding.high), owner=owner, formula=text)

    def _span_of_tie(self, choice: Choice, formula: Formula, sources: Mapping[str, Binding]) -> Span:
        """All that the parameter may be; but the tables of a redshift or a velocity span only what it can reach."""
        limits = limits_of(choice.parameter, self._atomdb)
        if choice.parameter.role not in (Role.SHIFT, Role.WIDTH):
            return limits
        shares = np.random.default_rng(0).choice([0, 0, 0.25, 0.5, 0.75, 1, 1], (len(sources), TIE_SAMPLES))
        points = {
            name: each.low + (each.high - each.low) * row
            for (name, each), row in zip(sources.items(), shares, strict=True)
        }
        with np.errstate(all="ignore"):
            values = np.nan_to_num(evaluated(formula, points, np)).clip(*limits)
        return float(values.min()), float(values.max())

    def _within_limits(self, span: Span, choice: Choice, start: float) -> Span:
        """XSPEC's usual limits on a redshift or a velocity would make vast tables, so ours stand in for them."""
        least, most = usual = limits_of(choice.parameter, self._atomdb)
        if choice.parameter.role is Role.SHIFT:
            ends = [redshifts_around(min(max(each, least), most)) for each in (start, self._z0) if each is not None]
            usual = min(low for low, _ in ends), max(high for _, high in ends)
        elif choice.is_of_plasma and choice.parameter.role is Role.WIDTH and span[1] >= most / 2:
            return max(span[0], least), min(max(Plasma.velocity.range[1], VELOCITY_ROOM * start), most)
        low, high = (own if least < own < most else ours for own, ours in zip(span, usual, strict=True))
        return low, high


def redshifts_around(z0: float) -> Span:
    """The usual range, moved along ln(1 + z) as far as it takes to hold `z0` with room on both sides."""
    usual = 1 + np.array(Plasma.redshift.range)
    stretch = max(REDSHIFT_ROOM * (1 + z0) / usual[1], 1) * min(1 + z0, 1)
    low, high = np.clip(stretch * usual - 1, *Plasma.redshift.limits).round(4).tolist()  # type: ignore[misc]
    return low, high
