"""The one exception and the one warning that users are meant to see."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


class XsurveyError(Exception):
    """Something the user can put right. The message is one line: the file, the cause, the remedy."""


class XsurveyWarning(UserWarning):
    """A doubt about a result that may well be right. The store keeps it in its `warnings` attribute."""


_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)


def warn(message: str) -> None:
    """Hand a one-line warning to the enclosing `collected_warnings`, or else issue it as an `XsurveyWarning`."""
    if (collected := _collected.get()) is None:
        warnings.warn(message, XsurveyWarning, stacklevel=2)
    elif message not in collected:
        collected.append(message)


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """Gather this thread's calls of `warn` in a list, so that they can travel with a result."""
    collected: list[str] = []
    token = _collected.set(collected)
    try:
        yield collected
    finally:
        _collected.reset(token)


def keeping_warnings(*caches: Callable[[Any], Any]) -> Callable[[F], F]:
    """Apply caching decorators, outermost first, so that a hit repeats the warnings of the call that filled it."""

    def decorate(function: Any) -> Any:
        @wraps(function)
        def with_warnings(*arguments: Any) -> tuple[Any, list[str]]:
            with collected_warnings() as messages:
                return function(*arguments), messages

        cached = with_warnings
        for cache in reversed(caches):
            cached = cache(cached)

        @wraps(function)
        def call(*arguments: Any) -> Any:
            result, messages = cached(*arguments)
            for message in messages:
                warn(message)
            return result

        return call

    return decorate
