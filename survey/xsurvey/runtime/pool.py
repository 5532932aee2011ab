"""Calls in, outcomes out, on a cluster that starts only when there is work for it."""

import math
import operator
import queue
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import CancelledError
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any

from xsurvey.errors import XsurveyError
from xsurvey.runtime.execution import Connection, Execution

if TYPE_CHECKING:
    from distributed import Future


MAX_DASK_TASKS = 8192  # a submission larger than this is bundled, since each task costs the scheduler time


class Pool:
    def __init__(self, execution: Execution) -> None:
        self._execution, self._stack = execution, ExitStack()
        self._connection: Connection | None = None
        self._priority = 0
        self._here: deque[tuple[Any, Callable[[], Any]]] = deque()
        self._ended: deque[tuple[Any, Any]] = deque()
        self._labels: dict[Future, list[Any]] = {}
        self._finished: queue.SimpleQueue[Future] = queue.SimpleQueue()

    @property
    def is_running(self) -> bool:
        return self._connection is not None

    def submit(self, calls: Mapping[Any, Callable[[], Any]], modules: Iterable[str], here: bool = False) -> None:
        """`here` runs them in this process, for work too small to be worth a cluster."""
        if here or not calls:
            self._here.extend(calls.items())
            return
        if self._connection is None:
            self._connection = self._stack.enter_context(self._execution.connect(len(calls), sorted(modules)))
        labels, size = list(calls), math.ceil(len(calls) / MAX_DASK_TASKS)
        bundles = [labels[start : start + size] for start in range(0, len(labels), size)]
        work = [partial(_outcomes, [calls[label] for label in bundle]) for bundle in bundles]
        # Later submissions go first, so that stores finish and free their scratch space as the run goes.
        self._priority += 1
        futures = self._connection.client.map(operator.call, work, pure=False, key="xsurvey", priority=self._priority)
        self._labels.update(zip(futures, bundles, strict=True))
        for future in futures:
            future.add_done_callback(self._finished.put)

    def next(self) -> tuple[Any, Any]:
        """The label of a call that has ended, with its result or its exception."""
        if self._here:
            label, call = self._here.popleft()
            return label, _outcomes([call])[0]
        assert self._connection is not None
        while not self._ended:
            self._connection.tend(len(self._labels))
            try:
                future = self._finished.get(timeout=0.5)
                outcomes = _collected(future, len(self._labels[future]))
            except queue.Empty:
                continue
            except TimeoutError:  # its worker died holding the result, so it is running again
                self._finished.put(future)
                continue
            self._ended.extend(zip(self._labels.pop(future), outcomes, strict=True))
            future.release()
        return self._ended.popleft()

    def close(self) -> None:
        with self._stack:
            if self._connection is not None and self._labels and self._connection.client.status == "running":
                self._connection.client.cancel(list(self._labels))


def _outcomes(calls: list[Callable[[], Any]]) -> list[Any]:
    outcomes = []
    for call in calls:
        try:
            outcomes.append(call())
        except Exception as error:
            if not isinstance(error, XsurveyError):
                error.add_note("".join(traceback.format_tb(error.__traceback__)))  # tracebacks are not pickled
            outcomes.append(error)
    return outcomes


def _collected(future: "Future", calls: int) -> list[Any]:
    from distributed import KilledWorker

    try:
        return future.result(timeout=2)
    except TimeoutError:
        raise
    except CancelledError:
        raise XsurveyError("the connection to the Dask scheduler was lost; rerun to resume") from None
    except KilledWorker:
        return [XsurveyError("a task outlived several workers, perhaps for want of memory; rerun to resume")] * calls
    except Exception as error:  # such as a worker that cannot import xsurvey
        return [XsurveyError(f"a worker could not run its task ({error!r}); give it this release of xsurvey")] * calls
