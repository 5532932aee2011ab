"""A Dask cluster on this machine, for the length of one run."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from xsurvey.errors import XsurveyError
from xsurvey.runtime.crew import Crew
from xsurvey.runtime.execution import Connection, Load, Route
from xsurvey.runtime.gpus import NoGpu, default_gpus, places, user_allows_gpus
from xsurvey.runtime.job import Device
from xsurvey.runtime.limits import usable_cores, usable_memory
from xsurvey.runtime.roster import Roster
from xsurvey.runtime.scheduler import private_scheduler
from xsurvey.runtime.silence import note

WORKER_BYTES = 2 * 1024**3
LOOPBACK = "127.0.0.1"
# Dask resources. A task takes one, so a GPU worker, with its two threads, has two.
OFFERED = {"cpu": {"CPU": 1}, "gpu": {"GPU": 2}}
QUICK_STEALING = {"distributed.scheduler.work-stealing-interval": "100ms"}  # routed tasks bypass Dask's queue
TASKS_IN_HAND = 2  # that Dask gives a CPU worker at once
MIN_PATIENCE_SECONDS = 3.0


def default_workers(gpus: int = 0) -> int:
    """One for each core that this process may use, as far as memory allows beside the GPUs' workers."""
    return max(min(usable_cores(), usable_memory() // WORKER_BYTES - gpus), 1)


class _OneKind:
    """Workers that all have a core, or all a GPU, and take any task."""

    def __init__(self, crew: Crew) -> None:
        self._crews = [crew]
        self._done = 0
        self.routes: dict[Device, Route] = {}

    def invite(self, invitation: dict[str, Any]) -> None:
        self._crews[0].invite({**invitation, "options": {"host": LOOPBACK}})

    def staff(self, load: Load) -> None:
        self._crews[0].tend(load.unfinished.total())

    def supervise(self, roster: Roster, load: Load) -> None:
        if load.done != self._done:
            self._done = load.done
            self._crews[0].forget_deaths()
        if roster.refresh():
            self._review(roster)
        self.staff(load)

    def _review(self, roster: Roster) -> None:
        for crew in self._crews:
            crew.kill_absent(roster.workers)

    def close(self) -> None:
        for crew in self._crews:
            crew.close()


class _CpusAndGpus(_OneKind):
    """The CPUs could do the whole job. A GPU joins when they have a backlog, and never holds them up."""

    def __init__(self, cores: int, gpus: list[str], modules: Sequence[str]) -> None:
        super().__init__(Crew("cpu", places("cpu", cores), modules))
        self._crews.append(Crew("gpu", gpus, modules))
        self._modules, self._has_gpus = modules, True
        self._invitation: dict[str, Any] = {}
        in_hand = TASKS_IN_HAND * (cores + len(gpus))
        self.routes = {"cpu": Route({"CPU": 1}, in_hand), "gpu": Route({"GPU": 1}, in_hand)}

    def invite(self, invitation: dict[str, Any]) -> None:
        self._invitation = invitation
        for crew in self._crews:
            self._invite(crew)

    def _invite(self, crew: Crew) -> None:
        crew.invite({**self._invitation, "options": {"host": LOOPBACK, "resources": OFFERED[crew.name]}})

    def staff(self, load: Load) -> None:
        (cpus, gpus), tasks = self._crews, load.unfinished
        cpus.tend(tasks["cpu"] + tasks["any"])
        if not self._has_gpus:
            gpus.tend(tasks["gpu"])
            return
        try:
            gpus.tend(tasks["gpu"] + max(tasks["any"] - TASKS_IN_HAND * cpus.size, 0))
        except XsurveyError as error:
            note(f"the CPUs do the GPUs' share: {error}")
            gpus.close()
            # Tasks that ask for a GPU may be waiting already, so cores answer to that name from now on.
            self._crews[1], self._has_gpus = Crew("gpu", places("cpu", cpus.size), self._modules), False
            self._invite(self._crews[1])

    def _review(self, roster: Roster) -> None:
        """Takes a task from a GPU once a CPU is free and would have done it by now.

        The worker is killed, since a task must never have two writers and a compilation cannot be interrupted.
        """
        super()._review(roster)
        if all(worker.tasks for worker in roster.of_crew("cpu").values()):
            return
        patience = max(roster.longest_task.get("cpu", 0), MIN_PATIENCE_SECONDS)
        for name, worker in roster.of_crew("gpu").items():
            if worker.tasks and not worker.has_pinned_task and roster.unchanged_seconds(name) > patience:
                cause = "still compiling" if worker.is_compiling else "slower than the CPUs"
                note(f"a GPU is {cause}, so the CPUs take over its tasks; the kernels that it has compiled are kept")
                self._crews[1].dismiss(name)


def _workers(device: str | None, count: int | None, modules: Sequence[str]) -> _OneKind:
    if device == "gpu" and not user_allows_gpus():
        raise NoGpu("the profile is for GPUs, but JAX_PLATFORMS asks for the CPU; unset it, or use a CPU profile")
    if device is None and (gpus := default_gpus()[:count]):
        return _CpusAndGpus(count or default_workers(len(gpus)), gpus, modules)
    device = device or "cpu"
    return _OneKind(Crew(device, places(device, count or default_workers()), modules))


@contextmanager
def local_cluster(device: str | None, count: int | None, *, load: Load, modules: Sequence[str]) -> Iterator[Connection]:
    """Without a `device`, up to `count` workers on cores, and as many on GPUs beside them."""
    with closing(_workers(device, count, modules)) as workers:
        workers.staff(load)
        settings = QUICK_STEALING if workers.routes else {}
        # The workers go first, or the scheduler would wait for them.
        with private_scheduler(settings, host=LOOPBACK) as (client, invitation), closing(workers):
            workers.invite(invitation)
            roster = Roster(client)
            yield Connection(
                client,
                explain=lambda: roster.describe() or "the workers are starting",
                tend=lambda load: workers.supervise(roster, load),
                routes=workers.routes,
            )
