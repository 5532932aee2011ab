"""How many valid events the particles make for each track, and so their share of all valid events."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from xsurvey.store.closed_frames import check_closed
from xsurvey.store.provenance import InputFile

SPECTRUM_DRIFT = 0.03  # allowed for the particles' spectrum, which may differ between the two runs


class ParticleYield(NamedTuple):
    """The default is that of our Geant4 libraries, with a wide error for other cameras."""

    valid_per_track: float = 0.015
    relative_error: float = 0.4
    closed: Path | None = None  # the store in which it was measured

    @classmethod
    def measured(cls, closed: InputFile | None, observation: Mapping[str, Any]) -> "ParticleYield":
        """`observation` has the `settings` and `inputs` of the store being made."""
        if closed is None:
            return cls()
        counts = check_closed(closed.path, observation)
        valid, tracks = counts["n_valid"], counts["n_tracks"]
        return cls(valid / tracks, float(np.sqrt(1 / valid + 1 / tracks + SPECTRUM_DRIFT**2)), closed.path)

    def events(self, tracks: int) -> float:
        return self.valid_per_track * (tracks + 1)

    def share(self, tracks: int, valid: int) -> float:
        return float(np.clip(self.events(tracks) / (valid + 1), 1e-6, 0.95))
