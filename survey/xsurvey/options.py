"""Options that are declared once, as the keys of a TypedDict, for Python, the command and run files alike.

Nothing heavy may be imported here or by such a declaration, since `xsurvey --help` reads them all.
"""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, ParamSpec, TypedDict, TypeVar, get_args

from xsurvey.arguments import checking
from xsurvey.errors import XsurveyError

if TYPE_CHECKING:
    from distributed import Client

P = ParamSpec("P")
T = TypeVar("T")
PathArgument = str | PathLike[str]
Span = tuple[float, float]


class Option(NamedTuple):
    """Annotates one key."""

    help: str
    default: Any = None
    group: str = "Options"  # its heading in --help
    metavar: str | None = None
    flag: str | None = None  # if it is not the key's own name; empty if only Python has this option
    typed_as: Any = None  # on the command line, if that takes less than Python does


_where = partial(Option, group="Where it runs")


class Where(TypedDict, total=False):
    """By default, work runs on this machine, with a worker for each core and each GPU."""

    workers: Annotated[
        int | None, _where("The most workers at once. Default: one a core, or the profile's.", metavar="N")
    ]
    cluster: Annotated[
        PathArgument | None,
        _where("Start this cluster: a profile's name, or its file.", metavar="PROFILE", typed_as=str),
    ]
    scheduler: Annotated[str | None, _where("Use the Dask cluster at this address.", metavar="ADDRESS")]
    scheduler_file: Annotated[PathArgument | None, _where("Use the Dask cluster that wrote this file.")]
    client: Annotated["Client | None", _where("Use this Dask client, whose workers see the same files.", flag="")]


def declared(keys: type) -> dict[str, tuple[Any, Option]]:
    """Each key of a TypedDict, with its type and its `Option`."""
    return {name: get_args(hint) for name, hint in keys.__annotations__.items()}


def with_defaults(keys: Callable[..., T], given: Mapping[str, Any]) -> T:
    """Just the keys of this TypedDict, and all of them."""
    return keys(**{name: given.get(name, option.default) for name, (_, option) in declared(keys).items()})  # type: ignore[arg-type]


def split_signature(function: Callable[..., Any]) -> tuple[list[inspect.Parameter], dict[str, tuple[Any, Option]]]:
    """The named parameters of a function that ends in `**options: Unpack[Keys]`, and those options."""
    *named, rest = inspect.signature(function).parameters.values()
    return named, declared(*get_args(rest.annotation))


def spelled_out(function: Callable[P, T]) -> Callable[P, T]:
    """Lists the keys of `**options: Unpack[Keys]` in a function's signature and docstring, and refuses others.

    Its arguments are checked as by `with_checked_arguments`.
    """
    named, options = split_signature(function)
    keywords = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=option.default, annotation=hint)
        for name, (hint, option) in options.items()
    ]
    signature = inspect.signature(function).replace(parameters=[*named, *keywords])
    checked = checking(function, signature)
    described = "".join(f"\n{name}\n    {option.help}" for name, (_, option) in options.items())
    checked.__doc__ = f"{inspect.getdoc(function)}\n\nOther Parameters\n----------------{described}"
    checked.__signature__ = signature  # type: ignore[attr-defined]
    return checked


@contextmanager
def flags_as_keywords(keys: type) -> Iterator[None]:
    """Rewords the errors of checks that are shared with a command, for a function that has no command."""
    keywords: dict[str, str] = {}
    for name, (_, option) in declared(keys).items():
        flag = name.replace("_", "-")
        keywords |= {option.flag or f"--{flag}": f"`{name}`", f"--no-{flag}": f"`{name}=False`"}
    try:
        yield
    except XsurveyError as error:
        error.args = (re.sub(r"(?<!\S)--[\w-]+", lambda flag: keywords.get(flag[0], flag[0]), str(error)),)
        raise


def listed(items: Any) -> list[Any]:
    """One name or path may stand for a list of them."""
    return [items] if isinstance(items, str | PathLike) else list(items)
