"""`xsurvey spectra`."""

import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from xsurvey.cli import fit, sky
from xsurvey.cli import options as shared
from xsurvey.cli.offload import run_in_tasks, run_whole
from xsurvey.errors import XsurveyError

app = Typer(no_args_is_help=True, help="Fit, simulate and learn from X-ray spectra.")


@app.command("map")
def map_command(
    inputs: Annotated[list[Path], Argument(help="PHA files, a cube, event files of one pointing, or an event store.")],
    output: shared.Output,
    nh: shared.Nh,
    rmf: Annotated[Path | None, Option(help="Redistribution matrix. Default: each input's RESPFILE.")] = None,
    arf: Annotated[Path | None, Option(help="Effective area, or 'none'. Default: each input's ANCRFILE.")] = None,
    band: shared.Band = None,
    abund: shared.Abund = "angr",
    freeze: shared.Freeze = None,
    ranges: shared.Range = None,
    network: Annotated[Path | None, Option(help="Weights from `train`. The default suits any response.")] = None,
    atomdb: shared.Atomdb = None,
    exposure: Annotated[float | None, Option(help="Seconds, for inputs that do not state their own.")] = None,
    free: fit.Free = None,
    components: fit.Components = "1",
    separate_redshifts: fit.SeparateRedshifts = False,
    nucleus: fit.Nucleus = None,
    z0: fit.Z0 = None,
    errors: fit.Errors = "covariance",
    no_fit: fit.NoFit = False,
    background: fit.Background = None,
    background_template: fit.BackgroundTemplate = None,
    background_area: fit.BackgroundArea = None,
    source_area: fit.SourceArea = None,
    ignore_background: fit.IgnoreBackground = False,
    pixel_size: sky.PixelSize = None,
    min_counts: sky.MinCounts = None,
    regions: sky.Regions = None,
    bin_map: sky.BinMap = None,
    vignetting: sky.Vignetting = None,
    responses: sky.Responses = None,
    grades: sky.Grades = None,
    drop_pixels: sky.DropPixels = None,
    screen: sky.Screen = True,
    max_loss: sky.MaxLoss = None,
    workers: shared.Workers = None,
    cluster: shared.Cluster = None,
    scheduler: shared.Scheduler = None,
    scheduler_file: shared.SchedulerFile = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Fit TBabs*bapec to every spectrum, with no starting values, and write a Zarr store."""
    from xsurvey.spectra.pipeline import maps_job

    job = maps_job(
        inputs, output, nh=nh, rmf=rmf, arf=arf, band=band, abund=abund, freeze=shared.frozen(freeze),
        ranges=shared.ranges(ranges), network=network, atomdb=atomdb, exposure=exposure,
        free=free or (), components=components, separate_redshifts=separate_redshifts, nucleus=nucleus, errors=errors,
        fit=not no_fit, background=background, background_template=background_template,
        background_area=background_area, source_area=source_area, ignore_background=ignore_background, z0=z0,
        pixel_size=pixel_size, min_counts=min_counts, regions=regions or None, bin_map=bin_map, vignetting=vignetting,
        responses=responses, grades=grades, drop_pixels=drop_pixels, screen=screen, max_loss=max_loss,
    )  # fmt: skip
    summary = run_in_tasks("Fitting", job, workers, cluster, scheduler, scheduler_file, overwrite)
    show_summary(output, summary)
    print(f"See the values and what the flags mean: xsurvey report {shlex.quote(str(output))} -o report.html")


def show_summary(store: Path, summary: dict[str, Any]) -> None:
    from xsurvey.spectra.band import Band

    band = Band.of_record(summary)
    print(f"{store}: {summary['trustworthy']:,} of {summary['spectra']:,} fits in {band} keV have status 0")
    for name, count in summary["flagged"].items():
        if count:
            print(f"  {name}: {count:,}")
    sky.show_binning(summary)


@app.command()
def simulate(
    output: shared.Output,
    rmf: shared.Rmf,
    nh: shared.Nh,
    exposure: Annotated[float, Option(help="In seconds.")],
    arf: shared.Arf = None,
    count: Annotated[int | None, Option("--count", "-n", help="Spectra in a PHA file. Default: 1.")] = None,
    shape: Annotated[
        tuple[int, int] | None, Option(metavar="Y X", help="Make a cube: Zarr for a .zarr output, else FITS.")
    ] = None,
    abund: shared.Abund = "angr",
    freeze: shared.Freeze = None,
    ranges: shared.Range = None,
    atomdb: shared.Atomdb = None,
    noise: Annotated[bool, Option(help="Draw Poisson counts, or write the expected ones.")] = True,
    seed: shared.Seed = 0,
    cluster: shared.Cluster = None,
    scheduler: shared.Scheduler = None,
    scheduler_file: shared.SchedulerFile = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Make spectra with random parameters, as XSPEC's fakeit does, and keep their truth."""
    from xsurvey.spectra.simulation.simulate import simulate_spectra

    if shape and count is not None:
        raise XsurveyError("--count makes a PHA file and --shape a cube; give one")
    run_whole(
        "Simulating",
        simulate_spectra,
        cluster,
        scheduler,
        scheduler_file,
        output=output,
        rmf=rmf,
        arf=arf,
        nh=nh,
        exposure=exposure,
        shape=shape or (1 if count is None else count),
        abund=abund,
        freeze=shared.frozen(freeze),
        ranges=shared.ranges(ranges),
        atomdb=atomdb,
        noise=noise,
        seed=seed,
        overwrite=overwrite,
    )
    print(f"Wrote {output}")
