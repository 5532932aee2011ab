"""The user's private cache of derived tables and compiled kernels. A damaged entry is made again."""

import fcntl
import hashlib
import io
import os
import pickle
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import numpy as np
import platformdirs

from xsurvey.store.code_digest import module_digest
from xsurvey.store.provenance import InputFile
from xsurvey_kernels.checked_files import read_checked, write_checked

P = ParamSpec("P")
T = TypeVar("T")

MAX_TABLE_BYTES = 2 * 1024**3


def cache_folder(name: str) -> Path | None:
    """A folder that only this user can write, or None: what is read from a cache is run as code."""
    folder = Path(os.environ.get("XSURVEY_CACHE") or platformdirs.user_cache_path("xsurvey")) / name
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:  # compute nodes often mount home read-only
        return None
    info = folder.stat()
    return folder.absolute() if info.st_uid == os.getuid() and not info.st_mode & 0o022 else None


def cached_on_disk(function: Callable[P, T]) -> Callable[P, T]:
    """Remember results until the function's module, or one that it imports, changes.

    The arguments' `repr` must identify them, and files must come as `InputFile`s.
    """

    @wraps(function)
    def cached(*args: P.args, **kwargs: P.kwargs) -> T:
        if (folder := cache_folder("tables")) is None:
            return function(*args, **kwargs)
        with np.printoptions(threshold=2**62, floatmode="unique"):
            key = repr((module_digest(function.__module__), np.__version__, args, kwargs))
        path = folder / f"{function.__name__}-{hashlib.sha256(key.encode()).hexdigest()}"
        if not (parts := read_checked(path)):
            with _one_at_a_time(path.name):
                if not (parts := read_checked(path)):
                    result = function(*args, **kwargs)
                    for file in _input_files((args, kwargs)):
                        file.check_unchanged()  # or the new content would be kept under the old fingerprint
                    _keep(path, result)
                    return result
        with suppress(OSError):
            os.utime(path)
        return pickle.loads(parts[0], buffers=parts[1:])

    return cached


@contextmanager
def _one_at_a_time(name: str) -> Iterator[None]:
    """So that one worker reads a large response or builds a table, and the others take its result."""
    with ExitStack() as stack:
        if folder := cache_folder("locks"):
            with suppress(OSError):  # a read-only cache, or a file system without locks, only repeats the work
                lock = stack.enter_context((folder / name).open("w"))
                stack.callback(_remove, folder / name)
                fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _input_files(arguments: Any) -> list[InputFile]:
    """Those at any depth in `arguments`."""
    files = []

    class Finder(pickle.Pickler):
        def persistent_id(self, item: Any) -> None:
            if isinstance(item, InputFile):
                files.append(item)

    Finder(io.BytesIO()).dump(arguments)
    return files


def _keep(path: Path, result: Any) -> None:
    """Drops the entries used longest ago, to stay within the limit, and writes this one."""
    with suppress(OSError):  # another process may be dropping them too
        total = 0
        for entry in sorted(path.parent.iterdir(), key=lambda entry: -entry.stat().st_mtime):
            if entry.name == "joblib":  # the unchecked tables of earlier releases
                shutil.rmtree(entry)
            elif (total := total + entry.stat().st_size) > MAX_TABLE_BYTES:
                _remove(entry)
    arrays: list[pickle.PickleBuffer] = []
    outline = pickle.dumps(result, protocol=5, buffer_callback=arrays.append)
    write_checked(path, [outline, *(array.raw() for array in arrays)])


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


class _CheckedKernels:
    """Stands in for JAX's own file cache, which has no checksum of its own and never replaces a bad entry."""

    def __init__(self, folder: Path) -> None:
        self._path = folder

    def get(self, key: str) -> bytes | None:
        return bytes(parts[0]) if (parts := read_checked(self._path / key)) else None

    def put(self, key: str, value: bytes) -> None:
        write_checked(self._path / key, [value])


def keep_compiled_kernels(folder: Path) -> None:
    """Make `folder` JAX's persistent compilation cache, with every entry checked as it is read."""
    import jax
    from jax._src import compilation_cache  # JAX has no public way to supply a cache

    own = compilation_cache.get_file_cache
    compilation_cache.get_file_cache = lambda path: (  # type: ignore[assignment]
        (_CheckedKernels(folder), path) if path == str(folder) else own(path)  # type: ignore[return-value]
    )
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.02)
    jax.config.update("jax_persistent_cache_enable_xla_caches", "none")  # XLA reads those unchecked
