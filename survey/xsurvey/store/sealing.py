"""A run's last task, which makes its store durable and then lets it be opened."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xsurvey.store import zarr_store
from xsurvey.store.ledger import ATTRIBUTES, FINISH, FOLDER, SCRATCH, Ledger, Mark
from xsurvey.store.ownership import DRAFT, Contents


@dataclass(frozen=True)
class Sealing:
    ledger: Ledger
    kind: str
    attributes: dict[str, Any]
    run: str
    marks: dict[str, Mark]
    summary: dict[str, Any]

    def __call__(self) -> Mark:
        ledger, store = self.ledger, self.ledger.store
        shutil.rmtree(store / SCRATCH, ignore_errors=True)
        own = Contents(store).own
        drafts = {path for path in (*own, *ledger.folder.iterdir()) if DRAFT.fullmatch(path.name)}
        for path in (*drafts, ledger.folder / "progress"):
            path.unlink(missing_ok=True)
        files = [path for path in own if path not in drafts and path.parent != store]
        with ThreadPoolExecutor(16) as pool:  # Zarr does not; all at once, the disk waits only once
            list(pool.map(_make_durable, files))
        zarr_store.finish_store(store, self.kind, self.attributes, groups=[FOLDER])
        ledger.write(ATTRIBUTES, zarr_store.attributes_of(store))
        marked = {store / name for mark in self.marks.values() for name in mark.files}
        rest = [path for path in files if path not in marked]
        rest += [ledger.folder / ATTRIBUTES, ledger.folder / "zarr.json", store / "zarr.json"]
        last = ledger.mark(FINISH, self.run, self.summary, rest, self.attributes["warnings"])
        ledger.gather({**self.marks, FINISH: last})
        return last


def _make_durable(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
