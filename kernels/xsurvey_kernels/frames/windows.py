"""Windows of a frame as six-channel images, and non-maximum suppression among them."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

SIDE = 64
BINNINGS = (1, 2, 4)  # the hierarchy: windows of 64, 128 and 256 pixels, each binned to 64
# Three channels for what an X-ray can leave in a pixel, and three for slow electrons, fast particles and ions.
CHANNEL_EDGES_KEV = np.array([1.0, 4.0, 15.0, 60.0, 200.0], np.float32)
CHANNELS = len(CHANNEL_EDGES_KEV) + 1
MOST_OVERLAP = 0.5


def overlap(dx: Array, dy: Array) -> Array:
    """Intersection over union of two windows this far apart."""
    shared = jnp.maximum(SIDE - jnp.abs(dx), 0) * jnp.maximum(SIDE - jnp.abs(dy), 0)
    return shared / (2 * SIDE**2 - shared)


@jax.jit
def suppress(
    x: Float[Array, " window"], y: Float[Array, " window"], group: Int[Array, " window"], real: Bool[Array, " window"]
) -> Int[Array, " window"]:
    """For each window, the survivor that stands for it: itself, or the better one that suppressed it.

    Windows come in falling order of confidence within a group, and compete only within their group.
    """

    def visit(index: Array, survivor: Array) -> Array:
        rivals = (group == group[index]) & (overlap(x - x[index], y - y[index]) > MOST_OVERLAP)
        return jnp.where(rivals & (survivor < 0) & (survivor[index] < 0), index, survivor)

    return jax.lax.fori_loop(0, real.sum(), visit, jnp.full(len(x), -1))
