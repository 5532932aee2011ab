"""The user's private cache of derived tables and compiled kernels."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import wraps
from pathlib import Path
from typing import ParamSpec, TypeVar

import joblib
import platformdirs

from xsurvey.store.provenance import code_digest

P = ParamSpec("P")
T = TypeVar("T")

TABLE_BYTES = 2 * 1024**3


def cache_folder(name: str) -> Path | None:
    """A folder that only this user can write, or None: what is read from a cache is run as code."""
    folder = Path(os.environ.get("XSURVEY_CACHE") or platformdirs.user_cache_path("xsurvey")) / name
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:  # compute nodes often mount home read-only
        return None
    info = folder.stat()
    return folder if info.st_uid == os.getuid() and not info.st_mode & 0o022 else None


def _call(release: str, name: str, arguments: tuple, call: Callable[[], T]) -> T:
    return call()


@contextmanager
def _turn(name: str) -> Iterator[None]:
    """So that one worker reads a large response or builds a table, and the others take its result."""
    if (folder := cache_folder("locks")) is None:
        yield
        return
    with (folder / name).open("w") as lock:
        with suppress(OSError):  # a file system without locks only repeats the work
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield
    (folder / name).unlink(missing_ok=True)


def cached_on_disk(function: Callable[P, T]) -> Callable[P, T]:
    """Remember results between runs of one release. Arguments must identify file contents, not just paths."""

    @wraps(function)
    def cached(*args: P.args, **kwargs: P.kwargs) -> T:
        memory = joblib.Memory(cache_folder("tables"), verbose=0)

        def compute() -> T:
            memory.reduce_size(TABLE_BYTES)
            return function(*args, **kwargs)

        name = f"{function.__module__}.{function.__qualname__}"
        # Joblib tells equal strings apart when they are different objects; their text is the same.
        key = (repr(args), repr(kwargs))
        remembered, arguments = (
            memory.cache(_call, ignore=["call"]),
            (code_digest(name.split(".")[1]), name, key, compute),
        )
        with nullcontext() if remembered.check_call_in_cache(*arguments) else _turn(joblib.hash(arguments[:3])):
            return remembered(*arguments)

    return cached
