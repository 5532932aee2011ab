"""Drives any number of jobs through their stages on one pool of workers."""

import resource
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from xsurvey.errors import XsurveyError, collected_warnings, warn
from xsurvey.runtime.execution import Execution
from xsurvey.runtime.job import Job, Stage, Task
from xsurvey.runtime.pool import Pool
from xsurvey.runtime.progress import Progress, silent
from xsurvey.store.ledger import FINISH, Ledger, Mark
from xsurvey.store.workspace import NothingToDo, Workspace

Outcome = dict[str, Any] | Exception  # a job's summary, or why it has none
Calls = dict[str, Callable[[], Mark]]
MAX_WARNINGS_SHOWN = 20  # of one job; its store keeps them all


def _with_warnings(call: Callable[[], Any]) -> tuple[Any, list[str]]:
    with collected_warnings() as warnings:
        return call(), warnings


@dataclass(frozen=True)
class _Marked:
    """A task that leaves its own mark, so that its work outlives both its worker and the driver."""

    task: Task
    ledger: Ledger
    key: str
    run: str

    def __call__(self) -> Mark:
        done, warnings = _with_warnings(self.task)
        return self.ledger.mark(self.key, self.run, done.result, done.files, warnings)


class _Run:
    """One job's way through its stages."""

    def __init__(self, job: Job, overwrite: bool, progress: Progress, stack: ExitStack) -> None:
        self.job, self.progress = job, progress
        self.unmade: Path | None = None  # an input that an earlier job failed to make
        self.outcome: Outcome | None = None
        self._reported = (0, 0)
        self.tasks: dict[str, Task] = {}
        self.waiting: set[str] = set()
        self.failures: dict[str, Exception] = {}
        self.warnings: dict[str, None] = {}  # in order, once each
        self._stack = stack.enter_context(ExitStack())
        self._batches = self._plan(job, overwrite)

    def _plan(self, job: Job, overwrite: bool) -> Generator[Calls, None, dict[str, Any]]:
        if self.unmade:
            raise XsurveyError(f"{self.unmade}: could not be made; put that right and rerun")
        self.workspace = self._stack.enter_context(closing(Workspace(job.output, job.kind, overwrite)))
        stages, results = job.stages(self.workspace), None
        try:
            while True:
                with collected_warnings() as warnings:
                    stage = stages.send(results)  # type: ignore[arg-type]
                self._warn(warnings)
                results = yield from self._stage(stage)
        except NothingToDo as finished:
            self._warn(finished.args[0].warnings)
            return finished.args[0].result
        except StopIteration as stop:
            summary = stop.value
        self._warn(warnings)
        self._warn(self.workspace.check_inputs(at_once=True))
        yield {FINISH: self.workspace.sealing(summary, list(self.warnings))}
        self.workspace.publish()
        return self.workspace.marks[FINISH].result

    def _stage(self, stage: Stage) -> Generator[Calls, None, list[Any]]:
        keys = [f"{stage.name}/{position}" for position in range(len(stage.tasks))]
        self.tasks.update(zip(keys, stage.tasks, strict=True))
        self._record()
        self._report()
        yield from self._complete([key for key in keys if key not in self.workspace.marks])
        self._warn(self.workspace.check_inputs())
        self._warn(message for key in keys for message in self.workspace.marks[key].warnings)
        return [self.workspace.marks[key].result for key in keys]

    def _warn(self, messages: Iterable[str]) -> None:
        for message in messages:
            if message in self.warnings:
                continue
            self.warnings[message] = None
            if len(self.warnings) <= MAX_WARNINGS_SHOWN:
                warn(message)
            elif len(self.warnings) == MAX_WARNINGS_SHOWN + 1:
                warn(f"{self.workspace.output}: has more warnings; see its report, or its `warnings` attribute")

    def _complete(self, keys: list[str]) -> Generator[Calls, None, None]:
        """First redoes whatever made scratch files that these tasks need and that are gone."""
        if keys:
            needed = {need for key in keys for need in self.tasks[key].needs}
            lost = self.workspace.ledger.damage([self.workspace.marks[need] for need in needed], scratch=True)
            yield from self._complete(sorted(lost))
            yield {key: _Marked(self.tasks[key], self.workspace.ledger, key, self.workspace.run) for key in keys}

    def advance(self) -> Calls:
        """The next tasks; none if the job has ended, well or badly."""
        try:
            if self.failures:
                self.workspace.check_inputs(at_once=True)  # which would be the cause
                raise next(iter(self.failures.values()))
            batch = next(self._batches)
        except StopIteration as stop:
            self.outcome = stop.value
        except OSError as error:
            self.outcome = XsurveyError(f"{self.job.output}: {error}; put that right and rerun, which resumes")
            self.outcome.__cause__ = error
        except Exception as error:
            self.outcome = error
        else:
            self.waiting = set(batch)
            return batch
        self._stack.close()
        return {}

    def take(self, key: str, outcome: Mark | Exception) -> None:
        self.waiting.remove(key)
        self.workspace.watch_inputs()
        if isinstance(outcome, Exception):
            self.failures[key] = outcome
            self._record()
        else:
            self.workspace.marks[key] = outcome
            self._report()

    def _report(self) -> None:
        done = sum(task.items for key, task in self.tasks.items() if key in self.workspace.marks)
        if (state := (done, sum(task.items for task in self.tasks.values()))) != self._reported:
            self._reported = state
            self.progress(*state)

    def _record(self) -> None:
        """For `xsurvey status`."""
        failures = {key: f"{type(error).__name__}: {error}" for key, error in self.failures.items()}
        with suppress(OSError):  # the failure may be a full disk
            self.workspace.ledger.write("progress", {"tasks": list(self.tasks), "failures": failures})


