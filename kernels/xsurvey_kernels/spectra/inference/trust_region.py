"""The minimum of one fit's quadratic model inside a box (Nocedal & Wright, Numerical Optimization, ch. 4 and 16)."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from xsurvey_kernels.spectra.likelihood.objective import QuadraticModel

MIN_CURVATURE_RATIO = 0.15  # observed over expected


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


def _submatrix(chosen: Bool[Array, " n"], matrix: Float[Array, "n n"]) -> Float[Array, "n n"]:
    return jnp.where(chosen[:, None] & chosen[None], matrix, jnp.eye(len(matrix)))


def hessian_or_fisher(new: QuadraticModel, bounds: Float[Array, "2 n"]) -> QuadraticModel:
    """Takes the expected curvature where the observed is too flat to trust: far from a minimum, or at few counts."""
    scale = lax.rsqrt(jnp.diag(new.fisher) + 1e-6)
    margin = (new.hessian - MIN_CURVATURE_RATIO * new.fisher) * jnp.outer(scale, scale)
    _, least = _eliminate(_submatrix(bounds[0] < bounds[1], margin))
    return new._replace(hessian=jnp.where(least > 1e-6, new.hessian, new.fisher))


def bounded_newton_step(best: QuadraticModel, low: Float[Array, " n"], high: Float[Array, " n"]) -> Float[Array, " n"]:
    """The minimum of the quadratic model between two limits on the step, by active sets."""
    scale = jnp.sqrt(jnp.abs(jnp.diag(best.hessian)) + 1e-6)
    matrix = jnp.where(jnp.eye(len(scale), dtype=bool), 1 + 1e-6, best.hessian / jnp.outer(scale, scale))
    score, low, high = best.score / scale, low * scale, high * scale

    def improve(state: tuple[Array, ...]) -> tuple[Array, ...]:
        step, pinned, rounds, _ = state
        slope = score - jnp.sum(matrix * step[None], axis=1)
        free = ~(pinned | ((step <= low) & (slope <= 0)) | ((step >= high) & (slope >= 0)))
        move = _eliminate(jnp.column_stack([_submatrix(free, matrix), jnp.where(free, slope, 0)]))[0][:, -1]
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


def trust_region_step(
    best: QuadraticModel, bounds: Float[Array, "2 n"], radii: Float[Array, " n"]
) -> tuple[Array, Array]:
    """The best step within both the bounds and the trust radii, and the fall in cstat that it should bring."""
    step = bounded_newton_step(
        best, jnp.maximum(bounds[0] - best.coords, -radii), jnp.minimum(bounds[1] - best.coords, radii)
    )
    return step, jnp.sum(step * (2 * best.score - jnp.sum(best.hessian * step[None], axis=1)))
