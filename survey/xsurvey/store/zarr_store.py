"""Zarr stores that many workers fill, one whole chunk each, and that xarray opens."""

import itertools
import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from xsurvey.store.ledger import ATTRIBUTES, Ledger, write_whole
from xsurvey.store.provenance import software_versions

if TYPE_CHECKING:
    import xarray as xr

FORMAT_VERSION = 1
MAX_LOADED_BYTES = 256 * 1024**2
GROUP = {"zarr_format": 3, "node_type": "group"}
CHUNK_KEYS = {"name": "default", "configuration": {"separator": "."}}  # no folder for every row of chunks
NAME_STAMP = "xsurvey_name"  # so that a copy under another name is known to be the user's


@dataclass(frozen=True)
class Variable:
    meaning: str
    units: str | None = None
    dtype: str = "float64"
    attributes: Mapping[str, Any] = field(default_factory=dict)
    missing: int = 0  # what a lost chunk of integers reads as

    def described(self) -> dict[str, Any]:
        return {"long_name": self.meaning, **({"units": self.units} if self.units else {}), **self.attributes}


def add_variables(
    path: Path, variables: Mapping[str, Variable], sizes: Mapping[str, int], chunks: tuple[int, ...]
) -> None:
    """Writes the arrays' metadata, and leaves alone any chunks that they already have."""
    for name, variable in variables.items():
        metadata = _array_metadata(variable.dtype, variable.missing, tuple(sizes.items()), chunks)
        (path / name).mkdir(parents=True, exist_ok=True)
        described = {**metadata, "attributes": {**variable.described(), NAME_STAMP: name}}
        write_whole(path / name / "zarr.json", json.dumps(described, indent=1).encode())


def is_own_array(name: str, metadata: Any) -> bool:
    """Whether `add_variables` wrote this metadata under this name. Releases up to 0.2.0 left no stamp."""
    match metadata:
        case {"chunk_key_encoding": keys, "codecs": [*_, {"name": "crc32c"}], "attributes": {"long_name": _}}:
            return keys == CHUNK_KEYS and metadata["attributes"].get(NAME_STAMP, name) == name
    return False


@lru_cache
def _array_metadata(
    dtype: str, missing: int, sizes: tuple[tuple[str, int], ...], chunks: tuple[int, ...]
) -> dict[str, Any]:
    import zarr
    from zarr.codecs import Crc32cCodec, ZstdCodec

    files: dict[str, Any] = {}
    zarr.create_array(
        files,
        shape=tuple(size for _, size in sizes),
        chunks=chunks,
        dtype=dtype,
        fill_value=np.nan if np.dtype(dtype).kind == "f" else missing,
        dimension_names=tuple(name for name, _ in sizes),
        chunk_key_encoding=CHUNK_KEYS,  # type: ignore[arg-type]
        compressors=[ZstdCodec(level=1), Crc32cCodec()],  # the default codecs miss a flipped bit
    )
    return json.loads(files["zarr.json"].to_bytes())


