"""The bins' group in a store: their spectra, and all else that fitting them again needs."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from xsurvey.spectra.data.inputs import InputSpectra
from xsurvey.spectra.data.stack import Stack, Throughput
from xsurvey.spectra.instrument.responses import Responses
from xsurvey.spectra.ogip.response import ResponseFiles
from xsurvey.store.provenance import InputFile
from xsurvey.store.zarr_input import ZarrArray
from xsurvey.store.zarr_store import Variable, read_array

GROUP = "bins"
SPECTRA, BACKGROUND = "spectra", "closed_counts"
SPECTRA_CHUNK = 32
MAP_CHUNK = 512

NUMBER = Variable("bin number, or -1 for none", dtype="int32", missing=-1)
PIXELS = Variable("pixels in the bin", dtype="int32")
ON_MAP = {"bin": NUMBER, "pixels": PIXELS, "pixel_counts": Variable("the pixel's own counts in the band", "count")}
OF_BINS = {
    "bin": NUMBER,
    "pixels": PIXELS,
    "exposure": Variable("mean live time of the bin's pixels", "s"),
    "sky_area": Variable("solid angle", "arcmin2"),
    "back_scale": Variable("area in the mission's convention for BACKSCAL"),
    "setup": Variable("position of the bin's responses and background in the `setups` attribute", dtype="int32"),
}
THROUGHPUT = Variable("sum over the pixels of relative exposure times vignetting, at each of the `energies`")


@dataclass(frozen=True)
class FilteredChannels:
    """A QUALITY for every bin: bad in the channels that a filter emptied, wholly or in part."""

    shape: tuple[int, int]
    ends: tuple[int, ...]  # the start and the stop of each run of them

    def __getitem__(self, index: Any) -> np.ndarray:
        return np.broadcast_to(np.searchsorted(self.ends, np.arange(self.shape[1]), "right") % 2, self.shape)[index]


def stored_sources(store: Path, responses: Responses | None = None) -> list[InputSpectra]:
    """The bins as a list of spectra. The input files are not needed, but the responses must be as they were."""
    group, responses = store / GROUP, responses or Responses(None, None)
    attributes = json.loads((group / "zarr.json").read_bytes())["attributes"]
    setups, seconds = read_array(group / "setup"), read_array(group / "exposure")

    def column(name: str) -> ZarrArray:
        return ZarrArray(group / name, (len(setups), 1), (0,))

    energies, unchanged = np.array(attributes["energies"]), cache(lambda **record: InputFile.unchanged(record))
    shared: dict[str, Any] = {
        "values": ZarrArray(group / SPECTRA, (len(setups), attributes["channels"]), (0, 1)),
        "exposure": float(seconds[0]) if np.ptp(seconds) == 0 else column("exposure"),
        "chunk": (SPECTRA_CHUNK,),
        "area_scale": attributes["area_scale"],
        "throughput": Throughput(energies, ZarrArray(group / "throughput", (len(setups), len(energies)), (0, 1))),
        "back_scale": column("back_scale"),
        "pixels": column("pixels"),
        "sky_area": column("sky_area") if attributes["has_sky"] else None,
        "barycentric": attributes["barycentric"],
    }
    if ends := attributes.get("filtered_channels"):
        shared["quality"] = FilteredChannels((len(setups), attributes["channels"]), tuple(ends))
    files = [
        ResponseFiles(unchanged(**record["rmf"]), record["arf"] and unchanged(**record["arf"]))
        for record in attributes["responses"]
    ]
    blends = [responses.blend((files[place], share) for place, share in own["shares"]) for own in attributes["setups"]]
    sources, start = [], 0
    for setup, run in groupby(setups.tolist()):
        rows, background = slice(start, start := start + len(list(run))), attributes["setups"][setup]["background"]
        stack = Stack(group, (rows,), rmf=None, arf=None, background=background and group / background, **shared)
        sources.append(InputSpectra(stack, blends[setup], 0))
    return sources


def row_of_bin(numbers: Sequence[int] | np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Where bin numbers are in the group, whose own `numbers` rise; -1 for none."""
    return np.where(wanted >= 0, np.searchsorted(numbers, wanted), -1)
