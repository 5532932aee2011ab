"""Spectra in, parameter maps out."""

import math
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.runtime.execution import Execution
from xsurvey.runtime.job import Job, Stage, Stages, Task
from xsurvey.runtime.partitions import extent
from xsurvey.runtime.progress import Progress, silent
from xsurvey.runtime.runner import run_job
from xsurvey.spectra.inputs import Source, read_inputs
from xsurvey.spectra.network import NetworkFile
from xsurvey.spectra.plan import Fitting, lay_out
from xsurvey.spectra.responses import Responses
from xsurvey.spectra.settings import FIT_RANGES, ModelSettings, PathArgument, Span
from xsurvey.spectra.variables import FLAGS, KIND, map_variables
from xsurvey.store import zarr_store
from xsurvey.store.provenance import InputFile
from xsurvey.store.workspace import Workspace

if TYPE_CHECKING:
    import xarray as xr
    from distributed import Client


FIT_PARTITION = "xsurvey.spectra.worker:fit_partition"


def map_spectra(
    inputs: PathArgument | Sequence[PathArgument],
    output: PathArgument,
    *,
    nh: float,
    rmf: PathArgument | None = None,
    arf: PathArgument | None = None,
    band: Span | None = None,
    abund: str = "angr",
    freeze: Mapping[str, float] | None = None,
    ranges: Mapping[str, Span] | None = None,
    network: PathArgument | None = None,
    atomdb: PathArgument | None = None,
    exposure: float | None = None,
    ignore_background: bool = False,
    workers: int | None = None,
    client: "Client | None" = None,
    cluster: PathArgument | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> "xr.Dataset":
    """Fit TBabs*bapec to every spectrum, write the Zarr store `output`, and return it.

    Parameters
    ----------
    inputs
        OGIP PHA files of type I or II, or one FITS or Zarr count cube.
    nh
        Absorbing column in 1e22 cm^-2.
    rmf, arf
        The response. Each defaults to the file that the spectrum's header names.
    band
        Energies to fit, in keV. The default is the network's band, or where the response is useful.
    abund
        XSPEC's name for the solar abundance table.
    freeze, ranges
        Values to hold, and (low, high) limits, by name: kT, abundance, redshift, velocity, norm.
    network
        Weights from `train_network`; the default suits any response.
    atomdb
        Folder of another AtomDB release.
    exposure
        Seconds, for inputs that do not state their own.
    ignore_background
        Do not flag spectra for naming a BACKFILE, which is never used.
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
    job = maps_job(
        inputs, output, nh=nh, rmf=rmf, arf=arf, band=band, abund=abund, freeze=freeze, ranges=ranges,
        network=network, atomdb=atomdb, exposure=exposure, ignore_background=ignore_background,
    )  # fmt: skip
    run_job(job, Execution(workers, client, cluster), overwrite, progress)
    return zarr_store.open_store(job.output).load()


def maps_job(
    inputs: PathArgument | Sequence[PathArgument],
    output: PathArgument,
    *,
    nh: float,
    rmf: PathArgument | None = None,
    arf: PathArgument | None = None,
    band: Span | None = None,
    abund: str = "angr",
    freeze: Mapping[str, float] | None = None,
    ranges: Mapping[str, Span] | None = None,
    network: PathArgument | None = None,
    atomdb: PathArgument | None = None,
    exposure: float | None = None,
    ignore_background: bool = False,
) -> Job:
    """The work of `map_spectra`, not yet started."""
    paths = [inputs] if isinstance(inputs, str | PathLike) else list(inputs)
    settings = ModelSettings.checked(FIT_RANGES, nh, abund, freeze, ranges, atomdb)

    def stages(workspace: Workspace) -> Stages:
        if not paths:
            raise XsurveyError("no input was given; name at least one spectrum or cube")
        files, weights, responses = [InputFile.at(path) for path in paths], NetworkFile.at(network), Responses(rmf, arf)
        sources = read_inputs(files, responses, exposure, workspace.scratch)
        fitted = _checked_band(band, weights, settings, sources, responses)
        layout = lay_out(Fitting(workspace.store, fitted, settings, weights, ignore_background), sources)
        choices = {"band": fitted, "exposure": exposure, "ignore_background": ignore_background}
        workspace.begin({
            "settings": {**settings.record(), **choices},
            "inputs": [file.record() for file in files],
            "responses": responses.record(),
            "network": weights.file.record(),
        })  # fmt: skip
        if wcs := sources[0].stack.wcs:
            workspace.attributes["wcs"] = wcs
        variables = map_variables(weights.estimates, is_list="spectrum" in layout.sizes)
        zarr_store.add_variables(workspace.store, variables, layout.sizes, layout.chunk)
        tasks = [Task(FIT_PARTITION, part, math.prod(extent(part.region))) for part in layout.partitions]
        return _summary(fitted, (yield Stage("fit", tasks)))

    return Job(Path(output).expanduser(), KIND, stages)


def _summary(band: Span, tallies: list[list[list[int]]]) -> dict[str, Any]:
    status, spectra = np.concatenate(tallies).T
    return {
        "band": band,
        "spectra": int(spectra.sum()),
        "trustworthy": int(spectra[status == 0].sum()),
        "flagged": {name: int(spectra[status & bit > 0].sum()) for name, bit in FLAGS.items()},
    }


def _checked_band(
    band: Span | None, network: NetworkFile, settings: ModelSettings, sources: list[Source], responses: Responses
) -> Span:
    if band is None:
        lows, highs = zip(*(channels.default_band() for channels in responses.channels.values()), strict=True)
        band = network.band or (max(lows), min(highs))
    band = settings.check_band(band)
    for channels in responses.channels.values():
        network.check(channels, band, settings)
    chosen = {files: channels.in_band(band) for files, channels in responses.channels.items()}
    for source in sources:
        source.stack.columns(responses.channels[source.response.reference], chosen[source.response.reference])
    return band
