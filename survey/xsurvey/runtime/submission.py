"""Queues a run's driver, unless it is in the queue already."""

import fcntl
import json
from contextlib import suppress
from pathlib import Path

from xsurvey.errors import XsurveyError
from xsurvey.runtime import batch_jobs
from xsurvey.runtime.batch_jobs import JobId, NoAnswer


def submit_once(system: str, script: str, record: Path) -> JobId:
    """`record` is the file that remembers the last job submitted for this run."""
    with record.open("a+") as file:
        with suppress(OSError):  # without locks, only submissions in the same instant both get through
            fcntl.flock(file, fcntl.LOCK_EX)
        refuse_if_queued(system, record)
        job = batch_jobs.submit(system, script)
        file.truncate(0)
        json.dump([system, *job], file)
    return job


def refuse_if_queued(system: str, record: Path) -> None:
    try:
        earlier_system, *identity = json.loads(record.read_text())
    except (FileNotFoundError, ValueError):
        return
    if earlier_system != system:
        return
    job = JobId(*identity)
    try:
        state = batch_jobs.states(system, [job]).get(job)
    except NoAnswer as error:
        raise XsurveyError(f"{record}: {error}; try again, or delete this file if {job} has ended") from error
    if state:
        doing = "running" if state.has_started else f"in the queue ({state.reason})"
        raise XsurveyError(f"{record.stem}: is already submitted as {job}, which is {doing}; wait for it, or cancel it")
