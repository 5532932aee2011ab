"""How many valid events the particles make for each track, and so their share of all valid events."""

from typing import Any, NamedTuple

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.store.event_store import closed_attributes
from xsurvey.store.provenance import InputFile

SHARED_SETTINGS = ("shape", "gap", "band", "mip_threshold")
SPECTRUM_DRIFT = 0.03  # allowed for the particles' spectrum, which may differ between the two runs


class ParticleYield(NamedTuple):
    """The default is that of our Geant4 libraries, with a wide error for other cameras."""

    valid_per_track: float = 0.015
    relative_error: float = 0.4

    @classmethod
    def measured(cls, closed: InputFile | None, settings: dict[str, Any], inputs: list[InputFile]) -> "ParticleYield":
        if closed is None:
            return cls()
        counts = closed_attributes(closed.path, settings, SHARED_SETTINGS)
        if {file["fingerprint"] for file in counts["inputs"]} & {file.fingerprint for file in inputs}:
            raise XsurveyError(f"{closed.path}: was made from these very frames; give a store of closed frames")
        valid, tracks = counts["n_valid"], counts["n_tracks"]
        return cls(valid / tracks, float(np.sqrt(1 / valid + 1 / tracks + SPECTRUM_DRIFT**2)))

    def events(self, tracks: int) -> float:
        return self.valid_per_track * (tracks + 1)

    def share(self, tracks: int, valid: int) -> float:
        return float(np.clip(self.events(tracks) / (valid + 1), 1e-6, 0.95))
