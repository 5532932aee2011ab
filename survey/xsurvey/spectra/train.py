"""Trains a first-guess network for one response."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import nnx

from xsurvey.errors import XsurveyError
from xsurvey.runtime.devices import use_compilation_cache
from xsurvey.runtime.progress import Progress, silent
from xsurvey.spectra import model, prior, regrid
from xsurvey.spectra.channels import read_channels
from xsurvey.spectra.grid import LogGrid
from xsurvey.spectra.guess import save_network
from xsurvey.spectra.model import Sampling
from xsurvey.spectra.network import KIND
from xsurvey.spectra.response import Response, ResponseFiles, read_response
from xsurvey.spectra.settings import PAPER_PRIOR, ModelSettings, PathArgument, Span, check_exposure
from xsurvey.store.output import staged
from xsurvey.store.weights import is_weights
from xsurvey_kernels.spectra.baseline import BLOCKS, Gridded
from xsurvey_kernels.spectra.likelihood import count_rates
from xsurvey_kernels.spectra.mlp import VELOCITY_FLOOR, Mlp
from xsurvey_kernels.spectra.parameters import NAMES, to_coordinates
from xsurvey_kernels.spectra.training import Examples, train

BATCH = 256
MAX_CELLS = 1024


class GridSimulator:
    """Expected counts on a network's grid."""

    def __init__(
        self, response: Response, chosen: np.ndarray, grid: LogGrid, settings: ModelSettings, sampling: Sampling
    ) -> None:
        matrix = regrid.overlaps(response.channel_bins[chosen], grid) @ model.absorbed(response, chosen, settings)
        self._model = jax.device_put(model.build_model(matrix, response.energy_bins, settings, sampling))
        self._area = model.flat_response(matrix, response.energy_bins)
        self._velocity_floor = sampling.velocity_floor

    def examples(self, values: np.ndarray, exposure: np.ndarray) -> tuple[Gridded, Any]:
        # In parts, since a CPU spends longer mapping the scratch memory of a whole batch than filling it.
        parts = np.array_split(to_coordinates(values, self._velocity_floor), -(-len(values) // 32))
        rates = np.concatenate([count_rates(self._model, part) for part in parts])
        exposure = exposure.astype(np.float32)
        spectra = Gridded(rates * exposure, self._area * exposure)  # type: ignore[arg-type]
        return spectra, to_coordinates(values, VELOCITY_FLOOR).astype(np.float32)


def run_training(
    path: Path, network: Mlp, grid: LogGrid, examples: Examples, record: dict[str, Any], progress: Progress = silent
) -> None:
    estimated = jax.numpy.array([name in record["estimates"] for name in NAMES])
    steps = record["steps"]
    for done, loss in enumerate(train(network, examples, estimated, steps, record["seed"]), start=1):
        if done % 50 == 0 or done == steps:
            if not np.isfinite(loss):
                raise XsurveyError("training diverged; narrow the --range of norm or the --exposure")
            progress(done, steps)
    save_network(path, network, grid, record)


def train_network(
    output: PathArgument,
    *,
    rmf: PathArgument,
    arf: PathArgument | None = None,
    nh: float,
    exposure: Span,
    band: Span | None = None,
    abund: str = "angr",
    freeze: Mapping[str, float] | None = None,
    ranges: Mapping[str, Span] | None = None,
    atomdb: PathArgument | None = None,
    steps: int = 10_000,
    seed: int = 0,
    overwrite: bool = False,
    progress: Progress = silent,
) -> None:
    """Train a network for one response, band and absorption, and write it to `output`.

    Parameters
    ----------
    exposure
        Shortest and longest, in seconds; drawn uniformly in the logarithm.
    freeze, ranges
        Change the prior, which is that of Ichinohe et al. 2018. Frozen parameters are not estimated.
    steps
        Each takes 256 new spectra.

    The others are as for `map_spectra`.
    """
    settings = ModelSettings.checked(PAPER_PRIOR, nh, abund, freeze, ranges, atomdb)
    shortest, longest = sorted(map(check_exposure, exposure))
    if steps < 1 or not settings.free.any():
        raise XsurveyError("there is nothing to train; give at least one step and one free parameter")
    with staged(output, overwrite, partial(is_weights, kind=KIND)) as path:
        use_compilation_cache()
        files = ResponseFiles.at(rmf, arf)
        channels = read_channels(files)
        band = settings.check_band(band or channels.default_band())
        chosen = channels.in_band(band)
        sampling = Sampling.exact(channels, chosen).coarse()
        low, high = channels.bins[chosen].min(), channels.bins[chosen].max()
        grid = LogGrid.covering(low, high, max(np.log(high / low) / (MAX_CELLS - 2), 2 * sampling.step), BLOCKS)
        simulator = GridSimulator(read_response(files), chosen, grid, settings, sampling)

        def examples(step: int) -> tuple[Gridded, Any]:
            rng = np.random.default_rng([seed, step])
            seconds = prior.log_uniform(rng, shortest, longest, (BATCH, 1))
            return simulator.examples(prior.draw(settings, rng, BATCH), seconds)

        record = {
            "estimates": [name for name, free in zip(NAMES, settings.free, strict=True) if free],
            "settings": settings.record(),
            "band": band,
            "response": channels.digest,
            "response_name": " with ".join(file.path.name for file in (files.rmf, files.arf) if file),
            "exposure": [shortest, longest],
            "steps": steps,
            "seed": seed,
        }
        run_training(path, Mlp(grid.size, 192, 4, rngs=nnx.Rngs(seed)), grid, examples, record, progress)
