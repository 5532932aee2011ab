"""Spectra in, parameter maps out."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.options import PathArgument, listed, spelled_out, with_defaults
from xsurvey.runtime.execution import Execution
from xsurvey.runtime.job import Device, Job, Stage, Stages, Task
from xsurvey.runtime.partitions import extent
from xsurvey.runtime.progress import Progress, silent
from xsurvey.runtime.runner import run_job
from xsurvey.spectra.band import Band
from xsurvey.spectra.data.background import Backgrounds
from xsurvey.spectra.data.inputs import InputSpectra
from xsurvey.spectra.fitting.config import FitConfig, check_options
from xsurvey.spectra.fitting.misfits import judge_pool
from xsurvey.spectra.fitting.plan import checked_total, plan_chunks
from xsurvey.spectra.fitting.pooling import ResidualPool
from xsurvey.spectra.fitting.variables import FLAGS, KIND, ORIGIN, map_variables
from xsurvey.spectra.instrument.missions import mission_of
from xsurvey.spectra.instrument.responses import Responses
from xsurvey.spectra.ogip import headers
from xsurvey.spectra.options import MapKeywords, MapOptions
from xsurvey.spectra.sky.observation import Observation, read_sky
from xsurvey.spectra.sky.options import SkyOptions
from xsurvey.spectra.sky.stages import Mapper
from xsurvey.store import zarr_store
from xsurvey.store.fitsfile import FitsArray, open_plain_fits
from xsurvey.store.provenance import InputFile
from xsurvey.store.workspace import Workspace

if TYPE_CHECKING:
    import xarray as xr


FIT_PARTITION = "xsurvey.spectra.fitting.worker:fit_partition"


@spelled_out
def map_spectra(
    inputs: PathArgument | Sequence[PathArgument],
    output: PathArgument,
    *,
    overwrite: bool = False,
    progress: Progress = silent,
    **options: Unpack[MapKeywords],
) -> "xr.Dataset":
    """Fit TBabs*bapec, or another model, to every spectrum, write the Zarr store `output`, and return it.

    Parameters
    ----------
    inputs
        OGIP PHA files of type I or II, one FITS or Zarr count cube, event files of one pointing, or an
        event store from `filter_frames`, whose `background` may be such a store of closed frames.
    overwrite
        Replace the store. Otherwise one from the same inputs and settings is resumed, and any other refused.
    progress
        Called with the spectra done and their total.

    Raises
    ------
    XsurveyError
        For bad input. A bad spectrum among good ones only gets a `status`.
    """
    job = maps_job(inputs, output, **with_defaults(MapOptions, options))
    run_job(job, Execution.of(options), overwrite, progress)
    return zarr_store.with_positions(zarr_store.loaded_if_small(zarr_store.open_store(job.output)))


@spelled_out
def maps_job(inputs: PathArgument | Sequence[PathArgument], output: PathArgument, **given: Unpack[MapOptions]) -> Job:
    """The work of `map_spectra`, not yet started."""
    options, paths = with_defaults(MapOptions, given), _paths(inputs)
    check_options(options)

    def stages(workspace: Workspace) -> Stages:
        if not paths:
            raise XsurveyError("no input was given; name at least one spectrum, cube or event file")
        files, responses = [InputFile.at(path) for path in paths], Responses(options["rmf"], options["arf"])
        sky, backgrounds = SkyOptions.checked(options), Backgrounds.checked(options)
        sources, observation = read_sky(
            files, sky, responses, options["exposure"], workspace.scratch, options["z0"] is not None, backgrounds
        )
        checked_total(sources)
        backgrounds = backgrounds.for_mission(
            observation.mission if observation else mission_of(sources[0].stack.labels)
        )
        config = FitConfig.checked(options, sources, responses, backgrounds)
        named, mapper = [one.stack.background for one in sources], None
        if observation:
            named, mapper = (
                [row.background for row in observation.table.rows],
                Mapper(observation, workspace, config.band),
            )
            config = replace(config, backgrounds=backgrounds.for_bins(named))
        record: dict[str, Any] = config.record(options)
        record |= {"inputs": [file.record() for file in files], "responses": responses.record()}
        record["backgrounds"], variables = config.backgrounds.record(named, config.band), map_variables(config)
        if observation:
            record["settings"] |= observation.record()
            record["backgrounds"] += [observation.closed.record()] if observation.closed else []
        workspace.begin(record)
        workspace.attributes["observation"] = _observed(files, sources, observation)
        if mapper:
            sources = yield from mapper.binned(responses)
            mapper.observation.check_area(sources[0].stack, backgrounds)
        elif wcs := sources[0].stack.wcs:
            workspace.attributes["wcs"] = wcs
        store = mapper.group if mapper else workspace.store
        plan = plan_chunks(config, store, sources)
        zarr_store.add_variables(
            store, variables | (ORIGIN if "spectrum" in plan.sizes else {}), plan.sizes, plan.chunk
        )
        device: Device = "any" if config.fit else "cpu"  # estimates alone take less time than reading the spectra
        tasks = [Task(FIT_PARTITION, part, math.prod(extent(part.region)), device=device) for part in plan.partitions]
        results = yield Stage("fit", tasks)
        summary = _summary(config.band, [result["tally"] for result in results])
        pool = ResidualPool(config.band)
        for result in results:
            pool.add_record(result["pool"])
        summary["misfits"] = workspace.attributes["misfits"] = judge_pool(pool, config.systematic)
        if mapper:
            summary |= yield from mapper.painted()
        workspace.attributes["map_shape"] = summary.get("shape") or tuple(plan.sizes.values())
        return summary

    return Job(Path(output).expanduser(), KIND, stages)


def _paths(inputs: Any) -> list[PathArgument]:
    if hasattr(inputs, "data_vars") or (hasattr(inputs, "dtype") and inputs.dtype.kind in "biuf"):
        raise XsurveyError("map_spectra reads files; give arrays of counts to fit_spectra")
    return listed(inputs)


def _observed(files: list[InputFile], sources: list[InputSpectra], observation: Observation | None) -> dict[str, Any]:
    if observation and observation.filtered:
        return observation.filtered.observation
    if observation and observation.events:
        return headers.identity(observation.events[0].keywords)
    values = (observation.cube if observation and observation.cube else sources[0].stack).values
    if len(files) > 1 or not isinstance(values, FitsArray):
        return {}
    with open_plain_fits(values.path, files[0].path) as hdus:
        return headers.identity(headers.keywords_of(hdus, hdus[min(len(hdus) - 1, 1)]))


def _summary(band: Band, tallies: list[list[list[int]]]) -> dict[str, Any]:
    status, spectra = np.concatenate(tallies).T
    return {
        **band.record(),
        "spectra": int(spectra.sum()),
        "trustworthy": int(spectra[status == 0].sum()),
        "flagged": {name: int(spectra[status & bit > 0].sum()) for name, bit in FLAGS.items()},
    }
