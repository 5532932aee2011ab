"""Newton steps inside a trust box, for many starting points in one compiled loop."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from xsurvey_kernels.programs import Program
from xsurvey_kernels.spectra.likelihood.objective import ExactModel, Likelihood, Model, Spectra
from xsurvey_kernels.spectra.models.parameters import (
    ABUNDANCE,
    AMPLITUDES,
    NAMES,
    NORM,
    Layout,
    kind_of,
    line_width,
)
from xsurvey_kernels.spectra.models.plasma import temperature_interval

MAX_EVALUATIONS = 60  # for each plasma
LEAST_CURVATURE = 0.15  # seen over expected
SHORT_STEP = 0.15  # of the trust box
PAST_NODE = 2e-6  # in ln kT: the least that float32 resolves


class Fits(NamedTuple):
    """One row a fit. The search sorts these on the host, so they are JAX or NumPy arrays."""

    at: Any
    cstat: Any
    curvature: Any  # the inverse of the covariance
    goodness: Any
    converged: Any
    evaluations: Any
    free: Any


class _State(NamedTuple):
    best: Likelihood
    trial: Float[Array, " n"]
    gain: Float[Array, ""]  # the fall in cstat expected at the trial
    slack: Float[Array, ""]  # the part of that which a very short step would bring
    radius: Float[Array, ""]
    kinks: Int[Array, ""]
    converged: Bool[Array, ""]
    evaluations: Int[Array, ""]


def _reach(layout: Layout, best: Likelihood, norm_is_solved: bool) -> Float[Array, " n"]:
    """How far each coordinate can move before the model is far from linear in it."""
    fixed: dict[str, Any] = {
        "kT": 0.7,
        "redshift": 3 * line_width(best.at),
        "velocity": 1.5,
        "norm": 1.5,
        "photon_index": 0.7,
    }

    def reach(index: int, kind: str) -> Array | float:
        if kind in (*AMPLITUDES, "nh", "nucleus_nh"):  # whose scale only the data tell
            return best.at[index] + 0.5 * jnp.sqrt((best.fisher[NORM, NORM] + 1) / (best.fisher[index, index] + 1e-6))
        return jnp.inf if kind == "norm" and norm_is_solved else fixed.get(kind, 0.5 + best.at[index])

    return jnp.array([reach(index, kind_of(name)) for index, name in enumerate(layout.names)])


def _eliminate(rows: Float[Array, "n column"]) -> tuple[Float[Array, "n column"], Float[Array, ""]]:
    """Gauss-Jordan elimination, which fuses across the batch where LAPACK would loop; and the least pivot."""

    def eliminate(pivot: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        rows, least = state
        row = rows[pivot] / jnp.maximum(rows[pivot, pivot], 1e-7)
        others = rows - rows[:, pivot, None] * row[None]
        return jnp.where(jnp.arange(len(rows))[:, None] == pivot, row[None], others), jnp.minimum(
            least, rows[pivot, pivot]
        )

    return lax.fori_loop(0, len(rows), eliminate, (rows, jnp.ones(())))


def _among(chosen: Bool[Array, " n"], matrix: Float[Array, "n n"]) -> Float[Array, "n n"]:
    return jnp.where(chosen[:, None] & chosen[None], matrix, jnp.eye(len(matrix)))


def _safe(new: Likelihood, bounds: Float[Array, "2 n"]) -> Likelihood:
    """Where the curvature seen is too flat to trust, far from a minimum or at few counts, the expected one."""
    scale = lax.rsqrt(jnp.diag(new.fisher) + 1e-6)
    margin = (new.hessian - LEAST_CURVATURE * new.fisher) * jnp.outer(scale, scale)
    _, least = _eliminate(_among(bounds[0] < bounds[1], margin))
    return new._replace(hessian=jnp.where(least > 1e-6, new.hessian, new.fisher))


def _step(best: Likelihood, low: Float[Array, " n"], high: Float[Array, " n"]) -> Float[Array, " n"]:
    """The minimum of the quadratic model between two limits on the step, by active sets."""
    scale = jnp.sqrt(jnp.abs(jnp.diag(best.hessian)) + 1e-6)
    matrix = jnp.where(jnp.eye(len(scale), dtype=bool), 1 + 1e-6, best.hessian / jnp.outer(scale, scale))
    score, low, high = best.score / scale, low * scale, high * scale

    def improve(state: tuple[Array, ...]) -> tuple[Array, ...]:
        step, pinned, rounds, _ = state
        slope = score - jnp.sum(matrix * step[None], axis=1)
        free = ~(pinned | ((step <= low) & (slope <= 0)) | ((step >= high) & (slope >= 0)))
        move = _eliminate(jnp.column_stack([_among(free, matrix), jnp.where(free, slope, 0)]))[0][:, -1]
        limit = jnp.where(move > 0, high, low)
        share = jnp.where(move != 0, (limit - step) / move, jnp.inf)
        # Stop at the first wall in the way. If it already touches, pin that coordinate and try again.
        length = jnp.minimum(jnp.min(share), 1)
        step = jnp.where(share <= length, limit, step + length * move)
        slope -= length * jnp.sum(matrix * move[None], axis=1)
        inward = ((step <= low) & (slope > 1e-3) | (step >= high) & (slope < -1e-3)) & (low < high)
        return step, (pinned | (share <= 0)) & (length < 1), rounds + 1, (length < 1) | inward.any()

    start = (jnp.zeros_like(scale), jnp.zeros(len(scale), bool), jnp.zeros((), int), jnp.ones((), bool))
    return lax.while_loop(lambda state: state[3] & (state[2] < 3 * len(scale)), improve, start)[0] / scale  # type: ignore[arg-type]


def _within(best: Likelihood, bounds: Float[Array, "2 n"], reach: Float[Array, " n"]) -> tuple[Array, Array]:
    """The best step, and the fall in cstat that it should bring."""
    step = _step(best, jnp.maximum(bounds[0] - best.at, -reach), jnp.minimum(bounds[1] - best.at, reach))
    return step, jnp.sum(step * (2 * best.score - jnp.sum(best.hessian * step[None], axis=1)))


def _advance(
    model: Model | ExactModel, norm_is_solved: bool, tolerance: Array, bounds: Array, state: _State, new: Likelihood
) -> _State:
    layout, table, first = model.extras.layout, model.table, state.evaluations == 0
    new, fall = _safe(new, bounds), state.best.cstat - new.cstat
    accepted, quality, slack = first | (fall > -2e-7 * new.cstat - 1e-3), fall / state.gain, jnp.zeros(())
    if not layout.has_one_norm:
        # Components trade off along curved valleys. A long step ends up the wall, so judge it by the floor beneath.
        _, slack = _within(new, bounds, SHORT_STEP * state.radius * _reach(layout, new, norm_is_solved))
        descent, expected = fall + slack - state.slack, state.gain - state.slack
        along_floor = (descent > 0.1 * expected) & (expected > 0.05)
        accepted, quality = accepted | along_floor, jnp.where(along_floor, descent / expected, quality)
    best = jax.tree.map(partial(jnp.where, accepted), new, state.best)

    # The slope in kT jumps at table nodes. After a failed step across one, go only just past it.
    kt = layout.of_kind("kT")
    interval = temperature_interval(table, best.at[kt])
    crossed = temperature_interval(table, new.at[kt]) != interval
    kinked = ~accepted & crossed.any() & (state.kinks < 8 * len(kt) ** 2)
    nodes = jnp.log(table.temperatures)[jnp.stack([interval, interval + 1])] + jnp.array([[-1], [1.0]]) * PAST_NODE
    nodes = jnp.clip(nodes, bounds[:1, kt], bounds[1:, kt])
    fence = bounds.at[:, kt].set(jnp.where(kinked & crossed[None], nodes, bounds[:, kt]))

    taken = jnp.max(jnp.abs(new.at - state.best.at) / _reach(layout, state.best, norm_is_solved))
    quality = jnp.where(first | kinked, 0.5, quality)
    radius = jnp.where(quality > 0.7, jnp.minimum(2 * state.radius, 1), state.radius)
    radius = jnp.where(quality > 0.25, radius, taken * jnp.where(accepted, 0.5, 0.25))

    radius = jnp.maximum(radius, 1e-9)
    step, gain = _within(best, fence, radius * _reach(layout, best, norm_is_solved))
    trial = jnp.clip(best.at + step, *bounds)
    # Rounding must not leave a coordinate a hair's breadth from its bound.
    trial = jnp.where(step <= (bounds[0] - best.at) * (1 - 1e-6), bounds[0], trial)

    # The last step is taken unchecked. Strong lines make cstat so quadratic that it may be a long one.
    strength = best.at[ABUNDANCE] ** 2 * best.fisher[ABUNDANCE, ABUNDANCE]
    smooth = jnp.all(temperature_interval(table, trial[kt]) == interval) & (layout.names == NAMES)
    allowed = tolerance * jnp.where(smooth, jnp.clip(strength / 10, 1, 400), 1)
    converged = (jnp.abs(gain) < allowed) & ~(kinked & (state.kinks == 0))
    return _State(
        best,
        trial,
        gain,
        jnp.where(accepted, slack, state.slack),
        radius,
        state.kinks + kinked,
        converged,
        state.evaluations + 1,
    )


@Program
def minimise(
    model: Model | ExactModel,
    data: Spectra,
    rows: Int[Array, " fit"],
    starts: Float[Array, "fit n"],
    held: Bool[Array, "fit n"],
    bounds: Float[Array, "2 n"],
    tolerance: Float[Array, ""],
    lanes: int,
) -> Fits:
    """Fit spectrum `rows[i]` from `starts[i]` until cstat has less than `tolerance` left to fall.

    Rows of -1 are padding. Each pass advances the first `lanes` unfinished fits, so that a slow
    one does not hold up a whole batch. A coordinate stays if it is `held`, or if its two bounds are equal;
    only the norm of a component that is left out may lie beyond them.
    """
    (size, width), layout = starts.shape, model.extras.layout
    starts = jnp.where(held & (starts == layout.absent[None]), starts, jnp.clip(starts, bounds[:1], bounds[1:]))
    bounds = jnp.where(held[:, None], starts[:, None], bounds[None])
    zeros, none, flat = jnp.zeros(size), jnp.zeros(size, int), jnp.zeros((size, width, width))
    best = Likelihood(starts, zeros, jnp.zeros_like(starts), flat, flat, zeros)
    advance_one = partial(_advance, model, layout.has_one_norm and data.background is None, tolerance)

    def unfinished(state: _State) -> Array:
        return (rows >= 0) & ~state.converged & (state.evaluations < MAX_EVALUATIONS * len(layout.plasmas))

    def advance(state: _State) -> _State:
        (picked,) = jnp.nonzero(unfinished(state), size=lanes, fill_value=size)
        lane, limits = jax.tree.map(lambda array: array[picked], (state, bounds))
        new = model.likelihood(jax.tree.map(lambda array: array[rows[picked]], data), lane.trial, limits)
        lane = jax.vmap(advance_one)(limits, lane, new)
        return jax.tree.map(lambda array, part: array.at[picked].set(part, mode="drop"), state, lane)

    state = _State(best, starts, zeros, zeros, zeros + 1, none, none > 0, none)
    state = lax.while_loop(lambda state: unfinished(state).any(), advance, state)
    return Fits(
        at=jnp.where(state.converged[:, None], state.trial, state.best.at),
        cstat=state.best.cstat - jnp.where(state.converged, state.gain, 0),
        curvature=state.best.hessian,
        goodness=state.best.goodness,
        converged=state.converged,
        evaluations=state.evaluations,
        free=bounds[:, 0] < bounds[:, 1],
    )
