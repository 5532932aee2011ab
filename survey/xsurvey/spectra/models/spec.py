"""A model: an expression of components, and what is done with each parameter. It needs no JAX."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.spectra import atomic
from xsurvey.spectra.atomic.atomdb import HIGHEST_ENERGY, AtomdbFiles
from xsurvey.spectra.band import Band
from xsurvey.spectra.instrument.grid import LogGrid
from xsurvey.spectra.instrument.sampling import ModelGrid, Sampling
from xsurvey.spectra.models.component import Binding, TableRequest
from xsurvey.spectra.models.components.apec import Apec
from xsurvey.spectra.models.components.lines import RedshiftedGaussian
from xsurvey.spectra.models.expression import mapped, parse, written
from xsurvey.store.code_digest import module_digest
from xsurvey.store.provenance import InputFile
from xsurvey_kernels.spectra.models.parameter_map import Group, Node, ParameterMap, Term
from xsurvey_kernels.spectra.models.parameters import REDSHIFT, Parameter, Role

Samples = tuple[tuple[str, tuple[float, ...]], ...]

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

    def __getitem__(self, name: str) -> Binding:
        return {binding.name: binding for binding in self.bindings}[name]

    def start_of(self, name: str, otherwise: Any = None) -> Any:
        return next((binding.start for binding in self.bindings if binding.name == name), otherwise)

    def bindings_of(self, term: Term) -> dict[str, Binding]:
        """By the component's own names."""
        return {
            each.name: self[link] for each, link in zip(term.component.parameters, self.links[term.number], strict=True)
        }

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        """What each binding stands for. Without a plasma, the first norm takes the role of a plasma's."""
        found = {BACKGROUND_SCALE.name: BACKGROUND_SCALE}
        for term in self.expression.terms:
            for parameter, link in zip(term.component.parameters, self.links[term.number], strict=True):
                found.setdefault(link, parameter)
        found = {binding.name: found[binding.name] for binding in self.bindings}
        if not any(parameter.role is Role.NORM for parameter in found.values()):
            amplitudes = [name for name, parameter in found.items() if parameter.role is Role.AMPLITUDE]
            name = min(amplitudes, key=lambda name: found[name] is RedshiftedGaussian.line_norm)  # a line may be absent
            found[name] = replace(found[name], role=Role.NORM, trust=Apec.norm.trust)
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
        return self.bounds[0] < self.bounds[1]

    @property
    def start(self) -> np.ndarray:
        return np.clip([self[name].start for name in self.names], *self.bounds)

    @property
    def constants(self) -> dict[str, float]:
        return {binding.name: binding.start for binding in self.bindings if binding.is_constant}

    @cached_property
    def parameter_map(self) -> ParameterMap:
        slots, terms = [*self.names, *self.constants], self.expression.terms

        def placed(term: Term) -> Term:
            own = self.bindings_of(term)
            return replace(term, slots=tuple(slots.index(own[name].name) for name in term.component.on_device(own)))

        is_ours = all(term.component.is_built_in for term in terms)
        return ParameterMap(
            expression=mapped(self.expression, placed),  # type: ignore[arg-type]
            parameters=tuple(self.parameters[name] for name in self.names),
            background_scale=self.names.index(BACKGROUND_SCALE.name) if BACKGROUND_SCALE.name in self.names else None,
            has_like_plasmas=self._has_like_plasmas(self.expression),
            samples=self.samples,
            code=module_digest(parse.__module__) if is_ours else None,
        )

    def _has_like_plasmas(self, node: Node) -> bool:
        """Whether all lie behind the same factors, with the same abundances of their own for single elements."""
        holders = (
            [part for part in node.parts if any(term.component.is_plasma for term in part.terms)]
            if isinstance(node, Group)
            else []
        )
        if len(holders) == 1:
            return self._has_like_plasmas(holders[0])
        own = [self.bindings_of(part) if isinstance(part, Term) else None for part in holders]
        elements = {
            each and tuple(each[name] != each["abundance"] and _identity(each[name]) for name in atomic.ELEMENTS)
            for each in own
        }
        return len(elements) == 1 and None not in elements

    def table_request(self, term: Term, grid: ModelGrid, is_for_fits: bool) -> TableRequest:
        return TableRequest(grid, self.bindings_of(term), self.abund, self.atomdb, is_for_fits)

    def filled(self, values: np.ndarray) -> np.ndarray:
        """Rows of the coordinates' values, in which a component with NaNs is made to emit nothing."""
        is_norm = np.array([role is Role.NORM for role in self.roles])
        values = np.where(np.isnan(values), np.where(is_norm, 0, self.start), values)
        return np.where(is_norm & (values == 0), MIN_NORM, values)

    def spanning(self, values: np.ndarray) -> "ModelSpec":
        """With ranges that just hold these rows of the coordinates' values."""
        spans = zip(self.names, values.min(axis=0), values.max(axis=0), strict=True)
        changed = {name: bound(name, self.parameters[name], (low, high), self.atomdb) for name, low, high in spans}
        return replace(self, bindings=tuple(changed.get(binding.name, binding) for binding in self.bindings))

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
            "ranges": {name: span for name, span in spans.items() if span[0] < span[1]},
        }

    def record(self) -> dict[str, Any]:
        """As JSON, from which `of_record` makes an equal model."""
        files = self.atomdb
        return {
            "expression": written(self.expression),
            "links": self.links,
            "bindings": {binding.name: binding[1:] for binding in self.bindings},
            "abund": self.abund,
            "atomdb": files and {"line": files.line.record(), "coco": files.coco.record()},
            "aliases": dict(self.aliases),
            "samples": dict(self.samples),
        }

    @classmethod
    def of_record(cls, record: dict[str, Any]) -> "ModelSpec":
        expression, files = parse(record["expression"]), record["atomdb"]
        for name, sample in (samples := sampled(expression)):
            if not np.allclose(
                sample, record["samples"].get(name, np.nan), rtol=1e-3, atol=1e-4 * np.max(np.abs(sample))
            ):
                raise XsurveyError(f"{name}: has changed since the store was made; define it as it was, or run again")
        return cls(
            expression,
            tuple(map(tuple, record["links"])),
            tuple(Binding(name, *rest) for name, rest in record["bindings"].items()),
            record["abund"],
            files and AtomdbFiles(*(InputFile.unchanged(files[kind]) for kind in ("line", "coco"))),
            tuple(record["aliases"].items()),
            samples,
        )


