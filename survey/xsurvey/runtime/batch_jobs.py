"""The commands that submit, list and cancel the jobs of Slurm and PBS."""

import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import takewhile
from typing import NamedTuple

from xsurvey.errors import XsurveyError
from xsurvey.runtime import directives

FILTER_VARIABLES = ("SQUEUE_", "SCANCEL_")  # a user's defaults for those commands would hide our jobs
# sbatch lets these variables override a script's header. Each gives way to a line of this kind.
OVERRIDING_VARIABLES = {
    "account": ["SBATCH_ACCOUNT"],
    "clusters": ["SBATCH_CLUSTERS", "SLURM_CLUSTERS"],
    "constraint": ["SBATCH_CONSTRAINT"],
    "cpus-per-task": ["SBATCH_CPUS_PER_GPU"],
    "gpus": ["SBATCH_GRES", "SBATCH_GPUS", "SBATCH_GPUS_PER_NODE", "SBATCH_GPUS_PER_TASK"],
    "job-name": ["SBATCH_JOB_NAME"],
    "mem": ["SBATCH_MEM_PER_CPU", "SBATCH_MEM_PER_GPU", "SBATCH_MEM_PER_NODE"],
    "output": ["SBATCH_OUTPUT"],
    "partition": ["SBATCH_PARTITION"],
    "qos": ["SBATCH_QOS"],
    "time": ["SBATCH_TIMELIMIT"],
}
UNUSABLE_VARIABLES = ("SBATCH_ARRAY_INX", "SBATCH_WAIT")
PBS_WAITS = {"Q": "queued", "H": "held", "W": "waiting for its start time", "T": "in transit", "S": "suspended"}


class JobId(NamedTuple):
    number: str
    cluster: str = ""  # where Slurm sent the job, if it was told of others

    def __str__(self) -> str:
        return f"job {self.number} on cluster {self.cluster}" if self.cluster else f"job {self.number}"


class JobState(NamedTuple):
    has_started: bool
    reason: str  # why not, in the queue's words


class NoAnswer(XsurveyError):
    """The queue could not be asked, which says nothing of its jobs."""


def _call(command: list[str], script: str = "", without: Collection[str] = ()) -> subprocess.CompletedProcess[str]:
    hidden = {name for name in os.environ if name in without or (name.startswith(FILTER_VARIABLES) and not script)}
    environment = {name: value for name, value in os.environ.items() if name not in hidden}
    try:
        return subprocess.run(
            command, input=script, capture_output=True, text=True, errors="surrogateescape", env=environment
        )
    except FileNotFoundError as error:
        raise XsurveyError(
            f"{command[0]}: not found; run this on the cluster's login node, or use another profile"
        ) from error


def _complaint(result: subprocess.CompletedProcess[str]) -> str:
    return " ".join(result.stderr.split())


def submit(system: str, script: str) -> JobId:
    if system == "slurm":
        header = directives.kinds(system, takewhile(str.strip, script.splitlines()[1:]))
        overriding = [name for kind in header for name in OVERRIDING_VARIABLES.get(kind, ())]
        result = _call(["sbatch", "--parsable"], script, without=[*overriding, *UNUSABLE_VARIABLES])
    else:
        result = _call(["qsub"], script)
    match = re.search(r"^(\d[^;\s]*)(?:;(\S+))?\s*$", result.stdout, re.MULTILINE)
    if result.returncode or not match:
        raise XsurveyError(f"{result.args[0]} refused the job ({_complaint(result)}); correct the cluster profile")
    return JobId(*match.groups(""))


def _by_cluster(jobs: Iterable[JobId]) -> Iterable[tuple[list[str], list[JobId]]]:
    """The option that reaches each cluster, and its jobs. Job numbers repeat from one cluster to the next."""
    clusters = defaultdict(list)
    for job in jobs:
        clusters[job.cluster].append(job)
    return [([f"--clusters={name}"] if name else [], own) for name, own in clusters.items()]


def cancel(system: str, jobs: Iterable[JobId]) -> None:
    for where, own in _by_cluster(jobs):
        _call(["scancel" if system == "slurm" else "qdel", *where, *(job.number for job in own)])


def states(system: str, jobs: Iterable[JobId]) -> dict[JobId, JobState]:
    """Of the jobs that are still in the queue."""
    found: dict[JobId, JobState] = {}
    for where, own in _by_cluster(jobs):
        listed = _slurm_states(where) if system == "slurm" else _pbs_states(own)
        found |= {job: listed[number] for job in own if (number := job.number.partition(".")[0]) in listed}
    return found


def _slurm_states(where: list[str]) -> dict[str, JobState]:
    result = _call(["squeue", *where, "--noheader", "--me", "--all", "--format=%i %t %r"])
    if result.returncode:
        raise NoAnswer(f"squeue does not answer ({_complaint(result)})")
    rows = re.findall(r"^(\d+) (\w+) ?(.*)$", result.stdout, re.MULTILINE)
    return {number: JobState(state != "PD", reason) for number, state, reason in rows if state != "CG"}


def _pbs_states(jobs: list[JobId]) -> dict[str, JobState]:
    result = _call(["qstat", *(job.number for job in jobs)])  # Job id, Name, User, Time Use, S, Queue
    if result.returncode and not re.search("finished|Unknown Job", result.stderr):
        raise NoAnswer(f"qstat does not answer ({_complaint(result)})")
    rows = [line.split() for line in result.stdout.splitlines()]
    return {
        row[0].partition(".")[0]: JobState(row[4] == "R", PBS_WAITS.get(row[4], row[4]))
        for row in rows
        if len(row) == 6 and row[4] not in "CEF"
    }
