"""The window classifier of Wilkins et al. (2022): two convolutions, max-pooling, dropout and two dense layers."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from xsurvey_kernels.frames.windows import CHANNELS, SIDE

XRAY, COSMIC, BOTH = range(3)
# "Both" is learnt in two halves, by what made the event on which the window is centred.
BOTH_ROUND_XRAY, BOTH_ROUND_COSMIC = 2, 3
FILTERS, HIDDEN, DROPOUT = (12, 32), 48, 0.05


def max_pool(images: Float[Array, "window y x channel"]) -> Float[Array, "window half_y half_x channel"]:
    count, height, width, channels = images.shape
    return images.reshape(count, height // 2, 2, width // 2, 2, channels).max(axis=(2, 4))


class WindowClassifier(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.first = nnx.Conv(CHANNELS, FILTERS[0], (4, 4), strides=2, use_bias=False, rngs=rngs)
        self.second = nnx.Conv(FILTERS[0], FILTERS[1], (3, 3), rngs=rngs)
        self.place = nnx.Linear(3, FILTERS[1], use_bias=False, rngs=rngs)
        self.hidden = nnx.Linear(FILTERS[1] + 1, HIDDEN, rngs=rngs)
        self.dropout = nnx.Dropout(DROPOUT)
        self.last = nnx.Linear(HIDDEN, 4, rngs=rngs)

    def __call__(
        self, images: Float[Array, "window 64 64 6"], binning: Float[Array, " window"], key: Array | None = None
    ) -> Float[Array, "window 4"]:
        """Logits. Dropout acts only if there is a random `key`."""
        local = max_pool(jax.nn.relu(self.first(4 * images)))
        # Told how far each feature is from the centre, the dense layers need not learn every position apart.
        offset = jnp.arange(-SIDE / 2 + 1.5, SIDE / 2, 4)
        radius = jnp.hypot(offset[:, None], offset[None])[None] * binning[:, None, None]
        place = self.place(jnp.stack([jnp.log(radius) - 3, radius / 40 - 1, jnp.exp(-radius / 12)], axis=-1))
        lit = local.max(axis=-1, keepdims=True) > 0
        pooled = jnp.where(lit, jax.nn.relu(self.second(local) + place), 0).max(axis=(1, 2))
        hidden = jax.nn.silu(self.hidden(jnp.concatenate([pooled, jnp.log2(binning)[:, None] - 1], axis=1)))
        return self.last(self.dropout(hidden, deterministic=key is None, rngs=key))
