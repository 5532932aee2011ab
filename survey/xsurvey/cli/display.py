"""Progress and warnings, as a terminal or a job log shows them."""

import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from xsurvey.errors import XsurveyWarning
from xsurvey.runtime.progress import Progress

LOG_SECONDS = 10


def print_warnings() -> None:
    """From now on, print every `XsurveyWarning` as one line that starts with `warning:`."""
    show_other = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *place: Any, **keywords: Any) -> None:
        if issubclass(category, XsurveyWarning):
            print("warning:", *str(message).splitlines(), file=sys.stderr, flush=True)
        else:
            show_other(message, category, *place, **keywords)

    warnings.simplefilter("always", XsurveyWarning)
    warnings.showwarning = show


class _Pace:
    """Rate and time left, leaving out what an earlier run had done."""

    def __init__(self) -> None:
        self._start: tuple[float, int] | None = None

    def __call__(self, done: int, total: int) -> str:
        self._start = self._start or (time.monotonic(), done)
        seconds, items = time.monotonic() - self._start[0], done - self._start[1]
        if items <= 0:
            return f"{done:,}/{total:,}"
        left = timedelta(seconds=round((total - done) * seconds / items))
        return f"{done:,}/{total:,}, {items / seconds:,.{0 if items > 10 * seconds else 1}f}/s, " + (
            f"{left} left" if done < total else "done"
        )


@contextmanager
def progress_bars() -> Iterator[Callable[[str], Progress]]:
    """Gives a function that makes a bar for a label. Nothing shows until the first report."""
    if not sys.stderr.isatty():
        yield _log_lines
        return
    from rich.console import Console
    from rich.progress import BarColumn, TextColumn
    from rich.progress import Progress as Bars

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TextColumn("{task.fields[pace]}")
    bars = Bars(*columns, console=Console(stderr=True))

    def add(label: str) -> Progress:
        task, pace = bars.add_task(label, pace="", visible=False), _Pace()

        def show(done: int, total: int) -> None:
            crowded = len(bars.task_ids) > bars.console.height - 4
            visible = 0 < done < total or not crowded
            bars.update(task, completed=done, total=total, pace=pace(done, total), visible=visible)
            bars.start()

        return show

    try:
        yield add
    finally:
        if bars.live.is_started:
            bars.stop()


@contextmanager
def progress_bar(label: str) -> Iterator[Progress]:
    with progress_bars() as add:
        yield add(label)


def _log_lines(label: str) -> Progress:
    last, pace = time.monotonic(), _Pace()

    def show(done: int, total: int) -> None:
        nonlocal last
        text = pace(done, total)
        if done == total or time.monotonic() - last > LOG_SECONDS:
            last = time.monotonic()
            print(f"{label}: {text}", file=sys.stderr, flush=True)

    return show
