"""A fitted model in XSPEC's terms."""

from collections.abc import Mapping
from math import isnan
from typing import NamedTuple

from xsurvey.options import Span
from xsurvey.spectra.models.extras import IRON_LINE_KEV
from xsurvey.spectra.models.fit_model import FitModel
from xsurvey_kernels.spectra.models.parameters import ELEMENTS


class XspecParameter(NamedTuple):
    component: str
    name: str  # XSPEC's
    ours: str | None
    value: float
    range: Span | None  # None if it is frozen or tied
    tied_to: int | None = None  # the number of another parameter, from 1


class XspecModel(NamedTuple):
    expression: str
    parameters: list[XspecParameter]  # in XSPEC's order


def model_for(model: FitModel, values: Mapping[str, float]) -> XspecModel:
    """Plasmas and a nucleus that a spectrum was found not to need are left out."""
    spans, held = (
        dict(zip(model.names, model.ranges, strict=True)),
        {"nh": model.plasma.nh, "He": 1.0, **dict(model.held)},
    )
    parameters: list[XspecParameter] = []
    parts = []

    def add(component: str, **sources: str | float | None) -> None:
        parts.append(component)
        for name, source in sources.items():
            if source not in spans:
                parameters.append(XspecParameter(component, name, None, held.get(source, source), None))  # type: ignore[arg-type]
                continue
            first = next((number for number, other in enumerate(parameters, 1) if other.ours == source), None)
            low, high = spans[source]
            parameters.append(
                XspecParameter(
                    component, name, source, values[source], (low, high) if low < high and not first else None, first
                )
            )

    add("TBabs", nH="nh")
    by_element = ELEMENTS.keys() & {*spans, *dict(model.held)}
    metals = {name: name if name in by_element or name == "He" else "abundance" for name in ELEMENTS}
    for kt, _, redshift, _, norm, *_ in ([model.names[index] for index in own] for own in model.layout.plasmas):
        if kt == "kT" or not isnan(values[kt]):
            abundances = metals if by_element else {"Abundanc": "abundance"}
            add(
                "bvapec" if by_element else "bapec",
                kT=kt,
                **abundances,
                Redshift=redshift,
                Velocity="velocity",
                norm=norm,
            )
    if model.nucleus and not isnan(values["photon_index"]):
        add("zTBabs", nH="nucleus_nh", Redshift=model.z0)
        add("powerlaw", PhoIndex="photon_index", norm="powerlaw_norm")
        add("zgauss", LineE=IRON_LINE_KEV, Sigma="line_sigma", Redshift=model.z0, norm="line_norm")
    return XspecModel(f"TBabs*({' + '.join(parts[1:])})".replace("zTBabs + ", "zTBabs*"), parameters)
