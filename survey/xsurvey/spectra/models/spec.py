"""A model: an expression of components, and what is done with each parameter. It needs no JAX."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.options import Span
from xsurvey.spectra import atomic
from xsurvey.spectra.atomic.atomdb import HIGHEST_ENERGY, AtomdbFiles
from xsurvey.spectra.atomic.transitions import Transition
from xsurvey.spectra.band import Band
from xsurvey.spectra.instrument.sampling import ModelGrid
from xsurvey.spectra.models.component import NORMS, Binding, TableRequest
from xsurvey.spectra.models.components.apec import Plasma
from xsurvey.spectra.models.expression import files_of, mapped, parse, with_lines, written
from xsurvey.spectra.models.fingerprints import Samples, sampled
from xsurvey.spectra.models.formula import names_in, parse_formula
from xsurvey.store.code_digest import module_digest
from xsurvey.store.provenance import InputFile
from xsurvey_kernels.spectra.models.parameter_map import Group, Node, ParameterMap, Term
from xsurvey_kernels.spectra.models.parameters import NAMES, REDSHIFT, Parameter, Role
from xsurvey_kernels.spectra.models.ties import Tie, evaluated

MIN_NORM = 1e-20
BACKGROUND_SCALE = Parameter(
    "", name="background_scale", start=1, range=(0, 1e3), role=Role.AMPLITUDE, is_held=True, prior=(1, 1),
    meaning="factor on the background template",
)  # fmt: skip


@dataclass(frozen=True)
class ModelSpec:
    expression: Node
    links: tuple[tuple[str, ...], ...]  # for each parameter of each term, its binding; those that share one are tied
    bindings: tuple[Binding, ...]
    abund: str
    atomdb: AtomdbFiles | None
    aliases: tuple[tuple[str, str], ...]  # further names under which a store repeats a parameter
    samples: Samples  # of users' components
    background: Node | None = None  # folded without the ARF; its terms are numbered on
    has_starts: bool = False  # from the user, which are then one more starting point
    doubts: tuple[str, ...] = field(default=(), compare=False)  # of which a fit warns

    def __getitem__(self, name: str) -> Binding:
        return self._by_name[name]

    @cached_property
    def _by_name(self) -> dict[str, Binding]:
        return {binding.name: binding for binding in self.bindings}

    @property
    def terms(self) -> tuple[Term, ...]:
        return (*self.expression.terms, *(self.background.terms if self.background else ()))

    def start_of(self, name: str, otherwise: Any = None) -> Any:
        return next((binding.start for binding in self.bindings if binding.name == name), otherwise)

    def bindings_of(self, term: Term) -> dict[str, Binding]:
        """By the component's own names."""
        return {
            each.name: self[link] for each, link in zip(term.component.parameters, self.links[term.number], strict=True)
        }

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        """What each binding stands for. Without a plasma, the norm of a continuum takes the role of a plasma's."""
        found = {BACKGROUND_SCALE.name: BACKGROUND_SCALE}
        for term in sorted(self.terms, key=lambda term: not term.component.is_plasma):
            for parameter, link in zip(term.component.parameters, self.links[term.number], strict=True):
                found.setdefault(link, parameter)
        found = {binding.name: found[binding.name] for binding in self.bindings}
        own = {link for term in self.expression.terms for link in self.links[term.number]}
        norms = [self[name] for name in self.names if name in own and found[name].role in NORMS]
        of_lines = {link for term in self.terms if term.component.is_line for link in self.links[term.number]}
        if not any(found[norm.name].role is Role.NORM for norm in norms):
            name = min(norms, key=lambda norm: (bool(norm.formula), norm.high <= 0, norm.name in of_lines)).name
            found[name] = replace(found[name], role=Role.NORM, trust=Plasma.norm.trust)
        return found

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Of the coordinates, in their order."""
        return tuple(binding.name for binding in self.bindings if not binding.is_constant)

    @property
    def roles(self) -> list[Role]:
        return [self.parameters[name].role for name in self.names]

    @property
    def bounds(self) -> np.ndarray:
        """(2, coordinate)."""
        least = [MIN_NORM if role is Role.NORM else -np.inf for role in self.roles]
        return np.array([self[name][1:3] for name in self.names], float).T.clip(least)

    @property
    def free(self) -> np.ndarray:
        return (self.bounds[0] < self.bounds[1]) & [self[name].formula is None for name in self.names]

    @property
    def start(self) -> np.ndarray:
        return np.clip([self[name].start for name in self.names], *self.bounds)

    @property
    def constants(self) -> dict[str, float]:
        return {binding.name: binding.start for binding in self.bindings if binding.is_constant}

    @cached_property
    def parameter_map(self) -> ParameterMap:
        slots = [*self.names, *self.constants]

        def placed(term: Term) -> Term:
            own = self.bindings_of(term)
            return replace(term, slots=tuple(slots.index(own[name].name) for name in term.component.on_device(own)))

        is_ours = all(term.component.is_built_in for term in self.terms)
        return ParameterMap(
            expression=mapped(self.expression, placed),  # type: ignore[arg-type]
            parameters=tuple(self.parameters[name] for name in self.names),
            background_scale=self.names.index(BACKGROUND_SCALE.name) if BACKGROUND_SCALE.name in self.names else None,
            has_like_plasmas=self._has_like_plasmas(self.expression),
            samples=self.samples,
            code=module_digest(parse.__module__) if is_ours else None,
            ties=self.ties,
            background=self.background and mapped(self.background, placed),
        )

    @cached_property
    def ties(self) -> tuple[Tie, ...]:
        formulas = {n: parse_formula(text) for n, name in enumerate(self.names) if (text := self[name].formula)}
        return tuple(
            Tie(n, formula, tuple((name, self.names.index(name)) for name in names_in(formula)), (low, high))
            for n, formula in formulas.items()
            for low, high in [self.bounds[:, n].tolist()]
        )

    def tied(self, values: np.ndarray, within_limits: bool = True) -> np.ndarray:
        """The coordinates' values along the last axis, with each that has a formula set by it."""
        values = np.array(values, float)
        for index, formula, sources, limits in self.ties:
            with np.errstate(all="ignore"):
                value = evaluated(formula, {name: values[..., slot] for name, slot in sources}, np)
            values[..., index] = np.clip(value, *limits) if within_limits else value
        return values

    def _has_like_plasmas(self, node: Node) -> bool:
        """Whether all lie behind the same factors, and differ in nothing but their main parameters' values."""
        holders = (
            [part for part in node.parts if any(term.component.is_plasma for term in part.terms)]
            if isinstance(node, Group)
            else []
        )
        if len(holders) == 1:
            return self._has_like_plasmas(holders[0])
        if self.ties or not holders or not all(isinstance(part, Term) for part in holders):
            return False
        plasmas = [term for part in holders for term in part.terms]
        own = [self.bindings_of(term) for term in plasmas]
        others = {link for term in self.terms if term not in plasmas for link in self.links[term.number]}
        mains = [{each[name].name for each in own} for name in NAMES]
        rests = {
            (
                term.component.is_thermal,
                *(None if each[name] == each["abundance"] else _identity(each[name]) for name in [*each][len(NAMES) :]),
            )
            for term, each in zip(plasmas, own, strict=True)
        }
        return len(rests) == 1 and all(
            len(main) == 1 or (len(main) == len(own) and not main & others) for main in mains
        )

    def table_request(self, term: Term, grid: ModelGrid, is_for_fits: bool) -> TableRequest:
        return TableRequest(grid, self.bindings_of(term), self.abund, self.atomdb, is_for_fits)

    def filled(self, values: np.ndarray) -> np.ndarray:
        """Rows of the coordinates' values, in which a component with NaNs is made to emit nothing."""
        is_norm = np.array([role is Role.NORM for role in self.roles])
        values = np.where(np.isnan(values), np.where(is_norm, 0, self.start), values)
        return self.tied(np.where(is_norm & (values == 0), MIN_NORM, values))

    def spanning(self, values: np.ndarray) -> "ModelSpec":
        """With ranges that just hold these rows of the coordinates' values, and no formulas."""
        spans = zip(self.names, values.min(axis=0), values.max(axis=0), strict=True)
        changed = {name: bound(name, self.parameters[name], (low, high), self.atomdb) for name, low, high in spans}
        bindings = (changed.get(each.name, each)._replace(owner=each.owner) for each in self.bindings)
        return replace(self, bindings=tuple(bindings))

    def check_band(self, band: Band) -> None:
        if band.span[1] * (1 + self.bounds[1, self.parameter_map.plasmas[:, REDSHIFT]].max(initial=0)) > HIGHEST_ENERGY:
            raise XsurveyError(
                f"the band {band} keV: at the highest redshift this passes the atomic data's "
                f"{HIGHEST_ENERGY:g} keV; lower the band or the redshift range"
            )

    def settings(self) -> dict[str, Any]:
        """The model as a store's or a network's `settings` show it."""
        spans = dict(zip(self.names, self.bounds.T.tolist(), strict=True))
        changed = {name: value for name, value in self.constants.items() if value != self.parameters[name].start}
        return {
            "model": written(self.expression, lambda term: term.component.in_xspec(self.bindings_of(term))[0]),
            "nh": self.start_of("nh"),
            "abund": self.abund,
            "atomdb": self.record()["atomdb"] or atomic.EMBEDDED_RELEASE,
            "freeze": {name: low for name, (low, high) in spans.items() if low == high}
            | {name: value for name, value in changed.items() if name != "nh"},
            "ranges": {name: span for (name, span), is_free in zip(spans.items(), self.free, strict=True) if is_free},
        } | ({"ties": {each.name: each.formula for each in self.bindings if each.formula}} if self.ties else {})

    def record(self) -> dict[str, Any]:
        """As JSON, from which `of_record` makes an equal model."""
        files, plasmas = self.atomdb, [term.component for term in self.terms if term.component.is_plasma]
        return {
            "expression": written(self.expression),
            "background": self.background and written(self.background),
            "tables": [file.record() for term in self.terms for file in files_of(term)],
            "lines": [str(line) for plasma in plasmas[:1] for line in plasma.lines],
            "is_thermal": all(plasma.is_thermal for plasma in plasmas),
            "links": self.links,
            "bindings": {binding.name: binding[1:] for binding in self.bindings},
            "has_starts": self.has_starts,
            "abund": self.abund,
            "atomdb": files and {"line": files.line.record(), "coco": files.coco.record()},
            "aliases": dict(self.aliases),
            "samples": dict(self.samples),
        }

    @classmethod
    def of_record(cls, record: dict[str, Any]) -> "ModelSpec":
        for table in record["tables"]:
            InputFile.unchanged(table)
        lines, files = tuple(map(Transition.named, record["lines"])), record["atomdb"]
        expression = with_lines(parse(record["expression"]), lines, record["is_thermal"])
        background = record["background"] and parse(record["background"], first_number=len(expression.terms))
        for name, sample in (samples := sampled([*expression.terms, *(background.terms if background else ())])):
            if not np.allclose(
                sample, record["samples"].get(name, np.nan), rtol=1e-3, atol=1e-4 * np.max(np.abs(sample))
            ):
                raise XsurveyError(f"{name}: has changed since the store was made; define it as it was, or run again")
        bindings = (Binding(name, *rest) for name, rest in record["bindings"].items())
        return cls(
            expression,
            tuple(map(tuple, record["links"])),
            tuple(each._replace(owner=each.owner and (each.owner[0], each.owner[1])) for each in bindings),
            record["abund"],
            files and AtomdbFiles(*(InputFile.unchanged(files[kind]) for kind in ("line", "coco"))),
            tuple(record["aliases"].items()),
            samples,
            background,
            record["has_starts"],
        )


