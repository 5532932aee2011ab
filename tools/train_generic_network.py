"""Trains a shipped network on random instruments: python tools/train_generic_network.py generic|components [STEPS]

They take two and three minutes on an H200, and hours on a CPU.
"""

import sys
from dataclasses import asdict
from functools import partial

import jax
import jax.numpy as jnp
from random_instruments import Draws, build_instruments, observed, plasmas

from xsurvey.cli.display import progress_bar
from xsurvey.spectra.instrument.grid import LogGrid
from xsurvey.spectra.models.building import fit_model
from xsurvey.spectra.models.components.apec import Plasma
from xsurvey.spectra.networks.guess import new_network, save_network
from xsurvey.spectra.networks.network import CLASSIFIER, CLASSIFIER_KIND, GENERIC, KIND, Design
from xsurvey.spectra.training.checkpoint import Checkpoint
from xsurvey_kernels.spectra.models.coordinates import to_coordinates
from xsurvey_kernels.spectra.models.parameters import KT, NAMES, NORM, REDSHIFT
from xsurvey_kernels.spectra.networks.mlp import VELOCITY_FLOOR
from xsurvey_kernels.spectra.networks.simulation import Examples
from xsurvey_kernels.spectra.networks.training import Streaming

ESTIMATES = ["kT", "abundance", "redshift", "norm"]
PER_INSTRUMENT = 256
SEED = 0


def one_temperature(instruments, energy, key, *, size):
    draws = Draws(key, size)
    values = plasmas(draws, 0.27, 22)
    spectra = observed(draws, instruments, values[:, None], energy, draws.log_uniform(100, 1e8))
    return Examples(spectra, to_coordinates(values, VELOCITY_FLOOR))


def up_to_three(instruments, energy, key, *, size):
    """Neighbouring temperatures are 1.5-4 times apart, or 1.5-3 among three, and norms within a factor of 4."""
    draws = Draws(key, size)
    mean, components = plasmas(draws, 0.3, 20), jax.random.randint(draws.next(), (size, 1), 1, 4)
    shares = draws.uniform(1, 4, columns=3) * (jnp.arange(3) < components)
    shares /= shares.sum(axis=1, keepdims=True)

    def centred(offsets):
        return (offsets - jnp.sum(offsets * shares, axis=1, keepdims=True)) * (shares > 0)

    ladder = jnp.log(draws.log_uniform(1.5, jnp.where(components == 2, 4, 3), columns=3)).cumsum(axis=1)
    motions = draws.either(0.2, draws.log_uniform(3e-4, 1e-2) * draws.uniform(-1, 1, columns=3), 0)
    values = jnp.repeat(mean[:, None], 3, axis=1).at[..., NORM].set(shares + 1e-20)
    values = values.at[..., KT].set(jnp.clip(values[..., KT] * jnp.exp(centred(ladder)), 0.1, 60))
    values = values.at[..., REDSHIFT].set(jnp.clip(values[..., REDSHIFT] + centred(motions), *Plasma.redshift.range))
    total = draws.either(0.5, draws.log_uniform(3e4, 1e7), draws.log_uniform(100, 1e8))
    spectra = observed(draws, instruments, values, energy, total)
    return Examples(spectra, to_coordinates(mean, VELOCITY_FLOOR), components[:, 0])


NETWORKS = {
    "generic": (
        GENERIC, KIND, one_temperature, (0.27, 22), 24_000,
        Design("mlp", LogGrid(0.008, -188, 512), {"width": 256, "depth": 5}),  # 0.22-13.3 keV
    ),
    "components": (
        CLASSIFIER, CLASSIFIER_KIND, up_to_three, (0.1, 60), 12_000,
        Design.cnn(LogGrid(0.0015, -832, 2496), Plasma.redshift.range, width=256, depth=6, classes=3),  # 0.29-12.1 keV
    ),
}  # fmt: skip


def main(name, steps=None):
    output, kind, examples, temperatures, usual_steps, design = NETWORKS[name]
    steps, ranges = int(steps or usual_steps), {"kT": temperatures, "velocity": (30, 1500)}
    instruments = build_instruments(design.grid, ranges)
    energy = jnp.array(design.grid.centres)
    source = jax.tree_util.Partial(partial(examples, size=PER_INSTRUMENT * len(instruments)), instruments, energy)
    settings = fit_model({"nh": 0, "ranges": {**ranges, "abundance": (0.05, 3)}}).settings()
    record = {
        "estimates": ESTIMATES,
        "settings": settings,
        "band": None,
        **asdict(design),
        "steps": steps,
        "seed": SEED,
    }
    training = Streaming(new_network(design, SEED), source, jnp.array([n in ESTIMATES for n in NAMES]), steps, SEED)
    checkpoint = Checkpoint(output, record, overwrite=True)
    with progress_bar("Training") as progress:
        checkpoint.complete(training, steps, progress)
    save_network(output, training.network(), record, kind, half=True)
    checkpoint.remove()


if __name__ == "__main__":
    main(*sys.argv[1:])
