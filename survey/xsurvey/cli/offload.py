"""Runs a command's work where its options say."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xsurvey.cli.display import progress_bar

if TYPE_CHECKING:
    from xsurvey.runtime.job import Job


def run_in_tasks(
    label: str,
    job: "Job",
    workers: int | None,
    cluster: str | None,
    scheduler: str | None,
    scheduler_file: Path | None,
    overwrite: bool,
) -> dict[str, Any]:
    from xsurvey.runtime.execution import Execution
    from xsurvey.runtime.gpus import keep_off_gpus
    from xsurvey.runtime.runner import run_job

    keep_off_gpus()
    with progress_bar(label) as progress:
        return run_job(job, Execution(workers, None, cluster, scheduler, scheduler_file), overwrite, progress)


def run_whole(
    label: str,
    function: Callable[..., Any],
    cluster: str | None,
    scheduler: str | None,
    scheduler_file: Path | None,
    /,
    **arguments: Any,
) -> Any:
    """One piece of work: here, or on one worker of a cluster."""
    from xsurvey.runtime.execution import Execution
    from xsurvey.runtime.runner import run_elsewhere
    from xsurvey.runtime.silence import Silence, busy_here

    execution = Execution(None, None, cluster, scheduler, scheduler_file)
    if execution.is_default:
        with progress_bar(label) as progress, closing(Silence(busy_here)) as silence:

            def report(done: int, total: int) -> None:
                silence.reset()
                progress(done, total)

            return function(**arguments, progress=report)
    # A worker may be in another folder.
    return run_elsewhere(partial(function, **{name: _absolute(value) for name, value in arguments.items()}), execution)


def _absolute(value: Any) -> Any:
    if isinstance(value, list):
        return [_absolute(item) for item in value]
    return value.expanduser().absolute() if isinstance(value, Path) else value
