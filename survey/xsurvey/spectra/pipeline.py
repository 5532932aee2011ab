"""Spectra in, parameter maps out."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from xsurvey.errors import XsurveyError, warn
from xsurvey.options import PathArgument, listed, spelled_out, with_defaults
from xsurvey.runtime.execution import Execution
from xsurvey.runtime.job import Device, Job, Stage, Stages, Task
from xsurvey.runtime.partitions import extent
from xsurvey.runtime.progress import Progress, silent
from xsurvey.runtime.runner import run_job
from xsurvey.spectra.band import Band, report_flaws
from xsurvey.spectra.data.background import Backgrounds
from xsurvey.spectra.data.inputs import Source
from xsurvey.spectra.fitting.config import COVARIANCE, Fitting, checked_errors
from xsurvey.spectra.fitting.plan import checked_total, lay_out
from xsurvey.spectra.fitting.variables import FLAGS, KIND, map_variables
from xsurvey.spectra.instrument.responses import Responses
from xsurvey.spectra.models.fit_model import FitModel
from xsurvey.spectra.models.settings import FIT_RANGES
from xsurvey.spectra.networks.network import NetworkFile
from xsurvey.spectra.ogip import headers
from xsurvey.spectra.options import MapKeywords, MapOptions, ModelOptions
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
    """Fit TBabs*bapec to every spectrum, write the Zarr store `output`, and return it.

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
    return zarr_store.loaded_if_small(zarr_store.open_store(job.output))


@spelled_out
def maps_job(inputs: PathArgument | Sequence[PathArgument], output: PathArgument, **given: Unpack[MapOptions]) -> Job:
    """The work of `map_spectra`, not yet started."""
    options, paths = with_defaults(MapOptions, given), listed(inputs)
    if options["nh"] is None:
        raise XsurveyError("--nh: is required; give the absorbing column in 1e22 cm^-2")
    chosen: Any = with_defaults(ModelOptions, options) | {"abund": options["abund"] or "angr"}
    checked_model = partial(FitModel.checked, **chosen, has_template=bool(options["background_template"]))
    fit, exposure, z0 = options["fit"], options["exposure"], options["z0"]
    errors = checked_errors(options["errors"], fit, checked_model())
    asked_band = None if options["band"] is None else Band.checked(options["band"])

    def stages(workspace: Workspace) -> Stages:
        if not paths:
            raise XsurveyError("no input was given; name at least one spectrum, cube or event file")
        files, weights = [InputFile.at(path) for path in paths], NetworkFile.at(options["network"])
        found, sky, backgrounds = (
            Responses(options["rmf"], options["arf"]),
            SkyOptions.checked(options),
            Backgrounds.checked(options),
        )
        sources, observation = read_sky(files, sky, found, exposure, workspace.scratch, z0 is not None, backgrounds)
        checked_total(sources)
        fitted = asked_band or weights.band or _default_band(found)
        model = _model_for(checked_model, found, fitted)
        _check_responses(found, fitted, weights, model)
        _check_spectra(sources, found, fitted, backgrounds)
        mapper = observation and Mapper(observation, workspace, fitted)
        named = (
            [row.background for row in observation.table.rows]
            if observation
            else [one.stack.background for one in sources]
        )
        backgrounds = backgrounds.for_bins(named) if observation else backgrounds
        used = backgrounds.record(named, fitted)
        if observation and observation.closed:
            used.append(observation.closed.record())
        choices = {**fitted.record(), "exposure": exposure, **backgrounds.choices()}
        choices |= ({} if errors == COVARIANCE else {"errors": errors}) | ({} if fit else {"fit": fit})
        choices |= observation.record() if observation else {}
        workspace.begin({
            "settings": {**model.record(), **choices},
            "inputs": [file.record() for file in files],
            "responses": found.record(),
            **({"backgrounds": used} if used else {}),
            "network": weights.file.record(),
        })  # fmt: skip
        workspace.attributes["observation"] = _identity(files, sources, observation)
        if mapper:
            sources = yield from mapper.binned(found)
            mapper.observation.check_area(sources[0].stack, backgrounds)
        elif wcs := sources[0].stack.wcs:
            workspace.attributes["wcs"] = wcs
        store = mapper.group if mapper else workspace.store
        fitting = Fitting(store, fitted, model, weights, backgrounds, errors, fit)
        layout = lay_out(fitting, sources)
        variables = map_variables(fitting, is_list="spectrum" in layout.sizes)
        zarr_store.add_variables(store, variables, layout.sizes, layout.chunk)
        device: Device = "any" if fit else "cpu"  # estimates alone take less time than reading the spectra
        tasks = [Task(FIT_PARTITION, part, math.prod(extent(part.region)), device=device) for part in layout.partitions]
        summary = _summary(fitted, (yield Stage("fit", tasks)))
        if mapper:
            summary |= yield from mapper.painted()
        return summary

    return Job(Path(output).expanduser(), KIND, stages)


def _identity(files: list[InputFile], sources: list[Source], observation: Observation | None) -> dict[str, Any]:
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


def _default_band(responses: Responses) -> Band:
    lows, highs = zip(*(channels.default_band().span for channels in responses.channels.values()), strict=True)
    return Band.checked((max(lows), min(highs)))


def _model_for(checked_model: Callable[..., FitModel], responses: Responses, band: Band) -> FitModel:
    sharpest = min(responses.channels.values(), key=lambda channels: channels.velocity_resolution(band))
    resolution = sharpest.velocity_resolution(band)
    model = checked_model(resolves_velocity=resolution < FIT_RANGES["velocity"][1])
    if model != checked_model():
        warn(
            f"{sharpest.source}: blurs lines by {resolution:,.0f} km/s, so velocity is held at 0; "
            "name it in --freeze or --free to choose for yourself"
        )
    return model


def _check_responses(responses: Responses, band: Band, network: NetworkFile, model: FitModel) -> None:
    model.envelope.check_band(band)
    for channels in responses.channels.values():
        network.check(channels, band, model.plasma)
        channels.checked_in(band)


def _check_spectra(sources: list[Source], responses: Responses, band: Band, backgrounds: Backgrounds) -> None:
    chosen = {files: channels.in_band(band.envelope) for files, channels in responses.channels.items()}
    for source in sources:
        source.stack.columns(responses.channels[source.response.reference], chosen[source.response.reference])
        backgrounds.check_correction(source.stack)
        report_flaws(source.stack.flaws, band)
