"""Opens a store of results, once it is known to be finished and whole."""

from pathlib import Path
from typing import TYPE_CHECKING

from xsurvey.errors import XsurveyError
from xsurvey.store.ledger import Ledger
from xsurvey.store.workspace import is_finished, is_run_store
from xsurvey.store.zarr_store import FORMAT_VERSION, is_store, open_store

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
    # Zarr would read a lost chunk as blank. Metadata is left out, since users add attributes of their own.
    ledger = Ledger(path)
    for names in ledger.damage(ledger.marks().values()).values():
        if chunks := [name for name in names if not name.endswith("zarr.json")]:
            raise XsurveyError(f"{path}: {chunks[0]} is damaged or lost; rerun the command that made it, to repair it")
    data = open_store(path)
    if data.attrs["xsurvey_format"] > FORMAT_VERSION:
        raise XsurveyError(f"{path}: was written by a later xsurvey; upgrade this one")
    return data
