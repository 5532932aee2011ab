"""The options and the summary of `xsurvey spectra map` that concern events and bins."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

Option = partial(typer.Option, rich_help_panel="Events and bins")

PixelSize = Annotated[float | None, Option(help="Of the map, in units of the X column. Default: 1.")]
MinCounts = Annotated[
    int | None,
    Option(metavar="N", help="Adaptive bins of N counts; 0 fits each pixel. Default: 2000 for events, 0 for a cube."),
]
Regions = Annotated[
    list[str] | None,
    Option(metavar="FILE|PIXELS", help="Bins from a DS9 file, or detector pixels as in 0,17,18,35. May be repeated."),
]
BinMap = Annotated[Path | None, Option(help="Bins from a FITS image of their numbers, with -1 for none.")]
Vignetting = Annotated[Path | None, Option(help="FITS image or VIGNET table: each pixel's share of the ARF's area.")]
Responses = Annotated[Path | None, Option(help="CSV table: pixel or bin, and any of rmf, arf, exposure, background.")]
Grades = Annotated[str | None, Option(metavar="LIST", help="Event grades to keep. Default: 0 for Resolve and SXS.")]
DropPixels = Annotated[
    str | None, Option(metavar="LIST", help="Detector pixels to leave out, or 'none'. Default: 27 for Resolve.")
]
MaxLoss = Annotated[
    float | None, Option(metavar="F", help="For an event store: use the threshold that costs this share of X-rays.")
]
Screen = Annotated[bool, Option(help="Apply the instrument's usual cuts to the events.")]


def show_binning(summary: dict[str, Any]) -> None:
    if "shape" in summary:
        height, width = summary["shape"]
        print(f"Map of {width:,} by {height:,}: {summary['pixels']:,} pixels binned into {summary['spectra']:,}")
    if events := summary.get("events"):
        print(f"Events: {events['read']:,} read, {events['kept']:,} kept, {events['binned']:,} in the bins and band")
