"""Compares final fits with their spectra, channel by channel."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from xsurvey_kernels.programs import Program
from xsurvey_kernels.spectra.likelihood.cstat import MIN_COUNTS
from xsurvey_kernels.spectra.likelihood.dataset import Dataset
from xsurvey_kernels.spectra.likelihood.goodness import goodness_within
from xsurvey_kernels.spectra.likelihood.objective import Objective
from xsurvey_kernels.spectra.search.passes import in_passes, map_passes
from xsurvey_kernels.spectra.search.space import Search

LANES = 16


class ChannelSums(NamedTuple):
    """Over spectra."""

    counts: Float[np.ndarray, " channel"]
    expected: Float[np.ndarray, " channel"]
    # The standard deviation that measured backgrounds add. It is summed as if all spectra shared one, as they often do.
    background_noise: Float[np.ndarray, " channel"]


def channel_sums(
    search: Search, rows: np.ndarray, coords: np.ndarray, systematic: float
) -> tuple[ChannelSums, np.ndarray | None]:
    """Also each fit's goodness, if it is to allow for a `systematic` share."""
    sums, goodness = jax.device_get(
        _residuals(
            search.space.exact,
            search.batch.exact,
            *in_passes(len(search.batch.total), LANES, rows, coords),
            np.float32(systematic) if systematic else None,
            code=search.parameter_map.code,
        )
    )
    return ChannelSums(*sums.astype(float)), None if goodness is None else goodness.ravel()[: len(rows)]


def coarse_goodness(search: Search, rows: np.ndarray, coords: np.ndarray, systematic: float) -> np.ndarray:
    passes = in_passes(len(search.batch.total), LANES, rows, coords)
    _, goodness = _residuals(
        search.space.coarse, search.batch.coarse, *passes, np.float32(systematic), code=search.parameter_map.code
    )
    return np.ravel(goodness)[: len(rows)]


@Program
def _residuals(
    objective: Objective,
    data: Dataset,
    rows: Int[Array, "pass lane"],
    coords: Float[Array, "pass lane n"],
    systematic: Float[Array, ""] | None,
) -> tuple[Array, Array | None]:
    def one_pass(rows: Array, coords: Array) -> tuple[Array, Array | None]:
        spectra = jax.tree.map(lambda array: array[rows], data)
        expected = objective.expected_counts(spectra, coords)
        terms = [expected.total]
        if expected.measured is not None and expected.background is not None:
            terms.append(expected.background / jnp.sqrt(expected.measured + MIN_COUNTS))
        is_real = (rows >= 0) & jnp.isfinite(coords).all(axis=1)
        sums = [sum(jnp.where(is_real[:, None], term, 0)) for term in (spectra.counts, *terms)]
        sums += [jnp.zeros_like(sums[0])] * (len(ChannelSums._fields) - len(sums))
        if systematic is None:
            return jnp.stack(sums), None
        return jnp.stack(sums), goodness_within(spectra.counts, expected.total, systematic)

    sums, goodness = map_passes(one_pass, rows, coords)
    return sums.sum(axis=0), goodness
