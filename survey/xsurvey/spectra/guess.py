"""Saves and loads the network, and runs it on a batch."""

from dataclasses import asdict
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import nnx
from safetensors.numpy import load_file

from xsurvey.runtime.cache import cached_on_disk
from xsurvey.spectra import regrid, tiling
from xsurvey.spectra.grid import LogGrid
from xsurvey.spectra.network import KIND, NetworkFile
from xsurvey.store.provenance import software_versions
from xsurvey.store.weights import write_weights
from xsurvey_kernels.spectra.baseline import Gridded
from xsurvey_kernels.spectra.folding import Banded
from xsurvey_kernels.spectra.mlp import VELOCITY_FLOOR, Mlp
from xsurvey_kernels.spectra.parameters import ABUNDANCE, to_values


def _name(path: tuple) -> str:
    return ".".join(map(str, path))


def save_network(path: Path, network: Mlp, grid: LogGrid, record: dict[str, Any]) -> None:
    arrays = {_name(key): np.asarray(value[...]) for key, value in nnx.to_flat_state(nnx.state(network))}
    shape = {"width": network.first.out_features, "depth": len(network.layers)}
    write_weights(path, arrays, KIND, {**record, "mlp": shape, "grid": asdict(grid), "versions": software_versions()})


@lru_cache(maxsize=2)
def _load(source: NetworkFile) -> tuple[nnx.GraphDef, nnx.State]:
    blank = nnx.eval_shape(lambda: Mlp(source.grid.size, **source.record["mlp"], rngs=nnx.Rngs(0)))
    graph, state = nnx.split(blank)
    arrays = load_file(source.file.path)
    return graph, nnx.map_state(lambda key, value: value.replace(jax.device_put(arrays[_name(key)])), state)


@lru_cache(maxsize=4)
@cached_on_disk
def _regridding(source: LogGrid, target: LogGrid) -> Banded:
    return tiling.tiled(regrid.overlaps(source.bins, target))


@partial(jax.jit, static_argnums=0)
def _apply(graph: nnx.GraphDef, state: nnx.State, onto_grid: Banded, spectra: Gridded) -> jax.Array:
    return nnx.merge(graph, state)(jax.tree.map(onto_grid, spectra))


def first_guess(source: NetworkFile, grid: LogGrid, spectra: Gridded, abund: str) -> np.ndarray:
    """Parameter values for spectra on `grid`, neither clipped nor fitted."""
    coordinates = _apply(*_load(source), _regridding(grid, source.grid), spectra)
    values = to_values(np.asarray(coordinates, float), VELOCITY_FLOOR)
    values[:, ABUNDANCE] *= source.abundance_scale(abund)
    return values
