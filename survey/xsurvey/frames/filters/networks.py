"""Flax networks to and from weights files, and run in batches of one size."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
from flax import nnx

from xsurvey.frames.detector.events import padded
from xsurvey.runtime.networks import arrays_of, restored

Network = TypeVar("Network", bound=nnx.Module)
ACCELERATOR_BATCHES = 64


def weights_of(network: nnx.Module, dtype: str = "float32") -> dict[str, np.ndarray]:
    return {name: array.astype(dtype) for name, array in arrays_of(network, f"{type(network).__name__}.").items()}


def load_network(kind: type[Network], path: Path) -> Network:
    return nnx.merge(*restored(lambda: kind(nnx.Rngs(0)), path, f"{kind.__name__}."))  # type: ignore[call-arg]


class Compiled:
    """`function(network, *arrays)` for arrays of any length. A row's result may depend on its batch alone."""

    def __init__(self, network: nnx.Module, function: Callable[..., Any], batch: int) -> None:
        graph, state = nnx.split(network)
        self.weights, tree = jax.tree.flatten(state)  # or every batch would flatten them again
        self.batch = batch if jax.default_backend() == "cpu" else batch * ACCELERATOR_BATCHES
        self.kernel = jax.jit(
            lambda weights, *arrays: function(nnx.merge(graph, jax.tree.unflatten(tree, weights)), *arrays)
        )

    def __call__(self, *arrays: Any) -> np.ndarray:
        count = len(arrays[0])
        with jax.default_matmul_precision("highest"):  # not a GPU's TF32
            parts = [
                self.kernel(self.weights, *(padded(array[start : start + self.batch], self.batch) for array in arrays))
                for start in range(0, max(count, 1), self.batch)
            ]
        return np.concatenate(parts)[:count]
