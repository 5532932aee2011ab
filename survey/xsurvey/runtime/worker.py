"""One worker process: python -m xsurvey.runtime.worker DEVICE MODULE..., with an invitation on standard input."""

import asyncio
import gc
import importlib
import json
import logging
import math
import os
import sys
import threading
import time
from typing import Any

from xsurvey.runtime.compiling import compile_one_at_a_time, is_compiling
from xsurvey.runtime.crew import Exit
from xsurvey.runtime.scheduler import DASK_SETTINGS, NO_PAGES


def _follow_parent() -> None:
    sys.stdin.read()  # ends when the parent does, however that happens
    os._exit(1)


async def serve(
    threads: int,
    *,
    crew: str,
    address: str,
    keys: dict[str, str],
    folder: str,
    options: dict[str, Any],
    retire_at: float = math.inf,
) -> None:
    import dask
    from distributed import Security, Status, Worker

    dask.config.set(DASK_SETTINGS)
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    gc.freeze()
    gc.enable()
    security = Security(require_encryption=True, **keys)
    settings = {"nthreads": threads, "memory_limit": 0, "local_directory": folder, "death_timeout": 60}
    metrics = {"done": lambda worker: worker.state.executed_count, "compiling": lambda worker: is_compiling()}
    settings |= {"name": f"{crew}/{os.getpid()}", "metrics": metrics, **NO_PAGES, **options}
    worker = Worker(address, security=security, **settings)  # type: ignore[arg-type]
    try:
        await worker
    except (OSError, RuntimeError) as error:
        print(f"xsurvey: a worker cannot join {address}: {error}", file=sys.stderr, flush=True)
        os._exit(Exit.NO_SCHEDULER)
    # Each exit is at once, without waiting for a task that has gone to another worker.
    while worker.status == Status.running:
        if time.time() > retire_at:
            await worker.scheduler.retire_workers(workers=[worker.address])
            os._exit(Exit.RETIRED)
        await asyncio.sleep(0.25)
    os._exit(Exit.DROPPED)


def _has_gpu() -> bool:
    try:
        return importlib.import_module("jax").default_backend() == "gpu"
    except RuntimeError as error:  # a card that another process has to itself, or too old a driver
        print("xsurvey: a worker cannot use its GPU:", *str(error).splitlines(), file=sys.stderr, flush=True)
        return False


def main(device: str, *modules: str) -> None:
    gc.disable()  # imports make many objects and no garbage
    for module in modules:
        importlib.import_module(module)
    if device == "gpu":
        if not _has_gpu():
            sys.exit(Exit.NO_GPU)
        compile_one_at_a_time()
    if invitation := sys.stdin.readline():
        threading.Thread(target=_follow_parent, daemon=True).start()
        # With a GPU, a second thread reads the next task's data while the first computes.
        asyncio.run(serve(2 if device == "gpu" else 1, **json.loads(invitation)))


if __name__ == "__main__":
    main(*sys.argv[1:])
