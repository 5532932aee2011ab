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
    def one_pass(rows: Array, coords: Array) -> tuple[Array, Array | None, Array | None]:
        spectra = jax.tree.map(lambda array: array[rows], data)
        expected, weights, noise = objective.expected_counts(spectra, coords), (rows >= 0).astype(float), None
        if expected.measured is not None and expected.background is not None:
            noise = _weighted_sum(weights, expected.background / jnp.sqrt(expected.measured + MIN_COUNTS))
        goodness = None if systematic is None else goodness_within(spectra.counts, expected.total, systematic)
        return _weighted_sum(weights, expected.total), noise, goodness

    def summed_photons(rows: Array, coords: Array) -> Array:
        spectra = jax.tree.map(lambda array: array[rows], data)
        unit, photons = objective.photons(spectra, coords)
        return _weighted_sum((rows >= 0) * (unit * spectra.exposure)[:, 0], photons)

    if data.background is None and data.exposure.shape[1] == 1 and systematic is None:  # so one fold serves them all
        photons = map_passes(summed_photons, rows, coords).sum(axis=0, keepdims=True)
        expected, noise, goodness = objective.folding(photons).clip(0), None, None
    else:
        expected, noise, goodness = map_passes(one_pass, rows, coords)
    counts = _weighted_sum(jnp.zeros(len(data.counts)).at[rows].add((rows >= 0).astype(float)), data.counts)
    return jnp.stack([counts, expected.sum(axis=0), 0 * counts if noise is None else noise.sum(axis=0)]), goodness


def _weighted_sum(weights: Float[Array, " spectrum"], values: Float[Array, "spectrum channel"]) -> Array:
    return jnp.matmul(weights, values, precision="highest")
