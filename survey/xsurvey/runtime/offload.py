"""Lets a function that is one piece of work run on a worker of any cluster."""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from xsurvey.options import Where, declared, spelled_out
from xsurvey.runtime.execution import Execution
from xsurvey.runtime.runner import run_elsewhere

P = ParamSpec("P")
T = TypeVar("T")


def on_one_worker(function: Callable[P, T]) -> Callable[P, T]:
    """As `spelled_out`, for a function that takes the keywords of `Where`. With none of them it runs here."""

    @spelled_out
    @wraps(function)
    def placed(*args: Any, **keywords: Any) -> Any:
        execution = Execution.of(keywords)
        keywords = {name: value for name, value in keywords.items() if name not in declared(Where)}
        if execution.is_default:
            return function(*args, **keywords)
        call = inspect.signature(placed).bind(*args, **keywords)
        call.arguments.pop("progress", None)
        for name, value in call.arguments.items():
            if "PathLike" in str(call.signature.parameters[name].annotation):  # a worker may be in another folder
                call.arguments[name] = _absolute(value)
        return run_elsewhere(partial(placed, *call.args, **call.kwargs), execution)

    return placed


def _absolute(paths: Any) -> Any:
    if isinstance(paths, list | tuple):
        return [_absolute(path) for path in paths]
    return paths if str(paths).lower() == "none" else Path(paths).expanduser().absolute()
