"""Job scripts for Slurm and PBS, and the commands that submit, list and cancel them."""

import math
import re
import shlex
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from xsurvey.errors import XsurveyError
from xsurvey.runtime.profiles import Profile

CORES_PER_GPU = 2
DRIVER_CORES, DRIVER_BYTES = 1, 2_000_000_000
JOB_START = "XSURVEY_JOB_START"  # so that a slow prologue counts against the wall time
JOB_ID = {"slurm": "$SLURM_JOB_ID", "pbs": "$PBS_JOBID"}


def _job_class(profile: Profile) -> Any:
    try:
        from dask_jobqueue.pbs import PBSJob
        from dask_jobqueue.slurm import SLURMJob
    except ImportError as error:
        raise XsurveyError("batch queues need dask-jobqueue; install xsurvey with the `hpc` extra") from error
    return {"slurm": SLURMJob, "pbs": PBSJob}[profile.system]


def worker_script(profile: Profile, arguments: Sequence[object], logs: Path) -> str:
    workers = profile.workers_per_job
    gpus = workers if profile.device == "gpu" else 0
    size = (gpus * CORES_PER_GPU or workers, workers * profile.memory_per_worker, gpus)
    header = _header(profile, "xsurvey-worker", *size, profile.walltime, profile.queue, profile.directives)
    return _script(profile, header, arguments, logs / "worker")


def driver_script(profile: Profile, arguments: Sequence[object], logs: Path) -> str:
    queue = profile.driver_queue or profile.queue
    size = (DRIVER_CORES, DRIVER_BYTES, 0)
    header = _header(profile, "xsurvey-driver", *size, profile.driver_walltime, queue, profile.driver_directives)
    return _script(profile, header, arguments, logs / "driver")


def _header(
    profile: Profile,
    name: str,
    cores: int,
    memory: int,
    gpus: int,
    seconds: int,
    queue: str | None,
    extra: Iterable[str],
) -> str:
    # The script opens its own log, because no way of quoting a path in a header works everywhere.
    if profile.system == "slurm":
        options, directives = {}, ["--output=/dev/null", *([f"--gres=gpu:{gpus}"] * bool(gpus))]
    else:
        select = f"select=1:ncpus={cores}:mem={math.ceil(memory / 2**20)}MB" + f":ngpus={gpus}" * bool(gpus)
        options, directives = {"resource_spec": select}, ["-j oe", "-o /dev/null", "-V"]
    return _job_class(profile)(
        job_name=name,
        cores=cores,
        memory=int(memory),
        walltime=f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}",
        queue=queue,
        account=profile.account,
        job_extra_directives=[*directives, *extra],
        **options,
    ).job_header


def _script(profile: Profile, header: str, arguments: Sequence[object], log: Path) -> str:
    lines = [
        "#!/bin/bash",
        header,
        "",
        f'exec >>{shlex.quote(f"{log}-")}"{JOB_ID[profile.system]}.log" 2>&1',
        f"cd {shlex.quote(str(Path.cwd()))}",
        f"export {JOB_START}=$(date +%s)",
        *profile.prologue,
        f"exec {shlex.join([sys.executable, '-P', '-m', *map(str, arguments)])}",
    ]
    return "\n".join(lines) + "\n"


def _call(command: list[str], script: str = "") -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(command, input=script, capture_output=True, text=True, errors="surrogateescape")
    except FileNotFoundError as error:
        raise XsurveyError(
            f"{command[0]}: not found; run this on the cluster's login node, or use another profile"
        ) from error


def submit(profile: Profile, script: str) -> str:
    """Returns the job's ID."""
    command = _job_class(profile).submit_command
    result = _call([command, *["--parsable"] * (profile.system == "slurm")], script)
    match = re.search(r"^\d[^;\s]*", result.stdout, re.MULTILINE)
    if result.returncode or not match:
        raise XsurveyError(
            f"{command} refused the job ({' '.join(result.stderr.split())}); correct the cluster profile"
        )
    return match.group()


def cancel(profile: Profile, jobs: Sequence[str]) -> None:
    if jobs:
        _call([_job_class(profile).cancel_command, *jobs])


def states(profile: Profile, jobs: Sequence[str]) -> dict[str, bool] | None:
    """Whether each job that is still in the queue has started; None if the queue does not answer."""
    if profile.system == "slurm":
        result = _call(["squeue", "--noheader", "--me", "--all", "--format=%i %t"])
        rows = [line.split() for line in result.stdout.splitlines()]
        listed = {row[0]: row[1] != "PD" for row in rows if len(row) == 2 and row[1] != "CG"}
        answered = result.returncode == 0
    else:
        result = _call(["qstat", *jobs])  # Job id, Name, User, Time Use, S, Queue
        rows = [line.split() for line in result.stdout.splitlines()]
        listed = {row[0].split(".")[0]: row[4] == "R" for row in rows if len(row) == 6 and row[4] not in "CEF"}
        answered = result.returncode == 0 or bool(re.search("finished|Unknown Job", result.stderr))
    return {job: listed[job.split(".")[0]] for job in jobs if job.split(".")[0] in listed} if answered else None
