"""Flax networks to and from the arrays of a weights file. `prefix` tells apart several in one file."""

from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
from flax import nnx
from safetensors.numpy import load_file

from xsurvey.errors import XsurveyError


def _name(prefix: str, place: tuple) -> str:
    return prefix + ".".join(map(str, place))


def arrays_of(network: nnx.Module, prefix: str = "") -> dict[str, np.ndarray]:
    return {_name(prefix, place): np.array(value[...], "f4") for place, value in nnx.to_flat_state(nnx.state(network))}


def restored(build: Callable[[], nnx.Module], path: Path, prefix: str = "") -> tuple[nnx.GraphDef, nnx.State]:
    (graph, state), arrays = nnx.split(nnx.eval_shape(build)), load_file(path)

    def filled(place: tuple, blank: nnx.Variable) -> nnx.Variable:
        values = arrays.get(_name(prefix, place))
        if values is None or values.shape != blank.shape or not np.isfinite(values).all():
            raise XsurveyError(f"{path}: has no usable {_name(prefix, place)}; copy it again, or train a new one")
        return blank.replace(jax.device_put(values.astype(np.float32)))

    return graph, nnx.map_state(filled, state)
