"""Where a job runs."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from xsurvey.errors import XsurveyError
from xsurvey.options import PathArgument, Where, with_defaults
from xsurvey.runtime.job import Device

if TYPE_CHECKING:
    from distributed import Client

    from xsurvey.runtime.profiles import Profile

LOG_FOLDER = "xsurvey-logs"


@dataclass
class Load:
    """Counts of Dask tasks."""

    unfinished: Counter[Device] = field(default_factory=Counter)
    done: int = 0  # with a result


class Route(NamedTuple):
    """How tasks reach one kind of worker."""

    resources: dict[str, int]
    # Dask hands such tasks out at once, to whichever workers it has, so it must get only a few at a time.
    max_tasks: int


class Connection(NamedTuple):
    client: "Client"
    explain: Callable[[], str]  # why no task is finishing; called from another thread
    tend: Callable[[Load], None] = lambda load: None  # called often
    routes: Mapping[Device, Route] = {}  # where the workers are of two kinds


def _borrowed(client: "Client") -> Connection:
    def explain() -> str:
        try:
            workers = len(client.nthreads())
        except (OSError, RuntimeError):
            return "the Dask scheduler does not answer"
        if workers:
            return f"the Dask cluster's {workers} worker(s): compiling, or running long tasks or other people's"
        return "the Dask cluster has no workers; start some"

    return Connection(client, explain)


@dataclass(frozen=True)
class Execution:
    """By default, a local cluster with a worker for each core and each GPU."""

    workers: int | None = None
    client: "Client | None" = None
    cluster: PathArgument | None = None
    scheduler: str | None = None
    scheduler_file: PathArgument | None = None
    logs: Path = Path(LOG_FOLDER)  # of batch jobs, on a file system that they see

    def __post_init__(self) -> None:
        existing = sum(place is not None for place in (self.client, self.scheduler, self.scheduler_file))
        if existing + (self.cluster is not None or self.workers is not None) > 1:
            raise XsurveyError("an existing cluster is used as it is; name it once, without --cluster or --workers")
        if self.workers is not None and self.workers < 1:
            raise XsurveyError(f"--workers {self.workers}: give at least 1")
        _ = self.profile  # a mistake in it shows before the inputs are read

    @classmethod
    def of(cls, keywords: Mapping[str, Any], logs: Path = Path(LOG_FOLDER)) -> "Execution":
        """From those of a call's keywords that say `Where`."""
        return cls(**with_defaults(Where, keywords), logs=logs)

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
    def connect(self, load: Load | None = None, modules: Sequence[str] = ()) -> Iterator[Connection]:
        """A cluster for a first batch of tasks, whose workers load `modules` as they start."""
        from xsurvey.runtime.local import local_cluster

        profile = self.profile
        if self.client is not None:
            yield _borrowed(self.client)
        elif self.scheduler or self.scheduler_file:
            with self._existing() as client:
                yield _borrowed(client)
        elif profile is not None and profile.system != "local":
            from xsurvey.runtime.queued import queued_cluster

            with queued_cluster(profile, self.logs, modules) as connection:
                yield connection
        else:
            device, workers = (profile.device, profile.workers) if profile else (None, self.workers)
            with local_cluster(device, workers, load=load or Load(), modules=modules) as connection:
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
