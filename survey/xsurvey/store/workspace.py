"""A store while one run holds it: locked, resumable, and unopenable until it is finished."""

import fcntl
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from xsurvey.errors import XsurveyError
from xsurvey.store import zarr_store
from xsurvey.store.code_digest import release
from xsurvey.store.ledger import FINISH, FOLDER, SCRATCH, Ledger, Mark


class NothingToDo(Exception):
    """The store holds this very run, whole, and the argument is its last mark; or this was only a rehearsal."""


def is_finished(store: Path) -> bool:
    return (store / "zarr.json").is_file()


def is_run_store(path: Path) -> bool:
    return any((path / FOLDER / name).is_file() for name in ("lock", "identity"))


def successor(store: Path) -> Path:
    """Where a finished store's replacement is made, so that the old results stay until the new are whole."""
    return store.with_name(store.name + ".new")


class Workspace:
    def __init__(self, output: Path, kind: str, overwrite: bool, rehearsal: bool = False) -> None:
        self._rehearsal = rehearsal
        self.output, self.kind, self._overwrite = output.expanduser().resolve(), kind, overwrite
        self.attributes: dict[str, Any] = {}
        self.marks: dict[str, Mark] = {}
        self.run = ""
        self._locks: list[int] = []
        self._made: list[Path] = []
        self._new_parents = [folder for folder in self.output.parents if not folder.exists()]
        try:
            self._hold(self.output)
            replacing = overwrite and is_finished(self.output)
            self.store = self._hold(successor(self.output)) if replacing else self.output
        except BaseException:
            self.close()
            raise
        self.ledger, self.scratch = Ledger(self.store), self.store / SCRATCH
        self.scratch.mkdir(exist_ok=True)

    def _hold(self, store: Path) -> Path:
        if not is_run_store(store):
            if store.exists() and (not store.is_dir() or any(path.name != FOLDER for path in store.iterdir())):
                raise XsurveyError(f"{store}: exists and is not an xsurvey result, so it stays; choose another output")
            self._made.append(store / FOLDER if store.exists() else store)
        try:
            (store / FOLDER).mkdir(parents=True, exist_ok=True)
            self._locks.append(os.open(store / FOLDER / "lock", os.O_RDWR | os.O_CREAT, 0o666))
            fcntl.flock(self._locks[-1], fcntl.LOCK_EX | fcntl.LOCK_NB)  # the kernel frees it if we are killed
        except BlockingIOError:
            self._made.clear()
            raise XsurveyError(f"{store}: another run is writing it; wait for that run, or stop it") from None
        except OSError as error:
            raise XsurveyError(f"{store}: cannot be written ({error.strerror}); choose another output") from error
        return store

    def begin(self, identity: Mapping[str, Any]) -> None:
        """Take up the work done so far, if it was for the same inputs and settings. Call once they are checked."""
        self.attributes.update(identity)
        record = json.loads(json.dumps({"kind": self.kind, **identity}))
        self.run = _digest(record)
        if self.store != self.output:
            if self._is_this_run(Ledger(self.output), same_release=True):
                # So that rerunning an interrupted survey does not start again on the stores that it finished.
                raise NothingToDo(Ledger(self.output).marks()[FINISH])
            _check_holds_nothing_else(self.output)
        elif self._is_this_run(self.ledger, same_release=False):
            raise NothingToDo(self.ledger.marks()[FINISH])

        marks, earlier = self.ledger.marks(), self.ledger.read("identity")
        # Another run that got no further than its scratch files has nothing to lose.
        marks = {key: mark for key, mark in marks.items() if mark.run == self.run or not _is_scratch(mark)}
        runs = {mark.run for mark in marks.values()}
        if not marks and is_finished(self.store):
            runs = {_digest(earlier["identity"]) if earlier else "unknown"}
        if runs - {self.run}:
            self._start_over(_changes(earlier["identity"], record) if earlier else "its record is damaged")
            marks = {}
        elif marks and earlier and earlier["release"] != release():
            self._start_over(f"xsurvey was {earlier['release']}, now {release()}")
            marks = {}
        if self._rehearsal:
            raise NothingToDo
        damage = self.ledger.damage(marks.values())
        self._made.clear()
        self.marks = {key: mark for key, mark in marks.items() if key not in damage and key != FINISH}
        (self.store / "zarr.json").unlink(missing_ok=True)
        if not self.marks:
            self._clear()
        self.ledger.write("identity", {"release": release(), "identity": record})
        self.ledger.gather(self.marks)

    def _is_this_run(self, ledger: Ledger, same_release: bool) -> bool:
        """Finished, and whole."""
        marks = ledger.marks()
        if FINISH not in marks or marks[FINISH].run != self.run or not ledger.is_whole():
            return False
        return (not same_release or ledger.read("identity")["release"] == release()) and not ledger.damage(
            marks.values()
        )

    def _start_over(self, changes: str) -> None:
        if not self._overwrite:
            raise XsurveyError(
                f"{self.store}: already exists, from a different run ({changes}); "
                "choose another output, or pass --overwrite"
            )

    def _clear(self) -> None:
        for path in self.store.iterdir():
            if path.name != FOLDER and ((path / "zarr.json").is_file() or any(path.glob("*/zarr.json"))):
                shutil.rmtree(path)

    def sealing(self, summary: dict[str, Any], warnings: list[str]) -> Callable[[], Mark]:
        """The last task, which any worker may run."""
        attributes = {**self.attributes, "warnings": warnings}
        return partial(_seal, self.ledger, self.kind, attributes, self.run, dict(self.marks), summary)

    def publish(self) -> None:
        if self.store != self.output:
            old = self.output.rename(self.scratch)
            self.store.rename(self.output)
            shutil.rmtree(self.output / old.relative_to(self.store), ignore_errors=True)

    def close(self) -> None:
        """Lets go. A run that never began leaves nothing behind."""
        for path in self._made:
            shutil.rmtree(path, ignore_errors=True)
        for folder in self._new_parents:
            with suppress(OSError):  # unless it is empty
                folder.rmdir()
        if self._locks and hasattr(self, "scratch") and is_finished(self.store):
            shutil.rmtree(self.scratch, ignore_errors=True)
        while self._locks:
            with suppress(OSError):
                os.close(self._locks.pop())


