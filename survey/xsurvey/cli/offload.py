"""Runs a command's work where its options say, and shows its progress."""

from collections.abc import Callable, Mapping
from contextlib import closing, nullcontext
from typing import TYPE_CHECKING, Any

from xsurvey.cli.display import progress_bar

if TYPE_CHECKING:
    from xsurvey.runtime.job import Job


def run_in_tasks(label: str, job: "Job", where: Mapping[str, Any], overwrite: bool) -> dict[str, Any]:
    from xsurvey.runtime.execution import Execution
    from xsurvey.runtime.runner import run_job

    with showing(label) as progress:
        return run_job(job, Execution.of(where), overwrite, progress)


def showing(label: str) -> Any:
    """A progress bar for work that workers do, so that this process leaves the GPUs to them."""
    from xsurvey.runtime.gpus import keep_off_gpus

    keep_off_gpus()
    return progress_bar(label)


def run_whole(label: str, function: Callable[..., Any], /, **arguments: Any) -> Any:
    """For a function that runs `on_one_worker`. If that is this process, it says when it has long been busy."""
    from xsurvey.runtime.execution import Execution
    from xsurvey.runtime.silence import Silence, busy_here

    watch = closing(Silence(busy_here)) if Execution.of(arguments).is_default else nullcontext()
    with progress_bar(label) as progress, watch as silence:

        def report(done: int, total: int) -> None:
            if silence:
                silence.reset()
            progress(done, total)

        return function(**arguments, progress=report)
