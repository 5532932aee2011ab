"""Calls in, outcomes out, on a cluster that starts only when there is work for it."""

import operator
import queue
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from xsurvey.errors import XsurveyError
from xsurvey.runtime.execution import Connection, Execution

if TYPE_CHECKING:
    from distributed import Future


class Pool:
    def __init__(self, execution: Execution) -> None:
        self._execution, self._stack = execution, ExitStack()
        self._connection: Connection | None = None
        self._here: deque[tuple[Any, Callable[[], Any]]] = deque()
        self._labels: dict[Future, Any] = {}
        self._finished: queue.SimpleQueue[Future] = queue.SimpleQueue()

    def submit(self, calls: Mapping[Any, Callable[[], Any]], modules: Iterable[str], here: bool = False) -> None:
        """`here` says that the job is too small to be worth a local cluster."""
        if here and self._execution.is_default:
            self._here.extend(calls.items())
        elif calls:
            if self._connection is None:
                self._connection = self._stack.enter_context(self._execution.connect(len(calls), sorted(modules)))
            futures = self._connection.client.map(operator.call, list(calls.values()), pure=False, key="xsurvey")
            self._labels.update(zip(futures, calls, strict=True))
            for future in futures:
                future.add_done_callback(self._finished.put)

    def next(self) -> tuple[Any, Any]:
        """The label of a call that has ended, with its result or its exception."""
        if self._here:
            label, call = self._here.popleft()
            try:
                return label, call()
            except Exception as error:
                return label, error
        assert self._connection is not None
        while True:
            self._connection.tend(len(self._labels))
            try:
                future = self._finished.get(timeout=0.5)
                outcome = _outcome(future)
            except queue.Empty:
                continue
            except TimeoutError:  # its worker died holding the result, so it is running again
                self._finished.put(future)
                continue
            label = self._labels.pop(future)
            future.release()
            return label, outcome

    def close(self) -> None:
        with self._stack:
            if self._connection is not None and self._labels and self._connection.client.status == "running":
                self._connection.client.cancel(list(self._labels))


def _outcome(future: "Future") -> Any:
    from distributed import KilledWorker

    if future.cancelled():
        raise XsurveyError("the connection to the Dask scheduler was lost; rerun to resume")
    error = future.exception(timeout=2)
    if isinstance(error, KilledWorker):
        return XsurveyError("a task outlived several workers, perhaps for want of memory or wall time; rerun to resume")
    return error.with_traceback(future.traceback()) if error else future.result(timeout=2)
