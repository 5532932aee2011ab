"""Turns declared options into those of a command, and groups them in its help."""

import inspect
from collections import defaultdict
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from xsurvey.errors import XsurveyError
from xsurvey.options import Option, PathArgument, split_signature

Output = Annotated[Path, typer.Option("--output", "-o", help="Where to write.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier output of this command.")]
Seed = Annotated[int, typer.Option(min=0, help="Of the random numbers.")]
Rmf = Annotated[Path, typer.Option(help="Redistribution matrix, or a whole response.")]
Arf = Annotated[Path | None, typer.Option(help="Effective area.")]
Band = Annotated[
    list[tuple[float, float]] | None,
    typer.Option(metavar="LO HI", help="In keV; repeat it for a union. Default: where the response is useful."),
]


def command(app: typer.Typer, name: str | None = None) -> Callable[[Callable[..., None]], None]:
    """Adds a function that ends in `**options: Unpack[Keys]`. It gets only the options that differ from the default."""

    def add(function: Callable[..., None]) -> None:
        named, declared = split_signature(function)
        flags = {key: _parameter(key, hint, option) for key, (hint, option) in declared.items() if option.flag != ""}

        @wraps(function)
        def run(**values: Any) -> None:
            given = {key: value for key, flag in flags.items() if (value := values.pop(key)) not in (flag.default, [])}
            function(**values, **{key: _parsed(key, value, declared[key][1]) for key, value in given.items()})

        parameters = [*named, *flags.values()]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        app.command(name, cls=GroupedHelp)(run)

    return add


def _parameter(key: str, hint: Any, option: Option) -> inspect.Parameter:
    flags, default = [option.flag] if option.flag else [], option.default
    if option.typed_as:
        hint, default = option.typed_as | None, str(default) if default else None
    elif hint == PathArgument | None:
        hint = Path | None
    elif default is False:
        flags = ["--" + key.replace("_", "-")]
    described = typer.Option(*flags, help=option.help, metavar=option.metavar, rich_help_panel=option.group)
    return inspect.Parameter(
        key, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[hint, described]
    )


def _parsed(key: str, value: Any, option: Option) -> Any:
    """Texts such as kT=1:10 become a mapping."""
    if not (form := option.metavar or "").startswith("NAME="):
        return value
    parsed: dict[str, Any] = {}
    for text in value:
        name, _, assigned = text.partition("=")
        if form.endswith("FORMULA") and assigned and name not in parsed:
            parsed[name] = assigned
            continue
        try:
            numbers = tuple(map(float, assigned.split(":")))
        except ValueError:
            numbers = ()
        if len(numbers) != form.count(":") + 1 or name in parsed:
            raise XsurveyError(f"{option.flag or '--' + key} {text}: write {form}, once for each name")
        parsed[name] = numbers if ":" in form else numbers[0]
    return parsed


class GroupedHelp(TyperCommand):
    """Typer groups options only through Rich, which takes longer to import than all the rest of `--help`."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        groups: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for parameter in self.get_params(ctx):
            usual = "Arguments" if parameter.param_type_name == "argument" else "Options"
            if record := parameter.get_help_record(ctx):
                groups[getattr(parameter, "rich_help_panel", None) or usual].append(record)
        for heading, records in groups.items():
            with formatter.section(heading):
                formatter.write_dl(records)
