"""The shape of every pipeline: stages of tasks that together fill one store.

A pipeline is a generator. It checks its inputs, calls `Workspace.begin`, and then yields stages. Each
yield gives back the results of that stage's tasks, whether they ran now or in an earlier, interrupted
run; so a pipeline must plan the same tasks from the same inputs, whatever the number of workers.
It returns a summary, which is kept in the store.
"""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from xsurvey.store.workspace import Workspace

# Where a task runs on a machine with both: on a core; on whichever is free; or on a GPU, even if it must wait.
Device = Literal["cpu", "any", "gpu"]


class Done(NamedTuple):
    result: Any = None  # small, and fit for JSON
    files: Sequence[Path] = ()  # all that the task wrote; no other task may write them


@dataclass(frozen=True)
class Task:
    """A function is named, as "package.module:function", so that the driver need not import JAX."""

    function: str
    argument: Any
    items: int = 0  # spectra or frames, for the progress bar
    needs: Sequence[str] = ()  # "stage/position" of earlier tasks whose scratch files this one reads
    device: Device = "cpu"

    @property
    def module(self) -> str:
        return self.function.partition(":")[0]

    def __call__(self) -> Done:
        return getattr(import_module(self.module), self.function.partition(":")[2])(self.argument)


class Stage(NamedTuple):
    name: str
    tasks: Sequence[Task]


Stages = Generator[Stage, list[Any], dict[str, Any]]


@dataclass(frozen=True)
class Job:
    output: Path
    kind: str
    stages: Callable[["Workspace"], Stages]
    after: Sequence[Path] = ()  # the outputs of other jobs of the same run, which this one reads
