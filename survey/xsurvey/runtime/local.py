"""A Dask cluster on this machine, for the length of one job.

Workers are plain subprocesses. Unlike `LocalCluster`'s they do not import the user's script again,
so it needs no `__main__` guard, and they load JAX while the scheduler is still starting.
"""

import json
import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import psutil

from xsurvey.errors import XsurveyError
from xsurvey.runtime.execution import Connection

WORKER_BYTES = 2 * 1024**3
RESTARTS_PER_WORKER = 3
# Other users of a login node can reach loopback too, so there is TLS and there are no HTTP pages.
DASK_SETTINGS = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.limit": "1h",
}
TLS_FIELDS = ("tls_ca_file", "tls_worker_cert", "tls_worker_key")


def default_workers() -> int:
    """One for each core that this process may use, as far as memory allows."""
    from dask.system import CPU_COUNT

    return max(min(CPU_COUNT, psutil.virtual_memory().total // WORKER_BYTES), 1)


def _start_worker(modules: Sequence[str]) -> subprocess.Popen[bytes]:
    one_thread = dict.fromkeys(("PJRT_NPROC", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    # Several workers may share one GPU, so none may claim most of its memory.
    environment = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", **os.environ, **one_thread}
    environment["PYTHONPATH"] = os.pathsep.join(path for path in sys.path if path)
    command = [sys.executable, "-P", "-m", "xsurvey.runtime.worker", *modules]
    return subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, env=environment, process_group=0)


def _stop(processes: list[subprocess.Popen[bytes]]) -> None:
    for process in processes:
        process.kill()
    for process in processes:
        process.communicate()


@contextmanager
def local_cluster(workers: int | None, tasks: int, modules: Sequence[str]) -> Iterator[Connection]:
    workers = workers or default_workers()
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="xsurvey-", ignore_cleanup_errors=True))
        processes = [_start_worker(modules) for _ in range(min(workers, tasks))]
        stack.callback(_stop, processes)

        import dask
        from distributed import Client, Scheduler, Security, SpecCluster

        stack.enter_context(dask.config.set(DASK_SETTINGS))
        security = Security.temporary()
        options = {
            "host": "127.0.0.1",
            "port": 0,
            "protocol": "tls",
            "dashboard": False,
            "dashboard_address": "127.0.0.1:0",
        }
        scheduler = {"cls": Scheduler, "options": {**options, "security": security}}
        cluster = stack.enter_context(
            SpecCluster(scheduler=scheduler, security=security, silence_logs=logging.CRITICAL)
        )
        client = stack.enter_context(Client(cluster, security=security, set_as_default=False))
        stack.callback(_stop, processes)  # before the scheduler, which would wait for them
        keys = {name: getattr(security, name) for name in TLS_FIELDS}
        invitation = json.dumps({"address": cluster.scheduler_address, "keys": keys, "folder": folder})

        def invite(process: subprocess.Popen[bytes]) -> None:
            assert process.stdin is not None
            if process.poll() is None:
                process.stdin.write(invitation.encode() + b"\n")

        def tend(tasks: int) -> None:
            while sum(process.poll() is None for process in processes) < min(workers, tasks):
                if len(processes) >= workers * (1 + RESTARTS_PER_WORKER):
                    raise XsurveyError("workers keep dying, perhaps for want of memory; try fewer --workers")
                processes.append(_start_worker(modules))
                invite(processes[-1])

        for process in processes:
            invite(process)
        yield Connection(client, tend)
