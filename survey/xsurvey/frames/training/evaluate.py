"""Compares the methods on the same simulated frames: background removed against X-rays lost."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.frames.detector.settings import METHODS, MODES, Thresholds, check_choice, check_range
from xsurvey.frames.filtering.efficiency import threshold_for
from xsurvey.frames.filters.methods import LEARNED, Method, scorer
from xsurvey.frames.simulation.exposure import Conditions
from xsurvey.frames.simulation.library import read_library
from xsurvey.frames.training.examples import draw_examples, mean_and_error, troublemakers
from xsurvey.options import PathArgument, Where, listed, spelled_out
from xsurvey.runtime.devices import use_compilation_cache
from xsurvey.runtime.execution import Execution
from xsurvey.runtime.job import Done, Task
from xsurvey.runtime.progress import Progress, silent
from xsurvey.runtime.runner import run_tasks
from xsurvey.store.provenance import InputFile
from xsurvey.store.report import ReportFiles
from xsurvey.store.weights import is_weights, read_record

CREATOR = "xsurvey frames evaluate"
LOSSES = (0.0025, 0.005, 0.01, 0.015, 0.02, 0.03, 0.04, 0.05, 0.06, 0.08, 0.1, 0.125, 0.15, 0.2)
ENERGY_BINS = 6
TRIAL_ROWS, MAX_FRAMES = 500_000, 5_000_000


@dataclass(frozen=True)
class Trial:
    library: Path
    plane: bool
    conditions: Conditions
    methods: tuple[Method, ...]
    singles: bool
    frames: int
    seed: tuple[int, int]


@spelled_out
def evaluate_filters(
    library: PathArgument,
    output: PathArgument | None = None,
    *,
    methods: str | Sequence[str] = METHODS,
    networks: PathArgument | Sequence[PathArgument] = (),
    frames: int = 200_000,
    loss: float = 0.05,
    singles: bool = True,
    plane: bool = False,
    particle_rate: float = 1.0,
    xray_rate: float = 1.0,
    diffusion: float = 0.0,
    noise: float = 0.0,
    seed: int = 0,
    overwrite: bool = False,
    progress: Progress = silent,
    **where: Unpack[Where],
) -> dict[str, Any]:
    """Score every method on frames from a library that it was not trained on.

    Returns, for each method, the share of valid particle events removed against the share of X-rays lost, and
    both against energy at one `loss`. `output` is a picture of them; the numbers go beside it as JSON.
    `singles` counts only single-pixel events. Only valid events of 0.3-10 keV count, so none on the border.
    """
    check_range("--frames", frames, 1000, MAX_FRAMES)
    check_range("--loss", loss, 1e-4, 0.5)
    file = InputFile.at(library)
    particles = read_library(file.path, plane)
    conditions = Conditions(particle_rate, xray_rate, diffusion=diffusion, noise=noise).checked(particles.layout)
    chosen = _methods(listed(methods), listed(networks), file)
    files = None if output is None else ReportFiles.checked(output, CREATOR, overwrite)
    trials = min(-(-int(frames * conditions.pixels_a_frame(particles)) // TRIAL_ROWS), frames)
    tasks = [
        Task(
            f"{__name__}:run_trial",
            Trial(file.path, plane, conditions, chosen, singles, frames // trials, (seed, number)),
            frames // trials,
        )
        for number in range(trials)
    ]
    results = run_tasks(tasks, Execution.of(where), progress)
    xrays, background = (np.concatenate(tables) for tables in zip(*results, strict=True))
    if not (len(xrays) and len(background)):
        raise XsurveyError(f"{library}: the frames gave no valid X-ray or no valid particle event; simulate more")
    edges = np.geomspace(*conditions.energies, ENERGY_BINS + 1)
    report = {
        "creator": CREATOR,
        "library": file.record(),
        "conditions": {**asdict(conditions), "plane": plane, "singles": singles, "frames": frames, "seed": seed},
        "xrays": len(xrays),
        "protons": len(np.unique(background[:, 0])),
        "loss": loss,
        "energy_edges": edges.tolist(),
        "methods": _compare(chosen, xrays, background, loss, edges),
    }
    if files:
        from xsurvey.frames.training.plots import plot_evaluation

        files.write(plot_evaluation(report), report)
    return report


def _methods(names: Sequence[str], networks: Sequence[PathArgument], library: InputFile) -> tuple[Method, ...]:
    given = {kind: path for path in networks for kind in LEARNED if is_weights(Path(path).expanduser(), kind)}
    if len(given) < len(networks) or set(given) - set(names):
        raise XsurveyError("--network: give at most one file from `xsurvey frames train` for each method compared")
    for name in names:
        check_choice("--method", name, METHODS)
    modes: dict[str, Sequence[str | None]] = {"cascade": MODES}
    methods = tuple(
        Method.checked(name, mode, given.get(name)) for name in dict.fromkeys(names) for mode in modes.get(name, [None])
    )
    for method in methods:
        trained_on = read_record(method.weights.path, method.name)["libraries"] if method.weights else []
        if library.fingerprint in [source["fingerprint"] for source in trained_on]:
            raise XsurveyError(f"{library.path}: {method.name} was trained on it; evaluate on one with another --seed")
    return methods


def run_trial(trial: Trial) -> Done:
    """For X-rays and for particle events, rows of: what groups them, energy, and each method's score."""
    use_compilation_cache()
    library, thresholds, random = (
        read_library(trial.library, trial.plane),
        Thresholds(),
        np.random.default_rng(trial.seed),
    )
    candidates = random.permutation(troublemakers(library, thresholds))
    planted = np.resize(candidates, min(max(trial.frames // 4, 1), 4 * len(candidates)))
    examples = draw_examples(library, planted, trial.conditions, trial.frames, thresholds, random)
    tables = []
    for (scene, _, events), group in ((examples.xrays, None), (examples.particles, examples.thrown)):
        energy, (low, high) = scene.events.energy[events], trial.conditions.energies
        counted = ((scene.events.pattern[events] == 0) | (not trial.singles)) & (energy >= low) & (energy <= high)
        scores = [scorer(method)(scene, examples.rates, events[counted]) for method in trial.methods]
        groups = np.zeros(counted.sum()) if group is None else group[counted]
        tables.append(np.column_stack([groups, energy[counted], *scores]))
    return Done(tables)


def _compare(
    methods: Sequence[Method], xrays: np.ndarray, background: np.ndarray, loss: float, edges: np.ndarray
) -> dict[str, Any]:
    proton = np.unique(background[:, 0], return_inverse=True)[1]
    xray_bin, background_bin = (np.searchsorted(edges, table[:, 1], "right") - 1 for table in (xrays, background))
    report, rejected = {}, {}
    for column, method in enumerate(methods, start=2):
        cut, *cuts = threshold_for(xrays[:, column], np.ones(len(xrays)), [loss, *LOSSES])
        lost, removed = xrays[:, column] > cut, background[:, column] > cut
        rejected[method.label] = removed
        report[method.label] = {
            "lost": mean_and_error(lost),
            "removed": mean_and_error(removed, proton),
            "lost_curve": [mean_and_error(xrays[:, column] > cut) for cut in cuts],
            "removed_curve": [mean_and_error(background[:, column] > cut, proton) for cut in cuts],
            "lost_by_energy": [mean_and_error(lost[xray_bin == number]) for number in range(ENERGY_BINS)],
            "removed_by_energy": [
                mean_and_error(removed[background_bin == number], proton[background_bin == number])
                for number in range(ENERGY_BINS)
            ],
        }
    if "sac" in rejected:  # on the same events, a difference is known better than either share
        for label, removed in rejected.items():
            report[label]["removed_beyond_sac"] = mean_and_error(removed.astype(float) - rejected["sac"], proton)
    return report
