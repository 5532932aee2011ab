"""The options of `xsurvey spectra map` that add to the model, or concern its background and errors."""

from pathlib import Path
from typing import Annotated

from typer import Option

Free = Annotated[
    list[str] | None,
    Option(metavar="NAMES", help="Also fit these: elements as in Si,S,Fe; nh; nucleus_nh; background_scale."),
]
Components = Annotated[str, Option(metavar="1|2|3|auto", help="Plasmas; auto gives each spectrum those that it needs.")]
SeparateRedshifts = Annotated[bool, Option("--separate-redshifts", help="Give each plasma a redshift of its own.")]
Nucleus = Annotated[
    str | None, Option(metavar="always|auto", help="Add a power law and iron line at --z0; auto, only where detected.")
]
Z0 = Annotated[float | None, Option(help="The source's redshift, from which bulk velocities are counted.")]
Errors = Annotated[str, Option(metavar="covariance|profile", help="Profile intervals are where cstat rises by 1.")]
NoFit = Annotated[bool, Option("--no-fit", help="Make a quick-look map from the network alone.")]
Background = Annotated[
    Path | None,
    Option(help="OGIP background spectrum (FILE{3} is a row), or a store of closed frames. Default: BACKFILE."),
]
BackgroundTemplate = Annotated[
    Path | None, Option(help="Table of energy and counts/s/keV/arcmin^2, folded without the ARF.")
]
BackgroundArea = Annotated[
    float | None, Option(metavar="ARCMIN2", help="Area of the background spectrum. Default: by BACKSCAL.")
]
SourceArea = Annotated[
    float | None, Option(metavar="ARCMIN2", help="Area of each spectrum or pixel, for an input that does not tell.")
]
IgnoreBackground = Annotated[bool, Option("--ignore-background", help="Fit without any background.")]
