"""Follows XLA's compilations in this process, through JAX's monitoring events."""

import threading
from collections.abc import Callable
from functools import cache

COMPILE_EVENT = "/jax/core/compile/backend_compile_duration"  # a scalar at the start, a duration at the end

_compiling: set[int] = set()  # threads


def is_compiling() -> bool:
    return bool(_compiling)


@cache
def watch_compilations() -> None:
    _around_compilations(
        lambda: _compiling.add(threading.get_ident()), lambda: _compiling.discard(threading.get_ident())
    )


def compile_one_at_a_time() -> None:
    """A thread that needs the kernel which another is compiling then waits, and takes it from the cache."""
    turn = threading.RLock()
    _around_compilations(turn.acquire, turn.release)


def _around_compilations(before: Callable[[], object], after: Callable[[], object]) -> None:
    from jax import monitoring

    def listener(action: Callable[[], object]) -> Callable[..., None]:
        def heard(event: str, value: float, **details: object) -> None:
            if event == COMPILE_EVENT:
                action()

        return heard

    monitoring.register_scalar_listener(listener(before))
    monitoring.register_event_duration_secs_listener(listener(after))
