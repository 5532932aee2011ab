"""Where a job runs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, NamedTuple

from xsurvey.errors import XsurveyError

if TYPE_CHECKING:
    from distributed import Client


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

    def __post_init__(self) -> None:
        existing = sum(place is not None for place in (self.client, self.scheduler, self.scheduler_file))
        if existing + (self.cluster is not None or self.workers is not None) > 1:
            raise XsurveyError("an existing cluster is used as it is; name it once, without --cluster or --workers")
        if self.workers is not None and self.workers < 1:
            raise XsurveyError(f"--workers {self.workers}: give at least 1")

    @property
    def is_default(self) -> bool:
        return self == Execution(self.workers)

    @contextmanager
    def connect(self, tasks: int, modules: Sequence[str]) -> Iterator[Connection]:
        from xsurvey.runtime.local import local_cluster

        if self.client is not None:
            yield Connection(self.client)
        else:
            with local_cluster(self.workers, tasks, modules) as connection:
                yield connection
