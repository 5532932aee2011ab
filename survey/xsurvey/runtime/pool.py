"""Calls in, outcomes out, on a cluster that starts only when there is work for it."""

import math
import operator
import queue
import textwrap
import traceback
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import CancelledError
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from xsurvey.errors import XsurveyError
from xsurvey.runtime.execution import Connection, Execution, Load
from xsurvey.runtime.gpus import default_gpus
from xsurvey.runtime.job import Device
from xsurvey.runtime.silence import Silence, busy_here, note

if TYPE_CHECKING:
    from distributed import Future


MAX_DASK_TASKS = 8192  # a submission larger than this is bundled, since each task costs the scheduler time
Calls = Mapping[Any, Callable[[], Any]]  # by label


class _Bundle(NamedTuple):
    calls: Calls
    device: Device


class Pool:
    def __init__(self, execution: Execution) -> None:
        self._execution, self._stack = execution, ExitStack()
        self._connection: Connection | None = None
        self._priority, self._load = 0, Load()
        self._here: deque[tuple[Any, Callable[[], Any]]] = deque()
        self._ended: deque[tuple[Any, Any]] = deque()
        self._bundles: dict[Future, _Bundle] = {}
        self._unsent: dict[Device, deque[_Bundle]] = defaultdict(deque)
        self._finished: queue.SimpleQueue[Future] = queue.SimpleQueue()
        self._has_retried = False
        self._reason: Callable[[], str] = _planning
        self._silence = Silence(lambda: self._reason())

    @property
    def is_running(self) -> bool:
        return self._connection is not None

    def submit(
        self, calls: Calls, modules: Iterable[str], *, devices: Mapping[Any, Device] = {}, here: bool = False
    ) -> None:
        """`here` runs them in this process, for work too small to be worth a cluster. Calls default to CPUs."""
        if not calls or (here and not ("gpu" in devices.values() and default_gpus())):
            self._here.extend(calls.items())
            return
        by_device: dict[Device, list[Any]] = defaultdict(list)
        for label in calls:
            by_device[devices.get(label, "cpu")].append(label)
        size = math.ceil(len(calls) / MAX_DASK_TASKS)
        bundles = [
            _Bundle({label: calls[label] for label in labels[start : start + size]}, device)
            for device, labels in by_device.items()
            for start in range(0, len(labels), size)
        ]
        self._load.unfinished.update(bundle.device for bundle in bundles)
        if self._connection is None:
            self._reason = lambda: "the Dask cluster is starting"
            self._connection = self._stack.enter_context(self._execution.connect(self._load, sorted(modules)))
        # Later submissions go first, so that stores finish and free their scratch space as the run goes.
        self._priority += 1
        for bundle in reversed(bundles):
            self._unsent[bundle.device].appendleft(bundle)
        for device in by_device:
            self._send(device)

    def _send(self, device: Device) -> None:
        assert self._connection is not None
        unsent, route = self._unsent[device], self._connection.routes.get(device)
        sent = self._load.unfinished[device] - len(unsent)
        count = len(unsent) if route is None else min(route.max_tasks - sent, len(unsent))
        if not (bundles := [unsent.popleft() for _ in range(count)]):
            return
        work = [partial(_outcomes, list(bundle.calls.values())) for bundle in bundles]
        options: dict[str, Any] = {"priority": self._priority, "resources": route.resources if route else None}
        futures = self._connection.client.map(operator.call, work, pure=False, key="xsurvey", **options)
        self._bundles.update(zip(futures, bundles, strict=True))
        for future in futures:
            future.add_done_callback(self._finished.put)

    def next(self) -> tuple[Any, Any]:
        """The label of a call that has ended, with its result or its exception."""
        if self._here:
            self._reason = busy_here
            label, call = self._here.popleft()
            self._ended.append((label, _outcomes([call])[0]))
        while not self._ended:
            self._wait()
        self._silence.reset()
        self._reason = _planning
        return self._ended.popleft()

    def _wait(self) -> None:
        assert self._connection is not None
        self._reason = self._connection.explain
        self._connection.tend(self._load)
        try:
            future = self._finished.get(timeout=0.5)
            outcomes = _collected(future, len(self._bundles[future].calls))
        except queue.Empty:
            return
        except TimeoutError:  # its worker died holding the result, so it is running again
            self._finished.put(future)
            return
        calls, device = self._bundles.pop(future)
        future.release()
        self._load.unfinished[device] -= 1
        if not all(isinstance(outcome, Exception) for outcome in outcomes):
            self._load.done += 1
        self._send(device)
        may_be_gpu = bool(self._connection.routes) and device != "cpu"
        for label, outcome in zip(calls, outcomes, strict=True):
            # JAX raises several types for a card's faults: one with no free memory may give a ValueError.
            if may_be_gpu and isinstance(outcome, Exception) and not isinstance(outcome, XsurveyError | OSError):
                self._retry_on_cpu({label: calls[label]}, outcome)
            else:
                self._ended.append((label, outcome))

    def _retry_on_cpu(self, calls: Calls, error: Exception) -> None:
        if not self._has_retried:
            note(f"tasks that fail on a GPU are done again on a CPU: {textwrap.shorten(str(error), 200)}")
        self._has_retried = True
        self.submit(calls, ())

    def close(self) -> None:
        self._silence.close()
        with self._stack:
            if self._connection is not None and self._bundles and self._connection.client.status == "running":
                self._connection.client.cancel(list(self._bundles))


def _planning() -> str:
    return "reading the inputs, and checking what is already done"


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
