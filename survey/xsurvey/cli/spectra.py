"""`xsurvey spectra`."""

import shlex
from pathlib import Path
from typing import Annotated, Any, Unpack

from typer import Argument, Option, Typer

from xsurvey.cli import options as shared
from xsurvey.cli.offload import run_in_tasks, run_whole
from xsurvey.errors import XsurveyError
from xsurvey.options import with_defaults
from xsurvey.spectra.options import MapKeywords, MapOptions, SimulationKeywords

app = Typer(no_args_is_help=True, help="Fit, simulate and learn from X-ray spectra.")


@shared.command(app, "map")
def map_command(
    inputs: Annotated[list[Path], Argument(help="PHA files, a cube, event files of one pointing, or an event store.")],
    output: shared.Output,
    overwrite: shared.Overwrite = False,
    **options: Unpack[MapKeywords],
) -> None:
    """Fit a model to every spectrum, with no starting values, and write a Zarr store."""
    from xsurvey.spectra.pipeline import maps_job

    job = maps_job(inputs, output, **with_defaults(MapOptions, options))
    summary = run_in_tasks("Fitting", job, options, overwrite)
    show_summary(output, summary)
    print(f"See the values and what the flags mean: xsurvey report {shlex.quote(str(output))} -o report.html")


def show_summary(store: Path, summary: dict[str, Any]) -> None:
    from xsurvey.spectra.band import Band
    from xsurvey.spectra.fitting.misfits import misfits_of

    band = Band.of_record(summary)
    print(f"{store}: {summary['trustworthy']:,} of {summary['spectra']:,} fits in {band} keV have status 0")
    for name, count in summary["flagged"].items():
        if count:
            print(f"  {name}: {count:,}")
    if "misfits" in summary and (misfits := misfits_of(summary["misfits"])):
        print("Summed over all the spectra, the model fails at")
        for misfit in misfits:
            print(f"  {misfit} ({misfit.sigmas:,.0f} sigma)")
    if "shape" in summary:
        height, width = summary["shape"]
        print(f"Map of {width:,} by {height:,}: {summary['pixels']:,} pixels binned into {summary['spectra']:,}")
    if events := summary.get("events"):
        print(f"Events: {events['read']:,} read, {events['kept']:,} kept, {events['binned']:,} in the bins and band")


@shared.command(app)
def simulate(
    output: shared.Output,
    rmf: shared.Rmf,
    exposure: Annotated[float, Option(help="In seconds.")],
    arf: shared.Arf = None,
    count: Annotated[int | None, Option("--count", "-n", help="Spectra in a PHA file. Default: 1.")] = None,
    shape: Annotated[
        tuple[int, int] | None, Option(metavar="Y X", help="Make a cube: Zarr for a .zarr output, else FITS.")
    ] = None,
    noise: Annotated[bool, Option(help="Draw Poisson counts, or write the expected ones.")] = True,
    seed: shared.Seed = 0,
    overwrite: shared.Overwrite = False,
    **options: Unpack[SimulationKeywords],
) -> None:
    """Make spectra with random parameters, as XSPEC's fakeit does, and keep their truth."""
    from xsurvey.spectra.simulation.simulate import simulate_spectra

    if shape and count is not None:
        raise XsurveyError("--count makes a PHA file and --shape a cube; give one")
    run_whole(
        "Simulating", simulate_spectra, output=output, rmf=rmf, arf=arf, exposure=exposure,
        shape=shape or (1 if count is None else count), noise=noise, seed=seed, overwrite=overwrite, **options,
    )  # fmt: skip
    print(f"Wrote {output}")
