"""Spectra from random calorimeters and CCDs, made on the device, for the networks that ship."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from xsurvey.spectra.instrument import regrid
from xsurvey.spectra.instrument.sampling import ModelGrid, Sampling
from xsurvey.spectra.instrument.synthetic import gaussian_response
from xsurvey.spectra.models.building import fit_model
from xsurvey.spectra.models.components.apec import Plasma
from xsurvey.spectra.models.objective import objective_on
from xsurvey.spectra.networks.network import between_tables
from xsurvey.spectra.training.cells import simulator
from xsurvey_kernels.spectra.baseline import Gridded
from xsurvey_kernels.spectra.networks.simulation import Simulator, in_log, poisson

# FWHM in keV at 6 keV, and its power of the energy.
CALORIMETERS = [(0.0025, 0), (0.004, 0), (0.005, 0), (0.007, 0)]
CCDS = [(0.12, 0.45), (0.16, 0.4), (0.25, 0.45)]
TABLES = ["angr", "lpgs", "aspl", "wilm", "grsa"]  # so that no mix of elements is taken for granted


class Draws:
    """Random numbers for one batch."""

    def __init__(self, key, size):
        self.key, self.size = key, size

    def next(self):
        self.key, key = jax.random.split(self.key)
        return key

    def uniform(self, low=0.0, high=1.0, columns=1):
        return low + (high - low) * jax.random.uniform(self.next(), (self.size, columns))

    def log_uniform(self, low, high, columns=1):
        return in_log(self.uniform(columns=columns), low, high)

    def either(self, share, these, those):
        return jnp.where(self.uniform() < share, these, those)


class Instrument(NamedTuple):
    simulator: Simulator
    emission: jax.Array  # for each of TABLES
    factors: jax.Array  # on the parameters, from the first table to each

    def rates(self, key, values):
        """With a random table, for parameters that refer to the first."""
        chosen, folded = jax.random.randint(key, (), 0, len(TABLES)), self.simulator.objective
        source = replace(folded.source, tables={0: folded.source.tables[0]._replace(emission=self.emission[chosen])})
        return self.simulator._replace(objective=folded._replace(source=source)).rates(values * self.factors[chosen])


def build_instruments(grid, ranges):
    models = [fit_model({"model": "bapec", "abund": table, "ranges": ranges}) for table in TABLES]
    factors = np.float32([between_tables(TABLES[0], table) for table in TABLES])

    def build(fwhm, power):
        step = min(grid.step / 2.5, 0.002) if (fwhm, power) in CALORIMETERS else 0.002
        edges, sampling = np.exp(np.arange(np.log(0.18), np.log(15), 0.7 * step)), Sampling(step, 0.6, 3e5 * step)
        response = gaussian_response(edges, fwhm * (edges[1:] / 6) ** power, np.ones(len(edges) - 1), "GENERIC")
        matrix = (regrid.overlaps(response.channel_bins, grid) @ response.matrix).tocsr()
        made = simulator(matrix, response.energy_bins, models[0], sampling)
        cells, _ = ModelGrid.feeding(matrix, response.energy_bins, sampling)
        tables = [
            objective_on(cells, each, made.objective.folding, is_for_fits=False).source.tables[0].emission
            for each in models
        ]
        return Instrument(made, np.stack(tables), factors)

    with ThreadPoolExecutor() as pool:
        return jax.device_put(list(pool.map(build, *zip(*CALORIMETERS + CCDS, strict=True))))


def plasmas(draws, coolest, hottest):
    """Rows of parameters, at norm 1. Most targets are clusters, and many are nearby."""
    kt = draws.either(0.5, draws.log_uniform(1, 12), draws.log_uniform(coolest, hottest))
    redshift = draws.either(1 / 3, draws.uniform(-0.01, 0.1), draws.uniform(*Plasma.redshift.range))
    return jnp.hstack([kt, draws.log_uniform(0.05, 3), redshift, draws.log_uniform(30, 1500), jnp.ones_like(kt)])


def observed(draws, instruments, values, energy, total):
    """Spectra of about `total` counts from (spectrum, component, 5) parameters, shared between the instruments."""
    parts = list(zip(instruments, jnp.split(values, len(instruments)), strict=True))
    rates = jnp.concatenate([each.rates(draws.next(), part.reshape(-1, 5)) for each, part in parts])
    area = jnp.concatenate([jnp.tile(each.simulator.area, (len(part), 1)) for each, part in parts])
    through = _sensitivity(draws, energy[None])
    rates = rates.reshape(*values.shape[:2], -1).sum(axis=1) * through
    seconds = jnp.minimum(total / (rates.sum(axis=1, keepdims=True) + 1e-20), 1e14)
    return Gridded(poisson(draws.next(), rates * seconds), area * through * seconds)


def _sensitivity(draws, energy):
    """Windows, absorption, edges and the mirror's fall-off, inside a random band."""
    closed = draws.uniform() < 0.25  # a gate valve
    cut = jnp.where(closed, draws.uniform(2, 3.5), draws.log_uniform(0.15, 3))
    window = jnp.exp(-jnp.minimum((cut / energy) ** draws.uniform(2, 3), 30))
    mirror = 1 + (energy / draws.log_uniform(1.5, 12) / (1 + closed)) ** draws.uniform(1.5, 5)
    edges = 1 - draws.uniform(0, 0.6) * (energy > draws.uniform(1.8, 2.4))
    for _ in range(3):
        edges *= 1 - draws.uniform(-0.1, 0.25) * (energy > draws.log_uniform(0.3, 12))
    low = jnp.where(closed, draws.uniform(1.5, 2.5), draws.log_uniform(0.2, 2.5))
    high = jnp.maximum(draws.uniform(6, 14), low * 2)
    narrow = draws.uniform() < 0.15
    low = jnp.where(narrow, draws.log_uniform(0.3, 6), low)
    high = jnp.where(narrow, low * draws.log_uniform(1.3, 8), high)
    return window / mirror * edges * ((energy > low) & (energy < high))
