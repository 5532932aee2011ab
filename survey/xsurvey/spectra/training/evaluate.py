"""Scores a network against the truth, beside the best that the counts allow."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.options import PathArgument, listed
from xsurvey.runtime.devices import use_compilation_cache
from xsurvey.runtime.offload import on_one_worker
from xsurvey.runtime.partitions import extent
from xsurvey.runtime.progress import Progress, silent
from xsurvey.spectra.data.inputs import read_inputs
from xsurvey.spectra.data.stack import check_exposure
from xsurvey.spectra.instrument.responses import Responses
from xsurvey.spectra.models.building import prior_model
from xsurvey.spectra.models.spec import ModelSpec
from xsurvey.spectra.networks.guess import estimates
from xsurvey.spectra.networks.network import NetworkFile
from xsurvey.spectra.ogip.response import ResponseFiles
from xsurvey.spectra.options import BandArgument, TrainingKeywords
from xsurvey.spectra.simulation import prior
from xsurvey.spectra.training.cells import simulator_for
from xsurvey.spectra.training.plots import plot_predictions
from xsurvey.spectra.training.samples import BATCH, MAX_SPECTRA, Part, planned_parts, read_parts, read_truth
from xsurvey.spectra.training.scores import Outcome, score
from xsurvey.spectra.training.target import Target, check_count
from xsurvey.store.provenance import InputFile
from xsurvey.store.report import ReportFiles
from xsurvey_kernels.spectra.baseline import Gridded
from xsurvey_kernels.spectra.inference.covariance import coordinate_errors
from xsurvey_kernels.spectra.models.coordinates import to_errors
from xsurvey_kernels.spectra.networks.simulation import rates_and_information

CREATOR = "xsurvey spectra evaluate"
EXPOSURES = (1e6, 1e5, 1e4)


class _Sample(NamedTuple):
    label: str
    truth: np.ndarray
    parts: Iterator[Part]


@on_one_worker
def evaluate_network(
    inputs: PathArgument | Sequence[PathArgument] = (),
    output: PathArgument | None = None,
    *,
    network: PathArgument | None = None,
    rmf: PathArgument,
    arf: PathArgument | None = None,
    band: BandArgument | None = None,
    exposures: Sequence[float] = (),
    count: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
    progress: Progress = silent,
    **options: Unpack[TrainingKeywords],
) -> dict[str, Any]:
    """Score a network on new spectra, and plot its estimates against the truth.

    Returns, for each exposure or input and each parameter, the 68% measure of Ichinohe et al. 2018 (`delta68`),
    its Cramér-Rao `floor`, the median miss (`bias`), the share of `outliers`, and the `coverage` of the errors.

    Parameters
    ----------
    inputs
        FITS files of spectra with a TRUTH table. Without them, `count` spectra (2,000) are simulated at each of
        the `exposures` (1e6, 1e5 and 1e4 s).
    output
        The picture; the numbers go beside it as JSON.
    nh, band, abund, freeze, ranges
        Default to those that the network was trained for.
    """
    paths = listed(inputs)
    if paths and (len(exposures) or count is not None):
        raise XsurveyError("--exposure and --count are for simulated spectra; leave them out, or the inputs")
    weights, files = NetworkFile.at(network), ReportFiles.checked(output, CREATOR, overwrite) if output else None
    model = _model(weights, options)
    target = Target.checked(ResponseFiles.at(rmf, arf), band or (weights.band.ranges if weights.band else None), model)
    weights.check(target.channels, target.band, model)
    rng = np.random.default_rng([seed, 1])  # not the stream that any training draws from
    with tempfile.TemporaryDirectory() as scratch:
        if paths:
            samples = [
                _read(InputFile.at(path), Responses(rmf, arf or "none"), target, Path(scratch)) for path in paths
            ]
        else:
            truth = prior.draw(model, rng, check_count("--count", 2000 if count is None else count, 10, MAX_SPECTRA))
            seconds = map(check_exposure, exposures if len(exposures) else EXPOSURES)
            samples = [_Sample(f"{each:g} s", truth, planned_parts(truth, each)) for each in seconds]
        outcomes = _outcomes(weights, target, samples, rng, progress)
    names = [name for name in target.free if name in weights.estimates and all(o.has(name) for o in outcomes)]
    if not names:
        raise XsurveyError(f"{weights.file.path}: estimates only {', '.join(weights.estimates)}; let one of those vary")
    scores = [
        {"label": outcome.label, "spectra": len(outcome.truth), **{name: score(outcome, name) for name in names}}
        for outcome in outcomes
    ]
    report = {**target.record(), "estimates": names, "network": weights.file.record(), "seed": seed, "scores": scores}
    if files:
        files.write(plot_predictions(outcomes, names), report)
    return report


def _model(weights: NetworkFile, options: TrainingKeywords) -> ModelSpec:
    """What the options leave out is as the network was trained."""
    if weights.band is None:
        if options.get("nh") is None:
            raise XsurveyError("the shipped network suits any absorption; give --nh, or a --network from `train`")
        return prior_model(options)
    trained, given = weights.record["settings"], {name: value for name, value in options.items() if value is not None}
    spans = trained["ranges"] | {name: (value, value) for name, value in trained["freeze"].items()}
    return prior_model({"nh": trained["nh"], "abund": trained["abund"]} | given, spans)


def _read(file: InputFile, responses: Responses, target: Target, scratch: Path) -> _Sample:
    sources = read_inputs([file], responses, None, scratch)
    truth = read_truth(file.path, sum(math.prod(extent(source.stack.region)) for source in sources), scratch)
    return _Sample(file.path.name, truth, read_parts(sources, truth, target))


def _outcomes(
    weights: NetworkFile, target: Target, samples: list[_Sample], rng: np.random.Generator, progress: Progress
) -> list[Outcome]:
    use_compilation_cache()
    model, every = target.model, np.concatenate([sample.truth for sample in samples])
    simulator = simulator_for(replace(target, model=model.spanning(every)), None)
    onto_cells, area = weights.design.overlaps(target.bins), np.asarray(simulator.area)
    floor, outcomes, done = float(simulator.velocity_floor), [], 0
    for sample in samples:
        results = []
        for truth, seconds, counts in sample.parts:
            rates, information = rates_and_information(simulator, *(_whole(each) for each in (truth, seconds)))
            counts = rng.poisson(np.asarray(rates)[: len(truth)] * seconds) if counts is None else counts
            gridded = Gridded(*(_whole(each @ onto_cells.T) for each in (counts, seconds * area)))  # type: ignore[arg-type]
            least = to_errors(_whole(truth), coordinate_errors(np.asarray(information), model.free), floor)
            results.append(np.stack([*estimates(weights, None, gridded, model.abund), least])[:, : len(truth)])
            progress(done := done + len(truth), len(every))
        outcomes.append(Outcome(sample.label, sample.truth, *np.concatenate(results, axis=1)))
    return outcomes


def _whole(rows: np.ndarray) -> np.ndarray:
    """A whole batch, since each new shape would be compiled anew."""
    return np.resize(rows.astype(np.float32), (BATCH, rows.shape[1]))
