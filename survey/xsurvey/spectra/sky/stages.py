"""The stages before and after the fit."""

from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.runtime.job import Stage, Task
from xsurvey.runtime.partitions import tiles, whole
from xsurvey.spectra.band import Band
from xsurvey.spectra.data.inputs import InputSpectra
from xsurvey.spectra.instrument.responses import Responses
from xsurvey.spectra.sky import stored
from xsurvey.spectra.sky.bins.binning import Binning
from xsurvey.spectra.sky.counting import Gathering, Pass
from xsurvey.spectra.sky.observation import Observation
from xsurvey.spectra.sky.options import DEFAULT_MIN_COUNTS
from xsurvey.spectra.sky.painting import Painting, fitted_variables
from xsurvey.store import zarr_store
from xsurvey.store.workspace import Workspace

PACKAGE = "xsurvey.spectra.sky"
BINS_PER_TASK = 8 * stored.SPECTRA_CHUNK


@dataclass
class Mapper:
    """Takes an observation to the spectra of its bins, and their fits to a map."""

    observation: Observation
    workspace: Workspace
    band: Band
    summary: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._readers, self._filtered = self.observation.readers(self.band)
        self._parts = [(place, part) for place, reader in enumerate(self._readers) for part in reader.parts()]
        self.group, self._lookup = self.workspace.store / stored.GROUP, self.workspace.scratch / "bins.npy"

    def binned(self, responses: Responses) -> Generator[Stage, list[Any], list[InputSpectra]]:
        self._layout = layout = yield from self._choose_bins()
        self._describe_bins(layout)
        yield from self._count(layout)
        if self.observation.closed:
            yield Stage(
                "background", [Task(f"{PACKAGE}.readers.filtered:write_background", (self._readers[0], self.group))]
            )
        self.summary |= {"shape": layout["shape"], "pixels": layout["pixels"]}
        self.workspace.attributes |= {"norm_per": "pixel"} | ({"wcs": layout["wcs"]} if layout["wcs"] else {})
        return stored.stored_sources(self.workspace.store, responses)

    def painted(self) -> Generator[Stage, list[Any], dict[str, Any]]:
        """Returns what to add to the run's summary."""
        store, shape = self.workspace.store, self._layout["shape"]
        chunk = tuple(min(stored.MAP_CHUNK, size) for size in shape)
        zarr_store.add_variables(store, fitted_variables(store), dict(zip("yx", shape, strict=True)), chunk)
        regions = tiles(whole(shape), (2 * stored.MAP_CHUNK,) * 2)
        yield Stage("paint", [Task(f"{PACKAGE}.painting:paint", Painting(store, region)) for region in regions])
        return self.summary

    def _choose_bins(self) -> Generator[Stage, list[Any], dict[str, Any]]:
        observation, workspace = self.observation, self.workspace
        passes = [
            Pass(self._readers[place], part, workspace.scratch / f"survey-{number}.npz")
            for number, (place, part) in enumerate(self._parts)
        ]
        kept = sum((yield Stage("survey", [Task(f"{PACKAGE}.counting:survey", one) for one in passes])))
        if not kept:
            cause = (
                "no event passes the screen in good time" if observation.cube is None else "has no counts in the band"
            )
            raise XsurveyError(f"{observation.path}: {cause}; check the file and the options")
        tallies = [[one.output for one in passes if one.reader is reader] for reader in self._readers]
        default_counts = 0 if observation.cube else DEFAULT_MIN_COUNTS
        binning = Binning(
            observation.path, self._readers, tallies, observation.options, default_counts,
            observation.table, observation.pointing, workspace.store, self._lookup,
        )  # fmt: skip
        (layout,) = yield Stage(
            "bins", [Task(f"{PACKAGE}.bins.binning:make_bins", binning, needs=self._all_of("survey"))]
        )
        if not observation.cube:
            events = {"read": observation.rows, "kept": kept, "binned": layout["counts"]}
            self.summary["events"] = workspace.attributes["events"] = events
        return layout

    def _all_of(self, stage: str) -> list[str]:
        return [f"{stage}/{number}" for number in range(len(self._parts))]

    def _describe_bins(self, layout: dict[str, Any]) -> None:
        observation, rows = self.observation, self.observation.table.rows
        closed = observation.closed and stored.BACKGROUND  # a path within the group
        backgrounds = [rows[shares[0][0]].background or closed for shares in layout["setups"]]
        attributes = {
            "channels": len(observation.channels.numbers),
            "filtered_channels": np.flatnonzero(np.diff(self._filtered, prepend=False, append=False)).tolist(),
            "energies": layout["energies"],
            "area_scale": observation.cube.area_scale if observation.cube else 1.0,
            "has_sky": layout["wcs"] is not None,
            "barycentric": observation.barycentric,
            "responses": [row.response.record() for row in rows],
            "setups": [
                {"shares": shares, "background": background and str(background)}
                for shares, background in zip(layout["setups"], backgrounds, strict=True)
            ],
        }
        zarr_store.write_group(self.group, attributes)

    def _count(self, layout: dict[str, Any]) -> Generator[Stage, list[Any], None]:
        readers = [reader.placed_on(layout["shape"], layout["physical"]) for reader in self._readers]
        passes = [
            Pass(readers[place], part, self.workspace.scratch / f"histogram-{number}", self._lookup)
            for number, (place, part) in enumerate(self._parts)
        ]
        yield Stage("histogram", [Task(f"{PACKAGE}.counting:histogram", one, needs=["bins/0"]) for one in passes])

        sizes = {"spectrum": layout["bins"], "channel": len(self.observation.channels.numbers)}
        dtype = "float64" if self.observation.cube else "uint32"
        spectra = zarr_store.Variable("counts in every channel of the response, by rising number", "count", dtype)
        chunk = min(stored.SPECTRA_CHUNK, sizes["spectrum"]), sizes["channel"]
        zarr_store.add_variables(self.group, {stored.SPECTRA: spectra}, sizes, chunk)
        histograms, needs = [one.output for one in passes], self._all_of("histogram")
        gatherings = [
            Gathering(histograms, self.group, bins, sizes["channel"], dtype)
            for (bins,) in tiles(whole((sizes["spectrum"],)), (BINS_PER_TASK,))
        ]
        yield Stage("gather", [Task(f"{PACKAGE}.counting:gather", one, needs=needs) for one in gatherings])
