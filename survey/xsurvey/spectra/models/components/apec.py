"""Plasmas in collisional equilibrium: XSPEC's apec and gadem, in all their forms.

Every form has all 30 elements here. Its name decides only the broadening, and which parameters XSPEC numbers.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from typing import Any, ClassVar

import numpy as np

from xsurvey.spectra import atomic
from xsurvey.spectra.atomic.transitions import Transition
from xsurvey.spectra.models.component import Additive, Binding, TableRequest
from xsurvey.spectra.models.emission import TableSpec, on_device
from xsurvey_kernels.spectra.models.parameters import NAMES, Parameter, Role

MAX_STANDARD_BYTES = 300 * 1024**2
SHIFT_SPAN = 0.42  # in ln(1 + z): a little more than the default range of redshifts
SOLAR = Parameter("Abundanc", start=1, range=(0, 5), limits=(0, 1000), role=Role.ABUNDANCE, trust=0.5, prior=(0.1, 1.5))
METALS = tuple(symbol for symbol, number in atomic.ELEMENTS.items() if number in atomic.SCALED_ELEMENTS)


def _element(symbol: str, metals: tuple[str, ...]) -> Parameter:
    meaning = f"{symbol} abundance, relative to the solar table"
    own = replace(SOLAR, xspec=symbol, name=symbol, meaning=meaning, title=f"{symbol} abundance")
    return replace(own, follows="abundance") if symbol in metals else replace(own, is_held=True)


def _strength(line: Transition) -> Parameter:
    meaning = f"strength of the line {line}, relative to APEC's"
    return replace(SOLAR, xspec="", name=line.variable, meaning=meaning, title=f"Strength of {line}", prior=(0.5, 1))


class Plasma(Additive):
    """The priors are those of Ichinohe et al. 2018, section 2.1. The limits of kT are the atomic data's."""

    is_plasma = True
    family: ClassVar[str]
    metals: ClassVar[tuple[str, ...]]  # that follow `abundance`
    form: ClassVar[int]  # the number of v's in its name
    is_broadened: ClassVar[bool]
    kT = Parameter(
        "kT", start=5.5, range=(0.3, 20), role=Role.TEMPERATURE, trust=0.7, prior=(1, 10),
        unit="keV", meaning="temperature", title="Temperature",
    )  # fmt: skip
    abundance = replace(SOLAR, start=0.8, max_error=1, meaning="metal abundance, relative to the solar table")
    redshift = Parameter(
        "Redshift", start=0.05, range=(-0.01, 0.5), limits=(-0.5, 5), role=Role.SHIFT, prior=(0, 0.1), max_error=0.02
    )
    velocity = Parameter(
        "Velocity", start=160, range=(0, 1500), limits=(0, 20_000), role=Role.WIDTH, trust=1.5, prior=(160, 160),
        max_error=500, unit="km/s", meaning="turbulent line broadening, Gaussian sigma", title="Line broadening",
    )  # fmt: skip
    norm = Parameter(
        "norm", start=0.5, range=(0, 1e10), role=Role.NORM, trust=1.5, prior=(0.01, 1), unit="cm-5",
        meaning="APEC norm: 1e-14 / (4 pi [D_A (1+z)]^2) times the integral of n_e n_H dV",
    )  # fmt: skip

    def __init__(self, lines: tuple[Transition, ...] = (), is_thermal: bool = False) -> None:
        """Each of the `lines` has a strength of its own. `is_thermal` is XSPEC's APECTHERMAL."""
        self.lines, self.is_thermal = lines, is_thermal or self.is_broadened
        self.arguments = lines, self.is_thermal
        elements = (_element(symbol, self.metals) for symbol in atomic.ELEMENTS)
        self.parameters = (*type(self).parameters, *elements, *map(_strength, lines))

    @property
    def derivatives(self) -> Any:
        return import_module("xsurvey_kernels.spectra.models.plasma")

    def tables(self, request: TableRequest) -> Any:
        return on_device(self.table_spec(request))

    def kinks(self, tables: Any) -> dict[int, Any]:
        return self.derivatives.kinks(tables)

    def table_spec(self, request: TableRequest) -> TableSpec:
        """For fits it spans standard ranges, unless that takes too much memory, so that other ranges reuse it."""
        exact, step = self._exact_table(request), request.grid.cells.step
        (low, high), span = exact.shifts, round(SHIFT_SPAN / step)
        first = math.floor(math.log1p(Plasma.redshift.range[0]) / step)
        first = first if first <= low and high <= first + span else low
        shifts = first, first + span * max(math.ceil((high - first) / span), 1)
        usual = self.velocity.range
        widest = usual if exact.velocity[1] <= usual[1] else self.velocity.limits
        standard = replace(exact, kt=(0, math.inf), shifts=shifts, velocity=widest)  # type: ignore[arg-type]
        return (
            standard if request.is_for_fits and not exact.rest_edges and standard.nbytes < MAX_STANDARD_BYTES else exact
        )

    def _exact_table(self, request: TableRequest) -> TableSpec:
        grid, own = request.grid, request.bindings
        kt, redshift, velocity = (own[name][1:3] for name in ("kT", "redshift", "velocity"))
        low, high = (math.floor(math.log1p(z) / grid.cells.step) for z in redshift)
        is_stepped = request.has_fixed_bins and not self.is_thermal and redshift[0] == redshift[1]
        held = {name: each.start for name, each in own.items() if each.is_constant and each.start != 1}
        return TableSpec(
            request.atomdb, request.abund, grid.cells, grid.sampling, kt, (low, high), velocity,
            groups=tuple(tuple(atomic.ELEMENTS[symbol] for symbol in group) for group in _groups(own)),
            held_elements=tuple((number, held[name]) for name, number in atomic.ELEMENTS.items() if name in held),
            free_lines=tuple(line for line in self.lines if not own[line.variable].is_constant),
            held_lines=tuple((line, held[line.variable]) for line in self.lines if line.variable in held),
            is_thermal=self.is_thermal,
            rest_edges=(grid.response_edges.astype(float) * (1 + redshift[0])).tobytes() if is_stepped else None,
        )  # fmt: skip

    def on_device(self, bindings: Mapping[str, Binding]) -> list[str]:
        lines = (line.variable for line in self.lines if not bindings[line.variable].is_constant)
        return [*NAMES, *(group[0] for group in _groups(bindings)[1:]), *lines]

    def in_xspec(self, bindings: Mapping[str, Binding] | None) -> tuple[str, list[Parameter]]:
        forms = (["abundance"], ["He", *self.metals], list(atomic.ELEMENTS))
        form = self.form
        while bindings and not all(
            bindings[symbol] == bindings["abundance"] if symbol in self.metals else _is_solar(bindings[symbol])
            for symbol in atomic.ELEMENTS.keys() - forms[form]
        ):
            form += 1
        known = {each.name: each for each in self.parameters}
        names = self._listed([*forms[form], "redshift", *(["velocity"] if self.is_broadened else [])])
        return ("b" if self.is_broadened else "") + "v" * form + self.family, [known[name] for name in names]

    def _listed(self, middle: list[str]) -> list[str]:
        return ["kT", *middle, "norm"]


