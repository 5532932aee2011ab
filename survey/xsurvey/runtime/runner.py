"""Runs a job's tasks: on the caller's Dask cluster, on a local one, or here if there is just one."""

import queue
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

from xsurvey.errors import XsurveyError
from xsurvey.runtime.local import default_workers, local_cluster
from xsurvey.runtime.progress import Progress

if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True)
class Task:
    """Calls `run(argument)` in a module. It is named, not held, so that the driver need not import JAX."""

    module: str
    argument: Any
    items: int

    def __call__(self) -> Any:
        return import_module(self.module).run(self.argument)


def check_workers(workers: int | None, client: "Client | None") -> None:
    if workers is not None and (workers < 1 or client is not None):
        raise XsurveyError(f"--workers {workers}: give a number of at least 1, and not together with a Dask client")


def run_tasks(tasks: Sequence[Task], client: "Client | None", workers: int | None, progress: Progress) -> list[Any]:
    """The tasks' results, in order. They should be small: tasks write their own output."""
    total = sum(task.items for task in tasks)
    progress(0, total)
    if client is not None:
        return _gather(client, tasks, progress, lambda: None)
    if len(tasks) == 1:
        result = tasks[0]()
        progress(total, total)
        return [result]
    with local_cluster(min(workers or default_workers(), len(tasks)), tasks[0].module) as (client, replace_dead):
        return _gather(client, tasks, progress, replace_dead)


def _gather(client: "Client", tasks: Sequence[Task], progress: Progress, tend: Callable[[], None]) -> list[Any]:
    from distributed import KilledWorker

    futures = client.map(Task.__call__, tasks, pure=False)
    positions = {future.key: position for position, future in enumerate(futures)}
    finished: queue.SimpleQueue = queue.SimpleQueue()
    for future in futures:
        future.add_done_callback(finished.put)
    results: dict[int, Any] = {}
    done, total = 0, sum(task.items for task in tasks)
    try:
        while len(results) < len(tasks):
            tend()
            try:
                future = finished.get(timeout=0.5)
                results[positions[future.key]] = future.result(timeout=2)
            except queue.Empty:
                continue
            except TimeoutError:  # its worker died holding the result
                finished.put(future)
                continue
            future.release()
            done += tasks[positions[future.key]].items
            progress(done, total)
    except KilledWorker as error:
        raise XsurveyError("a task killed several workers, perhaps for want of memory; give each 2 GB") from error
    finally:
        client.cancel([future for position, future in enumerate(futures) if position not in results])
    return [results[position] for position in range(len(tasks))]
