"""A trust-region Newton method, for many starting points in one compiled loop.

It knows of an objective only its quadratic model, its trust radii and its kinks.
"""

from enum import IntEnum
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from xsurvey_kernels.programs import Program
from xsurvey_kernels.spectra.inference.trust_region import hessian_or_fisher, trust_region_step
from xsurvey_kernels.spectra.likelihood.dataset import Dataset
from xsurvey_kernels.spectra.likelihood.objective import Objective, QuadraticModel

MAX_EVALUATIONS = 60  # for each coordinate with kinks, if there are several
RELATIVE_NOISE, ABSOLUTE_NOISE = 2e-7, 1e-3  # of cstat in float32; a smaller rise does not reject a step
# A step's gain ratio is the fall in cstat over that which the quadratic model predicted.
GOOD_RATIO, POOR_RATIO = 0.7, 0.25
GROWTH, SHRINKAGE_IF_ACCEPTED, SHRINKAGE_IF_REJECTED, MIN_RADIUS = 2.0, 0.5, 0.25, 1e-9
DESCENT_RADIUS = 0.15  # of the trust box: enough to reach a valley's floor from its wall
MIN_FLOOR_RATIO, MIN_FLOOR_GAIN = 0.1, 0.05
KINK_RETRIES = 8  # times the square of the number of coordinates with kinks
PAST_KINK = 2e-6  # the least that float32 resolves

Scalar = Float[Array, ""]
Bounds = Float[Array, "2 n"]


class Stop(IntEnum):
    """Why a minimisation ended."""

    RUNNING = 0
    CONVERGED = 1
    OUT_OF_EVALUATIONS = 2
    NOT_FINITE = 3  # cstat is NaN or infinite at the start


class Minima(NamedTuple):
    """One row a fit, as the host gets them."""

    coords: Float[np.ndarray, "fit n"]
    cstat: Float[np.ndarray, " fit"]
    curvature: Float[np.ndarray, "fit n n"]  # the inverse of the covariance
    goodness: Float[np.ndarray, " fit"]
    stop: Int[np.ndarray, " fit"]
    free: Bool[np.ndarray, "fit n"]

    @property
    def converged(self) -> Bool[np.ndarray, " fit"]:
        return self.stop == Stop.CONVERGED


class _State(NamedTuple):
    best: QuadraticModel
    trial: Float[Array, " n"]
    gain: Scalar  # the fall in cstat predicted at the trial
    height: Scalar  # the part of that which the descent to a valley's floor would bring
    radius: Scalar  # as a share of the objective's trust radii
    kink_retries: Int[Array, ""]
    evaluations: Int[Array, ""]
    stop: Int[Array, ""]


