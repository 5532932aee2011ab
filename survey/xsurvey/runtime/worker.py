"""One worker of a local cluster. Its address and keys come on standard input, out of other users' sight."""

import asyncio
import gc
import importlib
import json
import logging
import os
import sys

from xsurvey.runtime.local import DASK_SETTINGS


async def serve(address: str, keys: dict[str, str], folder: str) -> None:
    import dask
    from distributed import Security, Worker

    dask.config.set(DASK_SETTINGS)
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    gc.freeze()
    gc.enable()
    await Worker(
        address,
        nthreads=1,
        host="127.0.0.1",
        dashboard=False,
        dashboard_address="127.0.0.1:0",
        memory_limit=0,
        local_directory=folder,
        security=Security(require_encryption=True, **keys),
    )
    await asyncio.to_thread(sys.stdin.read)  # ends when the driver does, however that happens
    os._exit(0)


if __name__ == "__main__":
    gc.disable()  # imports make many objects and no garbage
    for module in sys.argv[1:]:
        importlib.import_module(module)
    if invitation := sys.stdin.readline():
        asyncio.run(serve(**json.loads(invitation)))
