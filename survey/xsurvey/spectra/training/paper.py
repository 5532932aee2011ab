"""The fixed set of spectra on which Ichinohe et al. 2018 train their network, and a worker's part of the sweep."""

from functools import lru_cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from xsurvey.options import Span
from xsurvey.runtime.devices import use_compilation_cache
from xsurvey.runtime.job import Done
from xsurvey.spectra.simulation import prior
from xsurvey.spectra.training.cells import design_for, simulator_for
from xsurvey.spectra.training.scores import delta68
from xsurvey.spectra.training.sweep import Trials
from xsurvey.spectra.training.target import Target
from xsurvey.store.zarr_store import write_region
from xsurvey_kernels.spectra.baseline import Gridded
from xsurvey_kernels.spectra.models.parameters import NAMES
from xsurvey_kernels.spectra.networks.paper import Epochs, TrainingSet, Units
from xsurvey_kernels.spectra.networks.simulation import Simulator, poisson

SPECTRA = 10_000  # of which a tenth are held out, to choose the epoch and the trial
UNSEEN = 1000  # more, to score that choice
PART = 500


class Simulated(NamedTuple):
    data: TrainingSet
    units: Units
    unseen_inputs: jax.Array
    unseen_truth: np.ndarray


@jax.jit
def _inputs(simulator: Simulator, units: Units, key: jax.Array, values: jax.Array, seconds: jax.Array) -> jax.Array:
    return units.inputs(Gridded(poisson(key, simulator.rates(values) * seconds), simulator.area[None] * seconds))


@lru_cache(maxsize=1)
def simulate(target: Target, exposure: Span, seed: int) -> Simulated:
    """Counts are scaled to the longest exposure, as the paper scales its observation's."""
    simulator, model = simulator_for(target, design_for(target, "paper", 0, 0)), target.model
    units = Units(simulator.area.sum() * exposure[1], jnp.array(model.bounds))
    rng, size = np.random.default_rng(seed), SPECTRA + UNSEEN
    truth, seconds = prior.draw(model, rng, size), prior.log_uniform(rng, *exposure, (size, 1))
    parts = [
        _inputs(simulator, units, jax.random.key(rng.integers(2**31)), truth[rows], seconds[rows])
        for rows in np.arange(size).reshape(-1, PART)
    ]
    targets, seen = units.targets(jnp.array(truth[:SPECTRA])), SPECTRA // PART
    data = TrainingSet(jnp.concatenate(parts[:seen]), targets, jnp.array(model.free))
    return Simulated(data, units, jnp.concatenate(parts[seen:]), truth[SPECTRA:])


def run_trials(task: Trials) -> Done:
    use_compilation_cache()
    data, units, inputs, truth = simulate(task.target, (task.exposure, task.exposure), task.seed)
    trials = np.r_[task.region[2]].tolist()
    training = Epochs(data, units, task.width, task.depths, trials, task.seed)
    for epoch in range(task.epochs):  # one by one, since a running kernel cannot be interrupted
        training.advance(epoch, epoch + 1)
    values = np.asarray(jax.vmap(jax.vmap(units.values))(training.outputs(inputs)), float)
    scores = {"loss": np.asarray(training.state.best_loss, float).T}
    for name in task.target.free:
        column = NAMES.index(name)
        scores[name] = np.apply_along_axis(delta68, 2, values[..., column], truth[:, column]).T
    return Done(None, write_region(task.store, task.region, {name: each[None] for name, each in scores.items()}))
