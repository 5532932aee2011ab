"""What the workers of a cluster that we started are doing, as its scheduler sees it."""

import math
import time
from typing import TYPE_CHECKING, NamedTuple

from xsurvey.runtime.silence import COMPILING

if TYPE_CHECKING:
    from distributed import Client, Scheduler

POLL_SECONDS = 0.5


class Activity(NamedTuple):
    tasks: int  # running or next in line
    done: int
    is_compiling: bool
    has_pinned_task: bool  # which only its kind of worker may run


def _census(dask_scheduler: "Scheduler") -> dict[str, tuple]:
    return {
        str(worker.name): (
            len(worker.processing),
            worker.metrics.get("done", 0),
            worker.metrics.get("compiling", False),
            any(task.resource_restrictions for task in worker.processing),
        )
        for worker in dask_scheduler.workers.values()
    }


class Roster:
    """Workers are named "CREW/PID"."""

    def __init__(self, client: "Client") -> None:
        self._client, self._polled = client, -math.inf
        self.workers: dict[str, Activity] = {}
        self.longest_task: dict[str, float] = {}  # by crew, in seconds
        self._since: dict[str, float] = {}

    def refresh(self) -> bool:
        """False if it was too soon to ask again."""
        if (now := time.monotonic()) - self._polled < POLL_SECONDS:
            return False
        before, self._polled = self.workers, now
        self.workers = {name: Activity(*facts) for name, facts in self._client.run_on_scheduler(_census).items()}
        for name, worker in self.workers.items():
            if (earlier := before.get(name)) and earlier.tasks and worker.tasks and earlier.done == worker.done:
                continue
            if earlier and earlier.tasks:
                crew = name.partition("/")[0]
                self.longest_task[crew] = max(self.longest_task.get(crew, 0), now - self._since[name])
            if worker.tasks or not earlier or earlier.tasks or earlier.done != worker.done:
                self._since[name] = now
        return True

    def of_crew(self, crew: str) -> dict[str, Activity]:
        return {name: worker for name, worker in self.workers.items() if name.partition("/")[0] == crew}

    def unchanged_seconds(self, name: str) -> float:
        """How long the worker has been on its present task, or idle."""
        return self._polled - self._since[name]

    def describe(self) -> str:
        """Empty if no worker has a task."""
        workers = list(self.workers.values())
        if compiling := sum(worker.is_compiling for worker in workers):
            return f"{compiling} of {len(workers)} workers: {COMPILING}"
        busy = sum(worker.tasks > 0 for worker in workers)
        return f"{busy} of {len(workers)} workers: running long tasks" if busy else ""
