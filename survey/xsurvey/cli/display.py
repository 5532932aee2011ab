"""Progress and summaries, for a terminal or a job log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from xsurvey.runtime.progress import Progress

LOG_SECONDS = 10


@contextmanager
def progress_bar(label: str) -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield _log_lines(label)
        return
    from rich import progress
    from rich.console import Console

    columns = (
        label,
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    bar = progress.Progress(*columns, console=Console(stderr=True))
    task = bar.add_task(label)

    def show(done: int, total: int) -> None:
        bar.update(task, completed=done, total=total)
        bar.start()  # not sooner, so that an error about the input stands alone

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()


def _log_lines(label: str) -> Progress:
    last = time.monotonic()

    def show(done: int, total: int) -> None:
        nonlocal last
        if done == total or time.monotonic() - last > LOG_SECONDS:
            last = time.monotonic()
            print(f"{label} {done:,}/{total:,}", file=sys.stderr, flush=True)

    return show
