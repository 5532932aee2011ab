"""The `xsurvey spectra` commands for networks."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from xsurvey.cli import options as shared
from xsurvey.cli.offload import run_in_tasks, run_whole

app = Typer()

SCORE_TITLES = {
    "delta68": "68% measure",
    "floor": "floor",
    "bias": "median miss",
    "outliers": "off by 20%",
    "coverage": "within error",
}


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
    architecture: Annotated[str, Option(metavar="cnn|mlp|paper", help="`paper` is Ichinohe et al.'s.")] = "cnn",
    width: Annotated[int | None, Option(help="Of the hidden layers. Default: 128.")] = None,
    depth: Annotated[int | None, Option(help="How many hidden layers. Default: 4.")] = None,
    steps: Annotated[
        int | None, Option(help="Each takes 256 new spectra. Default: 10000. For `paper`, epochs: 1000.")
    ] = None,
    seed: shared.Seed = 0,
    cluster: shared.Cluster = None,
    scheduler: shared.Scheduler = None,
    scheduler_file: shared.SchedulerFile = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Train a sharper network for one response, band and absorption. Repeat the command to resume it."""
    from xsurvey.spectra.training.train import train_network

    run_whole(
        "Training", train_network, cluster, scheduler, scheduler_file, output=output, rmf=rmf, arf=arf, nh=nh,
        exposure=exposure, band=band, abund=abund, freeze=shared.frozen(freeze), ranges=shared.ranges(ranges),
        atomdb=atomdb, architecture=architecture, width=width, depth=depth, steps=steps, seed=seed, overwrite=overwrite,
    )  # fmt: skip
    print(f"Wrote {output}")


@app.command()
def evaluate(
    rmf: shared.Rmf,
    inputs: Annotated[
        list[Path] | None, Argument(help="FITS spectra with a TRUTH table. Default: simulate some.", show_default=False)
    ] = None,
    output: Annotated[Path | None, Option("--output", "-o", help="A picture; the numbers go beside it.")] = None,
    network: Annotated[Path | None, Option(help="Weights from `train`. Default: the shipped ones.")] = None,
    arf: shared.Arf = None,
    nh: Annotated[float | None, Option(help="Absorbing column, in 1e22 cm^-2. Default: the network's.")] = None,
    band: shared.Band = None,
    abund: Annotated[str | None, Option(help="Solar abundance table. Default: the network's.")] = None,
    freeze: shared.Freeze = None,
    ranges: shared.Range = None,
    atomdb: shared.Atomdb = None,
    exposure: Annotated[list[float] | None, Option(help="In seconds; repeat it. Default: 1e6, 1e5 and 1e4.")] = None,
    count: Annotated[int | None, Option("--count", "-n", help="Spectra at each exposure. Default: 2000.")] = None,
    seed: shared.Seed = 0,
    cluster: shared.Cluster = None,
    scheduler: shared.Scheduler = None,
    scheduler_file: shared.SchedulerFile = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Score a network's estimates and errors against the truth, beside the Cramér-Rao floor."""
    from xsurvey.spectra.training.evaluate import evaluate_network

    report = run_whole(
        "Evaluating", evaluate_network, cluster, scheduler, scheduler_file, inputs=inputs or [], output=output,
        network=network, rmf=rmf, arf=arf, nh=nh, band=band, abund=abund, freeze=shared.frozen(freeze),
        ranges=shared.ranges(ranges), atomdb=atomdb, exposures=exposure or [], count=count, seed=seed,
        overwrite=overwrite,
    )  # fmt: skip
    for scores in report["scores"]:
        print(f"{scores['label']}: {scores['spectra']:,} spectra")
        print(f"  {'':10}" + "".join(f"{title:>14}" for title in SCORE_TITLES.values()))
        for name in report["estimates"]:
            print(f"  {name:10}" + "".join(f"{_percent(scores[name][key]):>14}" for key in SCORE_TITLES))


@app.command()
def sweep(
    output: shared.Output,
    rmf: shared.Rmf,
    nh: shared.Nh,
    arf: shared.Arf = None,
    exposure: Annotated[float, Option(help="In seconds.")] = 1e6,
    band: shared.Band = None,
    abund: shared.Abund = "angr",
    freeze: shared.Freeze = None,
    ranges: shared.Range = None,
    atomdb: shared.Atomdb = None,
    width: Annotated[list[int] | None, Option(help="Repeat it. Default: 128, 64, 32 and 16.")] = None,
    depth: Annotated[list[int] | None, Option(help="Repeat it. Default: 4, 3, 2 and 1.")] = None,
    trials: Annotated[int, Option(help="Of each width and depth.")] = 16,
    epochs: Annotated[int, Option(help="Of each trial.")] = 1000,
    together: Annotated[int, Option(metavar="N", help="For a GPU: a task trains N trials of every depth.")] = 1,
    seed: shared.Seed = 0,
    workers: shared.Workers = None,
    cluster: shared.Cluster = None,
    scheduler: shared.Scheduler = None,
    scheduler_file: shared.SchedulerFile = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Train the network of Ichinohe et al. at each width and depth, as in their Table 1."""
    from xsurvey.spectra.training.sweep import DEPTHS, WIDTHS, sweep_job

    job = sweep_job(
        output, rmf=rmf, arf=arf, nh=nh, exposure=exposure, band=band, abund=abund, freeze=shared.frozen(freeze),
        ranges=shared.ranges(ranges), atomdb=atomdb, widths=width or WIDTHS, depths=depth or DEPTHS, trials=trials,
        epochs=epochs, together=together, seed=seed,
    )  # fmt: skip
    summary = run_in_tasks("Networks", job, workers, cluster, scheduler, scheduler_file, overwrite)
    names = [name for name in summary["best"][0] if name not in ("width", "depth", "loss")]
    print(f"{output}: the 68% measure of each network's best trial")
    print("".join(f"{title:>11}" for title in ("width", "depth", "loss", *names)))
    for row in summary["best"]:
        measures = "".join(f"{_percent(row[name]):>11}" for name in names)
        print(f"{row['width']:>11}{row['depth']:>11}{row['loss']:>11.1e}{measures}")


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.3%}" if 0 < abs(share) < 1e-3 else f"{share:.2%}"
