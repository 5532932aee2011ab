"""Whole surveys: run here, or queued as a batch job."""

from collections.abc import Callable
from pathlib import Path
from typing import Unpack

from xsurvey.errors import XsurveyError
from xsurvey.options import PathArgument, Where, spelled_out
from xsurvey.runfile import read_run_file
from xsurvey.runtime import job_scripts, submission
from xsurvey.runtime.batch_jobs import JobId
from xsurvey.runtime.execution import LOG_FOLDER, Execution
from xsurvey.runtime.profiles import find_profile, read_profile
from xsurvey.runtime.progress import Progress, silent
from xsurvey.runtime.runner import Outcome, check_job, run_jobs


def logs_of(run_file: PathArgument) -> Path:
    return Path(run_file).expanduser().absolute().parent / LOG_FOLDER


@spelled_out
def run_survey(
    run_file: PathArgument,
    *,
    overwrite: bool = False,
    progress: Callable[[str], Progress] = lambda name: silent,
    ended: Callable[[str, Outcome], None] = lambda name, outcome: None,
    **where: Unpack[Where],
) -> dict[str, Outcome]:
    """Run, or resume, every observation of a run file as one Dask computation.

    Parameters
    ----------
    progress
        Given a job's name, returns the function that it reports to.
    ended
        Called with a job's name and outcome as soon as it has one.

    Returns
    -------
    Each job's summary, or the exception that stopped it, by "observation/spectra" or "observation/frames".
    """
    execution = Execution.of(where, logs_of(run_file))
    jobs = read_run_file(Path(run_file))
    names = list(jobs)
    work = [(job, progress(name)) for name, job in jobs.items()]
    outcomes = run_jobs(work, execution, overwrite, lambda position, outcome: ended(names[position], outcome))
    return dict(zip(names, outcomes, strict=True))


def check_survey(run_file: Path, overwrite: bool) -> dict[str, Exception | None]:
    """What, if anything, would stop each job from starting. Nothing is written.

    A job that reads another's store cannot be checked until that is made.
    """
    return {name: None if job.after else check_job(job, overwrite) for name, job in read_run_file(run_file).items()}


def driver_script(run_file: Path, cluster: str, workers: int | None, overwrite: bool) -> str:
    profile = Execution(workers, cluster=cluster).profile
    if profile is None or profile.system == "local":
        raise XsurveyError(f"{cluster}: is not a batch queue; use `xsurvey run`, or a Slurm or PBS profile")
    arguments = ["xsurvey", "run", run_file.expanduser().absolute(), "--cluster", find_profile(cluster)]
    arguments += ["--workers", workers] * bool(workers) + ["--overwrite"] * overwrite
    return job_scripts.driver_script(profile, arguments, logs_of(run_file))


def _submission_record(run_file: Path) -> Path:
    return logs_of(run_file) / f"{run_file.name}.job"


def refuse_if_submitted(run_file: Path, cluster: str) -> None:
    submission.refuse_if_queued(read_profile(cluster).system, _submission_record(run_file))


def queue_driver(run_file: Path, cluster: str, script: str) -> JobId:
    logs_of(run_file).mkdir(exist_ok=True)
    return submission.submit_once(read_profile(cluster).system, script, _submission_record(run_file))