class _Iteration(NamedTuple):
    """One fit, once its trial point has been evaluated."""

    objective: Objective
    solves_norm: bool
    bounds: Bounds
    state: _State
    new: QuadraticModel

    def advanced(self, tolerance: Scalar) -> _State:
        """Accepts or rejects the trial, resizes the trust region, and proposes the next trial."""
        state, kinks = self.state, self.objective.kinks()
        accepted, ratio, height = self._judged()
        best = jax.tree.map(partial(jnp.where, accepted), self.new, state.best)
        may_retry = ~accepted & (state.kink_retries < KINK_RETRIES * len(kinks) ** 2)
        fence, is_retry = self._fenced_at_kinks(best, may_retry)
        radius = jnp.where((state.evaluations == 0) | is_retry, state.radius, self._resized(accepted, ratio))
        step, gain = trust_region_step(best, fence, radius * self._trust_radii(best))
        trial = jnp.clip(best.coords + step, *self.bounds)
        # Rounding must not leave a coordinate a hair's breadth from its bound.
        trial = jnp.where(step <= (self.bounds[0] - best.coords) * (1 - 1e-6), self.bounds[0], trial)

        is_smooth = jnp.array(
            [_interval(nodes, trial[n]) == _interval(nodes, best.coords[n]) for n, nodes in kinks.items()], bool
        )
        tolerance *= jnp.where(is_smooth.all(), self.objective.tolerance_factor(best), 1)
        reasons = {
            Stop.NOT_FINITE: ~jnp.isfinite(best.cstat),
            Stop.CONVERGED: (jnp.abs(gain) < tolerance) & ~(is_retry & (state.kink_retries == 0)),
            Stop.OUT_OF_EVALUATIONS: state.evaluations + 1 >= MAX_EVALUATIONS * max(len(kinks), 1),
        }
        stop = jnp.select(list(reasons.values()), list(map(int, reasons)), int(Stop.RUNNING))
        height = jnp.where(accepted, height, state.height)
        return _State(best, trial, gain, height, radius, state.kink_retries + is_retry, state.evaluations + 1, stop)

    def _trust_radii(self, point: QuadraticModel) -> Float[Array, " n"]:
        return self.objective.trust_radii(point, self.solves_norm)

    def _judged(self) -> tuple[Array, Scalar, Scalar]:
        """Whether the trial is accepted, its gain ratio, and its height above its valley's floor."""
        state, new = self.state, self.new
        fall = state.best.cstat - new.cstat
        accepted = (state.evaluations == 0) | (fall > -RELATIVE_NOISE * new.cstat - ABSOLUTE_NOISE)
        if self.objective.parameter_map.has_one_norm:
            return accepted, fall / state.gain, jnp.zeros(())
        # Components trade off along curved valleys. A long step ends up the wall, so judge it by the floor beneath.
        _, height = trust_region_step(new, self.bounds, DESCENT_RADIUS * state.radius * self._trust_radii(new))
        descent, predicted = fall + height - state.height, state.gain - state.height
        is_along_floor = (descent > MIN_FLOOR_RATIO * predicted) & (predicted > MIN_FLOOR_GAIN)
        return accepted | is_along_floor, jnp.where(is_along_floor, descent / predicted, fall / state.gain), height

    def _fenced_at_kinks(self, best: QuadraticModel, may_retry: Array) -> tuple[Bounds, Array]:
        """After a failed step across a kink, the next goes only just past it. Its bounds, and whether that is so."""
        fence, is_retry = self.bounds, jnp.zeros((), bool)
        for index, nodes in self.objective.kinks().items():
            interval = _interval(nodes, best.coords[index])
            has_crossed = may_retry & (_interval(nodes, self.new.coords[index]) != interval)
            ends = jnp.stack([nodes[interval] - PAST_KINK, nodes[interval + 1] + PAST_KINK]).clip(*fence[:, index])
            fence, is_retry = (
                fence.at[:, index].set(jnp.where(has_crossed, ends, fence[:, index])),
                is_retry | has_crossed,
            )
        return fence, is_retry

    def _resized(self, accepted: Array, ratio: Scalar) -> Scalar:
        """The trust radius grows after a well-predicted step, and shrinks below the length of a poor one."""
        radius, last = self.state.radius, self.state.best
        length = jnp.max(jnp.abs(self.new.coords - last.coords) / self._trust_radii(last))
        shrunk = length * jnp.where(accepted, SHRINKAGE_IF_ACCEPTED, SHRINKAGE_IF_REJECTED)
        kept = jnp.where(ratio > GOOD_RATIO, jnp.minimum(GROWTH * radius, 1), radius)
        return jnp.maximum(jnp.where(ratio > POOR_RATIO, kept, shrunk), MIN_RADIUS)


def _interval(nodes: Float[Array, " node"], coordinate: Scalar) -> Int[Array, ""]:
    return jnp.searchsorted(nodes[1:-1], coordinate, "right", method="compare_all")


@Program
def minimise(
    objective: Objective,
    data: Dataset,
    rows: Int[Array, " fit"],
    starts: Float[Array, "fit n"],
    bounds: Float[Array, "fit 2 n"],
    tolerance: Scalar,
    lanes: int,
) -> Minima:
    """Fit spectrum `rows[i]` from `starts[i]` until cstat has less than `tolerance` left to fall.

    Rows of -1 are padding, and a coordinate with equal bounds stays. Each pass advances the first `lanes` unfinished
    fits, so that a slow one does not hold up a whole batch. The last step is taken unchecked.
    """
    size, width = starts.shape

    def unfinished(state: _State) -> Array:
        return (rows >= 0) & (state.stop == int(Stop.RUNNING))

    def advance_one(limits: Bounds, state: _State, new: QuadraticModel) -> _State:
        new = hessian_or_fisher(new, limits)
        return _Iteration(objective, objective.solves_norm(data), limits, state, new).advanced(tolerance)

    def advance(state: _State) -> _State:
        (picked,) = jnp.nonzero(unfinished(state), size=lanes, fill_value=size)
        lane, limits = jax.tree.map(lambda array: array[picked], (state, bounds))
        new = objective.quadratic(jax.tree.map(lambda array: array[rows[picked]], data), lane.trial, limits)
        lane = jax.vmap(advance_one)(limits, lane, new)
        return jax.tree.map(lambda array, part: array.at[picked].set(part, mode="drop"), state, lane)

    zeros, none, flat = jnp.zeros(size), jnp.zeros(size, int), jnp.zeros((size, width, width))
    best = QuadraticModel(starts, zeros, jnp.zeros_like(starts), flat, flat, zeros)
    state = _State(best, starts, zeros, zeros, zeros + 1, none, none, none)
    state = lax.while_loop(lambda state: unfinished(state).any(), advance, state)
    converged, best = state.stop == int(Stop.CONVERGED), state.best
    coords, cstat = (
        jnp.where(converged[:, None], state.trial, best.coords),
        best.cstat - jnp.where(converged, state.gain, 0),
    )
    return Minima._make((coords, cstat, best.hessian, best.goodness, state.stop, bounds[:, 0] < bounds[:, 1]))
