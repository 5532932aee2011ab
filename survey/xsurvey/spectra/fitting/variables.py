"""Every variable of a map store, with its unit and meaning."""

from enum import IntFlag
from typing import TYPE_CHECKING

from xsurvey.store.zarr_store import Variable
from xsurvey_kernels.spectra.models.parameters import ELEMENTS, kind_of

if TYPE_CHECKING:
    from xsurvey.spectra.fitting.config import Fitting

KIND = "maps"


class Status(IntFlag):
    """Why a fit is not to be trusted. A `status` of 0 has none of these."""

    EMPTY = 1
    NOT_CONVERGED = 2
    AT_BOUND = 4
    UNCONSTRAINED = 8
    AMBIGUOUS_REDSHIFT = 16
    POOR_FIT = 32
    BAD_DATA = 64
    BACKGROUND_IGNORED = 128


FLAGS = {str(flag.name).lower(): flag.value for flag in Status}

PARAMETERS = {
    "kT": Variable("temperature", "keV"),
    "abundance": Variable("metal abundance, relative to the solar table", "1"),
    "redshift": Variable("redshift", "1"),
    "velocity": Variable("turbulent line broadening, Gaussian sigma", "km/s"),
    "norm": Variable("APEC norm: 1e-14 / (4 pi [D_A (1+z)]^2) times the integral of n_e n_H dV", "cm-5"),
}
FURTHER_PARAMETERS = {
    "bulk_velocity": Variable("velocity away from us, relative to z0 and the barycentre", "km/s"),
    "nh": Variable("absorbing column", "1e22 cm-2"),
    "photon_index": Variable("photon index of the nucleus"),
    "powerlaw_norm": Variable("unabsorbed photons from the nucleus at 1 keV", "cm-2 s-1 keV-1"),
    "line_norm": Variable("photons in the nucleus's neutral iron line, as XSPEC's zgauss norm", "cm-2 s-1"),
    "nucleus_nh": Variable("absorbing column at the nucleus", "1e22 cm-2"),
    "background_scale": Variable("factor on the background template", "1"),
} | {name: Variable(f"{name} abundance, relative to the solar table", "1") for name in ELEMENTS}
ENDINGS = {
    "": "{meaning}",
    "_err": "1 sigma error of {name}; NaN where there is only a limit",
    "_low": "lower end of the 1 sigma interval of {name}",
    "_high": "upper end of the 1 sigma interval of {name}",
}
COMPONENTS = Variable("plasmas fitted; the first is the coolest", dtype="int8")
BARYCENTRIC = Variable("included in bulk velocities; NaN where the header gives no time and place", "km/s")
STATISTICS = {
    "cstat": Variable("C-statistic over the ungrouped channels of the band"),
    "dof": Variable("channels fitted less free parameters", dtype="int32"),
    "goodness": Variable("scatter beyond Poisson noise, in Gaussian sigmas"),
    "counts": Variable("counts fitted", "count"),
    "status": Variable(
        "0 for a trustworthy fit",
        dtype="uint16",
        missing=Status.BAD_DATA.value,
        attributes={"flag_masks": list(FLAGS.values()), "flag_meanings": " ".join(FLAGS)},
    ),
}
ORIGIN = {
    "input": Variable("position of the spectrum's file in the `inputs` attribute", dtype="int32"),
    "row": Variable("the spectrum's row in its file, from 0", dtype="int32"),
}


def map_variables(fitting: "Fitting", is_list: bool) -> dict[str, Variable]:
    model, estimated = fitting.model, fitting.network.estimates
    names = [*model.names, *["Fe"] * model.iron_is_abundance] if fitting.fit else _quick_look_names(fitting)
    if model.z0 is not None:
        names += [name.replace("redshift", "bulk_velocity") for name in names if kind_of(name) == "redshift"]
    variables = {name + ending: _parameter(name, text) for ending, text in ENDINGS.items() for name in names}
    if fitting.fit:
        variables |= {f"{name}_guess": _parameter(name, "the network's guess of {name}") for name in estimated}
    if model.components != 1:
        variables["n_components"] = COMPONENTS
    if model.z0 is not None:
        variables["barycentric"] = BARYCENTRIC
    statistics = STATISTICS if fitting.fit else {name: STATISTICS[name] for name in ("counts", "status")}
    return variables | statistics | (ORIGIN if is_list else {})


def _quick_look_names(fitting: "Fitting") -> list[str]:
    plasma = zip(fitting.model.names, fitting.model.plasma.free, strict=True)
    return [name for name, is_free in plasma if name in fitting.network.estimates or not is_free]


def _parameter(name: str, text: str) -> Variable:
    kind = (PARAMETERS | FURTHER_PARAMETERS)[kind_of(name)]
    meaning = kind.meaning if kind_of(name) == name else f"plasma {name[-1]}: {kind.meaning}"
    return Variable(text.format(name=name, meaning=meaning), kind.units)
