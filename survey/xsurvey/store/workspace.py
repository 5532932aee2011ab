"""A store while one run holds it: locked, resumable, and unopenable until it is finished."""

import json
import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from xsurvey.errors import XsurveyError
from xsurvey.store import zarr_store
from xsurvey.store.code_digest import release
from xsurvey.store.identity import difference, run_digest
from xsurvey.store.input_watch import InputWatch
from xsurvey.store.ledger import FINISH, FOLDER, SCRATCH, Ledger, Mark
from xsurvey.store.lock import Busy, WriterLock
from xsurvey.store.ownership import Contents
from xsurvey.store.sealing import Sealing

SPOILED = f"{FOLDER}/spoiled"  # present once an input has changed under the tasks, whose marks are then void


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
        self._rehearsal, self._opened = rehearsal, time.time()
        self.output, self.kind, self._overwrite = output.expanduser().resolve(), kind, overwrite
        self.attributes: dict[str, Any] = {}
        self.marks: dict[str, Mark] = {}
        self.run = ""
        self._earlier_attributes: dict[str, Any] = {}
        self._inputs = InputWatch(None, self._opened)
        self._locks: list[WriterLock] = []
        self._made: list[Path] = []
        self._new_parents = [folder for folder in self.output.parents if not folder.exists()]
        try:
            self._hold(self.output)
            replacing = overwrite and is_finished(self.output)
            self.store = self._hold(successor(self.output)) if replacing else self.output
            self.ledger, self.scratch = Ledger(self.store), self.store / SCRATCH
            if (self.store / SPOILED).exists():
                shutil.rmtree(self.scratch, ignore_errors=True)
            self.scratch.mkdir(exist_ok=True)
        except BaseException:
            self.close()
            raise

    def _hold(self, store: Path) -> Path:
        if not is_run_store(store):
            if store.exists() and (not store.is_dir() or any(path.name != FOLDER for path in store.iterdir())):
                raise XsurveyError(f"{store}: exists and is not an xsurvey result, so it stays; choose another output")
            self._made.append(store / FOLDER if store.exists() else store)
        try:
            (store / FOLDER).mkdir(parents=True, exist_ok=True)
            self._locks.append(WriterLock(store / FOLDER))
        except Busy as remedy:
            self._made.clear()
            raise XsurveyError(f"{store}: another run is writing it; {remedy}") from None
        except OSError as error:
            raise XsurveyError(f"{store}: cannot be written ({error.strerror}); choose another output") from error
        return store

    def begin(self, identity: Mapping[str, Any]) -> None:
        """Take up the work done so far, if it was for the same inputs, settings and code.

        Call it once they are checked. Every file whose record is in `identity` is watched from then on.
        """
        self.attributes.update(identity)
        record = json.loads(json.dumps({"release": release(), "identity": {"kind": self.kind, **identity}}))
        self.run = run_digest(record)
        if last := self._finished_mark(Ledger(self.output)):
            # Also with `overwrite`, so that an interrupted survey does not start again on what it finished.
            raise NothingToDo(last)
        if self.store != self.output:
            Contents(self.output).check_nothing_added()
        marks = self._marks_to_resume(record)
        if self._rehearsal:
            raise NothingToDo
        self._inputs = InputWatch(record, self._opened)
        damage = self.ledger.damage(marks.values())
        self._made.clear()
        self.marks = {key: mark for key, mark in marks.items() if key not in damage and key != FINISH}
        if marks:
            self._earlier_attributes = zarr_store.attributes_of(self.store)
        (self.store / "zarr.json").unlink(missing_ok=True)
        if not self.marks:
            self._clear()
        self.ledger.write("identity", record)
        self.ledger.gather(self.marks)
        (self.store / SPOILED).unlink(missing_ok=True)

    def _finished_mark(self, ledger: Ledger) -> Mark | None:
        """The last mark, if the store holds this run, finished and whole."""
        marks = ledger.marks()
        is_this_run = FINISH in marks and marks[FINISH].run == self.run and ledger.is_whole()
        return marks[FINISH] if is_this_run and not ledger.damage(marks.values()) else None

    def _marks_to_resume(self, record: dict[str, Any]) -> dict[str, Mark]:
        """None from another run, which is refused unless it may be overwritten."""
        if (self.store / SPOILED).exists():
            return {}
        earlier = self.ledger.read("identity")
        # Another run that got no further than its scratch files has nothing to lose.
        marks = {
            key: mark for key, mark in self.ledger.marks().items() if mark.run == self.run or not _is_scratch(mark)
        }
        runs = {mark.run for mark in marks.values()}
        if not marks and is_finished(self.store):
            runs = {run_digest(earlier) if earlier else "unknown"}
        if runs <= {self.run}:
            return marks
        if not self._overwrite:
            raise XsurveyError(f"{self.store}: {difference(earlier, record)}")
        Contents(self.store).check_nothing_added()
        return {}

    def _clear(self) -> None:
        files = Contents(self.store).own
        for path in sorted(files, key=lambda path: path.name == "zarr.json"):  # by which the rest are known
            path.unlink()
        for folder in sorted({path.parent for path in files} - {self.store}, reverse=True):
            with suppress(OSError):  # unless it is empty
                folder.rmdir()

    def watch_inputs(self, at_once: bool = False) -> None:
        """Voids the work done if an input has changed. Unless `at_once`, it looks only now and then."""
        if at_once or self._inputs.is_due:
            self._inputs.look()
        if self._inputs.fault:
            with suppress(OSError):  # the run is refused all the same
                (self.store / SPOILED).touch()

    def check_inputs(self, at_once: bool = False) -> list[str]:
        """Refuses to go on if an input has changed, and returns warnings of any that may have."""
        self.watch_inputs(at_once)
        if self._inputs.fault:
            raise self._inputs.fault
        return self._inputs.warnings

    def sealing(self, summary: dict[str, Any], warnings: list[str]) -> Sealing:
        """The last task, which any worker may run. A repair keeps the attributes that a user has added."""
        self._inputs = InputWatch(None, self._opened)  # nothing more is read
        attributes = {**self._earlier_attributes, **self.attributes, "warnings": warnings}
        return Sealing(
            self.ledger, kind=self.kind, attributes=attributes, run=self.run, marks=dict(self.marks), summary=summary
        )

    def publish(self) -> None:
        if self.store != self.output:
            Contents(self.output).check_nothing_added()
            old = self.output.rename(self.scratch)
            self.store.rename(self.output)
            self._locks[-1].folder = self.output / FOLDER
            shutil.rmtree(self.output / old.relative_to(self.store), ignore_errors=True)

    def close(self) -> None:
        """Lets go. A run that never began leaves nothing behind."""
        if hasattr(self, "scratch"):
            self.watch_inputs(at_once=True)
            if self._locks and is_finished(self.store):
                shutil.rmtree(self.scratch, ignore_errors=True)
        for path in self._made:
            shutil.rmtree(path, ignore_errors=True)
        for folder in self._new_parents:
            with suppress(OSError):  # unless it is empty
                folder.rmdir()
        while self._locks:
            self._locks.pop().release()


def _is_scratch(mark: Mark) -> bool:
    return bool(mark.files) and all(name.startswith(SCRATCH) for name in mark.files)
