"""All the choices that a worker needs to fit spectra, checked against the inputs and their responses."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from xsurvey.errors import XsurveyError, warn
from xsurvey.options import declared
from xsurvey.spectra.band import Band, report_flaws
from xsurvey.spectra.data.background import Backgrounds
from xsurvey.spectra.data.inputs import InputSpectra
from xsurvey.spectra.instrument.responses import Responses
from xsurvey.spectra.models.building import fit_model
from xsurvey.spectra.models.components.apec import Plasma
from xsurvey.spectra.models.presets import nucleus_choice, plasma_choice
from xsurvey.spectra.models.spec import ModelSpec
from xsurvey.spectra.networks.network import NetworkFile
from xsurvey.spectra.options import FitOptions, MapOptions, ModelOptions

COVARIANCE, PROFILE = "covariance", "profile"


@dataclass(frozen=True)
class FitConfig:
    band: Band
    model: ModelSpec
    network: NetworkFile
    backgrounds: Backgrounds
    errors: str = COVARIANCE
    fit: bool = True  # or else the network's estimates stand
    z0: float | None = None
    systematic: float = 0.0  # the share of the model that `goodness` allows it to miss by
    # Whether a likelihood-ratio test decides, spectrum by spectrum, on each further plasma and on the nucleus.
    tests_plasmas: bool = False
    tests_nucleus: bool = False

    @classmethod
    def checked(
        cls, options: FitOptions, sources: Sequence[InputSpectra], responses: Responses, backgrounds: Backgrounds
    ) -> "FitConfig":
        """`responses` has met all those of the inputs."""
        check_options(options)
        network = NetworkFile.at(options["network"])
        band = network.band or _default_band(responses) if options["band"] is None else Band.checked(options["band"])
        band = band if options["ignore"] is None else band.without(options["ignore"])
        model = _model_for(options, responses, band)
        model.check_band(band)
        for channels in responses.channels.values():
            network.check(channels, band, model)
            channels.checked_in(band)
        chosen = {files: channels.in_band(band.envelope) for files, channels in responses.channels.items()}
        for source in sources:
            source.stack.columns(responses.channels[source.response.reference], chosen[source.response.reference])
            backgrounds.check_correction(source.stack)
            report_flaws(source.stack.flaws, band)
        return cls(
            band, model, network, backgrounds, errors=str(options["errors"]).lower(), fit=options["fit"],
            z0=options["z0"], systematic=options["systematic"], tests_plasmas=plasma_choice(options) == "auto",
            tests_nucleus=nucleus_choice(options) == "auto",
        )  # fmt: skip

    def record(self, options: FitOptions) -> dict[str, Any]:
        """What identifies a run beside its inputs. Any option of one plain value enters it unasked."""
        settings = {
            name: value
            for name, value in options.items()
            if name not in declared(ModelOptions) and not re.search("Path|Sequence", str(declared(MapOptions)[name][0]))
        }
        plasmas = plasma_choice(options)
        settings |= {"components": plasmas if self.tests_plasmas else int(plasmas), "nucleus": nucleus_choice(options)}
        settings |= {"z0": self.z0, "errors": self.errors, **self.band.record(), **self.backgrounds.choices()}
        model = self.model
        return {
            "settings": model.settings() | settings,
            "model_spec": model.record(),
            "network": self.network.file.record(),
        }


def check_options(options: FitOptions) -> None:
    """Refuses the mistakes that show without reading any input."""
    model = fit_model(options)
    if options["band"] is not None:
        Band.checked(options["band"])
    if (method := str(options["errors"]).lower()) not in (COVARIANCE, PROFILE):
        raise XsurveyError(f"--errors {options['errors']}: give {COVARIANCE} or {PROFILE}")
    if not 0 <= options["systematic"] < 1:
        raise XsurveyError(f"--systematic {options['systematic']:g}: is a share of the model, so 2% is 0.02")
    is_plain = model.parameter_map.is_one_plasma and model.settings()["freeze"].keys() <= {*model.names}
    is_plain &= {term.component.xspec for term in model.terms} <= {"TBabs", "bapec"} and not model.ties
    if not options["fit"] and (method == PROFILE or not is_plain):
        raise XsurveyError("--no-fit gives a network's estimates for one plasma; leave out the options that need a fit")


def _default_band(responses: Responses) -> Band:
    lows, highs = zip(*(channels.default_band().span for channels in responses.channels.values()), strict=True)
    return Band.checked((max(lows), min(highs)))


def _model_for(options: FitOptions, responses: Responses, band: Band) -> ModelSpec:
    sharpest = min(responses.channels.values(), key=lambda channels: channels.velocity_resolution(band))
    resolution = sharpest.velocity_resolution(band)
    model = fit_model(options, resolves_velocity=resolution < Plasma.velocity.range[1])
    if model != fit_model(options):
        warn(
            f"{sharpest.source}: blurs lines by {resolution:,.0f} km/s, so velocity is held at 0; "
            "name it in --freeze or --free to choose for yourself"
        )
    for doubt in model.doubts:
        warn(doubt)
    return model
