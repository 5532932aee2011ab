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

from xsurvey.runtime.crew import NO_GPU
from xsurvey.runtime.scheduler import DASK_SETTINGS, NO_PAGES


def _follow_parent() -> None:
    sys.stdin.read()  # ends when the parent does, however that happens
    os._exit(1)


async def serve(
    threads: int,
    address: str,
    keys: dict[str, str],
    folder: str,
    options: dict[str, Any],
    retire_at: float = math.inf,
    idle_seconds: float = math.inf,
) -> None:
    import dask
    from distributed import Security, Status, Worker

    dask.config.set(DASK_SETTINGS)
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    gc.freeze()
    gc.enable()
    security = Security(require_encryption=True, **keys)
    settings = {"nthreads": threads, "memory_limit": 0, "local_directory": folder, "death_timeout": 60}
    async with Worker(address, security=security, **settings, **NO_PAGES, **options) as worker:  # type: ignore[arg-type]
        busy, done = time.time(), 0
        while worker.status == Status.running:
            if worker.state.executing_count or worker.state.executed_count > done:
                busy, done = time.time(), worker.state.executed_count
            if time.time() > min(retire_at, busy + idle_seconds):
                await worker.scheduler.retire_workers(workers=[worker.address])  # its tasks go to others
                break
            await asyncio.sleep(0.25)
        os._exit(0)  # without waiting for a task that has gone to another worker


def main(device: str, *modules: str) -> None:
    gc.disable()  # imports make many objects and no garbage
    for module in modules:
        importlib.import_module(module)
    if device == "gpu" and importlib.import_module("jax").default_backend() != "gpu":
        sys.exit(NO_GPU)
    if invitation := sys.stdin.readline():
        threading.Thread(target=_follow_parent, daemon=True).start()
        # With a GPU, a second thread reads the next task's data while the first computes.
        asyncio.run(serve(2 if device == "gpu" else 1, **json.loads(invitation)))


if __name__ == "__main__":
    main(*sys.argv[1:])
