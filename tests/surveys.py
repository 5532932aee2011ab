import shutil
import time
from dataclasses import dataclass
from pathlib import Path

import xarray as xr

import xsurvey

STORES = ("results/both/maps.zarr", "results/both/events.zarr")


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return value


@dataclass
class Survey:
    folder: Path

    def copy(self, target, results=False):
        """Its run file, in a new folder."""
        shutil.copytree(self.folder, target, ignore=None if results else shutil.ignore_patterns("results"))
        return target / "survey.toml"

    def assert_repeated_in(self, folder):
        for store in STORES:
            assert xsurvey.store_status(folder / store, verify=True).state == "finished"
            xr.testing.assert_equal(
                xr.open_zarr(folder / store, chunks=None), xr.open_zarr(self.folder / store, chunks=None)
            )
            assert arrays(folder / store) == arrays(self.folder / store)


def arrays(store):
    return {path.relative_to(store): path.read_bytes() for path in store.glob("[!_]*/*")}


def written(folder):
    """When each chunk was."""
    return {path: path.stat().st_mtime_ns for path in folder.glob("results/*/*/*/c.*") if path.suffix != ".partial"}
