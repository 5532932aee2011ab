"""One writer to a store, on any file system.

`flock` settles it where it works. Some file systems lack it and others honour it only within one machine, so a
writer also leaves an empty file, its claim, whose name says who it is and which it keeps touching.
"""

import fcntl
import os
import socket
import threading
import time
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path
from urllib.parse import quote

HEARTBEAT_SECONDS = 15
LAPSE_SECONDS = 90  # after which a claim from another machine counts as dead
PREFIX = "writer"

_held: set["WriterLock"] = set()


class Busy(Exception):
    """Another writer is alive. The argument says what to do about it."""


class WriterLock:
    def __init__(self, folder: Path) -> None:
        self.folder = folder  # its holder keeps this true if the folder moves
        self._claim = f"{PREFIX}+{_host()}+{os.getpid()}+{time.time():.0f}+{uuid.uuid4().hex[:8]}"
        self._descriptor = os.open(folder / "lock", os.O_RDWR | os.O_CREAT, 0o666)
        try:
            has_flock = _flock(self._descriptor, fcntl.LOCK_EX)
            # Each claims before it looks, so of two that start together at least one sees the other.
            (folder / self._claim).touch()
            for claim in _claims(folder):
                if claim.name != self._claim:
                    _check_lapsed(claim, has_flock)
                    claim.unlink(missing_ok=True)
        except BaseException:
            self.release()
            raise
        _held.add(self)
        _start_heartbeat(os.getpid())

    def renew(self) -> None:
        with suppress(OSError):
            os.utime(self.folder / self._claim)

    def release(self) -> None:
        _held.discard(self)
        with suppress(OSError):
            (self.folder / self._claim).unlink()
        with suppress(OSError):
            os.close(self._descriptor)


def has_writer(folder: Path) -> bool:
    try:
        with (folder / "lock").open("rb") as file:
            has_flock = _flock(file.fileno(), fcntl.LOCK_SH)
        for claim in _claims(folder):
            _check_lapsed(claim, has_flock)
    except Busy:
        return True
    except FileNotFoundError:
        pass
    return False


def _flock(descriptor: int, kind: int) -> bool:
    """False where the file system has no such locks."""
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)  # the kernel frees it if we are killed
    except BlockingIOError:
        raise Busy("wait for that run, or stop it") from None
    except OSError:
        return False
    return True


def _host() -> str:
    return quote(socket.gethostname(), safe="")[:128]


def _claims(folder: Path) -> list[Path]:
    return list(folder.glob(f"{PREFIX}+*+[0-9]*+[0-9]*+*"))


def _check_lapsed(claim: Path, has_flock: bool) -> None:
    _, host, pid, made, _ = claim.name.split("+")
    if host == _host():
        if not has_flock and _is_running(int(pid), since=int(made)):
            raise Busy(f"wait for that run (process {pid}), or stop it")
        return
    with suppress(FileNotFoundError), claim.open("rb") as file:  # opening makes NFS ask its server for the time
        if time.time() - os.fstat(file.fileno()).st_mtime < LAPSE_SECONDS:
            raise Busy(f"wait for that run (process {pid} on {host}) or, if it was killed, for {LAPSE_SECONDS} s")


def _is_running(pid: int, since: int) -> bool:
    """A process that started later has only been given the same number."""
    import psutil

    try:
        process = psutil.Process(pid)
        return process.status() != psutil.STATUS_ZOMBIE and process.create_time() < since + 5
    except psutil.NoSuchProcess:
        return False


@cache
def _start_heartbeat(pid: int) -> None:
    """Once in each process."""

    def beat() -> None:
        while True:
            time.sleep(HEARTBEAT_SECONDS)
            for lock in _held.copy():
                lock.renew()

    threading.Thread(target=beat, name="xsurvey-heartbeat", daemon=True).start()
