"""Trains the shipped first-guess network, on random instruments: python tools/train_generic_network.py"""

import sys

import numpy as np
from flax import nnx

from xsurvey.spectra import prior
from xsurvey.spectra.grid import LogGrid
from xsurvey.spectra.instruments import gaussian_response
from xsurvey.spectra.model import Sampling
from xsurvey.spectra.network import GENERIC
from xsurvey.spectra.settings import FIT_RANGES, ModelSettings
from xsurvey.spectra.train import GridSimulator, run_training
from xsurvey_kernels.spectra.mlp import Mlp

GRID = LogGrid(0.008, -188, 512)  # 0.22-13.3 keV
RANGES = {"kT": (0.27, 22), "abundance": (0.05, 3), "velocity": (30, 1500), "norm": (1, 1)}
# FWHM in keV at 6 keV, and its power of the energy: calorimeters, then CCDs.
RESOLUTIONS = [(0.0025, 0), (0.005, 0), (0.007, 0), (0.12, 0.45), (0.16, 0.4), (0.25, 0.45)]
PER_INSTRUMENT = 48
SEED = 0


def simulator(settings, fwhm, power):
    edges = np.geomspace(0.18, 15, 3000)
    energy = edges[1:]
    response = gaussian_response(edges, fwhm * (energy / 6) ** power, np.ones(len(energy)), "GENERIC")
    return GridSimulator(response, np.arange(len(energy)), GRID, settings, Sampling(0.002, 0.6, 600))


def sensitivity(rng, size):
    """Windows, absorption, mirror edges and fall-off, inside a random band."""
    energy, column = GRID.centres[None].astype(np.float32), (size, 1)
    window = (prior.log_uniform(rng, 0.15, 3, column) / energy) ** rng.uniform(2, 3, column)
    mirror = 1 + (energy / prior.log_uniform(rng, 1.5, 12, column)) ** rng.uniform(1.5, 5, column)
    edge = 1 - rng.uniform(0, 0.6, column) * (energy > rng.uniform(1.8, 2.4, column))
    low = prior.log_uniform(rng, 0.2, 2.5, column)
    high = np.maximum(rng.uniform(6, 14, column), low * 2)
    narrow = rng.random(column) < 0.15
    low = np.where(narrow, prior.log_uniform(rng, 0.3, 6, column), low)
    high = np.where(narrow, low * prior.log_uniform(rng, 1.3, 8, column), high)
    return np.exp(-np.minimum(window, 30)) / mirror * edge * ((energy > low) & (energy < high))


def main(steps=40_000):
    settings = ModelSettings.checked(FIT_RANGES, 0, ranges=RANGES)
    simulators = [simulator(settings, *resolution) for resolution in RESOLUTIONS]

    def examples(step):
        rng = np.random.default_rng([SEED, step])
        parts = []
        for instrument in simulators:
            values = prior.draw(settings, rng, PER_INSTRUMENT, ("kT", "abundance", "velocity"))
            values[::2, 0] = prior.log_uniform(rng, 1, 12, PER_INSTRUMENT // 2)  # most targets are clusters,
            values[::3, 2] = rng.uniform(-0.01, 0.1, PER_INSTRUMENT // 3)  # and nearby
            parts.append(instrument.examples(values, sensitivity(rng, PER_INSTRUMENT)))
        counts, area = np.concatenate([spectra for spectra, _ in parts], axis=1)
        wanted = prior.log_uniform(rng, 100, 1e8, (len(counts), 1))
        seconds = np.minimum(wanted / (counts.sum(axis=1, keepdims=True) + 1e-20), 1e14).astype(np.float32)
        return type(parts[0][0])(counts * seconds, area * seconds), np.concatenate([truth for _, truth in parts])

    record = {
        "estimates": ["kT", "abundance", "redshift", "norm"],
        "settings": settings.record(),
        "band": None,
        "steps": int(steps),
        "seed": SEED,
    }
    network = Mlp(GRID.size, 256, 5, rngs=nnx.Rngs(SEED))
    run_training(GENERIC, network, GRID, examples, record, lambda done, total: print(done, end="\r", flush=True))


if __name__ == "__main__":
    main(*sys.argv[1:])
