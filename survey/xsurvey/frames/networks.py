"""Flax networks to and from weights files, and run in batches of one size."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
from flax import nnx
from safetensors.numpy import load_file

from xsurvey.errors import XsurveyError
from xsurvey.frames.events import padded

Network = TypeVar("Network", bound=nnx.Module)
ACCELERATOR_BATCHES = 64


def _name(network: nnx.Module, path: tuple) -> str:
    return ".".join(map(str, (type(network).__name__, *path)))


def weights_of(network: nnx.Module, dtype: str = "float32") -> dict[str, np.ndarray]:
    variables = nnx.to_flat_state(nnx.state(network))
    return {_name(network, path): np.array(variable[...], dtype) for path, variable in variables}


def load_network(kind: Callable[[nnx.Rngs], Network], path: Path) -> Network:
    network, arrays = nnx.eval_shape(lambda: kind(nnx.Rngs(0))), load_file(path)
    graph, state = nnx.split(network)
    for place, variable in nnx.to_flat_state(state):
        values = arrays.get(_name(network, place))
        if values is None or values.shape != variable.shape or not np.isfinite(values).all():
            raise XsurveyError(f"{path}: has no usable {_name(network, place)}; train it again with this release")
        variable.set_value(jax.device_put(values.astype(np.float32)))
    return nnx.merge(graph, state)


class Compiled:
    """`function(network, *arrays)` for arrays of any length. Each row's result must depend on that row alone."""

    def __init__(self, network: nnx.Module, function: Callable[..., Any], batch: int) -> None:
        graph, self.state = nnx.split(network)
        self.batch = batch if jax.default_backend() == "cpu" else batch * ACCELERATOR_BATCHES
        self.kernel = jax.jit(lambda state, *arrays: function(nnx.merge(graph, state), *arrays))

    def __call__(self, *arrays: Any) -> np.ndarray:
        count = len(arrays[0])
        with jax.default_matmul_precision("highest"):  # not a GPU's TF32
            parts = [
                self.kernel(self.state, *(padded(array[start : start + self.batch], self.batch) for array in arrays))
                for start in range(0, max(count, 1), self.batch)
            ]
        return np.concatenate(parts)[:count]
