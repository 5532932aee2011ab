"""Table 1 of Ichinohe et al. 2018: their network at each width and depth, in repeated trials."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.options import PathArgument, spelled_out
from xsurvey.runtime.execution import Execution
from xsurvey.runtime.job import Device, Job, Stage, Stages, Task
from xsurvey.runtime.partitions import Box, extent, tiles, whole
from xsurvey.runtime.progress import Progress, silent
from xsurvey.runtime.runner import run_job
from xsurvey.spectra.data.stack import check_exposure
from xsurvey.spectra.models.building import prior_model
from xsurvey.spectra.ogip.response import ResponseFiles
from xsurvey.spectra.options import BandArgument, TrainingKeywords
from xsurvey.spectra.training.target import MAX_DEPTH, MAX_STEPS, MAX_WIDTH, Target, check_count
from xsurvey.store import zarr_store
from xsurvey.store.workspace import Workspace
from xsurvey.store.zarr_store import Variable

if TYPE_CHECKING:
    import xarray as xr

KIND = "sweep"
WIDTHS, DEPTHS = (128, 64, 32, 16), (4, 3, 2, 1)
MAX_TRIALS = 1000
LOSS = Variable("least mean squared error on the held-out spectra, over the epochs")


@dataclass(frozen=True)
class Trials:
    """One task: networks of one width, which train side by side."""

    store: Path
    region: Box  # (width, depth, trial)
    target: Target
    exposure: float
    width: int
    depths: list[int]
    epochs: int
    seed: int


@spelled_out
def sweep_networks(
    output: PathArgument,
    *,
    rmf: PathArgument,
    arf: PathArgument | None = None,
    exposure: float = 1e6,
    band: BandArgument | None = None,
    widths: Sequence[int] = WIDTHS,
    depths: Sequence[int] = DEPTHS,
    trials: int = 16,
    epochs: int = 1000,
    together: int = 1,
    seed: int = 0,
    overwrite: bool = False,
    progress: Progress = silent,
    **options: Unpack[TrainingKeywords],
) -> "xr.Dataset":
    """Train the paper's network at each width and depth, write every trial's scores to `output`, and return them.

    A task trains one network; or, to fill a GPU, `together` trials of every depth.
    """
    model, exposure = prior_model(options), check_exposure(exposure)
    axes = {
        "width": [check_count("--width", width, 2, MAX_WIDTH) for width in dict.fromkeys(widths)],
        "depth": [check_count("--depth", depth, 1, MAX_DEPTH) for depth in dict.fromkeys(depths)],
        "trial": list(range(check_count("--trials", trials, 1, MAX_TRIALS))),
    }
    if not all(axes.values()):
        raise XsurveyError("there is nothing to train; give at least one width and one depth")
    check_count("--epochs", epochs, 1, MAX_STEPS)
    sizes = {name: len(values) for name, values in axes.items()}
    chunk = (1, sizes["depth"] if together > 1 else 1, min(check_count("--together", together, 1, 64), trials))

    def stages(workspace: Workspace) -> Stages:
        target, store = Target.checked(ResponseFiles.at(rmf, arf), band, model), workspace.store
        choices = {**target.band.record(), "exposure": exposure, "widths": axes["width"], "depths": axes["depth"]}
        choices |= {"trials": trials, "epochs": epochs, "together": together, "seed": seed}
        workspace.begin({"settings": {**model.settings(), **choices}, "responses": [target.files.record()]})
        for name, values in axes.items():
            zarr_store.add_variables(store, {name: Variable(name, dtype="int32")}, {name: len(values)}, (len(values),))
            zarr_store.write_region(store, (slice(None),), {name: np.array(values)})
        scores = {name: Variable(f"68% measure of {name} on spectra never seen", "1") for name in target.free}
        zarr_store.add_variables(store, {"loss": LOSS, **scores}, sizes, chunk)
        boxes = tiles(whole(tuple(sizes.values())), chunk)
        parts = [
            Trials(store, box, target, exposure, axes["width"][box[0].start], axes["depth"][box[1]], epochs, seed)
            for box in boxes
        ]
        function = "xsurvey.spectra.training.paper:run_trials"
        device: Device = "gpu" if together > 1 else "any"
        tasks = [Task(function, part, int(np.prod(extent(part.region))), device=device) for part in parts]
        yield Stage("train", tasks)
        return {}

    job = Job(Path(output).expanduser(), KIND, stages)
    run_job(job, Execution.of(options), overwrite, progress)
    return zarr_store.open_store(job.output).load()
