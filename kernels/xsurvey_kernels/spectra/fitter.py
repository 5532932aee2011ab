"""Newton steps inside a trust box, for many starting points in one compiled loop."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from xsurvey_kernels.spectra.likelihood import ExactModel, Likelihood, Model, Spectra
from xsurvey_kernels.spectra.parameters import ABUNDANCE, KT, LIGHT_KM_S, NORM, VELOCITY
from xsurvey_kernels.spectra.plasma import PlasmaTable, temperature_interval

MAX_EVALUATIONS = 60
LEAST_CURVATURE = 0.15  # seen over expected
PAST_NODE = 2e-6  # in ln kT: the least that float32 resolves


class Fits(NamedTuple):
    """One row a fit. The search sorts these on the host, so they are JAX or NumPy arrays."""

    at: Any
    cstat: Any
    curvature: Any  # the inverse of the covariance
    goodness: Any
    converged: Any
    evaluations: Any


class _State(NamedTuple):
    best: Likelihood
    trial: Float[Array, "5"]
    gain: Float[Array, ""]  # the fall in cstat expected at the trial
    radius: Float[Array, ""]
    kinks: Int[Array, ""]
    converged: Bool[Array, ""]
    evaluations: Int[Array, ""]


def _reach(at: Float[Array, "5"]) -> Float[Array, "5"]:
    """How far each coordinate can move before the model is far from linear in it."""
    line_width = jnp.exp(at[VELOCITY] / 2) / LIGHT_KM_S
    return jnp.array([0.7, 0.5 + at[ABUNDANCE], 3 * line_width, 1.5, 50.0])


def _eliminate(rows: Float[Array, "5 column"]) -> tuple[Float[Array, "5 column"], Float[Array, ""]]:
    """Gauss-Jordan elimination, which fuses across the batch where LAPACK would loop; and the least pivot."""

    def eliminate(pivot: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        rows, least = state
        row = rows[pivot] / jnp.maximum(rows[pivot, pivot], 1e-7)
        others = rows - rows[:, pivot, None] * row[None]
        return jnp.where(jnp.arange(5)[:, None] == pivot, row[None], others), jnp.minimum(least, rows[pivot, pivot])

    return lax.fori_loop(0, 5, eliminate, (rows, jnp.ones(())))


def _among(chosen: Bool[Array, "5"], matrix: Float[Array, "5 5"]) -> Float[Array, "5 5"]:
    return jnp.where(chosen[:, None] & chosen[None], matrix, jnp.eye(5))


def _safe(new: Likelihood, bounds: Float[Array, "2 5"]) -> Likelihood:
    """Where the curvature seen is too flat to trust, far from a minimum or at few counts, the expected one."""
    scale = lax.rsqrt(jnp.diag(new.fisher) + 1e-6)
    margin = (new.hessian - LEAST_CURVATURE * new.fisher) * jnp.outer(scale, scale)
    _, least = _eliminate(_among(bounds[0] < bounds[1], margin))
    return new._replace(hessian=jnp.where(least > 1e-6, new.hessian, new.fisher))


def _step(best: Likelihood, low: Float[Array, "5"], high: Float[Array, "5"]) -> Float[Array, "5"]:
    """The minimum of the quadratic model between two limits on the step, by active sets."""
    scale = jnp.sqrt(jnp.abs(jnp.diag(best.hessian)) + 1e-6)
    matrix = jnp.where(jnp.eye(5, dtype=bool), 1 + 1e-6, best.hessian / jnp.outer(scale, scale))
    score, low, high = best.score / scale, low * scale, high * scale

    def improve(_: Array, step: Array) -> Array:
        slope = score - jnp.sum(matrix * step[None], axis=1)
        free = ~(((step <= low) & (slope <= 0)) | ((step >= high) & (slope >= 0)))
        move = _eliminate(jnp.column_stack([_among(free, matrix), jnp.where(free, slope, 0)]))[0][:, 5]
        limit = jnp.where(move > 0, high, low)
        share = jnp.where(move != 0, (limit - step) / move, jnp.inf)
        # Stop at the first wall in the way, but slide along one that already touches.
        length = jnp.minimum(jnp.min(jnp.where(share > 0, share, jnp.inf)), 1)
        return jnp.where(share <= length, limit, step + length * move)

    return lax.fori_loop(0, 4, improve, jnp.zeros(5)) / scale


def _advance(table: PlasmaTable, bounds: Array, tolerance: Array, state: _State, new: Likelihood) -> _State:
    first = state.evaluations == 0
    fall = state.best.cstat - new.cstat
    accepted = first | (fall > -2e-7 * new.cstat - 1e-3)
    best = jax.tree.map(partial(jnp.where, accepted), _safe(new, bounds), state.best)

    # The slope in kT jumps at table nodes. After a failed step across one, go only just past it.
    interval = temperature_interval(table, best.at[KT])
    kinked = ~accepted & (temperature_interval(table, new.at[KT]) != interval) & (state.kinks < 8)
    nodes = jnp.log(lax.dynamic_slice(table.temperatures, (interval,), (2,))) + jnp.array([-1, 1.0]) * PAST_NODE
    fence = bounds.at[:, KT].set(jnp.where(kinked, jnp.clip(nodes, *bounds[:, KT]), bounds[:, KT]))

    taken = jnp.max(jnp.abs(new.at - state.best.at).at[NORM].set(0) / _reach(state.best.at))
    quality = jnp.where(first | kinked, 0.5, fall / state.gain)
    radius = jnp.where(quality > 0.7, jnp.minimum(2 * state.radius, 1), state.radius)
    radius = jnp.where(quality > 0.25, radius, taken * jnp.where(accepted, 0.5, 0.25))

    reach = radius * _reach(best.at)
    step = _step(best, jnp.maximum(fence[0] - best.at, -reach), jnp.minimum(fence[1] - best.at, reach))
    gain = jnp.sum(step * (2 * best.score - jnp.sum(best.hessian * step[None], axis=1)))
    trial = jnp.clip(best.at + step, *bounds)

    # The last step is taken unchecked. Strong lines make cstat so quadratic that it may be a long one.
    strength = best.at[ABUNDANCE] ** 2 * best.fisher[ABUNDANCE, ABUNDANCE]
    smooth = temperature_interval(table, trial[KT]) == interval
    allowed = tolerance * jnp.where(smooth, jnp.clip(strength / 10, 1, 400), 1)
    converged = (gain < allowed) & ~(kinked & (state.kinks == 0))
    return _State(best, trial, gain, radius, state.kinks + kinked, converged, state.evaluations + 1)


@partial(jax.jit, static_argnames="lanes")
def minimise(
    model: Model | ExactModel,
    data: Spectra,
    rows: Int[Array, " fit"],
    starts: Float[Array, "fit 5"],
    bounds: Float[Array, "2 5"],
    tolerance: Float[Array, ""],
    lanes: int,
) -> Fits:
    """Fit spectrum `rows[i]` from `starts[i]` until cstat has less than `tolerance` left to fall.

    Rows of -1 are padding. Each pass advances the first `lanes` unfinished fits, so that a slow
    one does not hold up a whole batch. A coordinate whose two bounds are equal is frozen.
    """
    size = len(rows)
    zeros, none = jnp.zeros(size), jnp.zeros(size, int)
    starts = jnp.clip(starts, bounds[:1], bounds[1:])
    best = Likelihood(starts, zeros, jnp.zeros((size, 5)), jnp.zeros((size, 5, 5)), jnp.zeros((size, 5, 5)), zeros)

    def unfinished(state: _State) -> Array:
        return (rows >= 0) & ~state.converged & (state.evaluations < MAX_EVALUATIONS)

    def advance(state: _State) -> _State:
        (picked,) = jnp.nonzero(unfinished(state), size=lanes, fill_value=size)
        lane = jax.tree.map(lambda array: array[picked], state)
        new = model.likelihood(jax.tree.map(lambda array: array[rows[picked]], data), lane.trial, bounds)
        lane = jax.vmap(partial(_advance, model.table, bounds, tolerance))(lane, new)
        return jax.tree.map(lambda array, part: array.at[picked].set(part, mode="drop"), state, lane)

    state = _State(best, starts, zeros, zeros + 1, none, none > 0, none)
    state = lax.while_loop(lambda state: unfinished(state).any(), advance, state)
    return Fits(
        at=jnp.where(state.converged[:, None], state.trial, state.best.at),
        cstat=state.best.cstat - jnp.where(state.converged, state.gain, 0),
        curvature=state.best.hessian,
        goodness=state.best.goodness,
        converged=state.converged,
        evaluations=state.evaluations,
    )
