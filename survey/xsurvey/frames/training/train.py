"""Trains the networks of `context` and `cascade` on frames simulated from particle libraries, or on closed ones."""

import itertools
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from flax import nnx

from xsurvey.errors import XsurveyError, warn
from xsurvey.frames.detector.settings import Thresholds, check_choice, check_range
from xsurvey.frames.filters.methods import LEARNED, SHIPPED, Method, scorer
from xsurvey.frames.filters.networks import load_network, weights_of
from xsurvey.frames.options import TrainingKeywords
from xsurvey.frames.simulation.exposure import Conditions
from xsurvey.frames.simulation.library import Library, read_library
from xsurvey.frames.training.batches import WindowPool, context_batches
from xsurvey.frames.training.closed import compare, read_closed
from xsurvey.frames.training.examples import Examples, draw_examples, troublemakers
from xsurvey.options import PathArgument, listed
from xsurvey.runtime.offload import on_one_worker
from xsurvey.runtime.progress import Progress, silent
from xsurvey.store.output import staged
from xsurvey.store.provenance import InputFile
from xsurvey.store.weights import is_weights, read_record, write_weights
from xsurvey_kernels.frames import training
from xsurvey_kernels.frames.cnn import WindowClassifier
from xsurvey_kernels.frames.context import ContextNetwork
from xsurvey_kernels.frames.unet import UNet

STEPS = {"context": 6000, "cascade": 4000}
FEWEST_PARTICLES, MAX_PARTICLES = 100, 20_000  # that give a valid event, in one library
# Closed frames have too few events to learn from nothing, so they adjust the built-in weights, gently.
EVENTS_PER_ADJUSTING_STEP, ADJUSTING_RATE = 24, 0.2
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


@on_one_worker
def train_filter(
    libraries: PathArgument | Sequence[PathArgument],
    output: PathArgument,
    *,
    method: str = "context",
    steps: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
    progress: Progress = silent,
    **options: Unpack[TrainingKeywords],
) -> dict[str, Any]:
    """Train the networks of one method on particle libraries or on closed frames, and write them as safetensors.

    Libraries (.npz) give frames of single quadrants and of the whole plane, at several rates, with and without
    diffusion. Closed frames, which no X-rays reached, are read as by `filter_frames`, and adjust
    the built-in weights. A quarter of them is held out, and `held_out` in the result compares the new weights
    with the built-in ones there.
    """
    check_choice("--method", method, LEARNED)
    check_range("--steps", steps, 1)
    files = [InputFile.at(path) for path in listed(libraries)]
    settings = {name: value for name, value in options.items() if value is not None}
    random, closed, start = np.random.default_rng(seed), None, None
    sources = [{"name": file.path.name, "fingerprint": file.fingerprint} for file in files]
    with staged(output, overwrite, partial(is_weights, kind=method)) as path:
        if _are_libraries(files, settings):
            sets: Iterable[Examples] = itertools.chain.from_iterable(_examples(file, random) for file in files)
        else:
            closed, start = (
                read_closed([file.path for file in files], settings, random),
                SHIPPED / f"{method}.safetensors",
            )
            sets, sources = closed.training, sources + read_record(start, method)["libraries"]
            steps = steps or min(closed.training_events // EVENTS_PER_ADJUSTING_STEP, STEPS[method])
        steps = steps or STEPS[method]
        arrays, losses = _trained(
            _lessons(method, sets, random), start=start, steps=steps, seed=seed, progress=progress
        )
        write_weights(path, arrays, method, {"libraries": sources, "steps": steps, "seed": seed, "losses": losses})
        if closed is None:
            return {"weights": str(output), "losses": losses}
        held_out = compare(closed.held_out, *(scorer(Method.checked(method, network=own)) for own in (path, None)))
    if sum(held_out["gain"]) < 0:
        warn(f"{output}: does worse on the held-out frames than the built-in weights; use those, or take more frames")
    return {"weights": str(output), "losses": losses, "held_out": held_out}


def _are_libraries(files: Sequence[InputFile], settings: dict[str, Any]) -> bool:
    if not files:
        raise XsurveyError("no input was given; name closed frames, or a library from `xsurvey frames particles`")
    libraries = [file.path for file in files if zipfile.is_zipfile(file.path) or file.path.suffix.lower() == ".npz"]
    if libraries and len(libraries) < len(files):
        raise XsurveyError(f"{libraries[0]}: is a particle library among frames; train on one kind or the other")
    if libraries and settings:
        raise XsurveyError(
            f"{libraries[0]}: is a particle library; leave out {', '.join(settings)}, which is for frames"
        )
    return bool(libraries)


def _lessons(method: str, sets: Iterable[Examples], random: np.random.Generator) -> list[tuple]:
    """For each network: its class, loss, batches and peak learning rate."""
    if method == "context":
        return [(ContextNetwork, training.context_loss, context_batches(sets, random), 5e-3)]
    pool = WindowPool(sets, random)
    return [
        (WindowClassifier, training.window_loss, pool.window_batches(), 5e-3),
        (UNet, training.pixel_loss, pool.pixel_batches(), 1.5e-3),
    ]


def _trained(
    lessons: list[tuple], *, start: Path | None, steps: int, seed: int, progress: Progress
) -> tuple[dict[str, np.ndarray], dict[str, float]]:
    """The weights, from those in `start` or from random ones, and each network's final loss."""
    arrays: dict[str, np.ndarray] = {}
    losses, done, rngs = {}, itertools.count(1), nnx.Rngs(seed)
    for kind, loss, batches, peak_rate in lessons:
        network, history = kind(rngs) if start is None else load_network(kind, start), []
        for value in training.train(network, loss, batches, steps, peak_rate * (ADJUSTING_RATE if start else 1), seed):
            history.append(value)
            progress(next(done), steps * len(lessons))
        losses[kind.__name__] = float(np.mean(history[-max(steps // 10, 1) :]))
        arrays |= weights_of(network, "float16" if kind is UNet else "float32")
    return arrays, losses


def _examples(file: InputFile, random: np.random.Generator) -> Iterator[Examples]:
    def draw(library: Library, all_conditions: Sequence[Conditions]) -> Iterator[Examples]:
        planted = troublemakers(library, Thresholds())
        if len(planted) < FEWEST_PARTICLES:
            raise XsurveyError(
                f"{file.path}: only {len(planted)} particles give a valid event, and training needs "
                f"{FEWEST_PARTICLES}; simulate more protons"
            )
        for conditions in all_conditions:
            chosen = random.permutation(planted)[:MAX_PARTICLES]
            yield draw_examples(library, chosen, conditions, XRAY_FRAMES * len(chosen), Thresholds(), random)

    yield from draw(quadrants := read_library(file.path), QUADRANT_CONDITIONS)
    if len(np.unique(quadrants.thrown)) < len(quadrants):
        yield from draw(read_library(file.path, plane=True), PLANE_CONDITIONS)
