"""All the choices that a worker needs to fit spectra."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xsurvey.errors import XsurveyError
from xsurvey.spectra.band import Band
from xsurvey.spectra.data.background import Backgrounds
from xsurvey.spectra.models.fit_model import FitModel
from xsurvey.spectra.networks.network import NetworkFile
from xsurvey.store.provenance import InputFile
from xsurvey_kernels.spectra.models.parameters import NAMES

COVARIANCE, PROFILE = "covariance", "profile"


@dataclass(frozen=True)
class Fitting:
    store: Path
    band: Band
    model: FitModel
    network: NetworkFile
    backgrounds: Backgrounds
    errors: str = COVARIANCE
    fit: bool = True  # or else the network's estimates stand

    @classmethod
    def of_store(cls, store: Path, attributes: dict[str, Any]) -> "Fitting":
        """The choices behind a finished store, but for its network."""
        settings, fit = attributes["settings"], attributes["settings"].get("fit", True)
        atomdb, kind = settings["atomdb"], settings.get("background")
        if (nh := settings["freeze"].get("nh")) is not None:  # which only a range of no width can do
            frozen = {name: value for name, value in settings["freeze"].items() if name != "nh"}
            settings = settings | {"freeze": frozen, "ranges": settings["ranges"] | {"nh": (nh, nh)}}
        model = FitModel.checked(
            atomdb=None if isinstance(atomdb, str) else InputFile.unchanged(atomdb["line"]).path,
            separate_redshifts="redshift_2" in settings["freeze"] | settings["ranges"],
            has_template=kind == "template",
            **{
                name: settings[name]
                for name in ("nh", "abund", "freeze", "ranges", "components", "nucleus", "z0")
                if name in settings
            },
        )
        backgrounds = Backgrounds.of_record(settings, attributes.get("backgrounds", []))
        return cls(store, Band.of_record(settings), model, NetworkFile.at(None), backgrounds, fit=fit)


def checked_errors(errors: str, fit: bool, model: FitModel) -> str:
    if (method := str(errors).lower()) not in (COVARIANCE, PROFILE):
        raise XsurveyError(f"--errors {errors}: give {COVARIANCE} or {PROFILE}")
    if not fit and (method == PROFILE or model.names != NAMES or model.held):
        raise XsurveyError("--no-fit gives a network's estimates for one plasma; leave out the options that need a fit")
    return method
