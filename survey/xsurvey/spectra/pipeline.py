"""Spectra in, parameter maps out."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.runtime.partitions import extent
from xsurvey.runtime.progress import Progress, silent
from xsurvey.runtime.runner import Task, check_workers, run_tasks
from xsurvey.spectra.inputs import Responses, Source, read_inputs
from xsurvey.spectra.network import NetworkFile
from xsurvey.spectra.plan import Job, lay_out
from xsurvey.spectra.settings import FIT_RANGES, ModelSettings, PathArgument, Span
from xsurvey.spectra.variables import FLAGS, KIND, map_variables
from xsurvey.store import zarr_store
from xsurvey.store.output import staged
from xsurvey.store.provenance import InputFile

if TYPE_CHECKING:
    import xarray as xr
    from distributed import Client


@dataclass(frozen=True)
class Summary:
    store: Path
    band: Span
    spectra: int
    trustworthy: int
    flagged: dict[str, int]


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
    workers, client
        The size of the local cluster, or a Dask cluster whose workers see the same files.
    progress
        Called with the spectra done and their total.

    Raises
    ------
    XsurveyError
        For bad input. A bad spectrum among good ones only gets a `status`.
    """
    settings = ModelSettings.checked(FIT_RANGES, nh, abund, freeze, ranges, atomdb)
    summary = write_maps(
        [inputs] if isinstance(inputs, str | PathLike) else inputs,
        output,
        settings,
        Responses(rmf, arf),
        band=band,
        network=network,
        exposure=exposure,
        ignore_background=ignore_background,
        workers=workers,
        client=client,
        overwrite=overwrite,
        progress=progress,
    )
    return zarr_store.open_store(summary.store).load()


def write_maps(
    inputs: Sequence[PathArgument],
    output: PathArgument,
    settings: ModelSettings,
    responses: Responses,
    *,
    band: Span | None = None,
    network: PathArgument | None = None,
    exposure: float | None = None,
    ignore_background: bool = False,
    workers: int | None = None,
    client: "Client | None" = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Summary:
    """`map_spectra` without opening the result."""
    check_workers(workers, client)
    files, weights = [InputFile.at(path) for path in inputs], NetworkFile.at(network)
    if not files:
        raise XsurveyError("no input was given; name at least one spectrum or cube")
    with staged(output, overwrite, partial(zarr_store.is_store, kind=KIND)) as store:
        sources = read_inputs(files, responses, exposure, scratch=store.parent)
        job = Job(
            store, _checked_band(band, weights, settings, sources, responses), settings, weights, ignore_background
        )
        layout, wcs = lay_out(job, sources), sources[0].stack.wcs
        attributes = {
            "settings": {**settings.record(), "band": job.band, "exposure": exposure, "statistic": "cstat"},
            "inputs": [file.record() for file in files],
            "responses": [response.record() for response in responses.channels],
            "network": weights.file.record(),
        }
        zarr_store.create_store(store, KIND, attributes | ({"wcs": wcs} if wcs else {}))
        variables = map_variables(weights.estimates, is_list="spectrum" in layout.sizes)
        zarr_store.add_variables(store, variables, layout.sizes, layout.chunk)
        tasks = [Task("xsurvey.spectra.worker", part, math.prod(extent(part.region))) for part in layout.partitions]
        tally = np.sum(run_tasks(tasks, client, workers, progress), axis=0)
        zarr_store.finish_store(store)
    flagged = {name: int(tally[np.arange(len(tally)) & bit > 0].sum()) for name, bit in FLAGS.items()}
    return Summary(Path(output).expanduser(), job.band, int(tally.sum()), int(tally[0]), flagged)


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
        source.stack.columns(responses.channels[source.response], chosen[source.response])
    return band
