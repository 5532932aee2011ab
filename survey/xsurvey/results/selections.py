"""Any selection from a Dataset of results, made ready to draw."""

from collections.abc import Hashable, Sequence
from os import PathLike
from pathlib import Path

import numpy as np
import xarray as xr

from xsurvey.arguments import checked_argument
from xsurvey.errors import XsurveyError
from xsurvey.results.maps import MASKED, Maps
from xsurvey.results.stores import Result, StoreArgument, is_saved_array_fit, open_result
from xsurvey.spectra.fitting.variables import STATISTICS, Status
from xsurvey.store.finished import KINDS
from xsurvey.store.workspace import is_run_store
from xsurvey.store.zarr_store import is_store, open_store

Selection = StoreArgument | xr.DataArray
LABEL = Path("this Dataset")
EVENT_NEEDS = ("x", "y", "energy", "time", "valid", "p_cosmic", "loss_threshold")


def selected(selection: Selection) -> Result:
    """A store, or just what a Dataset holds. Where it was masked, the pixels are empty."""
    if isinstance(selection, str | PathLike) and is_saved_array_fit(path := Path(selection).expanduser()):
        selection = open_store(path)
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
    data = data[[name for name in data if set(data[name].dims) == set(like.dims)]].compute()
    data = _placed(_without_inherited_units(data, store), store)
    like = data["status"] if "status" in data else 0 * next(iter(data.values())).astype(float)
    status = like.fillna(Status.EMPTY.value).astype("uint16").assign_attrs(STATISTICS["status"].described())
    numbers = {"bin": data["bin"].fillna(-1).astype("int32")} if "bin" in data else {}
    data = data.assign({"status": status, **numbers}).assign_coords({MASKED: like.isnull().variable})
    return Result(LABEL, data.assign_attrs(xsurvey_kind="maps"), is_selection=True)


def has_store(selection: Selection) -> bool:
    """Whether there are spectra behind it, as there are not behind a result of `fit_spectra`."""
    if isinstance(selection, xr.Dataset | xr.DataArray):
        return _store_of(selection) is not None
    return not is_saved_array_fit(Path(selection).expanduser())


def stored_bin(selection: Selection, number: int | None) -> tuple[Result, int]:
    """The store behind a selection, and a bin of it that the selection holds: by default, the first."""
    try:
        number = checked_argument("bin", number, int | None)
    except XsurveyError as error:
        raise XsurveyError(f"{error}, or select a pixel, as in maps.isel(y=1, x=2)") from None
    if not isinstance(selection, xr.Dataset | xr.DataArray):
        result = open_result(selection).require("maps", "a bin's spectrum")
        return result, int(Maps(result).numbers[0]) if number is None else number
    data, store = _as_dataset(selection), _store_of(selection)
    if store is None:
        raise XsurveyError(
            f"{LABEL}: does not know the store that holds its spectra; give the path of one from map_spectra"
        )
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
    if not source or is_saved_array_fit(path := Path(source)):
        return None
    # A source may also be any file that xarray saved the Dataset to.
    return open_result(path) if is_run_store(path) or any(is_store(path, kind) for kind in KINDS) else None


def _without_inherited_units(data: xr.Dataset, store: Result | None) -> xr.Dataset:
    """xarray hands attributes on through arithmetic, which would label kT / kT_err or log(kT) in keV.

    Such a variable has lost its `long_name` to a conflict, or no longer has the values in its store.
    """
    stored = store.data if store and store.kind == "maps" else xr.Dataset()
    places = _places(data, store) if store and stored else None

    def is_derived(name: Hashable, variable: xr.Variable) -> bool:
        if "long_name" not in variable.attrs:
            return True
        if places is None or name not in stored or variable.attrs.get("units") != stored[name].attrs.get("units"):
            return False
        return bool(((variable != stored[name].isel(places).variable) & variable.notnull()).any())

    return data.assign(
        {name: each.drop_attrs(deep=False) for name, each in data.items() if is_derived(name, each.variable)}
    )


def _places(data: xr.Dataset, store: Result) -> dict[str, xr.Variable] | None:
    """Along each of the store's dimensions, where in it the selection lies; None if that cannot be told."""
    stored = store.data["status"]
    if all(f"store_{name}" in data.coords and data[f"store_{name}"].dtype.kind == "i" for name in stored.dims):
        places = {str(name): data[f"store_{name}"].variable for name in stored.dims}
        return places if all((places[str(name)] < size).all() for name, size in stored.sizes.items()) else None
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
        attributes["wcs"] = wcs
    attributes["origin"] = origin.get("y", 0), origin.get("x", 0)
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
