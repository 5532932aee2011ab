"""Opens a store of results, once it is known to be finished and whole."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from xsurvey.errors import XsurveyError
from xsurvey.store.ledger import Ledger
from xsurvey.store.workspace import is_finished, is_run_store
from xsurvey.store.zarr_store import FORMAT_VERSION, blank_checksum, is_store, open_store

if TYPE_CHECKING:
    import xarray as xr

KINDS = ("maps", "events")


def open_finished(path: Path) -> "xr.Dataset":
    if not path.exists():
        raise XsurveyError(f"{path}: no such store; check the path")
    if is_run_store(path) and not is_finished(path):
        raise XsurveyError(f"{path}: is not finished; rerun the command that makes it, which resumes")
    if not any(is_store(path, kind) for kind in KINDS):
        raise XsurveyError(f"{path}: is not a store of results; give one from `spectra map` or `frames filter`")
    if chunk := next(_damaged_chunks(path), None):
        raise XsurveyError(f"{path}: {chunk} is damaged or lost; rerun the command that made it, to repair it")
    data = open_store(path)
    if data.attrs["xsurvey_format"] > FORMAT_VERSION:
        raise XsurveyError(f"{path}: was written by a later xsurvey; upgrade this one")
    return data


def _damaged_chunks(store: Path) -> Iterator[str]:
    """Zarr reads a lost chunk as blank, which is right only if it was: xarray drops such chunks when it appends.

    Metadata is left out, since users add attributes of their own.
    """
    ledger, blank = Ledger(store), cache(blank_checksum)
    marks = ledger.marks()
    for key, names in ledger.damage(marks.values()).items():
        for name in names:
            path = store / name
            if path.name != "zarr.json" and (path.exists() or marks[key].files[name] != blank(path.parent)):
                yield name
