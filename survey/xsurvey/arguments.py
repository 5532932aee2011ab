"""Checks the types of a public function's arguments, and converts their units. It imports nothing heavy."""

import inspect
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import wraps
from os import PathLike
from types import NoneType, UnionType
from typing import Any, ParamSpec, TypeVar, Union, get_args, get_origin

from xsurvey.errors import XsurveyError

P = ParamSpec("P")
T = TypeVar("T")

# By an argument's name, which has one unit in every function. Any other argument takes only pure numbers.
UNITS = {
    **dict.fromkeys(("exposure", "exposures", "frame_time"), "s"),
    **dict.fromkeys(
        ("band", "ignore", "energies", "line", "event_threshold", "split_threshold", "mip_threshold"), "keV"
    ),
    **dict.fromkeys(("source_area", "background_area"), "arcmin2"),
    "nh": "1e22 cm-2",
    "gain": "eV/adu",
}
TYPE_NAMES = {float: "number", int: "integer", str: "text", bool: "True or False", PathLike: "path"}


def with_checked_arguments(function: Callable[P, T]) -> Callable[P, T]:
    """Passes a function's arguments through `checked_argument`.

    The types of its required positional ones, the data, are left to the function, which can say more of them.
    """
    return checking(function, inspect.signature(function))


def checking(function: Callable[P, T], signature: inspect.Signature) -> Callable[P, T]:
    """As `with_checked_arguments`, for a function whose keywords this signature spells out."""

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
