"""Notices an input that changes while a run is reading it."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from xsurvey.errors import XsurveyError
from xsurvey.store.provenance import InputFile

MIN_INTERVAL_SECONDS = 1.0
MAX_SHARE_OF_TIME = 0.01
TIME_RESOLUTION_SECONDS = 1.0  # of the coarsest file systems

Stamp = tuple[float, int, int] | None


class InputWatch:
    """Watches every file whose fingerprint is in `record`. They were all taken after the time `since`."""

    def __init__(self, record: Any, since: float) -> None:
        self.fault: XsurveyError | None = None
        self.warnings: list[str] = []
        self._stamps = {file: _stamp(file.path) for file in _files(record)}
        self._next_look = time.monotonic() + MIN_INTERVAL_SECONDS
        for file, stamp in self._stamps.items():
            if stamp and stamp[0] > since - TIME_RESOLUTION_SECONDS:
                file.check_unchanged()

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next_look

    def look(self) -> None:
        """Sets `fault` for good once any file has had other content."""
        start = time.monotonic()
        for file, before in self._stamps.items():
            try:
                self._compare(file, before)
            except XsurveyError as error:
                self.fault = error
            except OSError as error:
                self.fault = XsurveyError(f"{file.path}: could no longer be read ({error.strerror}); run again")
        self._next_look = start + max((time.monotonic() - start) / MAX_SHARE_OF_TIME, MIN_INTERVAL_SECONDS)

    def _compare(self, file: InputFile, before: Stamp) -> None:
        now = _stamp(file.path)
        if self.fault or (now and now == before):
            return
        file.check_unchanged()
        if now:
            self._stamps[file] = now
            self.warnings.append(
                f"{file.path}: was touched during the run, though it now has its first content; "
                "if it had another meanwhile, delete the store and run again"
            )


def _stamp(path: Path) -> Stamp:
    """None for a lost file, and for a folder, whose fingerprint is itself made of times."""
    if not path.is_file():
        return None
    info = path.stat()
    return info.st_ctime, info.st_mtime_ns, info.st_size


def _files(record: Any) -> Iterator[InputFile]:
    if isinstance(record, dict) and record.keys() >= {"path", "fingerprint"}:
        yield InputFile(Path(record["path"]), record["fingerprint"])
    elif isinstance(record, dict | list):
        for item in record.values() if isinstance(record, dict) else record:
            yield from _files(item)
