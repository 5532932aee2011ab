"""Opens a finished store for reading, and lists what it was made from."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import xarray as xr

from xsurvey.errors import XsurveyError
from xsurvey.options import PathArgument
from xsurvey.store.finished import open_finished
from xsurvey.store.zarr_store import attributes_of, is_store

StoreArgument = PathArgument | xr.Dataset


@dataclass(frozen=True)
class Result:
    path: Path
    data: xr.Dataset
    is_selection: bool = False  # with no store behind it

    @property
    def kind(self) -> str:
        return self.data.attrs["xsurvey_kind"]

    def require(self, kind: str, wanted_by: str) -> "Result":
        if self.kind != kind:
            raise XsurveyError(f"{self.path}: holds {self.kind}, and {wanted_by} is for {kind}; check the store")
        return self

    def check_options(self, has_bin: bool, max_loss: float | None) -> "Result":
        if has_bin:
            self.require("maps", "--bin")
        return self if max_loss is None else self.require("events", "--max-loss")

    def provenance(self) -> Iterator[tuple[str, str, str]]:
        """Every attribute, as its section, name and text."""
        for key, value in self.data.attrs.items():
            if key == "model_spec":
                from xsurvey.results.model_summary import model_rows  # which a store of events need not import

                yield from (("model", *row) for row in model_rows(value))
            elif _is_file(value) or (isinstance(value, list) and value and isinstance(value[0], dict)):
                yield from (("files", *leaf) for leaf in _leaves(key, value))
            elif isinstance(value, dict):
                yield from ((key, *leaf) for name, item in value.items() for leaf in _leaves(name, item))
            elif key != "wcs" and value not in (None, []):
                yield from (("run", *leaf) for leaf in _leaves(key, value))


def open_result(store: StoreArgument) -> Result:
    """A Dataset stands for the store that it was opened from."""
    source = store.encoding.get("source") if isinstance(store, xr.Dataset) else store
    if source is None:
        raise XsurveyError("this Dataset does not come straight from a store; give the store's path")
    if not isinstance(source, str | PathLike):
        raise XsurveyError(f"store: cannot be of type {type(store).__name__}; give a store's path, or its Dataset")
    path = Path(source).expanduser()
    if is_saved_array_fit(path):
        raise XsurveyError(
            f"{path}: is a result of fit_spectra, which has no spectra or inputs; only its maps can be plotted"
        )
    data = open_finished(path)
    if isinstance(store, xr.Dataset):
        if any(name not in store or store[name].shape != data[name].shape for name in data.variables):
            raise XsurveyError(f"{path}: this Dataset is only a part of it; give the whole, or its path")
        data = store
    return Result(path, data)


def is_saved_array_fit(path: Path) -> bool:
    """Whether xarray wrote this from a result of `fit_spectra`, which has a store's variables but not its format."""
    return is_store(path, "maps") and "xsurvey_format" not in attributes_of(path)


def _is_file(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {"path", "fingerprint"}


def _leaves(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if _is_file(value):
        yield name, f"{value['path']} ({value['fingerprint']})"
    elif isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _leaves(f"{name}.{key}", item)
    elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
        for position, item in enumerate(value):
            yield from _leaves(f"{name}[{position}]", item)
    else:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
        yield name, "not set" if value in (None, {}, []) else text
