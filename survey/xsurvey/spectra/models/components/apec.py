"""A plasma in collisional equilibrium: XSPEC's bapec or, with an abundance for any one element, its bvapec."""

import math
from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from typing import Any

from xsurvey.spectra import atomic
from xsurvey.spectra.models.component import Additive, Binding, TableRequest
from xsurvey.spectra.models.emission import TableSpec, on_device
from xsurvey_kernels.spectra.models.parameters import NAMES, Parameter, Role

MAX_STANDARD_BYTES = 300 * 1024**2
SHIFT_SPAN = 0.42  # in ln(1 + z): a little more than the default range of redshifts
SOLAR = Parameter("Abundanc", start=1, range=(0, 5), limits=(0, 1000), role=Role.ABUNDANCE, trust=0.5, prior=(0.1, 1.5))


def _element(symbol: str) -> Parameter:
    meaning = f"{symbol} abundance, relative to the solar table"
    return replace(SOLAR, xspec=symbol, follows="abundance", meaning=meaning, title=f"{symbol} abundance")


class Apec(Additive):
    """The priors are those of Ichinohe et al. 2018, section 2.1. The limits of kT are the atomic data's."""

    xspec, is_plasma = "bapec", True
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
    He = replace(_element("He"), follows=None, is_held=True)
    C, N, O, Ne, Mg, Al, Si, S, Ar, Ca, Fe, Ni = map(_element, list(atomic.ELEMENTS)[1:])  # noqa: E741

    @property
    def derivatives(self) -> Any:
        return import_module("xsurvey_kernels.spectra.models.plasma")

    def tables(self, request: TableRequest) -> Any:
        return on_device(self.table_spec(request))

    def kinks(self, tables: Any) -> dict[int, Any]:
        return self.derivatives.kinks(tables)

    def table_spec(self, request: TableRequest) -> TableSpec:
        """For fits it spans standard ranges, unless that takes too much memory, so that other ranges reuse it."""
        grid, own = request.grid, _own_elements(request.bindings)
        kt, redshift, velocity = (request.bindings[name][1:3] for name in ("kT", "redshift", "velocity"))
        low, high = (math.floor(math.log1p(z) / grid.cells.step) for z in redshift)
        exact = TableSpec(
            request.atomdb, request.abund, grid.cells, grid.sampling, kt, (low, high), velocity,
            free_elements=tuple(atomic.ELEMENTS[name] for name in self.on_device(request.bindings)[len(NAMES) :]),
            held_elements=tuple((atomic.ELEMENTS[name], each.start) for name, each in own.items() if each.is_constant),
        )  # fmt: skip
        first, span = (
            math.floor(math.log1p(self.redshift.range[0]) / grid.cells.step),
            round(SHIFT_SPAN / grid.cells.step),
        )
        first = first if first <= low and high <= first + span else low
        shifts = first, first + span * max(math.ceil((high - first) / span), 1)
        widest = self.velocity.range if velocity[1] <= self.velocity.range[1] else self.velocity.limits
        standard = replace(exact, kt=(0, math.inf), shifts=shifts, velocity=widest)  # type: ignore[arg-type]
        return standard if request.is_for_fits and standard.nbytes < MAX_STANDARD_BYTES else exact

    def on_device(self, bindings: Mapping[str, Binding]) -> list[str]:
        return [*NAMES, *(name for name, binding in _own_elements(bindings).items() if not binding.is_constant)]

    def in_xspec(self, bindings: Mapping[str, Binding]) -> tuple[str, list[Parameter]]:
        if not _own_elements(bindings):
            return self.xspec, list(self.parameters[: len(NAMES)])
        return "bvapec", [self.kT, *self.parameters[len(NAMES) :], self.redshift, self.velocity, self.norm]


def _own_elements(bindings: Mapping[str, Binding]) -> dict[str, Binding]:
    """Those that bapec would not give their abundance."""
    is_solar_helium = bindings["He"].is_constant and bindings["He"].start == 1
    names = [name for name in atomic.ELEMENTS if not (name == "He" and is_solar_helium)]
    return {name: bindings[name] for name in names if bindings[name] != bindings["abundance"]}
