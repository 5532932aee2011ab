"""Worker processes on one machine, each with one core or one GPU.

They are plain subprocesses. Unlike those of Dask's `LocalCluster` they do not import the user's script
again, so it needs no `__main__` guard, and they load JAX while the scheduler is still starting.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from xsurvey.errors import XsurveyError

NO_GPU = 3  # a worker's exit code
RESTARTS_PER_WORKER = 3


class NoGpu(XsurveyError):
    """Starting the worker again will not help."""


def visible_gpus() -> list[str]:
    """As CUDA_VISIBLE_DEVICES names them, which is how schedulers hand them out."""
    if (named := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name for name in named.split(",") if name not in ("", "-1", "NoDevFiles")]
    if not shutil.which("nvidia-smi"):
        return []
    listing = subprocess.run(
        ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], capture_output=True, text=True
    )
    return listing.stdout.split() if listing.returncode == 0 else []


def places(device: str, workers: int) -> list[str | None]:
    """Each worker's GPU, or None."""
    if device == "cpu":
        return [None] * workers
    if not (gpus := visible_gpus()):
        raise NoGpu("the profile is for GPUs, but no GPU is visible; use a CPU profile, or a GPU node")
    return list(gpus[:workers])


class Crew:
    def __init__(self, gpus: list[str | None], modules: Sequence[str]) -> None:
        self._gpus, self._modules = gpus, modules
        self._processes: list[subprocess.Popen[bytes]] = []
        self._invitation = b""
        self._deaths = 0
        self._folder = tempfile.TemporaryDirectory(prefix="xsurvey-", ignore_cleanup_errors=True)

    @property
    def has_retired(self) -> bool:
        return all(process.poll() == 0 for process in self._processes)

    def invite(self, invitation: dict[str, Any]) -> None:
        """On standard input, since other users can read command lines."""
        self._invitation = json.dumps({**invitation, "folder": self._folder.name}).encode() + b"\n"
        for process in self._processes:
            self._send(process)

    def tend(self, tasks: int) -> None:
        """Starts workers for this many tasks, and replaces those that have died."""
        for place, process in enumerate(self._processes):
            if process.poll() == NO_GPU:
                raise NoGpu("JAX finds no GPU; install the `cuda` extra and check the driver, or use a CPU profile")
            if process.poll():
                self._deaths += 1
                if self._deaths > RESTARTS_PER_WORKER * len(self._processes):
                    raise XsurveyError("workers keep dying, perhaps for want of memory; use fewer, and rerun to resume")
                process.communicate()
                self._processes[place] = self._start(self._gpus[place])
        self._processes += [self._start(gpu) for gpu in self._gpus[len(self._processes) : tasks]]

    def _start(self, gpu: str | None) -> subprocess.Popen[bytes]:
        environment = os.environ | dict.fromkeys(("PJRT_NPROC", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
        environment |= {"JAX_PLATFORMS": "cpu"} if gpu is None else {"CUDA_VISIBLE_DEVICES": gpu, "JAX_PLATFORMS": ""}
        environment["PYTHONPATH"] = os.pathsep.join(path for path in sys.path if path)
        command = [
            sys.executable,
            "-P",
            "-m",
            "xsurvey.runtime.worker",
            "cpu" if gpu is None else "gpu",
            *self._modules,
        ]
        # Its own process group keeps Ctrl-C for the driver, which then stops the workers.
        process = subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, env=environment, process_group=0)
        self._send(process)
        return process

    def _send(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin is not None
        with suppress(BrokenPipeError):  # it is dead already, which `tend` will see
            process.stdin.write(self._invitation)

    def close(self) -> None:
        for process in self._processes:
            process.kill()
        while self._processes:
            self._processes.pop().communicate()
        self._folder.cleanup()
