"""All the choices that a worker needs to fit spectra."""

from dataclasses import dataclass
from pathlib import Path

from xsurvey.spectra.background import Backgrounds
from xsurvey.spectra.fit_model import FitModel
from xsurvey.spectra.network import NetworkFile
from xsurvey.spectra.settings import Span

COVARIANCE, PROFILE = "covariance", "profile"


@dataclass(frozen=True)
class Fitting:
    store: Path
    band: Span
    model: FitModel
    network: NetworkFile
    backgrounds: Backgrounds
    errors: str = COVARIANCE
    fit: bool = True  # or else the network's estimates stand
