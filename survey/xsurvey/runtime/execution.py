"""Where a job runs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from xsurvey.errors import XsurveyError

if TYPE_CHECKING:
    from distributed import Client

    from xsurvey.runtime.profiles import Profile

LOG_FOLDER = "xsurvey-logs"


class Connection(NamedTuple):
    client: "Client"
    tend: Callable[[int], None] = lambda tasks: None  # called often, with the number of unfinished tasks


@dataclass(frozen=True)
class Execution:
    """By default, a local cluster with a worker for each core."""

    workers: int | None = None
    client: "Client | None" = None
    cluster: str | PathLike[str] | None = None
    scheduler: str | None = None
    scheduler_file: str | PathLike[str] | None = None
    logs: Path = Path(LOG_FOLDER)  # of batch jobs, on a file system that they see

    def __post_init__(self) -> None:
        existing = sum(place is not None for place in (self.client, self.scheduler, self.scheduler_file))
        if existing + (self.cluster is not None or self.workers is not None) > 1:
            raise XsurveyError("an existing cluster is used as it is; name it once, without --cluster or --workers")
        if self.workers is not None and self.workers < 1:
            raise XsurveyError(f"--workers {self.workers}: give at least 1")
        _ = self.profile  # a mistake in it shows before the inputs are read

    @property
    def is_default(self) -> bool:
        return self == Execution(self.workers, logs=self.logs)

    @cached_property
    def profile(self) -> "Profile | None":
        if self.cluster is None:
            return None
        from xsurvey.runtime.profiles import read_profile

        profile = read_profile(self.cluster)
        return profile.model_copy(update={"workers": self.workers or profile.workers})

    @contextmanager
    def connect(self, tasks: int, modules: Sequence[str]) -> Iterator[Connection]:
        """A cluster for a first batch of tasks, whose workers load `modules` as they start."""
        from xsurvey.runtime.local import default_device, local_cluster

        profile = self.profile
        if self.client is not None:
            yield Connection(self.client)
        elif self.scheduler or self.scheduler_file:
            with self._existing() as client:
                yield Connection(client)
        elif profile is not None and profile.system != "local":
            from xsurvey.runtime.queued import queued_cluster

            with queued_cluster(profile, self.logs, modules) as connection:
                yield connection
        else:
            device, workers = (profile.device, profile.workers) if profile else (default_device(), self.workers)
            with local_cluster(device, workers, tasks, modules) as connection:
                yield connection

    def _existing(self) -> "Client":
        from distributed import Client

        file = Path(self.scheduler_file).expanduser() if self.scheduler_file else None
        if file and not file.is_file():
            raise XsurveyError(f"{file}: no such scheduler file; start the scheduler first, or check the path")
        try:
            return Client(self.scheduler, scheduler_file=file and str(file), timeout=10, set_as_default=False)
        except (OSError, ValueError, KeyError, RuntimeError) as error:
            raise XsurveyError(
                f"{self.scheduler or file}: no Dask scheduler answers ({error}); check that it is running"
            ) from error
