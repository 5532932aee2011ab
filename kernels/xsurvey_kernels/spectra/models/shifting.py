"""Redshifts of values that are tabulated on a wider grid in ln E, with the same step."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from xsurvey_kernels.spectra.models.sharpening import filtered
from xsurvey_kernels.spectra.models.splines import QUINTIC

TAPS_BELOW = len(QUINTIC) // 2 - 1


class RestFrame(NamedTuple):
    observed: Float[Array, "cell 0"]  # holds nothing but the number of observed cells, which must be static
    step: Float[Array, ""]
    zero_shift: Int[Array, ""]  # the rest cell that lies at the first observed cell when z = 0

    @property
    def window(self) -> int:
        return len(self.observed) + len(QUINTIC) - 1

    def locate(self, shift: Array) -> tuple[Int[Array, ""], list[Array]]:
        """For a shift in ln E, the first rest cell of the window that is seen, and the taps to filter it with."""
        whole = jnp.floor(shift / self.step)
        return self.zero_shift + whole.astype(int) - TAPS_BELOW, quintic_taps(shift / self.step - whole)

    def shifted(self, values: Float[Array, " rest_cell"], shift: Array) -> Float[Array, " cell"]:
        first, taps = self.locate(shift)
        return filtered(lax.dynamic_slice(values, (first,), (self.window,)), taps)


def quintic_taps(fraction: Array) -> list[Array]:
    return [jnp.polyval(column[::-1].astype(np.float32), fraction, unroll=len(QUINTIC)) for column in QUINTIC.T]