def run_jobs(
    jobs: Sequence[tuple[Job, Progress]],
    execution: Execution,
    overwrite: bool = False,
    ended: Callable[[int, Outcome], None] = lambda position, outcome: None,
) -> list[Outcome]:
    """Every job's inputs are checked before any task starts, and one job's failure does not stop the others.

    A job that comes `after` others is checked and started once they have ended.
    """
    _allow_open_files(2 * len(jobs) + 2048)  # each store holds its lock
    with ExitStack() as stack:
        runs = [_Run(job, overwrite, progress, stack) for job, progress in jobs]
        ready, held = [run for run in runs if not run.job.after], [run for run in runs if run.job.after]
        by_output, pool = {run.job.output: run for run in runs}, stack.enter_context(closing(Pool(execution)))
        while True:
            calls = {(run, key): call for run in ready for key, call in run.advance().items()}
            for run in ready:
                if run.outcome is not None:
                    ended(runs.index(run), run.outcome)
            if calls:
                modules = {run.tasks[key].module for run, key in calls if key != FINISH}
                alone = len(runs) == 1 and all(key.endswith("/0") for key in runs[0].tasks)
                devices = {(run, key): run.tasks[key].device for run, key in calls if key != FINISH}
                here = (alone and execution.is_default) or not (modules or pool.is_running)
                pool.submit(calls, modules, devices=devices, here=here)
            if any(run.outcome is not None for run in ready) and (ready := _release(held, by_output)):
                continue
            if not any(run.waiting for run in runs):
                return [run.outcome for run in runs]  # type: ignore[misc]
            (run, key), outcome = pool.next()
            run.take(key, outcome)
            ready = [] if run.waiting else [run]


def _release(held: list[_Run], by_output: dict[Path, _Run]) -> list[_Run]:
    """Takes from `held` the runs that have nothing more to wait for. One whose input was not made fails."""
    released = [run for run in held if all(by_output[path].outcome is not None for path in run.job.after)]
    for run in released:
        held.remove(run)
        run.unmade = next((path for path in run.job.after if isinstance(by_output[path].outcome, Exception)), None)
    return released


def _allow_open_files(count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < count:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(count, hard) if hard > 0 else count, hard))


def run_job(job: Job, execution: Execution, overwrite: bool = False, progress: Progress = silent) -> dict[str, Any]:
    (outcome,) = run_jobs([(job, progress)], execution, overwrite)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def check_job(job: Job, overwrite: bool) -> Exception | None:
    """What, if anything, would stop the job from starting."""
    try:
        with closing(Workspace(job.output, job.kind, overwrite, rehearsal=True)) as workspace:
            next(job.stages(workspace))
    except NothingToDo:
        pass
    except (XsurveyError, OSError) as error:
        return error
    return None


def run_tasks(tasks: Sequence[Task], execution: Execution, progress: Progress = silent) -> list[Any]:
    """The results, in order, of tasks that belong to no store."""
    results: dict[int, Any] = {}
    total = sum(task.items for task in tasks)
    with closing(Pool(execution)) as pool:
        pool.submit(
            {position: partial(_with_warnings, task) for position, task in enumerate(tasks)},
            {task.module for task in tasks},
            devices={position: task.device for position, task in enumerate(tasks)},
            here=len(tasks) == 1 and execution.is_default,
        )
        progress(0, total)
        while len(results) < len(tasks):
            position, outcome = pool.next()
            results[position] = _delivered(outcome).result
            progress(sum(tasks[done].items for done in results), total)
    return [results[position] for position in range(len(tasks))]


def run_elsewhere(call: Callable[[], Any], execution: Execution) -> Any:
    with closing(Pool(execution)) as pool:
        pool.submit({None: partial(_with_warnings, call)}, ())
        return _delivered(pool.next()[1])


def _delivered(outcome: tuple[Any, list[str]] | Exception) -> Any:
    """The result of `_with_warnings` on a worker, whose exception or warnings are issued here."""
    if isinstance(outcome, Exception):
        raise outcome
    result, warnings = outcome
    for message in warnings:
        warn(message)
    return result
