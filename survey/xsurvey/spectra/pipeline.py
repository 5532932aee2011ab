"""Spectra in, parameter maps out."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from xsurvey.errors import XsurveyError, warn
from xsurvey.runtime.execution import Execution
from xsurvey.runtime.job import Device, Job, Stage, Stages, Task
from xsurvey.runtime.partitions import extent
from xsurvey.runtime.progress import Progress, silent
from xsurvey.runtime.runner import run_job
from xsurvey.spectra.band import Band, BandArgument, report_flaws
from xsurvey.spectra.data.background import Backgrounds
from xsurvey.spectra.data.inputs import Source
from xsurvey.spectra.fitting.config import COVARIANCE, Fitting, checked_errors
from xsurvey.spectra.fitting.plan import checked_total, lay_out
from xsurvey.spectra.fitting.variables import FLAGS, KIND, map_variables
from xsurvey.spectra.instrument.responses import Responses
from xsurvey.spectra.models.fit_model import FitModel
from xsurvey.spectra.models.settings import FIT_RANGES, PathArgument, Span
from xsurvey.spectra.networks.network import NetworkFile
from xsurvey.spectra.ogip import headers
from xsurvey.spectra.sky.observation import Observation, read_sky
from xsurvey.spectra.sky.options import Numbers, RegionsArgument, SkyOptions
from xsurvey.spectra.sky.stages import Mapper
from xsurvey.store import zarr_store
from xsurvey.store.fitsfile import FitsArray, open_plain_fits
from xsurvey.store.provenance import InputFile
from xsurvey.store.workspace import Workspace

if TYPE_CHECKING:
    import xarray as xr
    from distributed import Client


FIT_PARTITION = "xsurvey.spectra.fitting.worker:fit_partition"


def map_spectra(
    inputs: PathArgument | Sequence[PathArgument],
    output: PathArgument,
    *,
    workers: int | None = None,
    client: "Client | None" = None,
    cluster: PathArgument | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
    **options: Any,
) -> "xr.Dataset":
    """Fit TBabs*bapec to every spectrum, write the Zarr store `output`, and return it.

    Parameters
    ----------
    inputs
        OGIP PHA files of type I or II, one FITS or Zarr count cube, event files of one pointing, or an
        event store from `filter_frames`, whose `background` may be such a store of closed frames.
    nh
        Absorbing column in 1e22 cm^-2. Required.
    rmf, arf
        The response. Each defaults to the file that the input's header names.
    band
        Energies to fit: (low, high) in keV, or several such. Default: the network's, or where the response is useful.
    abund
        XSPEC's name for the solar abundance table.
    freeze, ranges
        Values to hold, and (low, high) limits, by parameter name.
    network
        Weights from `train_network`; the default suits any response.
    atomdb
        Folder of another AtomDB release.
    exposure
        Seconds, for inputs that do not state their own.
    free
        Further parameters to fit: elements such as Si, nh, nucleus_nh, background_scale.
    components, separate_redshifts
        1, 2 or 3 plasmas, or "auto" for as many as each spectrum needs; and whether each has its own redshift.
    nucleus
        "always" adds a power law and a neutral iron line at `z0`; "auto" keeps them where they are detected.
    errors
        "covariance", or "profile" for intervals in which the C-statistic rises by 1.
    fit
        Without it, the network's estimates make a quick-look map.
    background, background_area
        An OGIP spectrum in place of each input's BACKFILE; and its area in arcmin^2, in place of BACKSCAL.
    background_template
        A table of energy and counts/s/keV/arcmin^2, which is folded without the ARF.
    source_area
        In arcmin^2, of each spectrum or pixel of an input that does not tell its own.
    ignore_background
        Fit without any background.
    z0
        The redshift at which the bulk velocity is 0.
    pixel_size
        Of the map of events with X and Y, in units of X. The default is 1.
    min_counts, regions, bin_map
        The bins: adaptive ones with this many counts in the band (0 fits each pixel alone); DS9 files or
        lists of detector pixels; or a FITS image of bin numbers. By default events get 2,000 counts a bin.
    vignetting
        A FITS image, or a VIGNET table, of the share of the ARF's area that each pixel has.
    responses
        A CSV table with a `pixel` or `bin` column and any of rmf, arf, exposure and background.
    grades, drop_pixels, screen
        Event grades to keep, detector pixels to leave out, and whether the instrument's usual cuts apply.
    max_loss
        For an event store: the X-ray loss whose threshold is used, in place of the store's own.
    workers, client, cluster
        The number of workers; a Dask cluster that sees the same files; or the profile of one to start.
    overwrite
        Replace the store. Otherwise one from the same inputs and settings is resumed, and any other refused.
    progress
        Called with the spectra done and their total.

    Raises
    ------
    XsurveyError
        For bad input. A bad spectrum among good ones only gets a `status`.
    """
    job = maps_job(inputs, output, **options)
    run_job(job, Execution(workers, client, cluster), overwrite, progress)
    return zarr_store.loaded_if_small(zarr_store.open_store(job.output))


def maps_job(
    inputs: PathArgument | Sequence[PathArgument],
    output: PathArgument,
    *,
    nh: float,
    rmf: PathArgument | None = None,
    arf: PathArgument | None = None,
    band: BandArgument | None = None,
    abund: str = "angr",
    freeze: Mapping[str, float] | None = None,
    ranges: Mapping[str, Span] | None = None,
    network: PathArgument | None = None,
    atomdb: PathArgument | None = None,
    exposure: float | None = None,
    free: Sequence[str] | str = (),
    components: int | str = 1,
    separate_redshifts: bool = False,
    nucleus: str | None = None,
    errors: str = COVARIANCE,
    fit: bool = True,
    background: PathArgument | None = None,
    background_template: PathArgument | None = None,
    background_area: float | None = None,
    source_area: float | None = None,
    ignore_background: bool = False,
    z0: float | None = None,
    pixel_size: float | None = None,
    min_counts: int | None = None,
    regions: RegionsArgument | None = None,
    bin_map: PathArgument | None = None,
    vignetting: PathArgument | None = None,
    responses: PathArgument | None = None,
    grades: Numbers | None = None,
    drop_pixels: Numbers | None = None,
    screen: bool = True,
    max_loss: float | None = None,
) -> Job:
    """The work of `map_spectra`, not yet started."""
    paths = [inputs] if isinstance(inputs, str | PathLike) else list(inputs)
    checked_model = partial(
        FitModel.checked,
        nh,
        abund,
        freeze,
        ranges,
        atomdb,
        free,
        components,
        separate_redshifts,
        nucleus,
        z0,
        bool(background_template),
    )
    errors = checked_errors(errors, fit, checked_model())
    asked_band = None if band is None else Band.checked(band)

    def stages(workspace: Workspace) -> Stages:
        if not paths:
            raise XsurveyError("no input was given; name at least one spectrum, cube or event file")
        files, weights, found = [InputFile.at(path) for path in paths], NetworkFile.at(network), Responses(rmf, arf)
        sky = SkyOptions.checked(
            pixel_size, min_counts, regions, bin_map, vignetting, responses, grades, drop_pixels, screen, max_loss
        )
        backgrounds = Backgrounds.checked(
            spectrum=background,
            template=background_template,
            area=background_area,
            source_area=source_area,
            ignore=ignore_background,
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
