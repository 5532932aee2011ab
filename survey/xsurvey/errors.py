"""The one exception and the one warning that users are meant to see."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar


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
