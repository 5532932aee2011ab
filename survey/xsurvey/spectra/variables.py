"""Every variable of a map store, with its unit and meaning."""

from enum import IntFlag

from xsurvey.store.zarr_store import Variable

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


def map_variables(guessed: list[str], is_list: bool) -> dict[str, Variable]:
    errors = {f"{name}_err": Variable(f"1 sigma error of {name}", value.units) for name, value in PARAMETERS.items()}
    guesses = {f"{name}_guess": Variable(f"the network's guess of {name}", PARAMETERS[name].units) for name in guessed}
    return {**PARAMETERS, **errors, **guesses, **STATISTICS, **(ORIGIN if is_list else {})}
