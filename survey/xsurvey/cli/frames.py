"""`xsurvey frames`."""

from typer import Typer

app = Typer(no_args_is_help=True, help="Find events in detector frames, and filter out cosmic rays.")
