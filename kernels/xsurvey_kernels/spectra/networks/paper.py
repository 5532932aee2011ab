"""The network of Ichinohe et al. 2018, section 2.2, and its training, with Keras's defaults where they give none."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PyTree

from xsurvey_kernels.spectra.baseline import Gridded
from xsurvey_kernels.spectra.models.coordinates import to_coordinates
from xsurvey_kernels.spectra.models.parameters import KT, NAMES, NORM
from xsurvey_kernels.spectra.networks.mlp import VELOCITY_FLOOR, Estimate, Scaling

INPUT_SCALE = 1e-5
BATCH, HELD_OUT_SHARE = 50, 0.1
ADAM = optax.adam(1e-3)


def _logged(values: Float[Array, "... 5"]) -> Float[Array, "... 5"]:
    return values.at[..., NORM].set(jnp.log(values[..., NORM]))


class Units(NamedTuple):
    """The network's inputs are counts at one exposure, and its outputs are uniform in 0-1 over the prior."""

    area: Float[Array, ""]  # `Gridded.area` at that exposure, summed
    bounds: Float[Array, "2 5"]

    def inputs(self, spectra: Gridded) -> Float[Array, "batch cell"]:
        return spectra.counts * (INPUT_SCALE * self.area / jnp.maximum(spectra.area.sum(axis=1, keepdims=True), 1e-20))

    def targets(self, values: Float[Array, "batch 5"]) -> Float[Array, "batch 5"]:
        low, high = _logged(self.bounds)[:, None]
        return jnp.where(high > low, (_logged(values) - low) / (high - low), 0)

    def values(self, outputs: Float[Array, "batch 5"]) -> Float[Array, "batch 5"]:
        low, high = _logged(self.bounds)[:, None]
        logged = low + outputs * (high - low)
        return logged.at[:, NORM].set(jnp.exp(logged[:, NORM]))


class PaperMlp(nnx.Module):
    def __init__(self, cells: int, width: int, depth: int, *, rngs: nnx.Rngs) -> None:
        glorot = nnx.initializers.glorot_uniform()
        sizes = [cells] + [width] * (depth - 1)
        self.layers = nnx.List([nnx.Linear(size, width, kernel_init=glorot, rngs=rngs) for size in sizes])
        self.last = nnx.Linear(width, len(NAMES), kernel_init=glorot, rngs=rngs)
        self.area, self.bounds = Scaling(jnp.ones(())), Scaling(jnp.ones((2, len(NAMES))))

    def outputs(self, inputs: Float[Array, "batch cell"], depth: Int[Array, ""] | int) -> Float[Array, "batch 5"]:
        """Layers past `depth` are skipped, so that networks of different depths can train side by side."""
        hidden = nnx.relu(self.layers[0](inputs))
        for index in range(1, len(self.layers)):
            hidden = jnp.where(index < depth, nnx.relu(self.layers[index](hidden)), hidden)
        return self.last(hidden)

    def __call__(self, spectra: Gridded) -> Estimate:
        units = Units(self.area[...], self.bounds[...])
        values = units.values(self.outputs(units.inputs(spectra), len(self.layers)))
        coords = to_coordinates(values.at[:, KT].max(1e-3), VELOCITY_FLOOR)
        return Estimate(coords, jnp.full_like(coords, jnp.nan))


class TrainingSet(NamedTuple):
    inputs: Float[Array, "spectrum cell"]
    targets: Float[Array, "spectrum 5"]
    estimated: Bool[Array, "5"]


class Run(NamedTuple):
    weights: PyTree
    moments: PyTree
    best_weights: PyTree  # of the epoch with the least loss on the held-out spectra
    best_loss: Float[Array, ""]


class Epochs:
    """A `Training` of each depth in each trial, side by side. A trial has its own split and order of the data."""

    def __init__(self, data: TrainingSet, units: Units, width: int, depths: list[int], trials: list[int], seed: int):
        def blank(key: Array) -> PaperMlp:
            return PaperMlp(data.inputs.shape[1], width, max(depths), rngs=nnx.Rngs(key))

        def begin(key: Array, depth: Array) -> Run:
            weights = nnx.state(blank(jax.random.fold_in(key, depth)), nnx.Param)
            return Run(weights, ADAM.init(weights), weights, jnp.float32(jnp.inf))

        template = nnx.eval_shape(lambda: blank(jax.random.key(0)))
        template.area, template.bounds = Scaling(units.area), Scaling(units.bounds)
        self._graph, _, *self._scaling = nnx.split(template, nnx.Param, ...)
        self._data, self._depths = data, jnp.array(depths)
        self._keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(seed), jnp.array(trials))
        self.state = jax.jit(jax.vmap(jax.vmap(begin, (None, 0)), (0, None)))(self._keys, self._depths)
        self._advance = jax.jit(self._epochs, donate_argnums=0)

    def _outputs(self, weights: PyTree, depth: Array, inputs: Array) -> Array:
        return nnx.merge(self._graph, weights, *self._scaling).outputs(inputs, depth)

    def _loss(self, weights: PyTree, depth: Array, data: TrainingSet, rows: Array) -> Array:
        squares = (self._outputs(weights, depth, data.inputs[rows]) - data.targets[rows]) ** 2
        return jnp.mean(squares, where=data.estimated[None])

    def _epoch(self, run: Run, depth: Array, key: Array, data: TrainingSet, index: Array) -> Run:
        def step(last: tuple[PyTree, PyTree], rows: Array) -> tuple[tuple[PyTree, PyTree], None]:
            updates, moments = ADAM.update(jax.grad(self._loss)(last[0], depth, data, rows), last[1])
            return (optax.apply_updates(last[0], updates), moments), None

        splitting, ordering = jax.random.split(key)
        size = len(data.inputs)
        held_out, seen = jnp.split(jax.random.permutation(splitting, size), [round(HELD_OUT_SHARE * size)])
        batches = jax.random.permutation(jax.random.fold_in(ordering, index), seen).reshape(-1, BATCH)
        unroll = 1 if jax.default_backend() == "cpu" else 4  # a step takes a GPU less time than a turn of the loop
        (weights, moments), _ = lax.scan(step, (run.weights, run.moments), batches, unroll=unroll)
        loss = self._loss(weights, depth, data, held_out)
        best = jax.tree.map(lambda new, old: jnp.where(loss < run.best_loss, new, old), weights, run.best_weights)
        return Run(weights, moments, best, jnp.minimum(loss, run.best_loss))

    def _epochs(self, state: Run, data: TrainingSet, start: int, stop: int) -> Run:
        epoch = jax.vmap(jax.vmap(self._epoch, (0, 0, None, None, None)), (0, None, 0, None, None))
        return lax.fori_loop(start, stop, lambda index, runs: epoch(runs, self._depths, self._keys, data, index), state)

    def advance(self, start: int, stop: int) -> float:
        self.state = self._advance(self.state, self._data, start, stop)
        return float(self.state.best_loss.max())

    def outputs(self, inputs: Float[Array, "batch cell"]) -> Float[Array, "trial depth batch 5"]:
        each = jax.vmap(jax.vmap(self._outputs, (0, 0, None)), (0, None, None))
        return jax.jit(each)(self.state.best_weights, self._depths, inputs)

    def network(self) -> PaperMlp:
        """Of the first trial, at the last depth."""
        weights = jax.tree.map(lambda array: array[0, -1], self.state.best_weights)
        return nnx.merge(self._graph, weights, *self._scaling)
