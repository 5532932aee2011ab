"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

from xsurvey.errors import XsurveyError

Output = Annotated[Path, Option("--output", "-o", help="Where to write.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier output of this command.")]
Workers = Annotated[
    int | None, Option(metavar="N", help="The most workers at once. Default: one a core, or the profile's.")
]
Cluster = Annotated[str | None, Option(metavar="PROFILE", help="Start this cluster: a profile's name, or its file.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Use the Dask cluster at this address.")]
SchedulerFile = Annotated[Path | None, Option(help="Use the Dask cluster that wrote this file.")]
Seed = Annotated[int, Option(min=0, help="Of the random numbers.")]

Rmf = Annotated[Path, Option(help="Redistribution matrix, or a whole response.")]
Arf = Annotated[Path | None, Option(help="Effective area.")]
Nh = Annotated[float, Option(help="Absorbing column, in 1e22 cm^-2.")]
Band = Annotated[
    list[tuple[float, float]] | None,
    Option(metavar="LO HI", help="In keV; repeat it for a union. Default: where the response is useful."),
]
Abund = Annotated[str, Option(help="XSPEC's name for the solar abundance table.")]
Atomdb = Annotated[Path | None, Option(metavar="DIR", help="Another AtomDB release. Default: 3.0.9, built in.")]
Freeze = Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="Hold a parameter, such as kT or velocity.")]
Range = Annotated[list[str] | None, Option("--range", metavar="NAME=LO:HI", help="Limits of a parameter.")]


def _assignments(texts: list[str] | None, option: str, form: str) -> dict[str, list[float]]:
    parsed = {}
    for text in texts or ():
        name, _, value = text.partition("=")
        try:
            numbers = [float(part) for part in value.split(":")]
        except ValueError:
            numbers = []
        if len(numbers) != form.count(":") + 1 or name in parsed:
            raise XsurveyError(f"{option} {text}: write {form}, once for each name")
        parsed[name] = numbers
    return parsed


def frozen(texts: list[str] | None) -> dict[str, float]:
    return {name: value for name, (value,) in _assignments(texts, "--freeze", "NAME=VALUE").items()}


def ranges(texts: list[str] | None) -> dict[str, tuple[float, float]]:
    return {name: (low, high) for name, (low, high) in _assignments(texts, "--range", "NAME=LO:HI").items()}
