"""Worker processes on one machine, each with one core or one GPU.

They are plain subprocesses. Unlike those of Dask's `LocalCluster` they do not import the user's script
again, so it needs no `__main__` guard, and they load JAX while the scheduler is still starting.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from xsurvey.errors import XsurveyError
from xsurvey.runtime.gpus import NoGpu, worker_environment

RESTARTS_PER_WORKER = 3
MAX_START_SECONDS = 300  # imports from a crowded network file system can take minutes


class Exit(IntEnum):
    """Why a worker ended itself."""

    RETIRED = 0
    NO_GPU = 3
    DROPPED = 4
    NO_SCHEDULER = 5


@dataclass
class _Member:
    name: str
    process: subprocess.Popen[bytes]
    started: float = field(default_factory=time.monotonic)
    has_joined: bool = False


class Crew:
    """`gpus` has each worker's GPU, or None. The scheduler knows a worker as "`name`/PID"."""

    def __init__(self, name: str, gpus: Sequence[str | None], modules: Sequence[str]) -> None:
        self.name, self.size, self._gpus, self._modules = name, len(gpus), gpus, modules
        self._members: dict[int, _Member] = {}  # by place in `gpus`
        self._invitation, self._may_retire = b"", False
        self._deaths = 0
        self._folder = tempfile.TemporaryDirectory(prefix="xsurvey-", ignore_cleanup_errors=True)

    @property
    def has_retired(self) -> bool:
        return all(member.process.poll() == Exit.RETIRED for member in self._members.values())

    def invite(self, invitation: dict[str, Any]) -> None:
        """On standard input, since other users can read command lines."""
        self._invitation = json.dumps({**invitation, "crew": self.name, "folder": self._folder.name}).encode() + b"\n"
        self._may_retire = "retire_at" in invitation
        for member in self._members.values():
            self._send(member.process)

    def tend(self, tasks: int) -> None:
        """Starts workers for this many tasks, and replaces those that have ended before their time."""
        for place, member in self._members.items():
            status = member.process.poll()
            if status is None or (status == Exit.RETIRED and self._may_retire):
                continue
            self._count_death(status)
            member.process.communicate()
            self._members[place] = self._start(self._gpus[place])
        vacant = [place for place in range(self.size) if place not in self._members]
        for place in vacant[: max(tasks - len(self._members), 0)]:
            self._members[place] = self._start(self._gpus[place])

    def _count_death(self, status: int) -> None:
        if status == Exit.NO_GPU:
            raise NoGpu("JAX finds no GPU; install the `cuda` extra and check the driver, or use a CPU profile")
        if status == Exit.NO_SCHEDULER and self._may_retire:
            raise XsurveyError("the driver does not answer; if it is running, check the profile's `interface`")
        self._deaths += 1
        if self._deaths > RESTARTS_PER_WORKER * len(self._members):
            raise XsurveyError("workers keep dying, perhaps for want of memory; use fewer, and rerun to resume")

    def forget_deaths(self) -> None:
        self._deaths = 0

    def kill_absent(self, connected: Container[str]) -> None:
        """Kills the workers that the scheduler has dropped or that never reach it, so that `tend` replaces them."""
        for member in self._members.values():
            if member.name in connected:
                member.has_joined = True
            elif member.has_joined or time.monotonic() - member.started > MAX_START_SECONDS:
                member.process.kill()

    def dismiss(self, name: str) -> None:
        """Ends a worker without replacing it. The scheduler gives its tasks to others."""
        for place, member in list(self._members.items()):
            if member.name == name:
                member.process.kill()
                self._members.pop(place).process.communicate()

    def _start(self, gpu: str | None) -> _Member:
        environment = worker_environment(gpu) | {"PYTHONPATH": os.pathsep.join(path for path in sys.path if path)}
        device = "cpu" if gpu is None else "gpu"
        command = [sys.executable, "-P", "-m", "xsurvey.runtime.worker", device, *self._modules]
        # Its own process group keeps Ctrl-C for the driver, which then stops the workers.
        process = subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, env=environment, process_group=0)
        self._send(process)
        return _Member(f"{self.name}/{process.pid}", process)

    def _send(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin is not None
        with suppress(BrokenPipeError):  # it is dead already, which `tend` will see
            process.stdin.write(self._invitation)

    def close(self) -> None:
        for member in self._members.values():
            member.process.kill()
        while self._members:
            self._members.popitem()[1].process.communicate()
        self._folder.cleanup()
