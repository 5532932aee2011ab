"""Trains the networks of `context` and `cascade` on frames simulated from particle libraries."""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from flax import nnx

from xsurvey.errors import XsurveyError
from xsurvey.frames.detector.settings import PathArgument, Thresholds, check_choice, check_range, listed
from xsurvey.frames.filters.methods import LEARNED
from xsurvey.frames.filters.networks import weights_of
from xsurvey.frames.simulation.exposure import Conditions
from xsurvey.frames.simulation.library import Library, read_library
from xsurvey.frames.training.batches import WindowPool, context_batches
from xsurvey.frames.training.examples import Examples, draw_examples, troublemakers
from xsurvey.runtime.progress import Progress, silent
from xsurvey.store.output import staged
from xsurvey.store.provenance import InputFile
from xsurvey.store.weights import is_weights, write_weights
from xsurvey_kernels.frames import training
from xsurvey_kernels.frames.cnn import WindowClassifier
from xsurvey_kernels.frames.context import ContextNetwork
from xsurvey_kernels.frames.unet import UNet

STEPS = {"context": 6000, "cascade": 4000}
FEWEST_PARTICLES, MOST_PARTICLES = 100, 20_000  # that give a valid event, in one library
XRAY_FRAMES = 3  # for each planted particle
QUADRANT_CONDITIONS = (
    Conditions(),
    Conditions(particle_rate=0.4, xray_rate=0.5),
    Conditions(particle_rate=0.7, diffusion=0.08, noise=3),
    Conditions(particle_rate=2, xray_rate=2),
    Conditions(particle_rate=1.3, xray_rate=0.4, diffusion=0.15, noise=3),
    Conditions(particle_rate=0.7),
)
PLANE_CONDITIONS = (Conditions(particle_rate=0.7, xray_rate=0.5), Conditions(xray_rate=0.25, diffusion=0.1, noise=3))


def train_filter(
    libraries: PathArgument | Sequence[PathArgument],
    output: PathArgument,
    *,
    method: str = "context",
    steps: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Train the networks of one method on particle libraries, and write them as safetensors.

    The frames are of single quadrants and of the whole plane, at several rates, with and without diffusion.
    """
    check_choice("--method", method, LEARNED)
    check_range("--steps", steps, 1)
    files = [InputFile.at(path) for path in listed(libraries)]
    if not files:
        raise XsurveyError("no particle library was given; make one with `xsurvey frames particles`")
    steps, random, rngs = steps or STEPS[method], np.random.default_rng(seed), nnx.Rngs(seed)
    with staged(output, overwrite, partial(is_weights, kind=method)) as path:
        sets = itertools.chain.from_iterable(_examples(file, random) for file in files)
        lessons: list[tuple]
        if method == "context":
            lessons = [(ContextNetwork(rngs), training.context_loss, context_batches(sets, random), 5e-3)]
        else:
            pool = WindowPool(sets, random)
            lessons = [
                (WindowClassifier(rngs), training.window_loss, pool.window_batches(), 5e-3),
                (UNet(rngs), training.pixel_loss, pool.pixel_batches(), 1.5e-3),
            ]
        arrays: dict[str, np.ndarray] = {}
        losses, done = {}, itertools.count(1)
        for network, loss, batches, peak_rate in lessons:
            history = []
            for value in training.train(network, loss, batches, steps, peak_rate, seed):
                history.append(value)
                progress(next(done), steps * len(lessons))
            losses[type(network).__name__] = float(np.mean(history[-max(steps // 10, 1) :]))
            arrays |= weights_of(network, "float16" if isinstance(network, UNet) else "float32")
        sources = [{"name": file.path.name, "fingerprint": file.fingerprint} for file in files]
        write_weights(path, arrays, method, {"libraries": sources, "steps": steps, "seed": seed, "losses": losses})
    return {"weights": str(output), "losses": losses}


def _examples(file: InputFile, random: np.random.Generator) -> Iterator[Examples]:
    def draw(library: Library, all_conditions: Sequence[Conditions]) -> Iterator[Examples]:
        planted = troublemakers(library, Thresholds())
        if len(planted) < FEWEST_PARTICLES:
            raise XsurveyError(
                f"{file.path}: only {len(planted)} particles give a valid event, and training needs "
                f"{FEWEST_PARTICLES}; simulate more protons"
            )
        for conditions in all_conditions:
            chosen = random.permutation(planted)[:MOST_PARTICLES]
            yield draw_examples(library, chosen, conditions, XRAY_FRAMES * len(chosen), Thresholds(), random)

    yield from draw(quadrants := read_library(file.path), QUADRANT_CONDITIONS)
    if len(np.unique(quadrants.thrown)) < len(quadrants):
        yield from draw(read_library(file.path, plane=True), PLANE_CONDITIONS)