def _is_scratch(mark: Mark) -> bool:
    return bool(mark.files) and all(name.startswith(SCRATCH) for name in mark.files)


def _digest(record: Any) -> str:
    return hashlib.sha256(json.dumps(dict(_leaves(record)), sort_keys=True).encode()).hexdigest()[:16]


def _check_holds_nothing_else(store: Path) -> None:
    for path in store.iterdir():
        if not (path.name in (FOLDER, "zarr.json") or path.name.startswith(".") or (path / "zarr.json").exists()):
            raise XsurveyError(f"{path}: is not part of the store round it, and would be lost with it; move it out")


def _seal(
    ledger: Ledger, kind: str, attributes: dict[str, Any], run: str, marks: dict[str, Mark], summary: Any
) -> Mark:
    store = ledger.store
    shutil.rmtree(store / SCRATCH, ignore_errors=True)
    for path in [*store.rglob("*.partial"), *ledger.folder.glob("progress")]:
        path.unlink(missing_ok=True)
    nodes = [metadata.parent for metadata in (*store.glob("*/zarr.json"), *store.glob("*/*/zarr.json"))]
    files = sorted(path for node in nodes if node != ledger.folder for path in node.iterdir() if path.is_file())
    with ThreadPoolExecutor(16) as pool:  # Zarr does not; all at once, the disk waits only once
        list(pool.map(_make_durable, files))
    zarr_store.finish_store(store, kind, attributes, groups=[FOLDER])
    marked = {store / name for mark in marks.values() for name in mark.files}
    rest = [*(path for path in files if path not in marked), ledger.folder / "zarr.json", store / "zarr.json"]
    last = ledger.mark(FINISH, run, summary, rest, attributes["warnings"])
    ledger.gather({**marks, FINISH: last})
    return last


def _make_durable(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


def _leaves(record: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Dotted names and values, without paths: a moved file is still the same file."""
    if isinstance(record, dict):
        for key, value in record.items():
            if key != "path":
                yield from _leaves(value, f"{name}.{key}".lstrip("."))
    elif isinstance(record, list) and any(isinstance(item, dict) for item in record):
        for position, item in enumerate(record):
            yield from _leaves(item, f"{name}[{position}]")
    else:
        yield name, record


def _changes(before: Any, now: Any) -> str:
    old, new = dict(_leaves(before)), dict(_leaves(now))
    changes = [
        f"{name.removesuffix('.fingerprint')} has changed"
        if name.endswith("fingerprint")
        else f"{name.removeprefix('settings.')} was {old.get(name, 'not set')}, now {new.get(name, 'not set')}"
        for name in {**old, **new}
        if old.get(name) != new.get(name)
    ]
    return ", ".join(changes[:4]) + (f" and {len(changes) - 4} more" if len(changes) > 4 else "")
