"""The `xsurvey spectra` commands for networks."""

from pathlib import Path
from typing import Annotated, Unpack

from typer import Argument, Option, Typer

from xsurvey.cli import options as shared
from xsurvey.cli.offload import run_whole, showing
from xsurvey.spectra.options import TrainingKeywords

app = Typer()

SCORE_TITLES = {
    "delta68": "68% measure",
    "floor": "floor",
    "bias": "median miss",
    "outliers": "off by 20%",
    "coverage": "within error",
}


@shared.command(app)
def train(
    output: shared.Output,
    rmf: shared.Rmf,
    exposure: Annotated[tuple[float, float], Option(metavar="LO HI", help="In seconds.")],
    arf: shared.Arf = None,
    band: shared.Band = None,
    architecture: Annotated[str, Option(metavar="cnn|mlp|paper", help="`paper` is Ichinohe et al.'s.")] = "cnn",
    width: Annotated[int | None, Option(help="Of the hidden layers. Default: 128.")] = None,
    depth: Annotated[int | None, Option(help="How many hidden layers. Default: 4.")] = None,
    steps: Annotated[
        int | None, Option(help="Each takes 256 new spectra. Default: 10000. For `paper`, epochs: 1000.")
    ] = None,
    seed: shared.Seed = 0,
    overwrite: shared.Overwrite = False,
    **options: Unpack[TrainingKeywords],
) -> None:
    """Train a sharper network for one response, band and absorption. Repeat the command to resume it."""
    from xsurvey.spectra.training.train import train_network

    run_whole(
        "Training", train_network, output=output, rmf=rmf, arf=arf, exposure=exposure, band=band,
        architecture=architecture, width=width, depth=depth, steps=steps, seed=seed, overwrite=overwrite, **options,
    )  # fmt: skip
    print(f"Wrote {output}")


@shared.command(app)
def evaluate(
    rmf: shared.Rmf,
    inputs: Annotated[
        list[Path] | None, Argument(help="FITS spectra with a TRUTH table. Default: simulate some.", show_default=False)
    ] = None,
    output: Annotated[Path | None, Option("--output", "-o", help="A picture; the numbers go beside it.")] = None,
    network: Annotated[Path | None, Option(help="Weights from `train`. Default: the shipped ones.")] = None,
    arf: shared.Arf = None,
    band: shared.Band = None,
    exposure: Annotated[list[float] | None, Option(help="In seconds; repeat it. Default: 1e6, 1e5 and 1e4.")] = None,
    count: Annotated[int | None, Option("--count", "-n", help="Spectra at each exposure. Default: 2000.")] = None,
    seed: shared.Seed = 0,
    overwrite: shared.Overwrite = False,
    **options: Unpack[TrainingKeywords],
) -> None:
    """Score a network's estimates and errors against the truth, beside the Cramér-Rao floor.

    The model's options default to those that the network was trained for.
    """
    from xsurvey.spectra.training.evaluate import evaluate_network

    report = run_whole(
        "Evaluating", evaluate_network, inputs=inputs or [], output=output, network=network, rmf=rmf, arf=arf,
        band=band, exposures=exposure or [], count=count, seed=seed, overwrite=overwrite, **options,
    )  # fmt: skip
    for scores in report["scores"]:
        print(f"{scores['label']}: {scores['spectra']:,} spectra")
        print(f"  {'':10}" + "".join(f"{title:>14}" for title in SCORE_TITLES.values()))
        for name in report["estimates"]:
            print(f"  {name:10}" + "".join(f"{_percent(scores[name][key]):>14}" for key in SCORE_TITLES))


@shared.command(app)
def sweep(
    output: shared.Output,
    rmf: shared.Rmf,
    arf: shared.Arf = None,
    exposure: Annotated[float, Option(help="In seconds.")] = 1e6,
    band: shared.Band = None,
    width: Annotated[list[int] | None, Option(help="Repeat it. Default: 128, 64, 32 and 16.")] = None,
    depth: Annotated[list[int] | None, Option(help="Repeat it. Default: 4, 3, 2 and 1.")] = None,
    trials: Annotated[int, Option(help="Of each width and depth.")] = 16,
    epochs: Annotated[int, Option(help="Of each trial.")] = 1000,
    together: Annotated[int, Option(metavar="N", help="For a GPU: a task trains N trials of every depth.")] = 1,
    seed: shared.Seed = 0,
    overwrite: shared.Overwrite = False,
    **options: Unpack[TrainingKeywords],
) -> None:
    """Train the network of Ichinohe et al. at each width and depth, as in their Table 1."""
    from xsurvey.spectra.training.sweep import DEPTHS, WIDTHS, sweep_networks

    with showing("Networks") as progress:
        scores = sweep_networks(
            output, rmf=rmf, arf=arf, exposure=exposure, band=band, widths=width or WIDTHS, depths=depth or DEPTHS,
            trials=trials, epochs=epochs, together=together, seed=seed, overwrite=overwrite, progress=progress,
            **options,
        )  # fmt: skip
    best = scores.isel(trial=scores["loss"].fillna(float("inf")).argmin("trial"))
    names = list(scores.attrs["settings"]["ranges"])
    print(f"{output}: the 68% measure of each network's best trial")
    print("".join(f"{title:>11}" for title in ("width", "depth", "loss", *names)))
    for (layer_width, layers), row in best.to_dataframe(["width", "depth"]).iterrows():
        measures = "".join(f"{_percent(row[name]):>11}" for name in names)
        print(f"{layer_width:>11}{layers:>11}{row['loss']:>11.1e}{measures}")


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.3%}" if 0 < abs(share) < 1e-3 else f"{share:.2%}"
