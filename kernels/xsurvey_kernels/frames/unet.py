"""The pixel classifier of Wilkins et al. (2022): a U-Net with 16, 32, 64 and 128 filters."""

import itertools

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from xsurvey_kernels.frames.cnn import max_pool
from xsurvey_kernels.frames.windows import CHANNELS

EMPTY_PIXEL, XRAY_PIXEL, COSMIC_PIXEL = range(3)
FILTERS = (16, 32, 64, 128)


class UNet(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        def convolution(inputs: int, outputs: int, side: int = 3) -> nnx.Conv:
            return nnx.Conv(inputs, outputs, (side, side), kernel_init=nnx.initializers.he_normal(), rngs=rngs)

        self.encoder = nnx.List([convolution(*pair) for pair in itertools.pairwise((CHANNELS, *FILTERS))])
        coarser = (*FILTERS[1:], FILTERS[-1])
        self.narrow = nnx.List([convolution(*pair, side=1) for pair in zip(coarser, FILTERS, strict=True)])
        self.decoder = nnx.List([convolution(2 * filters, filters) for filters in FILTERS])
        self.last = convolution(FILTERS[0], 3, side=1)

    def __call__(self, images: Float[Array, "window 64 64 6"]) -> Float[Array, "window 64 64 3"]:
        """Logits of empty, X-ray and cosmic ray."""
        skips = []
        for layer in self.encoder:
            skips.append(jax.nn.relu(layer(images)))
            images = max_pool(skips[-1])
        for level in reversed(range(len(FILTERS))):
            enlarged = self.narrow[level](images).repeat(2, axis=1).repeat(2, axis=2)
            images = jax.nn.relu(self.decoder[level](jnp.concatenate([enlarged, skips[level]], axis=-1)))
        return self.last(images)
