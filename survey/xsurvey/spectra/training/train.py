"""Trains a network for one response."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import NamedTuple, Unpack

import jax
import jax.numpy as jnp

from xsurvey.errors import XsurveyError
from xsurvey.options import PathArgument, Span
from xsurvey.runtime.devices import use_compilation_cache
from xsurvey.runtime.offload import on_one_worker
from xsurvey.runtime.progress import Progress, silent
from xsurvey.spectra.data.stack import check_exposure
from xsurvey.spectra.models.building import prior_model
from xsurvey.spectra.networks.guess import new_network, save_network
from xsurvey.spectra.networks.network import KIND, Design
from xsurvey.spectra.ogip.response import ResponseFiles
from xsurvey.spectra.options import BandArgument, TrainingKeywords
from xsurvey.spectra.training import paper
from xsurvey.spectra.training.cells import design_for, simulator_for
from xsurvey.spectra.training.checkpoint import Checkpoint
from xsurvey.spectra.training.target import MAX_DEPTH, MAX_STEPS, MAX_WIDTH, Target, check_count
from xsurvey.store.output import check_replaceable, staged
from xsurvey.store.weights import is_weights
from xsurvey_kernels.spectra.networks.paper import Epochs
from xsurvey_kernels.spectra.networks.simulation import from_prior
from xsurvey_kernels.spectra.networks.training import Streaming, Training

BATCH = 256


class Size(NamedTuple):
    width: int
    depth: int
    steps: int


ARCHITECTURES = {"cnn": Size(128, 4, 10_000), "mlp": Size(128, 4, 10_000), "paper": Size(128, 4, 1000)}


@on_one_worker
def train_network(
    output: PathArgument,
    *,
    rmf: PathArgument,
    arf: PathArgument | None = None,
    exposure: Span,
    band: BandArgument | None = None,
    architecture: str = "cnn",
    width: int | None = None,
    depth: int | None = None,
    steps: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
    progress: Progress = silent,
    **options: Unpack[TrainingKeywords],
) -> None:
    """Train a network for one response, band and absorption, and write it to `output`.

    If this is interrupted, the same call resumes from a checkpoint beside `output`.

    Parameters
    ----------
    exposure
        Shortest and longest, in seconds; drawn uniformly in the logarithm.
    freeze, ranges
        Change the prior, which is that of Ichinohe et al. 2018. Frozen parameters are not estimated.
    architecture
        "cnn", "mlp", or "paper" for the network and training of Ichinohe et al. as written.
    width, depth
        Of the hidden layers; 128 and 4 by default.
    steps
        Each takes 256 new spectra; 10,000 by default. For the paper's network they are epochs, and 1,000.
    """
    model = prior_model(options)
    shortest, longest = sorted(map(check_exposure, exposure))
    architecture, path = architecture.lower(), Path(output).expanduser().resolve()
    size = _checked_size(architecture, width, depth, steps)
    is_ours = partial(is_weights, kind=KIND)
    check_replaceable(path, overwrite, is_ours)
    use_compilation_cache()
    target = Target.checked(ResponseFiles.at(rmf, arf), band, model)
    design = design_for(target, architecture, size.width, size.depth)
    record = {**target.record(), **asdict(design), "exposure": [shortest, longest], "steps": size.steps, "seed": seed}
    checkpoint = Checkpoint(path, record, overwrite)
    training = _training(target, design, (shortest, longest), size, seed)
    checkpoint.complete(training, size.steps, progress)
    with staged(path, overwrite, is_ours) as new:
        save_network(new, training.network(), record)
    checkpoint.remove()


def _checked_size(architecture: str, width: int | None, depth: int | None, steps: int | None) -> Size:
    if architecture not in ARCHITECTURES:
        raise XsurveyError(f"--architecture {architecture}: unknown; use one of {', '.join(ARCHITECTURES)}")
    usual = ARCHITECTURES[architecture]
    return Size(
        check_count("--width", usual.width if width is None else width, 2, MAX_WIDTH),
        check_count("--depth", usual.depth if depth is None else depth, 1, MAX_DEPTH),
        check_count("--steps", usual.steps if steps is None else steps, 1, MAX_STEPS),
    )


def _training(target: Target, design: Design, exposure: Span, size: Size, seed: int) -> Training:
    if design.architecture == "paper":
        data, units, *_ = paper.simulate(target, exposure, seed)
        return Epochs(data, units, size.width, [size.depth], [0], seed)
    spans = (jnp.array(span, float) for span in (target.model.bounds, exposure))
    source = jax.tree_util.Partial(partial(from_prior, size=BATCH), simulator_for(target, design), *spans)
    return Streaming(new_network(design, seed), source, jnp.array(target.model.free), size.steps, seed)