def write_region(path: Path, region: tuple[slice, ...], arrays: Mapping[str, np.ndarray]) -> list[Path]:
    """Returns the files written. `region` must be whole chunks: two writers to one would lose data."""
    import zarr

    files = []
    for name, values in arrays.items():
        # Empty chunks are written too, so that a lost one can be told.
        array = zarr.open_array(path / name, mode="r+", zarr_format=3).with_config({"write_empty_chunks": True})
        spans = [
            span.indices(length)
            for span, length in zip((*region, *[slice(None)] * array.ndim), array.shape, strict=False)
        ]
        axes = [
            range(start // size, -(-stop // size)) for (start, stop, _), size in zip(spans, array.chunks, strict=True)
        ]
        chunks = [path / name / array.metadata.encode_chunk_key(index) for index in itertools.product(*axes)]
        array[region] = values
        files += chunks
    return files


def blank_checksum(path: Path) -> int | None:
    """The CRC-32 of a chunk of this array that holds only its fill value; None if the array cannot be opened."""
    import zarr

    try:
        array = zarr.open_array(path, mode="r", zarr_format=3)
    except (OSError, ValueError, KeyError):
        return None
    files: dict[str, Any] = {}
    blank = zarr.from_array(
        files, data=array, fill_value=array.fill_value, write_data=False, config={"write_empty_chunks": True}
    )
    origin = (0,) * array.ndim
    blank.blocks[origin] = array.fill_value
    return zlib.crc32(files[blank.metadata.encode_chunk_key(origin)].to_bytes())


def read_array(path: Path, region: tuple[slice, ...] = ()) -> np.ndarray:
    import zarr

    return np.asarray(zarr.open_array(path, mode="r", zarr_format=3)[region])


def variables_along(group: Path, dimensions: list[str]) -> dict[str, Variable]:
    """The arrays that have just these dimensions, as `add_variables` was given them."""
    return {
        name: Variable(
            node["attributes"]["long_name"],
            dtype=node["data_type"],
            attributes=node["attributes"],
            missing=node["fill_value"] if isinstance(node["fill_value"], int) else 0,
        )
        for name, node in _members(group).items()
        if node.get("dimension_names") == dimensions and is_own_array(name, node)
    }


def _members(group: Path) -> dict[str, Any]:
    return {file.parent.name: json.loads(file.read_bytes()) for file in sorted(group.glob("*/zarr.json"))}


def write_group(path: Path, attributes: Mapping[str, Any]) -> None:
    write_whole(path / "zarr.json", json.dumps({**GROUP, "attributes": attributes}).encode())


def _consolidate(path: Path, attributes: Mapping[str, Any]) -> dict[str, Any]:
    """By hand, since Zarr would write the group and its consolidated metadata in two steps. Returns all its nodes."""
    members, listing = _members(path), {"kind": "inline", "must_understand": False}
    for name, node in list(members.items()):
        if node["node_type"] == "group" and _members(path / name):
            inner = _consolidate(path / name, node.get("attributes", {}))
            node["consolidated_metadata"] = {**listing, "metadata": {}}
            members |= {f"{name}/{member}": metadata for member, metadata in inner.items()}
    group = {**GROUP, "attributes": attributes, "consolidated_metadata": {**listing, "metadata": members}}
    write_whole(path / "zarr.json", json.dumps(group, indent=1).encode())
    return members


def finish_store(path: Path, kind: str, attributes: Mapping[str, Any], groups: Sequence[str] = ()) -> None:
    """Writes the root group, without which nothing opens the store. `groups` are folders of other files."""
    for name in groups:
        write_whole(path / name / "zarr.json", json.dumps(GROUP).encode())
    stamp = {"xsurvey_kind": kind, "xsurvey_format": FORMAT_VERSION, "versions": software_versions()}
    _consolidate(path, {**attributes, **stamp})


def attributes_of(path: Path) -> dict[str, Any]:
    """A group's attributes; none if its metadata is missing or damaged.

    Xarray drops a store's attributes when it adds a variable, and then they come from the ledger's copy.
    """
    try:
        attributes = dict(json.loads((path / "zarr.json").read_bytes())["attributes"])
    except (OSError, ValueError, KeyError, TypeError):
        return {}
    return attributes if "xsurvey_kind" in attributes else (Ledger(path).read(ATTRIBUTES) or {}) | attributes


def is_store(path: Path, kind: str) -> bool:
    return attributes_of(path).get("xsurvey_kind") == kind


def open_store(path: Path, group: str | None = None) -> "xr.Dataset":
    import xarray as xr
    from zarr.storage import LocalStore

    # Given as text, a path with "::" in it would be taken for a chain of URLs.
    data = xr.open_zarr(LocalStore(path, read_only=True), group=group, chunks=None)
    if group is None and "xsurvey_kind" not in data.attrs:
        data.attrs = attributes_of(path)
    data.encoding["source"] = str(path.absolute())
    return data


def with_positions(data: "xr.Dataset") -> "xr.Dataset":
    """With a coordinate store_DIM along each dimension, by which any selection still knows its store and its place."""
    for dimension, size in data.sizes.items():
        data.coords[f"store_{dimension}"] = dimension, np.arange(size, dtype=np.int32)
        data[f"store_{dimension}"].encoding["source"] = data.encoding["source"]
    return data


def loaded_if_small(data: "xr.Dataset") -> "xr.Dataset":
    """A large store's variables are left to be read when they are used."""
    return data.compute() if data.nbytes <= MAX_LOADED_BYTES else data
