"""Saves and loads networks, and runs them on a batch."""

from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import nnx

from xsurvey.runtime.cache import cached_on_disk
from xsurvey.runtime.networks import arrays_of, restored
from xsurvey.spectra.instrument import tiling
from xsurvey.spectra.instrument.grid import LogGrid
from xsurvey.spectra.networks.network import CLASSIFIER, CLASSIFIER_KIND, KIND, Design, NetworkFile, between_tables
from xsurvey.store.provenance import software_versions
from xsurvey.store.weights import write_weights
from xsurvey_kernels.spectra.baseline import Gridded
from xsurvey_kernels.spectra.likelihood.folding import Banded
from xsurvey_kernels.spectra.models.coordinates import to_errors, to_values
from xsurvey_kernels.spectra.models.parameters import NAMES
from xsurvey_kernels.spectra.networks.cnn import Cnn
from xsurvey_kernels.spectra.networks.mlp import VELOCITY_FLOOR, Estimate, Mlp
from xsurvey_kernels.spectra.networks.paper import PaperMlp

CLASSES: dict[str, Any] = {"cnn": Cnn, "mlp": Mlp, "paper": PaperMlp}


def new_network(design: Design, seed: int = 0) -> Any:
    return CLASSES[design.architecture](design.grid.size, **design.shape, rngs=nnx.Rngs(seed))


def save_network(path: Path, network: nnx.Module, record: dict[str, Any], kind: str = KIND, half: bool = False) -> None:
    """`half` stores the large matrices in 16 bits."""
    arrays = {
        name: array.astype("f2") if half and array.size > 10_000 else array
        for name, array in arrays_of(network).items()
    }
    write_weights(path, arrays, kind, {**record, "versions": software_versions()})


@lru_cache(maxsize=4)
def _load(source: NetworkFile) -> tuple[nnx.GraphDef, nnx.State]:
    return restored(lambda: new_network(source.design), source.file.path)


@lru_cache(maxsize=4)
@cached_on_disk
def _regridding(grid: LogGrid, source: NetworkFile) -> Banded:
    return tiling.tiled(source.design.overlaps(grid.bins))


@partial(jax.jit, static_argnums=0)
def _apply(graph: nnx.GraphDef, state: nnx.State, onto_cells: Banded | None, spectra: Gridded) -> Estimate:
    with jax.default_matmul_precision("highest"):  # not a GPU's TF32
        estimate = nnx.merge(graph, state)(spectra if onto_cells is None else jax.tree.map(onto_cells, spectra))
    return estimate._replace(shifts=None)


def _run(source: NetworkFile, grid: LogGrid | None, spectra: Gridded) -> Estimate:
    return _apply(*_load(source), grid and _regridding(grid, source), spectra)


def estimates(source: NetworkFile, grid: LogGrid | None, spectra: Gridded, abund: str) -> tuple[np.ndarray, np.ndarray]:
    """Parameter values, neither clipped nor fitted, and their 1 sigma errors: NaN where the network gives none.

    The spectra are on `grid`, or without one on the network's own cells.
    """
    coords, errors = (np.asarray(array, float) for array in _run(source, grid, spectra)[:2])
    values = to_values(coords, VELOCITY_FLOOR)
    errors = np.where(np.isin(NAMES, source.estimates), to_errors(values, errors, VELOCITY_FLOOR), np.nan)
    scale = between_tables(source.record["settings"]["abund"], abund)
    return values * scale, errors * scale


@cache
def _classifier() -> NetworkFile:
    return NetworkFile.at(CLASSIFIER, CLASSIFIER_KIND)


def component_odds(grid: LogGrid, spectra: Gridded) -> np.ndarray:
    """(batch, 3): the probabilities of one, two and three temperatures, had each been as likely beforehand."""
    odds = np.exp(np.asarray(_run(_classifier(), grid, spectra).components, float))
    return odds / odds.sum(axis=1, keepdims=True)