class Isothermal(Plasma):
    family, metals = "apec", METALS

    def node_weights(self, nodes: np.ndarray, values: Mapping[str, float]) -> np.ndarray:
        """The share of the emission measure at each temperature of the table."""
        return np.array([np.interp(values["kT"], nodes, unit) for unit in np.eye(len(nodes))])


class GaussianDistribution(Plasma):
    family, metals = "gadem", tuple(symbol for symbol in atomic.ELEMENTS if symbol in (*METALS, "Na"))
    kT = replace(Plasma.kT, xspec="Tmean", meaning="mean temperature")
    kT_sigma = Parameter(
        "Tsigma", start=1, range=(0.01, 15), limits=(0.01, 100), role=Role.SCALE, trust=0.7, prior=(0.3, 2),
        unit="keV", meaning="spread of temperatures: gadem's Tsigma", title="Spread of temperatures",
    )  # fmt: skip
    density = Parameter("nH", start=1, range=(0, 1e20), unit="cm-3", is_fittable=False)  # which AtomDB does not use
    switch = Parameter("switch", start=2, range=(2, 2), is_fittable=False)  # 2 is AtomDB

    @property
    def derivatives(self) -> Any:
        return import_module("xsurvey_kernels.spectra.models.distribution")

    def table_spec(self, request: TableRequest) -> TableSpec:
        """Every evaluation reads all of it, so it is no larger than it must be."""
        return replace(self._exact_table(request), kt=(0, math.inf))

    def on_device(self, bindings: Mapping[str, Binding]) -> list[str]:
        return [*super().on_device(bindings), "kT_sigma"]

    def node_weights(self, nodes: np.ndarray, values: Mapping[str, float]) -> np.ndarray:
        return np.asarray(self.derivatives.node_weights(nodes, np.log([values["kT"], values["kT_sigma"]])), float)

    def _listed(self, middle: list[str]) -> list[str]:
        return ["kT", "kT_sigma", "density", *middle, "switch", "norm"]


def _groups(bindings: Mapping[str, Binding]) -> list[list[str]]:
    """The elements that each coordinate scales: first `abundance`, then the others."""
    groups: dict[str, list[str]] = defaultdict(list, {bindings["abundance"].name: []})
    for symbol in (symbol for symbol in atomic.ELEMENTS if not bindings[symbol].is_constant):
        groups[bindings[symbol].name].append(symbol)
    return list(groups.values())


def _is_solar(binding: Binding) -> bool:
    return binding.is_constant and binding.start == 1


def _define(family: type[Plasma], form: int, is_broadened: bool) -> None:
    name = ("b" if is_broadened else "") + "v" * form + family.family
    still = replace(Plasma.velocity, start=0, range=(0, 0), limits=(0, 0), prior=(0, 0))
    own = {"xspec": name, "form": form, "is_broadened": is_broadened, "__module__": __name__}
    globals()[name] = type(name, (family,), own if is_broadened else own | {"velocity": still})  # where pickle looks


for _family in (Isothermal, GaussianDistribution):
    for _form in range(3):
        _define(_family, _form, is_broadened=False)
        _define(_family, _form, is_broadened=True)
