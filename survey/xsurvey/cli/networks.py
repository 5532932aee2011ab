"""The `xsurvey spectra` commands for networks."""

from typing import Annotated

from typer import Option, Typer

from xsurvey.cli import options as shared
from xsurvey.cli.offload import run_whole

app = Typer()


@app.command()
def train(
    output: shared.Output,
    rmf: shared.Rmf,
    nh: shared.Nh,
    exposure: Annotated[tuple[float, float], Option(metavar="LO HI", help="In seconds.")],
    arf: shared.Arf = None,
    band: shared.Band = None,
    abund: shared.Abund = "angr",
    freeze: shared.Freeze = None,
    ranges: shared.Range = None,
    atomdb: shared.Atomdb = None,
    steps: Annotated[int, Option(help="Each takes 256 new spectra.")] = 10_000,
    seed: shared.Seed = 0,
    cluster: shared.Cluster = None,
    scheduler: shared.Scheduler = None,
    scheduler_file: shared.SchedulerFile = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Train a sharper first-guess network for one response, band and absorption."""
    from xsurvey.spectra.train import train_network

    run_whole(
        "Training",
        train_network,
        cluster,
        scheduler,
        scheduler_file,
        output=output,
        rmf=rmf,
        arf=arf,
        nh=nh,
        exposure=exposure,
        band=band,
        abund=abund,
        freeze=shared.frozen(freeze),
        ranges=shared.ranges(ranges),
        atomdb=atomdb,
        steps=steps,
        seed=seed,
        overwrite=overwrite,
    )
    print(f"Wrote {output}")
