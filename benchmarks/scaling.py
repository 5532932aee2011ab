"""Time, memory and files against the size of the job and the number of workers, and what the driver costs.

python benchmarks/scaling.py FOLDER [cube] [frames] [driver]        needs no outside data

The first run of each kind fills the cache.
"""

import json
import os
import shutil
import sys
import time
from pathlib import Path

import numpy as np
from common import EXPOSURE, NH, timed, write_hitomi_like

import xsurvey
from xsurvey.runtime.execution import Execution
from xsurvey.runtime.job import Job, Stage, Task
from xsurvey.runtime.runner import check_job, run_jobs
from xsurvey.spectra.pipeline import maps_job
from xsurvey.store.zarr_store import Variable, add_variables

FRAMES = 1_000_000


def report(label, items, store, workers, cores, *command):
    shutil.rmtree(store, ignore_errors=True)
    seconds, driver, worker = timed(*command, "--workers", workers, "-o", store, cores=cores)
    files = sum(path.is_file() for path in store.rglob("*"))
    print(
        f"{label}: {items:,} on {workers} workers and {cores} cores: {seconds:.1f} s, {items / seconds:,.0f}/s, "
        f"driver {driver:.2f} GB, worker {worker:.2f} GB, {files} files",
        flush=True,
    )


def repeated(seed, store, rows):
    """A cube of 250-pixel rows whose chunks are links to those of a small one."""
    shutil.rmtree(store, ignore_errors=True)
    store.mkdir()
    metadata = json.loads((seed / "counts/zarr.json").read_text())
    for row in range(rows):
        os.link(seed / f"counts/c.{row % metadata['shape'][0]}.0.0", store / f"c.{row}.0.0")
    metadata["shape"][0] = rows
    (store / "zarr.json").write_text(json.dumps(metadata))
    return store


def seed_cube(folder):
    rmf = folder / "hitomi_like.rsp"
    if not rmf.exists():
        write_hitomi_like(rmf)
        xsurvey.simulate_spectra(folder / "seed.zarr", rmf=rmf, nh=NH, exposure=EXPOSURE, shape=(12, 250))
    return folder / "seed.zarr", {"rmf": rmf, "nh": NH, "exposure": EXPOSURE}


def cube(folder):
    seed, options = seed_cube(folder)
    flags = [word for name, value in options.items() for word in (f"--{name}", value)]
    for rows, *size in ((4, 2, 2), (36, 2, 2), (360, 2, 2), (360, 1, 2), (360, 1, 1)):
        store = repeated(seed, folder / "cube.zarr", rows)
        report("cube", rows * 250, folder / "maps.zarr", *size, "spectra", "map", store, "--band", 1.8, 9, *flags)


def frames(folder):
    """Files of a million frames each, copied with their frame numbers moved on."""
    from astropy.io import fits

    files = [folder / f"frames_{number:02}.fits" for number in range(80)]
    if not files[-1].exists():
        xsurvey.simulate_frames(files[0], FRAMES, overwrite=True)
        with fits.open(files[0], memmap=False) as hdus:
            for file in files[1:]:
                hdus[1].data["FRAME"] += FRAMES
                hdus[1].data["TIME"] += FRAMES * hdus[0].header["FRAMETIM"]
                hdus[:2].writeto(file, overwrite=True)
    for count, *size in ((1, 2, 2), (8, 2, 2), (8, 1, 2), (80, 2, 2)):
        report("frames", count * FRAMES, folder / "events.zarr", *size, "frames", "filter", *files[:count])


def driver(folder):
    """The driver's processor time, which is the only serial cost of a run."""
    seed, options = seed_cube(folder)
    job = maps_job(repeated(seed, folder / "cube.zarr", 360), folder / "unwritten.zarr", band=(1.8, 9), **options)
    check_job(job, False)
    began = time.process_time()
    for _ in range(20):
        check_job(job, False)
    print(f"checking and planning a 90,000-pixel cube: {(time.process_time() - began) / 20 * 1e3:.0f} ms")

    variables = {f"v{number}": Variable("as many as a map has") for number in range(29)}

    def empty_stores(stores, tasks):
        def stages(workspace):
            workspace.begin({})
            add_variables(workspace.store, variables, {"y": 1, "x": 1}, (1, 1))
            yield Stage("nothing", [Task("xsurvey.runtime.job:Done", None)] * tasks)
            return {}

        shutil.rmtree(folder / "empty", ignore_errors=True)
        jobs = [(Job(folder / f"empty/{number}", "nothing", stages), print) for number in range(stores)]
        began = time.process_time()
        assert run_jobs(jobs, Execution(2)) == [{}] * stores
        return time.process_time() - began

    cases = [(2, 2), (2, 2), (2, 2000), (200, 2), (200, 160)]
    _, *seconds = (empty_stores(*case) for case in cases)
    _, per_store, per_task = np.linalg.solve([[1, s, s * t] for s, t in cases[1:4]], seconds[:3])
    print(f"each store: {per_store * 1e3:.1f} ms; each task: {per_task * 1e3:.2f} ms")
    print(f"200 stores of 160 tasks, bundled: {seconds[3]:.1f} s")


if __name__ == "__main__":
    folder = Path(sys.argv[1]).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    for part in sys.argv[2:] or ("cube", "frames", "driver"):
        {"cube": cube, "frames": frames, "driver": driver}[part](folder)
