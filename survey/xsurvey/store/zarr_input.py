"""Arrays in users' Zarr stores, which travel to workers as paths and are read there in slices."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from xsurvey.errors import XsurveyError

MAX_CHUNK_BYTES = 256 * 1024**2


@dataclass(frozen=True)
class ZarrArray:
    path: Path
    shape: tuple[int, ...]
    axes: tuple[int, ...]  # the stored axis behind each of ours; any further ones have length 1

    @classmethod
    def of(cls, path: Path, array: Any) -> "ZarrArray":
        if array.dtype.kind not in "iuf" or {"scale_factor", "add_offset"} & set(array.attrs):
            raise XsurveyError(f"{path}: does not hold plain, unscaled numbers; write it again without packing")
        if _chunk_bytes(array) > MAX_CHUNK_BYTES:
            raise XsurveyError(f"{path}: has chunks of over {MAX_CHUNK_BYTES >> 20} MB; write it with smaller ones")
        return cls(path, array.shape, tuple(range(array.ndim)))

    def transpose(self, *axes: int) -> "ZarrArray":
        return ZarrArray(self.path, *(tuple(values[axis] for axis in axes) for values in (self.shape, self.axes)))

    def __getitem__(self, index: slice | tuple[slice, ...]) -> np.ndarray:
        import zarr

        spans = dict(zip(self.axes, index if isinstance(index, tuple) else (index,), strict=False))
        try:
            array = zarr.open_array(self.path, mode="r")
            with zarr.config.set({"async.concurrency": min(MAX_CHUNK_BYTES // _chunk_bytes(array), 10)}):
                values = array[tuple(spans.get(axis, slice(None)) for axis in range(array.ndim))]
        except (ValueError, RuntimeError, OSError) as error:
            raise XsurveyError(f"{self.path}: has a damaged chunk ({error}); copy the store again") from error
        turned = np.transpose(values, self.axes)
        return turned.reshape(turned.shape + self.shape[len(self.axes) :])


def dimension_names(array: Any) -> list[str]:
    """In lower case, from Zarr 3's metadata or xarray's attribute; none if it has none."""
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS") or ()
    return [str(name).lower() for name in names]


def _chunk_bytes(array: Any) -> int:
    return math.prod(array.chunks) * array.dtype.itemsize