def _identity(binding: Binding) -> str | float:
    return binding.start if binding.is_constant else binding.name


def limits_of(parameter: Parameter, atomdb: AtomdbFiles | None) -> Span:
    if parameter.name == Plasma.kT.name and parameter.limits is None and parameter.range == Plasma.kT.range:
        return tuple(atomic.temperatures(atomdb)[[0, -1]].tolist())
    return parameter.limits or parameter.range


def bound(name: str, parameter: Parameter, span: Any, atomdb: AtomdbFiles | None) -> Binding:
    """To a range that the user gave, once that is checked against the parameter's limits."""
    try:
        low, high = map(float, span)
    except (TypeError, ValueError):
        raise XsurveyError(f"{name}: {span!r} is not two numbers; give a low and a high one") from None
    least, most = limits_of(parameter, atomdb)
    if not (math.isfinite(low + high) and least <= low <= high <= most) or (parameter.role is Role.NORM and high == 0):
        given = f"{low:g}" if low == high else f"{low:g}:{high:g}"
        remedy = f"stay within {least:.3g}:{most:.5g}" if least < most else f"only {most:g} is known here"
        raise XsurveyError(f"{name}={given}: out of bounds or reversed; {remedy}")
    return Binding(name, low, high, float(min(max(parameter.start, low), high)))
