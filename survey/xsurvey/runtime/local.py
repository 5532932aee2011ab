"""A Dask cluster on this machine, for the length of one run."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from importlib.util import find_spec

import psutil

from xsurvey.runtime.crew import Crew, places, visible_gpus
from xsurvey.runtime.execution import Connection
from xsurvey.runtime.scheduler import private_scheduler

WORKER_BYTES = 2 * 1024**3


def default_device() -> str:
    return "gpu" if find_spec("jax_plugins") and visible_gpus() else "cpu"


def default_workers() -> int:
    """One for each core that this process may use, as far as memory allows."""
    from dask.system import CPU_COUNT

    return max(min(CPU_COUNT, psutil.virtual_memory().total // WORKER_BYTES), 1)


@contextmanager
def local_cluster(device: str, workers: int | None, tasks: int, modules: Sequence[str]) -> Iterator[Connection]:
    with closing(Crew(places(device, workers or default_workers()), modules)) as crew:
        crew.tend(tasks)
        # The crew goes first, or the scheduler would wait for it.
        with private_scheduler(host="127.0.0.1") as (client, invitation), closing(crew):
            crew.invite({**invitation, "options": {"host": "127.0.0.1"}})
            yield Connection(client, crew.tend)
