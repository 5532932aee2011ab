"""The response, band and prior that a network is trained for."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.spectra.band import Band
from xsurvey.spectra.instrument.channels import Channels, read_channels
from xsurvey.spectra.models.settings import ModelSettings
from xsurvey.spectra.ogip.response import ResponseFiles
from xsurvey.spectra.options import BandArgument
from xsurvey_kernels.spectra.models.parameters import NAMES

MOST_WIDTH, MOST_DEPTH, MOST_STEPS = 1024, 32, 10**8


def check_count(option: str, value: int, least: int, most: int) -> int:
    if not least <= value <= most:
        raise XsurveyError(f"{option} {value}: must lie between {least:,} and {most:,}")
    return int(value)


@dataclass(frozen=True)
class Target:
    files: ResponseFiles
    band: Band
    settings: ModelSettings

    @classmethod
    def checked(cls, files: ResponseFiles, band: BandArgument | None, settings: ModelSettings) -> "Target":
        if not settings.free.any():
            raise XsurveyError("every parameter is frozen, so there is nothing to estimate; free at least one")
        channels = read_channels(files)
        checked = channels.default_band() if band is None else Band.checked(band)
        settings.check_band(checked)
        channels.checked_in(checked)
        return cls(files, checked, settings)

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
        return [name for name, free in zip(NAMES, self.settings.free, strict=True) if free]

    def record(self) -> dict[str, Any]:
        return {
            "estimates": self.free,
            "settings": self.settings.record(),
            **self.band.record(),
            "response": self.channels.digest,
            "response_name": " with ".join(file.path.name for file in (self.files.rmf, self.files.arf) if file),
        }
