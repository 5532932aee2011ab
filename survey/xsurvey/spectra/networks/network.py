"""What a first-guess network was trained for, and whether it suits a run."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.options import PathArgument, Span
from xsurvey.spectra import atomic
from xsurvey.spectra.band import Band
from xsurvey.spectra.instrument import regrid
from xsurvey.spectra.instrument.channels import Channels
from xsurvey.spectra.instrument.grid import LogGrid
from xsurvey.spectra.models.spec import ModelSpec
from xsurvey.store.provenance import InputFile
from xsurvey.store.weights import read_record
from xsurvey_kernels.spectra.models.parameters import NAMES

if TYPE_CHECKING:
    from scipy.sparse import csr_array

KIND, CLASSIFIER_KIND = "spectra", "components"
GENERIC = Path(__file__).parent / "generic.safetensors"
CLASSIFIER = GENERIC.with_name("components.safetensors")


def between_tables(source: str, target: str) -> np.ndarray:
    """Factors on the parameters that give nearly the same spectrum with another abundance table.

    Iron dominates the lines, and hydrogen and helium make the continuum, each as the square of its charge.
    """
    tables = np.array([[0, *atomic.abundance_tables()[name]] for name in (source, target)])  # by atomic number
    continuum, lines = np.divide(*(tables[:, 1] + 4 * tables[:, 2])), np.divide(*tables[:, atomic.IRON])
    return np.array([{"abundance": lines / continuum, "norm": continuum}.get(name, 1.0) for name in NAMES])


@dataclass(frozen=True)
class Design:
    """A network, apart from its weights."""

    architecture: str
    grid: LogGrid  # of its inputs
    shape: dict[str, Any]  # the arguments of its class

    @classmethod
    def of(cls, record: dict[str, Any]) -> "Design":
        if record["format_version"] == 1:
            return cls("mlp", LogGrid(**record["grid"]), {**record["mlp"], "errors": False})
        return cls(record["architecture"], LogGrid(**record["grid"]), record["shape"])

    @classmethod
    def cnn(cls, grid: LogGrid, redshift: Span, **shape: int) -> "Design":
        low, high = (math.log1p(z) / grid.step for z in redshift)
        first = math.floor(low) - 2
        return cls("cnn", grid, {**shape, "step": grid.step, "first_lag": first, "lags": math.ceil(high) + 3 - first})

    def overlaps(self, bins: np.ndarray) -> "csr_array":
        """(cell, bin), for bins in keV."""
        # The paper's cells are uniform in E, and so in the logarithm of exp(E). They start at whole steps.
        linear = self.architecture == "paper"
        return regrid.overlaps(np.exp(bins.astype(float) - self.grid.step / 2) if linear else bins, self.grid)


@dataclass(frozen=True)
class NetworkFile:
    file: InputFile
    record: dict[str, Any]

    @classmethod
    def at(cls, path: PathArgument | None, kind: str = KIND) -> "NetworkFile":
        file = InputFile.at(GENERIC if path is None else path)
        return cls(file, read_record(file.path, kind))

    def __hash__(self) -> int:
        return hash(self.file)

    @property
    def design(self) -> Design:
        return Design.of(self.record)

    @property
    def estimates(self) -> list[str]:
        return self.record["estimates"]

    @property
    def band(self) -> Band | None:
        """None for a network that takes any response."""
        return Band.of_record(self.record) if self.record["band"] else None

    def check(self, channels: Channels, band: Band, model: ModelSpec) -> None:
        if self.band is None:
            return
        trained, wanted = self.record["settings"], model.settings()
        differences = {
            f"the response {self.record['response_name']}": self.record["response"] != channels.digest,
            " ".join(f"--band {low:g} {high:g}" for low, high in self.band.ranges): str(self.band) != str(band),
            f"--nh {trained['nh']:g}": not math.isclose(trained["nh"], wanted["nh"] or 0),
            f"--abund {trained['abund']}": trained["abund"] != wanted["abund"],
            "other atomic data": _atomic_data(trained) != _atomic_data(wanted),
        }
        for name, value in (item for item in wanted["freeze"].items() if item[0] in NAMES):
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
