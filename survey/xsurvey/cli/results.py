"""`xsurvey report`, `plot` and `export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from xsurvey.cli import options as shared

Store = Annotated[Path, Argument(help="From `spectra map` or `frames filter`.")]
MaxLoss = Annotated[
    float | None, Option(metavar="F", help="For events: use the threshold that costs this share of true X-rays.")
]


def report(
    store: Store,
    output: Annotated[Path, Option("--output", "-o", help="An .html file.")],
    bins: Annotated[
        list[int] | None, Option("--bin", metavar="N", help="A bin whose spectrum the page must hold; repeatable.")
    ] = None,
    max_loss: MaxLoss = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Write one page that shows a store, and opens offline."""
    from xsurvey.runtime.gpus import keep_off_gpus

    keep_off_gpus()
    from xsurvey.results.report import write_report

    notes = write_report(store, output, bins=bins or (), max_loss=max_loss, overwrite=overwrite)
    print("\n  ".join([f"Wrote {output}", *notes]))


def plot(
    store: Store,
    output: Annotated[Path, Option("--output", "-o", help="A .png, .pdf or .svg file.")],
    show: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A variable, as kT or kT_err, or a view of events, as spectrum; repeatable."),
    ] = None,
    bin: Annotated[int | None, Option(metavar="N", help="Plot this bin's spectrum, model and residuals.")] = None,
    band: Annotated[tuple[float, float] | None, Option(metavar="LO HI", help="The part of it to show, in keV.")] = None,
    marks: Annotated[bool, Option(help="Mark flagged bins on maps, and outline large bins.")] = True,
    max_loss: MaxLoss = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Make a figure of a store's maps, of one bin's spectrum, or of its events."""
    from xsurvey.runtime.gpus import keep_off_gpus

    keep_off_gpus()
    from xsurvey.results.figures import write_figure

    notes = write_figure(
        store, output, show=show or (), bin=bin, band=band, marks=marks, max_loss=max_loss, overwrite=overwrite
    )
    print("\n  ".join([f"Wrote {output}", *notes]))


def export(
    store: Store,
    output: Annotated[Path, Option("--output", "-o", help="A .fits file; .ecsv for a table; .pha for a spectrum.")],
    bin: Annotated[int | None, Option(metavar="N", help="Write this bin's spectrum, with an XSPEC script.")] = None,
    max_loss: MaxLoss = None,
    rmf: Annotated[Path | None, Option(help="For events: its channels are those of PI. Default: 10 eV each.")] = None,
    arf: Annotated[Path | None, Option(help="For the spectrum of events, which names it.")] = None,
    background: Annotated[Path | None, Option(help="For the spectrum of events: a store of closed frames.")] = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Write maps, a table of fits, one bin's spectrum or the kept events for DS9, HEASoft and XSPEC."""
    from xsurvey.runtime.gpus import keep_off_gpus

    keep_off_gpus()
    from xsurvey.results.export import export_store

    written = export_store(
        store, output, bin=bin, max_loss=max_loss, rmf=rmf, arf=arf, background=background, overwrite=overwrite
    )
    for path, note in written.items():
        print(f"{path}: {note}")
