"""The `xsurvey` command."""

import atexit
import gc
import os
import signal
import sys
from typing import Annotated

import typer

from xsurvey.cli import demo, frames, networks, options, results, spectra, survey
from xsurvey.cli.display import print_warnings
from xsurvey.cli.repeats import StrictGroup
from xsurvey.errors import XsurveyError

app = typer.Typer(
    cls=StrictGroup, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
spectra.app.add_typer(networks.app)
app.add_typer(spectra.app, name="spectra", cls=StrictGroup)
app.add_typer(frames.app, name="frames", cls=StrictGroup)
options.command(app)(demo.demo)
app.command()(survey.init)
options.command(app)(survey.run)
for command in (survey.submit, survey.status, results.report, results.plot, results.export):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"xsurvey {version('xsurvey')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Batch analysis of X-ray observations on Dask and JAX."""


def main() -> None:
    # A queue's SIGTERM then unwinds as Ctrl-C does, and unfinished output is removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    os.environ.setdefault("DASK_LOGGING__DISTRIBUTED", "critical")  # it logs the closing of a cluster as a fault
    gc.set_threshold(100_000)  # imports make many objects and no garbage
    atexit.register(gc.freeze)  # nor is there any point in collecting at the end
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # a name need not be valid text
    print_warnings()
    try:
        app()
    except XsurveyError as error:
        sys.exit(f"xsurvey: {' '.join(str(error).splitlines())}")
    except OSError as error:
        sys.exit(f"xsurvey: {error}; check the path, its permissions and the free space")
