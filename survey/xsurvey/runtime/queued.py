"""Workers in batch jobs: as many as there is work for, replaced when they retire or die.

Dask's own `adapt` waits for ever on a job that ends before it connects, so this asks the queue.
"""

import itertools
import json
import math
import socket
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from xsurvey.errors import XsurveyError
from xsurvey.runtime import batch_jobs, directives
from xsurvey.runtime.batch_jobs import JobId, JobState, NoAnswer
from xsurvey.runtime.crew import MAX_START_SECONDS
from xsurvey.runtime.execution import Connection, Load
from xsurvey.runtime.job_scripts import worker_script
from xsurvey.runtime.profiles import Profile
from xsurvey.runtime.roster import Roster
from xsurvey.runtime.scheduler import private_scheduler

INVITATION, FAILURE = "invitation.json", "failure.txt"
POLL_SECONDS = (1, 30)  # at first and at most: queues dislike being asked often
IDLE_SECONDS = 120
FRUITLESS_ROUNDS = 3


class _Jobs:
    def __init__(self, profile: Profile, folder: Path, roster: Roster) -> None:
        self._profile, self._folder, self._roster = profile, folder, roster
        self._crews: dict[JobId, str] = {}  # the name that each job's workers go by
        self._names = map(str, itertools.count())
        self._states: dict[JobId, JobState] = {}
        self._last_seen: dict[JobId, float] = {}  # with a worker connected
        self._began, self._polled = time.monotonic(), -math.inf
        self._done, self._lost = 0, 0
        self._trouble = ""

    def tend(self, load: Load) -> None:
        self._roster.refresh()
        if load.done != self._done:
            self._done, self._lost = load.done, 0
        now = time.monotonic()
        if now - self._polled < min(POLL_SECONDS[0] + (now - self._began) / 20, POLL_SECONDS[1]):
            return
        self._polled = now
        if (self._folder / FAILURE).exists():
            raise XsurveyError((self._folder / FAILURE).read_text())
        try:
            self._states, self._trouble = batch_jobs.states(self._profile.system, self._crews), ""
        except NoAnswer as error:
            self._trouble = str(error)
            return
        wanted = math.ceil(min(load.unfinished.total(), self._profile.workers or 1) / self._profile.workers_per_job)
        self._forget_ended(wanted)
        self._cancel_cut_off(now)
        self._release_spare(wanted)
        self._submit_missing(wanted)

    def _forget_ended(self, wanted: int) -> None:
        """Only a job that has to be replaced counts as lost."""
        self._lost += max(min(wanted, len(self._crews)) - len(self._states), 0)
        self._crews = {job: self._crews[job] for job in self._states}
        if self._lost >= FRUITLESS_ROUNDS * max(wanted, 1):
            raise XsurveyError(
                f"worker jobs keep ending with no task done; see their logs in {self._folder.parent}, "
                "and check that the wall time and memory suffice for a task"
            )

    def _cancel_cut_off(self, now: float) -> None:
        """A job whose workers have all been dropped, as on a node that hangs, would stay until its wall time."""
        self._last_seen |= {job: now for job, crew in self._crews.items() if self._roster.of_crew(crew)}
        cut_off = [job for job in self._crews if now - self._last_seen.get(job, now) > MAX_START_SECONDS]
        batch_jobs.cancel(self._profile.system, cut_off)

    def _release_spare(self, wanted: int) -> None:
        """Whole jobs, so that none is left holding its cores for a single worker."""
        spare = [job for job, state in self._states.items() if not state.has_started]
        spare += [job for job, crew in self._crews.items() if job not in spare and self._has_long_been_idle(crew)]
        spare = spare[: max(len(self._crews) - wanted, 0)]
        batch_jobs.cancel(self._profile.system, spare)
        for job in spare:
            del self._crews[job]

    def _has_long_been_idle(self, crew: str) -> bool:
        workers = self._roster.of_crew(crew)
        return bool(workers) and all(
            not worker.tasks and self._roster.unchanged_seconds(name) > IDLE_SECONDS for name, worker in workers.items()
        )

    def _submit_missing(self, wanted: int) -> None:
        while len(self._crews) < wanted:
            crew = next(self._names)
            script = worker_script(self._profile, ["xsurvey.runtime.node", self._folder, crew], self._folder.parent)
            try:
                self._crews[batch_jobs.submit(self._profile.system, script)] = crew
            except XsurveyError:
                if not self._crews:
                    raise
                break  # the site's limit on jobs; the others carry on

    def explain(self) -> str:
        states, activity = list(self._states.values()), self._roster.describe()
        reasons = [activity, self._trouble]
        if pending := [state.reason for state in states if not state.has_started]:
            reasons.append(f"{len(pending)} worker job(s) in the queue: {', '.join(sorted(set(pending)))}")
        if not activity and (started := len(states) - len(pending)):
            reasons.append(f"{started} job(s) started, but no worker has a task yet; see {self._folder.parent}")
        return "; ".join(filter(None, reasons)) or "worker jobs are being submitted"

    def close(self) -> None:
        batch_jobs.cancel(self._profile.system, self._crews)


@contextmanager
def queued_cluster(profile: Profile, logs: Path, modules: Sequence[str]) -> Iterator[Connection]:
    network = {"interface": profile.interface} if profile.interface else {}
    walltime = directives.time_limit(profile.system, profile.directives) or profile.walltime
    logs.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix=".keys-", dir=logs.absolute()) as folder,  # only its owner may enter
        private_scheduler(**(network or {"host": socket.gethostname()})) as (client, invitation),
        closing(_Jobs(profile, Path(folder), Roster(client))) as jobs,
    ):
        job = {"device": profile.device, "workers": profile.workers_per_job, "walltime": walltime}
        Path(folder, INVITATION).write_text(json.dumps({**invitation, **job, "modules": modules, "options": network}))
        yield Connection(client, explain=jobs.explain, tend=jobs.tend)
