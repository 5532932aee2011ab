"""`xsurvey demo`."""

from pathlib import Path
from typing import Annotated, Unpack

from typer import Option

from xsurvey.cli import options as shared
from xsurvey.cli.display import progress_bar
from xsurvey.cli.frames import show_events_summary
from xsurvey.cli.spectra import show_summary
from xsurvey.options import Where


def demo(
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="Folder to write in.")] = Path("xsurvey-demo"),
    size: Annotated[int, Option(min=4, max=512, help="Pixels along each side.")] = 64,
    overwrite: shared.Overwrite = False,
    **where: Unpack[Where],
) -> None:
    """Simulate a galaxy cluster and map it, then simulate detector frames and filter them; both with pictures."""
    from xsurvey.runtime.gpus import keep_off_gpus

    keep_off_gpus()
    from xsurvey.frames import demo as frames
    from xsurvey.runtime.execution import Execution
    from xsurvey.spectra import demo as spectra

    folder, execution = output.expanduser().resolve(), Execution.of(where)
    with progress_bar("Simulating") as progress:
        spectra.observe(folder, size, overwrite, progress)
    with progress_bar("Fitting") as progress:
        summary = spectra.analyse(folder, execution, overwrite, progress)
    show_summary(folder / spectra.MAPS, summary)
    print(f"{folder / spectra.PICTURE}: the fitted maps beside the truth")

    with progress_bar("Filtering") as progress:
        summary = frames.run(folder, execution, overwrite, progress)
    show_events_summary(folder / frames.EVENTS, summary)
    print(f"{folder / frames.PICTURE}: one frame with its windows, pixel probabilities and verdicts")
