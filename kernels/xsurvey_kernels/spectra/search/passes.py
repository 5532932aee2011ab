"""Runs a kernel once over chosen spectra of a batch, a few at a time, without compiling anew for their number."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int

from xsurvey_kernels.spectra.search.space import ACCELERATOR_LANES


def in_passes(batch: int, lanes_on_cpu: int, rows: np.ndarray, *others: np.ndarray) -> list[np.ndarray]:
    """Each array as (pass, lane, ...), with room for the whole batch. Rows of -1 are padding, and repeat the last."""
    lanes = min(batch, lanes_on_cpu if jax.default_backend() == "cpu" else ACCELERATOR_LANES)
    places = np.arange(batch + -batch % lanes).reshape(-1, lanes)
    padded = np.where(places < len(rows), rows.take(places, mode="clip"), -1).astype(np.int32)
    return [padded, *(array.take(places, axis=0, mode="clip") for array in others)]


def map_passes(function: Callable[..., Any], rows: Int[Array, "pass lane"], *others: Array) -> Any:
    """The results of each pass, stacked; zeros for one that is all padding."""

    def one(arguments: tuple[Array, ...]) -> Any:
        run = partial(function, *arguments)
        return lax.cond(arguments[0][0] >= 0, run, lambda: jax.tree.map(jnp.zeros_like, jax.eval_shape(run)))

    return lax.map(one, (rows, *others))
