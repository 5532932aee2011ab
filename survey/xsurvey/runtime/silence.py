"""Says what a run is waiting for when nothing has finished for a while.

The lines go to the logger "xsurvey", and so to standard error unless the program has set up logging.
"""

import logging
import re
import threading
import time
from collections.abc import Callable
from datetime import timedelta

from xsurvey.runtime.compiling import is_compiling

FIRST_SECONDS, MAX_REPEAT_SECONDS = 15.0, 600.0
COMPILING = "compiling kernels, which later runs take from the cache"

log = logging.getLogger("xsurvey")


def note(message: str) -> None:
    """For a change in where the work runs, which leaves the results as they were."""
    log.warning("note: %s", message)


def busy_here() -> str:
    return COMPILING if is_compiling() else "the work is running in this process"


class Silence:
    """Watches from a thread of its own, since the driver may be deep in a task or a large file."""

    def __init__(self, reason: Callable[[], str]) -> None:
        self._reason, self._since = reason, time.monotonic()
        self._closed = threading.Event()
        threading.Thread(target=self._watch, name="xsurvey-silence", daemon=True).start()

    def reset(self) -> None:
        self._since = time.monotonic()

    def close(self) -> None:
        self._closed.set()

    def _watch(self) -> None:
        """A new reason is given soon, and the same one ever more rarely."""
        said, said_at, pause = "", self._since, FIRST_SECONDS
        while not self._closed.wait(FIRST_SECONDS / 15):
            now = time.monotonic()
            if now - max(self._since, said_at) < FIRST_SECONDS:
                continue
            reason = self._reason()
            gist = re.sub(r"\d+", "", reason)
            if self._closed.is_set() or (gist == said and now - said_at < pause):
                continue
            log.warning("waiting %s: %s", timedelta(seconds=round(now - self._since)), reason)
            pause = min(2 * (pause if gist == said else FIRST_SECONDS), MAX_REPEAT_SECONDS)
            said, said_at = gist, now
