"""What a first-guess network was trained for, and whether it suits a run."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xsurvey.errors import XsurveyError
from xsurvey.spectra import atomic
from xsurvey.spectra.channels import Channels
from xsurvey.spectra.grid import LogGrid
from xsurvey.spectra.settings import ModelSettings, PathArgument, Span
from xsurvey.store.provenance import InputFile
from xsurvey.store.weights import read_record

KIND = "spectra"
GENERIC = Path(__file__).parent / "generic.safetensors"


@dataclass(frozen=True)
class NetworkFile:
    file: InputFile
    record: dict[str, Any]

    @classmethod
    def at(cls, path: PathArgument | None) -> "NetworkFile":
        file = InputFile.at(GENERIC if path is None else path)
        return cls(file, read_record(file.path, KIND))

    def __hash__(self) -> int:
        return hash(self.file)

    @property
    def grid(self) -> LogGrid:
        return LogGrid(**self.record["grid"])

    @property
    def estimates(self) -> list[str]:
        return self.record["estimates"]

    @property
    def band(self) -> Span | None:
        """None for a network that takes any response."""
        return self.record["band"] and tuple(self.record["band"])

    def abundance_scale(self, abund: str) -> float:
        """From the network's abundance table to the run's, by the iron that dominates the lines."""
        trained, wanted = (atomic.relative_abundances(name) for name in (self.record["settings"]["abund"], abund))
        return float(trained[atomic.IRON] / wanted[atomic.IRON])

    def check(self, channels: Channels, band: Span, settings: ModelSettings) -> None:
        if self.band is None:
            return
        trained, wanted = self.record["settings"], settings.record()
        differences = {
            f"the response {self.record['response_name']}": self.record["response"] != channels.digest,
            "--band {:g} {:g}".format(*self.band): not all(map(math.isclose, self.band, band)),
            f"--nh {trained['nh']:g}": not math.isclose(trained["nh"], wanted["nh"]),
            f"--abund {trained['abund']}": trained["abund"] != wanted["abund"],
            "other atomic data": _atomic_data(trained) != _atomic_data(wanted),
        }
        for name, value in wanted["freeze"].items():
            low, high = trained["ranges"].get(name) or [trained["freeze"][name]] * 2
            # Line widths hardly move the other guesses, and the paper's prior has only one.
            differences[f"{name} {low:g}:{high:g}"] = name != "velocity" and not low <= value <= high
        if causes := [cause for cause, differs in differences.items() if differs]:
            raise XsurveyError(
                f"{self.file.path}: was trained for {' and '.join(causes)}, unlike this run; "
                "match that, train a new network, or leave out --network"
            )


def _atomic_data(record: dict[str, Any]) -> object:
    source = record["atomdb"]
    return source if isinstance(source, str) else [file["fingerprint"] for file in source.values()]
