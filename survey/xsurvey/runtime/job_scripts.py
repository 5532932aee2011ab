"""Job scripts for Slurm and PBS."""

import math
import shlex
import sys
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from xsurvey.errors import XsurveyError
from xsurvey.runtime import directives
from xsurvey.runtime.profiles import Profile

CORES_PER_GPU = 2
DRIVER_CORES, DRIVER_BYTES = 1, 2_000_000_000
JOB_START = "XSURVEY_JOB_START"  # so that a slow prologue counts against the wall time
JOB_ID = {"slurm": "$SLURM_JOB_ID", "pbs": "$PBS_JOBID"}
PREFIX = {"slurm": "#SBATCH", "pbs": "#PBS"}


class _Request(NamedTuple):
    role: str
    cores: int
    memory: int
    gpus: int
    seconds: int
    queue: str | None
    directives: Sequence[str]


def worker_script(profile: Profile, arguments: Sequence[object], logs: Path) -> str:
    workers = profile.workers_per_job
    gpus = workers if profile.device == "gpu" else 0
    request = _Request(
        role="worker",
        cores=gpus * CORES_PER_GPU or workers,
        memory=workers * profile.memory_per_worker,
        gpus=gpus,
        seconds=profile.walltime,
        queue=profile.queue,
        directives=profile.directives,
    )
    return _script(profile, request, arguments=arguments, logs=logs)


def driver_script(profile: Profile, arguments: Sequence[object], logs: Path) -> str:
    request = _Request(
        role="driver",
        cores=DRIVER_CORES,
        memory=DRIVER_BYTES,
        gpus=0,
        seconds=profile.driver_walltime,
        queue=profile.driver_queue or profile.queue,
        directives=profile.driver_directives,
    )
    return _script(profile, request, arguments=arguments, logs=logs)


def _pbs_resources(request: _Request) -> dict[str, str]:
    resources = {"ncpus": str(request.cores), "mem": f"{math.ceil(request.memory / 2**20)}MB"}
    return resources | ({"ngpus": str(request.gpus)} if request.gpus else {})


def _usual_header(profile: Profile, request: _Request) -> list[str]:
    import dask

    try:
        from dask_jobqueue.pbs import PBSJob
        from dask_jobqueue.slurm import SLURMJob
    except ImportError as error:
        raise XsurveyError("batch queues need dask-jobqueue; install xsurvey with the `hpc` extra") from error

    # The script opens its own log, because no way of quoting a path in a header works everywhere.
    if profile.system == "slurm":
        options, extra = {}, ["--output=/dev/null"]
    else:
        select = ":".join(["select=1", *map("=".join, _pbs_resources(request).items())])
        options, extra = {"resource_spec": select}, ["-j oe", "-o /dev/null", "-V"]
    # dask-jobqueue's own defaults, without the user's settings for other work.
    (defaults,) = dask.config.collect_yaml([str(files("dask_jobqueue") / "jobqueue.yaml")])
    with dask.config.set(defaults):
        job = {"slurm": SLURMJob, "pbs": PBSJob}[profile.system](
            job_name=f"xsurvey-{request.role}",
            cores=request.cores,
            memory=int(request.memory),
            walltime=f"{request.seconds // 3600:02}:{request.seconds // 60 % 60:02}:{request.seconds % 60:02}",
            queue=request.queue,
            account=profile.account,
            job_extra_directives=extra,
            **options,
        )
    return job.job_header.splitlines()


def _header(profile: Profile, request: _Request) -> list[str]:
    """The profile's directives, after those usual lines that ask for something else."""
    system, own = profile.system, [line for line in map(directives.bare, request.directives) if line]
    given = directives.kinds(system, own)
    if system == "slurm" and request.gpus and "gpus" not in given:
        others = f"{given['gres']}," if "gres" in given else ""  # Slurm heeds only the last --gres
        own.append(f"--gres={others}gpu:{request.gpus}")
    named = directives.options(system, own).keys()
    if "select" in given and not named & {"select", "nodes"}:  # PBS takes resources in a select, or all outside one
        own += [f"-l {name}={value}" for name, value in _pbs_resources(request).items() if name not in named]
    usual = [line for line in _usual_header(profile, request) if not directives.kinds(system, [line]).keys() & given]
    return usual + [f"{PREFIX[system]} {line}" for line in own]


def _script(profile: Profile, request: _Request, *, arguments: Sequence[object], logs: Path) -> str:
    lines = [
        "#!/bin/bash",
        *_header(profile, request),
        "",
        f'exec >>{shlex.quote(f"{logs / request.role}-")}"{JOB_ID[profile.system]}.log" 2>&1',
        f"cd {shlex.quote(str(Path.cwd()))}",
        f"export {JOB_START}=$(date +%s)",
        *profile.prologue,
        f"exec {shlex.join([sys.executable, '-P', '-m', *map(str, arguments)])}",
    ]
    return "\n".join(lines) + "\n"