def _identity(binding: Binding) -> str | float:
    return binding.start if binding.is_constant else binding.name


def sampled(expression: Node) -> Samples:
    """Sums of each user's component under rapidly varying weights, by which a change to its values is noticed."""
    cells, samples = LogGrid.covering(0.1, 50, 5e-4), {}
    grid = ModelGrid(cells, Sampling(cells.step, 0.3, 300), cells.edges)
    weights = 1 + np.cos(np.outer([0, 1e-3, 0.011, 0.07, 0.31, 1.3], np.arange(cells.size)))
    for component in (term.component for term in expression.terms if not term.component.is_built_in):
        sums: list[float] = []
        for share in (0.037, 0.41):  # of the way from the start to the top of each range
            point = {each.name: each.start + share * (each.range[1] - each.start) for each in component.parameters}
            request = TableRequest(
                grid, {name: Binding(name, *[at] * 3) for name, at in point.items()}, "angr", None, False
            )
            values = np.array(list(point.values())[: len(point) - component.is_additive], "f4")
            flux = np.nan_to_num(np.asarray(component.flux(component.tables(request), *values), float), posinf=0)
            sums += [float(f"{total:.4e}") for total in np.sum(weights * flux, axis=1)]
        samples[component.xspec] = tuple(sums)
    return tuple(samples.items())


def bound(name: str, parameter: Parameter, span: Any, atomdb: AtomdbFiles | None) -> Binding:
    """To a range that the user gave, once that is checked against the parameter's limits."""
    try:
        low, high = map(float, span)
    except (TypeError, ValueError):
        raise XsurveyError(f"{name}: {span!r} is not two numbers; give a low and a high one") from None
    least, most = atomic.temperatures(atomdb)[[0, -1]] if parameter is Apec.kT else parameter.limits or parameter.range
    if not (math.isfinite(low + high) and least <= low <= high <= most) or (parameter.role is Role.NORM and high == 0):
        given = f"{low:g}" if low == high else f"{low:g}:{high:g}"
        raise XsurveyError(f"{name}={given}: out of bounds or reversed; stay within {least:.3g}:{most:.5g}")
    return Binding(name, low, high, float(min(max(parameter.start, low), high)))
