"""`jax.jit` for large kernels, whose tracing takes longer than a small job.

JAX's persistent cache saves compiling, but finds an entry only by tracing. This keeps the traced program beside it.
"""

import hashlib
import pickle
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import export

from xsurvey_kernels.checked_files import read_checked, write_checked


@cache
def _code(family: str) -> bytes:
    """The source of one family of kernels, such as `spectra`, and of what the families share."""
    root = Path(__file__).parent
    paths = sorted([*root.glob("*.py"), *(root / family).rglob("*.py")])
    return b"".join(path.read_bytes() for path in paths) + jax.__version__.encode()


class Program:
    """Positional arguments are trees of arrays, and keywords are static.

    `code` identifies whatever is traced from outside this package. If that is unknown, nothing is kept on disk.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self.__doc__ = function, function.__doc__
        self.loaded: dict[Any, tuple[Callable[..., Any], Any]] = {}

    def __call__(self, *arguments: Any, code: str | None = "", **static: Any) -> Any:
        leaves, tree = jax.tree.flatten(arguments)
        shapes = tuple((np.shape(leaf), jax.dtypes.result_type(leaf)) for leaf in leaves)
        if (key := (tree, shapes, code, *static.items())) not in self.loaded:
            trace = partial(self._traced, tree, shapes, static)
            program, places = pickle.loads(trace() if code is None else self._stored(key, trace))
            self.loaded[key] = jax.jit(export.deserialize(program).call), jax.tree.structure(places)
        call, results = self.loaded[key]
        return results.unflatten(call(*leaves))

    def _traced(self, tree: Any, shapes: tuple, static: dict[str, Any]) -> bytes:
        places = []

        def flat(*leaves: jax.Array) -> list[jax.Array]:
            results = self._function(*tree.unflatten(leaves), **static)
            places.append(jax.tree.map(lambda _: 0, results))
            return jax.tree.leaves(results)

        program = export.export(jax.jit(flat))(*(jax.ShapeDtypeStruct(*shape) for shape in shapes))
        return pickle.dumps((program.serialize(), places[0]))

    def _stored(self, key: Any, make: Callable[[], bytes]) -> bytes:
        folder = Path(jax.config.jax_compilation_cache_dir or "")  # type: ignore[attr-defined]
        if not folder.is_absolute():
            return make()
        about = self._function.__name__, key, jax.default_backend(), jax.config.jax_enable_x64  # type: ignore[attr-defined]
        code = _code(self._function.__module__.removeprefix(f"{__package__}.").partition(".")[0])
        path = folder / f"traced-{hashlib.sha256(code + repr(about).encode()).hexdigest()}"
        if parts := read_checked(path):
            return bytes(parts[0])
        write_checked(path, [content := make()])
        return content
