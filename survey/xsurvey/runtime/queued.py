"""Workers in batch jobs: as many as there is work for, replaced when they retire or die.

Dask's own `adapt` waits for ever on a job that ends before it connects, so this asks the queue.
"""

import json
import math
import socket
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from xsurvey.errors import XsurveyError
from xsurvey.runtime import batch_jobs
from xsurvey.runtime.execution import Connection
from xsurvey.runtime.profiles import Profile
from xsurvey.runtime.scheduler import private_scheduler

INVITATION, FAILURE = "invitation.json", "failure.txt"
POLL_SECONDS = (1, 30)  # at first and at most: queues dislike being asked often
FRUITLESS_ROUNDS = 3


class _Jobs:
    def __init__(self, profile: Profile, folder: Path) -> None:
        self._profile, self._folder = profile, folder
        self._script = batch_jobs.worker_script(profile, ["xsurvey.runtime.node", folder], folder.parent)
        self._started: dict[str, bool] = {}
        self._began, self._polled = time.monotonic(), -math.inf
        self._tasks, self._fruitless = 0, 0

    def tend(self, tasks: int) -> None:
        if tasks != self._tasks:
            self._tasks, self._fruitless = tasks, 0
        now = time.monotonic()
        if now - self._polled < min(POLL_SECONDS[0] + (now - self._began) / 20, POLL_SECONDS[1]):
            return
        self._polled = now
        if (self._folder / FAILURE).exists():
            raise XsurveyError((self._folder / FAILURE).read_text())
        states = batch_jobs.states(self._profile, list(self._started)) if self._started else {}
        if states is None:
            return
        wanted = math.ceil(min(tasks, self._profile.workers or 1) / self._profile.workers_per_job)
        self._fruitless += len(self._started) - len(states)
        if self._fruitless >= FRUITLESS_ROUNDS * max(wanted, len(self._started)):
            raise XsurveyError(f"worker jobs keep ending with no task done; their logs are in {self._folder.parent}")
        self._started = states
        surplus = [job for job, started in states.items() if not started][: max(len(states) - wanted, 0)]
        batch_jobs.cancel(self._profile, surplus)
        for job in surplus:
            del self._started[job]
        while len(self._started) < wanted:
            try:
                self._started[batch_jobs.submit(self._profile, self._script)] = False
            except XsurveyError:
                if not self._started:
                    raise
                break  # the site's limit on jobs; the others carry on

    def close(self) -> None:
        batch_jobs.cancel(self._profile, list(self._started))


@contextmanager
def queued_cluster(profile: Profile, logs: Path, modules: Sequence[str]) -> Iterator[Connection]:
    network = {"interface": profile.interface} if profile.interface else {}
    logs.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix=".keys-", dir=logs.absolute()) as folder,  # only its owner may enter
        private_scheduler(**(network or {"host": socket.gethostname()})) as (client, invitation),
        closing(_Jobs(profile, Path(folder))) as jobs,
    ):
        job = {"device": profile.device, "workers": profile.workers_per_job, "walltime": profile.walltime}
        Path(folder, INVITATION).write_text(json.dumps({**invitation, **job, "modules": modules, "options": network}))
        yield Connection(client, jobs.tend)
