"""How far a store has got, and whether it is whole."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from xsurvey.errors import XsurveyError
from xsurvey.store.ledger import FINISH, Ledger
from xsurvey.store.lock import has_writer
from xsurvey.store.workspace import is_finished, is_run_store


@dataclass(frozen=True)
class Health:
    kind: str
    state: str  # finished, running, failed, interrupted or damaged
    stages: dict[str, tuple[int, int]]  # tasks done and planned, as far as the run has got
    failures: dict[str, str]  # the cause, by task
    damaged: list[str]  # files; looked for only when verifying


def store_status(store: str | PathLike[str], verify: bool = False) -> Health:
    """The state of a store. `verify` reads every file and compares its checksum."""
    path = Path(store).expanduser()
    if not is_run_store(path):
        raise XsurveyError(f"{path}: is not a store of xsurvey's results; check the path")
    ledger = Ledger(path)
    marks, progress, identity = ledger.marks(), ledger.read("progress") or {}, ledger.read("identity")
    stages: dict[str, tuple[int, int]] = {}
    for key in progress.get("tasks") or [key for key in marks if key != FINISH]:
        done, planned = stages.get(stage := key.partition("/")[0], (0, 0))
        stages[stage] = done + (key in marks), planned + 1
    failures, running = progress.get("failures", {}), has_writer(ledger.folder)
    damaged = [name for names in ledger.damage(marks.values()).values() for name in names] if verify else []
    if verify and not running and (marks or is_finished(path)) and not (ledger.is_whole() and marks):
        damaged.append(f"{ledger.folder.name}/")
    states = {
        "damaged": damaged,
        "running": running,
        "finished": FINISH in marks and is_finished(path),
        "failed": failures,
    }
    state = next((name for name, holds in states.items() if holds), "interrupted")
    return Health(identity["identity"]["kind"] if identity else "unknown", state, stages, failures, sorted(damaged))
