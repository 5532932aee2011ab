"""Options that are declared once, as the keys of a TypedDict, for Python, the command and run files alike.

Nothing heavy may be imported here or by such a declaration, since `xsurvey --help` reads them all.
"""

import inspect
import re
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial, wraps
from os import PathLike
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, ParamSpec, TypedDict, TypeVar, Union, get_args, get_origin

from xsurvey.errors import XsurveyError

if TYPE_CHECKING:
    from distributed import Client

P = ParamSpec("P")
T = TypeVar("T")
PathArgument = str | PathLike[str]
Span = tuple[float, float]

# By an argument's name, which has one unit in every function. Any other argument takes only pure numbers.
UNITS = {
    **dict.fromkeys(("exposure", "exposures", "frame_time"), "s"),
    **dict.fromkeys(("band", "ignore", "energies", "line", "event_threshold", "split_threshold", "mip_threshold"), "keV"),
    **dict.fromkeys(("source_area", "background_area"), "arcmin2"),
    "nh": "1e22 cm-2",
    "gain": "eV/adu",
}
TYPE_NAMES = {float: "number", int: "integer", str: "text", bool: "True or False", PathLike: "path"}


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
    checked = _checking(function, signature)
    described = "".join(f"\n{name}\n    {option.help}" for name, (_, option) in options.items())
    checked.__doc__ = f"{inspect.getdoc(function)}\n\nOther Parameters\n----------------{described}"
    checked.__signature__ = signature  # type: ignore[attr-defined]
    return checked


def with_checked_arguments(function: Callable[P, T]) -> Callable[P, T]:
    """Passes a function's arguments through `checked_argument`.

    The types of its required positional ones, the data, are left to the function, which can say more of them.
    """
    return _checking(function, inspect.signature(function))


def _checking(function: Callable[P, T], signature: inspect.Signature) -> Callable[P, T]:
    def converted(parameter: inspect.Parameter, value: Any) -> Any:
        if parameter.annotation is Any:
            return value
        if parameter.default is parameter.empty and parameter.kind is not parameter.KEYWORD_ONLY:
            return without_units(parameter.name, value)
        if value is None and parameter.default == ():
            return ()
        return checked_argument(parameter.name, value, parameter.annotation)

    @wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> T:
        for name in kwargs.keys() - signature.parameters.keys():
            raise TypeError(f"{function.__name__}() got an unexpected keyword argument {name!r}")
        call = signature.bind_partial(*args, **kwargs)
        for name, value in call.arguments.items():
            call.arguments[name] = converted(signature.parameters[name], value)
        return function(*call.args, **call.kwargs)

    return checked


def checked_argument(name: str, value: Any, hint: Any) -> Any:
    """The value in the argument's unit and in Python's own types, or an `XsurveyError` if it does not fit `hint`."""
    plain = without_units(name, list(value) if isinstance(value, Iterator) else value)
    try:
        return _as_type(plain, hint)
    except TypeError:
        shown = " ".join(reprlib.repr(plain).split())
        raise XsurveyError(f"{name}: cannot be {shown}; give it as {_form_of(hint)}") from None


def without_units(name: str, value: Any) -> Any:
    """With every astropy Quantity in it converted to the argument's unit, which NumPy would drop without a word."""
    if getattr(value, "unit", None) is not None and hasattr(value, "to"):  # a Quantity, or a table's column
        try:
            return value.to(UNITS.get(name, "")).value
        except (TypeError, ValueError):
            remedy = f"give it in {UNITS[name]}" if name in UNITS else "give plain numbers, in their documented units"
            raise XsurveyError(f"{name}: cannot take the unit '{value.unit}'; {remedy}") from None
    if isinstance(value, Mapping) and not hasattr(value, "attrs"):  # a Dataset stays whole
        return {key: without_units(name, item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(without_units(name, item) for item in value)
    return value


def _as_type(value: Any, hint: Any) -> Any:
    """Raises a `TypeError` unless the value can stand for one of this type, as an array can for a tuple."""
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if hasattr(value, "__array__") and not isinstance(value, Mapping):
        value = value.__array__().tolist()
    is_collection = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
    if kind in (Union, UnionType):
        for part in parts:
            with suppress(TypeError):
                return _as_type(value, part)
    elif kind is Mapping:
        if isinstance(value, Mapping):
            return {_as_type(key, parts[0]): _as_type(item, parts[1]) for key, item in value.items()}
    elif kind is Sequence:
        if is_collection:
            return [_as_type(item, parts[0]) for item in value]
    elif kind is tuple:
        if is_collection and len(items := list(value)) == len(parts):
            return tuple(map(_as_type, items, parts))
    elif kind in (float, int):
        if isinstance(value, int | float) and not isinstance(value, bool) and (kind is float or value % 1 == 0):
            return value if kind is float else int(value)
    elif kind is bool:
        if value in (False, True):
            return bool(value)
    elif not isinstance(kind, type) or isinstance(value, kind):  # a type that is only named cannot be checked
        return value
    raise TypeError(hint)


def _form_of(hint: Any) -> str:
    """A type as it would be typed, such as {name: number}."""
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if kind in (Union, UnionType):
        return " or ".join(_form_of(part) for part in parts if part is not NoneType)
    if kind is Mapping:
        return f"{{name: {_form_of(parts[1])}}}"
    if kind is Sequence:
        return f"[{_form_of(parts[0])}, ...]"
    if kind is tuple:
        return f"({', '.join(map(_form_of, parts))})"
    return TYPE_NAMES.get(kind) or kind.__name__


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
