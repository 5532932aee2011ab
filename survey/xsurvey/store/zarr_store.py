"""Zarr stores that many workers fill, one whole chunk each, and that xarray opens."""

import json
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from xsurvey.store.provenance import software_versions

if TYPE_CHECKING:
    import xarray as xr

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Variable:
    meaning: str
    units: str | None = None
    dtype: str = "float64"
    attributes: Mapping[str, Any] = field(default_factory=dict)


def create_store(path: Path, kind: str, attributes: Mapping[str, Any]) -> None:
    import zarr

    stamp = {"xsurvey_kind": kind, "xsurvey_format": FORMAT_VERSION, "versions": software_versions()}
    created = datetime.now(UTC).isoformat(timespec="seconds")
    zarr.create_group(path, attributes={**stamp, "created": created, **attributes})


def add_variables(
    path: Path, variables: Mapping[str, Variable], sizes: Mapping[str, int], chunks: tuple[int, ...]
) -> None:
    import zarr
    from zarr.codecs import Crc32cCodec, ZstdCodec

    group = zarr.open_group(path, mode="r+")
    for name, variable in variables.items():
        units = {"units": variable.units} if variable.units else {}
        group.create_array(
            name,
            shape=tuple(sizes.values()),
            chunks=chunks,
            dtype=variable.dtype,
            fill_value=np.nan if np.dtype(variable.dtype).kind == "f" else 0,
            dimension_names=tuple(sizes),
            compressors=[ZstdCodec(level=1), Crc32cCodec()],  # the default codecs miss a flipped bit
            attributes={"long_name": variable.meaning, **units, **variable.attributes},
        )


def write_region(path: Path, region: tuple[slice, ...], arrays: Mapping[str, np.ndarray]) -> None:
    """`region` must be whole chunks: two writers to one chunk would lose each other's data."""
    import zarr

    for name, values in arrays.items():
        zarr.open_array(path / name, mode="r+", zarr_format=3)[region] = values


def finish_store(path: Path) -> None:
    import zarr

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata")  # not yet in the specification; xarray wants it
        zarr.consolidate_metadata(path)


def is_store(path: Path, kind: str) -> bool:
    try:
        return json.loads((path / "zarr.json").read_bytes())["attributes"]["xsurvey_kind"] == kind
    except (OSError, ValueError, KeyError):
        return False


def open_store(path: Path) -> "xr.Dataset":
    import xarray as xr

    return xr.open_zarr(path, chunks=None)
