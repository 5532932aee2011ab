"""Tasks for tests of the runtime, which say where they ran. Importing this gives a GPU worker a stand-in for JAX."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from xsurvey.runtime.job import Done, Task

ON_GPU = os.environ.get("JAX_PLATFORMS") == "" and sys.argv[1:2] == ["gpu"]
FAULT = os.environ.get("GPU_FAULT") if ON_GPU else None
COMPILE_STARTED = []


def default_backend():
    if FAULT == "card in use":
        raise RuntimeError("Unable to initialize backend 'cuda': CUDA_ERROR_DEVICE_UNAVAILABLE")
    return "gpu"


if ON_GPU and FAULT != "no card":
    if FAULT == "never starts":
        time.sleep(3600)
    monitoring = SimpleNamespace(
        register_scalar_listener=COMPILE_STARTED.append, register_event_duration_secs_listener=lambda listener: None
    )
    sys.modules["jax"] = SimpleNamespace(default_backend=default_backend, monitoring=monitoring)


def tasks(function, arguments, device="cpu"):
    return [Task(f"chores:{function}", argument, device=device) for argument in arguments]


@contextmanager
def once_said(said, words, action):
    """Does `action` when the run has said `words`."""
    from surveys import wait_until

    def watch():
        try:
            wait_until(lambda: words in said(), 60)
        finally:
            action()

    (thread := threading.Thread(target=watch)).start()
    yield
    thread.join()
    assert words in said()


def where(seconds=0.0):
    time.sleep(seconds)
    names = ("PJRT_NPROC", "XLA_FLAGS")
    return Done({"device": "gpu" if ON_GPU else "cpu", "pid": os.getpid(), **{n: os.environ.get(n) for n in names}})


def meet(folder):
    """On a CPU, waits until a GPU worker has taken a task too."""
    if ON_GPU:
        (folder / "gpu").touch()
        if FAULT == "compiles for ever":
            compile_until(folder / "never")
        if FAULT == "out of memory":
            raise RuntimeError("RESOURCE_EXHAUSTED: no room on the card")
        if FAULT == "no room for an argument":
            raise ValueError("RESOURCE_EXHAUSTED: no room on the card")
    return until(folder / "gpu")


def until(path):
    while not path.exists():
        time.sleep(0.02)
    return where(0.05)


def gather(argument):
    """Waits until so many different workers have been here."""
    folder, count = argument
    (folder / str(os.getpid())).touch()
    while len(list(folder.iterdir())) < count:
        time.sleep(0.02)
    return where()


def outlast_other_jobs(folder):
    """Ends some polls of the queue after its own job has become the only one."""
    while len(list(folder.iterdir())) < 5 or len(subprocess.check_output(["squeue", "-h"]).splitlines()) > 1:
        time.sleep(0.2)
    return where(3)


def compile_until(path):
    from xsurvey.runtime.compiling import COMPILE_EVENT, watch_compilations

    watch_compilations()
    for listener in COMPILE_STARTED if ON_GPU else [sys.modules["jax"].monitoring.record_scalar]:
        listener(COMPILE_EVENT, 0.0)
    return until(path)


def be_dropped(argument):
    """The first time, has the scheduler drop this worker, which then ends or else freezes."""
    from distributed import get_worker
    from distributed.utils import sync

    flag, freezes = argument
    if not Path(flag).exists():
        Path(flag).touch()
        time.sleep(3)  # for the driver to see that it had joined
        worker = get_worker()
        sync(worker.loop, worker.scheduler.unregister, address=worker.address, close=not freezes, stimulus_id="test")
        if freezes:
            os.kill(os.getpid(), signal.SIGSTOP)
        time.sleep(3600)
    return where()
