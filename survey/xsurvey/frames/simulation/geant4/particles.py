"""Builds a particle library with Geant4, in runs that Dask spreads over its workers."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.frames.detector.settings import check_range
from xsurvey.frames.simulation.geant4.mass_model import MassModel, read_mass_model
from xsurvey.frames.simulation.geant4.protons import protons_a_second
from xsurvey.frames.simulation.library import is_library
from xsurvey.options import PathArgument, Where, spelled_out
from xsurvey.runtime.execution import Execution
from xsurvey.runtime.job import Done, Task
from xsurvey.runtime.progress import Progress, silent
from xsurvey.runtime.runner import run_tasks
from xsurvey.store.output import staged

MAX_A_RUN, FEWEST_A_RUN, RUNS = 200_000, 20_000, 8
MAX_PROTONS = 50_000_000
DATA_SETS = {
    "G4LEDATA": "EMLOW",
    "G4ENSDFSTATEDATA": "ENSDFSTATE",
    "G4PARTICLEXSDATA": "PARTICLEXS",
    "G4LEVELGAMMADATA": "PhotonEvaporation",
}
DATA_PACKAGES = (
    "geant4-data-emlow=8.8.0 geant4-data-ensdfstate=3.0 geant4-data-particlexs=4.2.0 "
    "geant4-data-photonevaporation=6.1.2"
)


@spelled_out
def simulate_particles(
    model: PathArgument,
    output: PathArgument,
    *,
    protons: int = 1_000_000,
    seed: int = 0,
    data: PathArgument | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
    **where: Unpack[Where],
) -> dict[str, Any]:
    """Throw cosmic-ray protons at a mass model, and write what they leave in the sensor as an .npz library.

    `model` is a TOML file, or the name of a built-in one. `data` is the folder of Geant4's data sets,
    by default $GEANT4_DATA_DIR. The library depends on `protons` and `seed`, not on the workers.
    """
    check_range("--protons", protons, 1, MAX_PROTONS)
    mass_model, environment = read_mass_model(model), geant4_environment(data)
    size = min(max(-(-protons // RUNS), FEWEST_A_RUN), MAX_A_RUN)
    counts = [min(size, protons - start) for start in range(0, protons, size)]
    with staged(output, overwrite, is_library) as path:
        parts = [path.with_name(f"{run}.npz") for run in range(len(counts))]
        orders = [
            {"model": mass_model.model_dump(), "count": count, "seed": [seed, run], "output": str(parts[run])}
            for run, count in enumerate(counts)
        ]
        tasks = [Task(f"{__name__}:run_geant4", (str(model), order, environment), order["count"]) for order in orders]  # type: ignore[arg-type]
        run_tasks(tasks, Execution.of(where), progress)
        summary = write_library(path, mass_model, parts, counts, seed)
    return {"library": str(output), **summary}


def geant4_environment(data: PathArgument | None = None) -> dict[str, str]:
    """Where the data sets are. Geant4 starts a download of its own unless it is told of each."""
    if find_spec("geant4_pybind") is None:
        raise XsurveyError("Geant4 is not installed; install xsurvey with the `geant4` extra")
    named = data or os.environ.get("GEANT4_DATA_DIR")
    folder = Path(named or Path.home() / ".geant4_pybind").expanduser().absolute()
    environment = {"GEANT4_DATA_DIR": str(folder)}
    for variable, name in DATA_SETS.items():
        found = [path for place in (folder, folder / "share/Geant4/data") for path in sorted(place.glob(f"*{name}*"))]
        if not data and os.environ.get(variable):
            found.append(Path(os.environ[variable]))
        if not (found and found[-1].is_dir()):
            raise XsurveyError(
                f"{folder}: has no {name} data set of Geant4's; run `micromamba create -p DIR -c conda-forge "
                f"--no-deps {DATA_PACKAGES}`, then give --data DIR"
            )
        environment[variable] = str(found[-1])
    return environment


def run_geant4(argument: tuple[str, dict[str, Any], dict[str, str]]) -> Done:
    name, order, environment = argument
    command = [sys.executable, "-P", "-m", "xsurvey.frames.simulation.geant4.transport"]
    run = subprocess.run(command, input=json.dumps(order), env=os.environ | environment, capture_output=True, text=True)
    if run.returncode:
        lines = [line for line in run.stderr.splitlines() if line.strip(" *-") and "G4Exception-" not in line]
        cause = " ".join(lines[-4:] if "G4Exception" in run.stderr else lines[-1:]) or f"status {run.returncode}"
        raise XsurveyError(f"{name}: Geant4 stopped ({cause}); check the mass model and the installation")
    return Done()


def write_library(
    path: Path, model: MassModel, parts: Sequence[Path], counts: Sequence[int], seed: int
) -> dict[str, Any]:
    runs = []
    for part, first in zip(parts, np.cumsum([0, *counts]), strict=False):
        with np.load(part) as run:
            place = (4 * (run["thrown"] + first) + run["quadrant"]).astype(np.int32)
            runs.append(
                (place, run["x"].astype(np.int16), run["y"].astype(np.int16), run["energy"].round(3).astype(np.float32))
            )
    place, x, y, energy = map(np.concatenate, zip(*runs, strict=True))
    if not len(place):
        raise XsurveyError(f"--protons {sum(counts)}: none of them reached the sensor; throw more")
    entries, primary = np.unique(place, return_inverse=True)
    exposure = 4 * sum(counts) / protons_a_second(model)  # of one quadrant, since the four are pooled
    with path.open("wb") as file:
        np.savez_compressed(
            file,
            primary=primary.astype(np.int32),
            x=x,
            y=y,
            energy_kev=energy,
            entry_thrown_index=entries // 4,
            entry_quadrant=(entries % 4).astype(np.int8),
            n_primaries_thrown=sum(counts),
            equivalent_exposure_s=exposure,
            seed=seed,
            mass_model=model.model_dump_json(),
            **model.sensor.model_dump(include={"pixels", "pixel_um", "thickness_um", "gap_mm"}),
        )
    return {"protons": sum(counts), "entries": len(entries), "entries_a_second": len(entries) / exposure}
