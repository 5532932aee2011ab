"""Every variable of a map store, with its unit and meaning."""

from enum import IntFlag

from xsurvey.errors import XsurveyError
from xsurvey.spectra.fitting.config import FitConfig
from xsurvey.spectra.models.spec import ModelSpec
from xsurvey.spectra.models.xspec import xspec_numbers
from xsurvey.store.zarr_store import Variable
from xsurvey_kernels.spectra.models.parameters import REDSHIFT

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
    IMPOSTOR = 256


FLAGS = {str(flag.name).lower(): flag.value for flag in Status}

BULK_VELOCITY = Variable("velocity away from us, relative to z0 and the barycentre", "km/s")
ENDINGS = {
    "": "{meaning}",
    "_err": "1 sigma error of {name}; NaN where there is only a limit",
    "_low": "lower end of the 1 sigma interval of {name}",
    "_high": "upper end of the 1 sigma interval of {name}",
}
N_COMPONENTS = Variable("plasmas fitted; the first is the coolest", dtype="int8")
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
RESERVED = ("x", "y", "spectrum", "spectra", "bin", "bins", "pixels", "exposure", "setup", "free", "barycentric")


def parameter_variables(model: ModelSpec) -> dict[str, Variable]:
    """One for each coordinate."""
    variables, numbers = {}, xspec_numbers(model)
    for index, name in enumerate(model.names):
        parameter, repeat = model.parameters[name], name.rpartition("_")[2]
        meaning = f"{parameter.meaning} {repeat}" if repeat.isdigit() else parameter.meaning
        attributes: dict[str, int | str] = {"xspec_parameter": numbers[name]} if name in numbers else {}
        if index in model.parameter_map.background_coordinates:
            meaning, attributes = f"background: {meaning}", attributes | {"xspec_model": "background"}
        variables[name] = Variable(meaning, parameter.unit, attributes=attributes)
    return variables


def bulk_velocity_names(model: ModelSpec) -> dict[str, str]:
    """By the name of each plasma's redshift."""
    redshifts = [model.names[index] for index in model.parameter_map.plasmas[:, REDSHIFT]]
    return {name: name.replace("redshift", "bulk_velocity") for name in redshifts}


def map_variables(config: FitConfig) -> dict[str, Variable]:
    model, plasmas = config.model, len(config.model.parameter_map.plasmas)
    described, estimated = parameter_variables(model), config.network.estimates if plasmas else []
    if config.fit:
        described |= {alias: described[name] for alias, name in model.aliases}
    else:
        described = {
            name: each for name, each in described.items() if name in estimated or model[name].low == model[name].high
        }
    if config.z0 is not None:
        described |= {
            name: BULK_VELOCITY for redshift, name in bulk_velocity_names(model).items() if redshift in described
        }
    variables = {
        name + ending: Variable(
            text.format(name=name, meaning=each.meaning), each.units, attributes={} if ending else each.attributes
        )
        for ending, text in ENDINGS.items()
        for name, each in described.items()
    }
    for name in described.keys() & {*STATISTICS, *ORIGIN, *RESERVED}:
        raise XsurveyError(f"{name}: is taken by another variable of a map; give the parameter another name")
    if config.fit:
        variables |= {
            f"{name}_guess": Variable(f"the network's guess of {name}", described[name].units) for name in estimated
        }
    if plasmas > 1:
        variables["n_components"] = N_COMPONENTS
    if config.z0 is not None:
        variables["barycentric"] = BARYCENTRIC
    return variables | (STATISTICS if config.fit else {name: STATISTICS[name] for name in ("counts", "status")})
