"""Any selection from a Dataset of results, made ready to draw."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xarray as xr

from xsurvey.errors import XsurveyError
from xsurvey.results.maps import Maps
from xsurvey.results.stores import Result, StoreArgument, open_result
from xsurvey.spectra.fitting.variables import STATISTICS, Status

Selection = StoreArgument | xr.DataArray
LABEL = Path("this Dataset")
EVENT_NEEDS = ("x", "y", "energy", "time", "valid", "p_cosmic", "loss_threshold")


def selected(selection: Selection) -> Result:
    """A store, or just what a Dataset holds. Where it was masked, the pixels are empty."""
    if not isinstance(selection, xr.Dataset | xr.DataArray):
        return open_result(selection)
    data, store = _as_dataset(selection), _store_of(selection)
    if data.attrs.get("xsurvey_kind") == "events":
        if not all(name in data and data[name].ndim == 1 for name in EVENT_NEEDS) or data["valid"].dtype != bool:
            raise XsurveyError(
                f"{LABEL}: is not a list of events with its tables; select as in events.isel(event=mask)"
            )
        return Result(LABEL, data)
    like = data["status"] if "status" in data else next(iter(data.values()), None)
    if like is None or like.ndim > 2 or not like.size:
        raise XsurveyError(f"{LABEL}: is empty, or has more than two dimensions; select one map or list of fits")
    data = _placed(data[[name for name in data if set(data[name].dims) == set(like.dims)]].compute(), store)
    like = data["status"] if "status" in data else 0 * next(iter(data.values())).astype(float)
    status = like.fillna(Status.EMPTY.value).astype("uint16").assign_attrs(STATISTICS["status"].described())
    numbers = {"bin": data["bin"].fillna(-1).astype("int32")} if "bin" in data else {}
    return Result(
        LABEL, data.assign({"status": status, **numbers}).assign_attrs(xsurvey_kind="maps"), is_selection=True
    )


def stored_bin(selection: Selection, number: int | None) -> tuple[Result, int]:
    """The store behind a selection, and a bin of it that the selection holds: by default, the first."""
    if not isinstance(selection, xr.Dataset | xr.DataArray):
        result = open_result(selection).require("maps", "a bin's spectrum")
        return result, int(Maps(result).numbers[0]) if number is None else number
    data, store = _as_dataset(selection), _store_of(selection)
    if store is None:
        raise XsurveyError(f"{LABEL}: does not know the store that holds its spectra; give the store's path")
    stored = store.require("maps", "a bin's spectrum").data["status"]
    if (places := _places(data, store)) is None:
        raise XsurveyError(f"{LABEL}: does not know its place in {store.path}; give that path, and the bin's number")
    numbers = (
        store.data["bin"] if "bin" in store.data else stored.copy(data=np.arange(stored.size).reshape(stored.shape))
    )
    held = numbers.isel(places)
    held = held.where(data["status"].notnull().variable, -1) if "status" in data else held
    if not len(bins := np.unique(held.values[held.values >= 0])) or not (number is None or number in bins):
        raise XsurveyError(
            f"{LABEL}: does not hold bin {number or 0}; bins keep the numbers that they have in {store.path}"
        )
    return store, int(bins[0]) if number is None else number


def _as_dataset(selection: xr.Dataset | xr.DataArray) -> xr.Dataset:
    return selection if isinstance(selection, xr.Dataset) else selection.to_dataset(name=selection.name or "value")


def _store_of(selection: xr.Dataset | xr.DataArray) -> Result | None:
    sources = [each.encoding.get("source") for name, each in selection.coords.items() if str(name).startswith("store_")]
    source = next(
        filter(None, [*sources, isinstance(selection, xr.Dataset) and selection.encoding.get("source")]), None
    )
    return open_result(source) if source and Path(source).exists() else None


def _places(data: xr.Dataset, store: Result) -> dict[str, xr.Variable] | None:
    """Along each of the store's dimensions, where in it the selection lies; None if that cannot be told."""
    stored = store.data["status"]
    if all(f"store_{name}" in data.coords and data[f"store_{name}"].dtype.kind == "i" for name in stored.dims):
        return {str(name): data[f"store_{name}"].variable for name in stored.dims}
    whole = {str(name): xr.Variable(name, np.arange(size)) for name, size in stored.sizes.items()}
    return whole if _is_in_place(data, store, None) else None


def _placed(data: xr.Dataset, store: Result | None) -> xr.Dataset:
    """With gaps where rows were dropped. A part of a map keeps the sky only if it knows its place there."""
    attributes = (store.data.attrs if store else {}) | data.attrs
    wcs, origin = attributes.pop("wcs", None), {}
    if set(data.dims) != {"y", "x"}:
        return (data if data.dims else data.expand_dims("spectrum")).drop_attrs(deep=False).assign_attrs(attributes)
    data = data.transpose("y", "x").drop_vars(["y", "x"], errors="ignore")
    for axis in ("y", "x"):
        if f"store_{axis}" in data.coords and data[f"store_{axis}"].dtype.kind == "i":  # not averaged
            data = data.set_index({axis: f"store_{axis}"}).drop_duplicates(axis)
            origin[axis] = int(data[axis].min())
            data = data.reindex({axis: range(origin[axis], int(data[axis].max()) + 1)})
    if wcs and (len(origin) == 2 or _is_in_place(data, store, attributes.get("map_shape"))):
        attributes |= {"wcs": wcs, "origin": (origin.get("y", 0), origin.get("x", 0))}
    return data.drop_attrs(deep=False).assign_attrs(attributes)


def _is_in_place(data: xr.Dataset, store: Result | None, map_shape: Sequence[int] | None) -> bool:
    """Whether a Dataset without positions is a whole map and, as far as its store can tell, not turned over."""
    if store is None:
        return tuple(map_shape or ()) == (data.sizes["y"], data.sizes["x"])
    stored = store.data
    if any(data.sizes.get(axis) != size for axis, size in stored["status"].sizes.items()):
        return False
    names = [name for name in ("counts", "cstat", *data) if name in data and name in stored][:1]
    return all(((data[name] == stored[name]) | data[name].isnull()).all() for name in names)
