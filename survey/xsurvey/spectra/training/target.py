"""The response, band and prior that a network is trained for."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.spectra.band import Band
from xsurvey.spectra.instrument.channels import Channels, read_channels
from xsurvey.spectra.models.spec import ModelSpec
from xsurvey.spectra.ogip.response import ResponseFiles
from xsurvey.spectra.options import BandArgument
from xsurvey_kernels.spectra.models.parameters import NAMES

MAX_WIDTH, MAX_DEPTH, MAX_STEPS = 1024, 32, 10**8


def check_count(option: str, value: int, least: int, most: int) -> int:
    if not least <= value <= most:
        raise XsurveyError(f"{option} {value}: must lie between {least:,} and {most:,}")
    return int(value)


@dataclass(frozen=True)
class Target:
    files: ResponseFiles
    band: Band
    model: ModelSpec

    @classmethod
    def checked(cls, files: ResponseFiles, band: BandArgument | None, model: ModelSpec) -> "Target":
        if not model.free.any():
            raise XsurveyError("every parameter is frozen, so there is nothing to estimate; free at least one")
        channels = read_channels(files)
        checked = channels.default_band() if band is None else Band.checked(band)
        model.check_band(checked)
        channels.checked_in(checked)
        return cls(files, checked, model)

    @property
    def channels(self) -> Channels:
        return read_channels(self.files)

    @property
    def chosen(self) -> np.ndarray:
        return self.channels.in_band(self.band)

    @property
    def bins(self) -> np.ndarray:
        return self.channels.bins[self.chosen]

    @property
    def free(self) -> list[str]:
        return [name for name, free in zip(NAMES, self.model.free, strict=True) if free]

    def record(self) -> dict[str, Any]:
        return {
            "estimates": self.free,
            "settings": self.model.settings(),
            **self.band.record(),
            "response": self.channels.digest,
            "response_name": " with ".join(file.path.name for file in (self.files.rmf, self.files.arf) if file),
        }
