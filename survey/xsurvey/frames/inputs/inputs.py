"""Works out what each input holds, from its headers alone."""

import math
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from xsurvey.errors import XsurveyError
from xsurvey.frames.detector.pixels import QUADRANT, Layout, Pixels
from xsurvey.frames.inputs.arrays import Declared, FrameStack, PixelList, Sliceable, TiledFitsRows
from xsurvey.store.fitsfile import TARGET_KEYWORDS, FitsArray, open_plain_fits, uncompressed
from xsurvey.store.zarr_input import ZarrArray, dimension_names

COLUMN_NAMES = {
    "frame": ("frame",),
    "x": ("rawx", "x"),
    "y": ("rawy", "y"),
    "energy": ("signal", "energy", "energy_kev"),
    "time": ("time",),
}
READERS = 4  # files that are hashed or unzipped at once
KEV_IN = {"kev": 1.0, "ev": 1e-3}
RAW_UNITS = ("adu", "dn", "count", "counts", "ct")
CLOCK_KEYWORDS = ("MJDREF", "MJDREFI", "MJDREFF", "TIMESYS", "TIMEZERO")


def open_inputs(paths: Sequence[Path], scratch: Path) -> list[PixelList] | list[FrameStack]:
    with ThreadPoolExecutor(READERS) as pool:
        plain = list(pool.map(lambda path: None if path.is_dir() else uncompressed(path, scratch), paths))
    found: list[Any] = []
    for path, file in zip(paths, plain, strict=True):
        found += _open_fits(path, file) if file else _open_zarr(path)
    for item in found:
        if type(item) is not type(found[0]):
            raise XsurveyError(f"{item.name}: pixel lists and dense frames cannot be mixed; filter them apart")
    return found


def agreed(inputs: Sequence[PixelList | FrameStack], name: str) -> Any:
    """The one value that the inputs declare for a property, if any does."""
    stated = {value: item.name for item in inputs if (value := getattr(item.declared, name))}
    if len(stated) > 1:
        (one, here), (other, there) = list(stated.items())[:2]
        raise XsurveyError(f"{there}: its {name.replace('_', ' ')} is {other}, but {one} in {here}; filter them apart")
    return next(iter(stated), None)


def layout_of(inputs: Sequence[PixelList | FrameStack], shape: tuple[int, int] | None, gap: int | None) -> Layout:
    if shape and isinstance(inputs[0], FrameStack) and tuple(shape) != agreed(inputs, "shape"):
        raise XsurveyError(f"{inputs[0].name}: its frames are not of the --shape given; leave that out")
    height, width = shape or agreed(inputs, "shape") or (QUADRANT, QUADRANT)
    return Layout(height, width, (agreed(inputs, "gap") or 0) if gap is None else gap).checked(inputs[0].name)


def kev_a_unit(item: PixelList | FrameStack, gain: float | None) -> float:
    """Pixel lists are in keV and dense frames in ADU, unless they say otherwise."""
    units = item.declared.units or ("kev" if isinstance(item, PixelList) and gain is None else "")
    if units in KEV_IN:
        if gain is not None:
            raise XsurveyError(f"{item.name}: holds energies already; leave out --gain")
        return KEV_IN[units]
    if gain is None:
        held = "ADU" if units in (*RAW_UNITS, "") else repr(units)
        raise XsurveyError(f"{item.name}: holds {held}, not energies; give --gain, in eV for one of them")
    return gain / 1000


def _declared(path: Path, keywords: Mapping[str, Any], units: object, shape: Any) -> Declared:
    named = {str(key).lower(): value for key, value in keywords.items()}

    def number(kind: type, *names: str) -> Any:
        for name in names:
            if (value := named.get(name)) is not None:
                if not (isinstance(value, int | float) and 0 <= value < math.inf):
                    raise XsurveyError(f"{path}: its {name} is {value!r}; make that a positive number")
                return kind(value)
        return None

    shape = shape or named.get("shape") or (number(int, "nydim", "height"), number(int, "nxdim", "width"))
    if not (isinstance(shape, tuple | list) and len(shape) == 2):
        raise XsurveyError(f"{path}: its shape is {shape!r}; make that [rows, columns]")
    return Declared(
        str(units or "").strip().lower(),
        (shape[0], shape[1]) if all(isinstance(side, int) for side in shape) else None,
        number(int, "quadgap", "quadrant_gap"),
        number(float, "frametim", "frame_time", "timedel"),
        number(int, "nframes", "n_frames"),
        observation=tuple(
            (key, value)
            for key in (*TARGET_KEYWORDS, *CLOCK_KEYWORDS)
            if isinstance(value := named.get(key.lower()), str | int | float)
        ),
    )


def _columns(names: Sequence[str]) -> dict[str, str]:
    """Our names for those that are there."""
    spelt = {name.lower(): name for name in names}
    return {ours: spelt[name] for ours, known in COLUMN_NAMES.items() for name in reversed(known) if name in spelt}


def _not_frames(path: Path) -> XsurveyError:
    return XsurveyError(
        f"{path}: holds neither frames nor a pixel list; give images, or FRAME, RAWX, RAWY and SIGNAL "
        "(in Zarr: an array `frames`, or `frame`, `x`, `y` and `energy`)"
    )


def _open_fits(path: Path, plain: Path) -> Sequence[PixelList | FrameStack]:
    with open_plain_fits(plain, path) as hdus:
        images = [hdu for hdu in hdus if hdu.is_image and len(hdu.shape) >= 2]
        tables = [hdu for hdu in hdus if hdu.header.get("XTENSION") == "BINTABLE" and not hdu.is_image]
        for table in tables:
            if not (images and table.name == "TRUTH") and set(Pixels._fields) <= set(_columns(table.columns.names)):
                return [_fits_list(path, plain, {**hdus[0].header, **table.header}, table, _good_times(tables))]
        if not images:
            raise _not_frames(path)
        # Masks, variances and amplifiers come as named extensions, and are not later frames.
        images = [hdu for hdu in images if hdu.name in ("SCI", "FRAMES")] or images
        if len({re.sub(r"^(FRAME|IMAGE)\W?_?\d+$", "", hdu.name) for hdu in images} - {"", "PRIMARY"}) > 1:
            raise XsurveyError(f"{path}: has images of several kinds; name those that are frames SCI")
        return [_fits_stack(path, plain, hdus, hdu) for hdu in images]


def _good_times(tables: Sequence[Any]) -> tuple[tuple[float, float], ...]:
    for table in tables:
        if "GTI" in table.name.upper() and {"START", "STOP"} <= set(map(str.upper, table.columns.names)):
            intervals = zip(table.data["START"].tolist(), table.data["STOP"].tolist(), strict=True)
            return tuple((start, stop) for start, stop in intervals if 0 < stop - start < math.inf)
    return ()


def _fits_list(path: Path, plain: Path, keywords: dict[str, Any], table: Any, good_times: tuple) -> PixelList:
    if str(keywords.get("EVTYPE", "PIXEL")).strip().upper() != "PIXEL" or (
        "SIGNALS" in map(str.upper, table.columns.names) and "EVTYPE" not in keywords
    ):
        raise XsurveyError(f"{path}: holds events that are already recombined; give SIXTE's raw file (RawData)")
    names = _columns(table.columns.names)
    columns = {ours: FitsArray.of_column(plain, table, name) for ours, name in names.items()}
    for ours, column in columns.items():
        if column.shape[1] != 1 or column.dtype[1] not in "iuf":
            raise XsurveyError(f"{path}: its column {names[ours]} is not one number a row; give a row for each pixel")
    number = {axis: table.columns.names.index(names[axis]) + 1 for axis in "yx"}
    first = {axis: int(keywords.get(f"TLMIN{number[axis]}") == 1) for axis in "yx"}
    last: dict[str, Any] = {axis: keywords.get(f"TLMAX{number[axis]}") for axis in "yx"}
    shape = (
        [last[axis] + 1 - first[axis] for axis in "yx"] if all(isinstance(end, int) for end in last.values()) else None
    )
    declared = _declared(path, keywords, table.columns[names["energy"]].unit, shape)
    return PixelList(path, table.header["NAXIS2"], dict(columns), replace(declared, good_times=good_times), first)


def _fits_stack(path: Path, plain: Path, hdus: Any, hdu: Any) -> FrameStack:
    keywords = {**hdus[0].header, **hdu.header}
    if len(hdu.shape) > 3:
        raise XsurveyError(f"{path}: has {len(hdu.shape)} axes; give one image, or a cube of (frame, y, x)")
    frames, declared = (
        hdu.shape[0] if len(hdu.shape) == 3 else None,
        _declared(path, keywords, keywords.get("BUNIT"), hdu.shape[-2:]),
    )
    seconds = hdu.header.get("EXPTIME", hdu.header.get("EXPOSURE"))  # another header's may be that of the whole run
    if frames is None and isinstance(seconds, int | float) and seconds > 0:
        declared = replace(declared, exposure=float(seconds))
    if hasattr(hdu, "compressed_data"):
        return FrameStack(path, TiledFitsRows(plain, path, hdus.index(hdu)), frames, declared)
    image = FitsArray.of_image(plain, hdu)
    # Scaling only the pixels that pass the threshold is several times quicker.
    stored = replace(image, scale=1, zero=0, blank=None)
    return FrameStack(path, stored, frames, declared, 1, image.scale, image.zero, image.blank)


def _open_zarr(path: Path) -> Sequence[PixelList | FrameStack]:
    import zarr

    try:
        root = zarr.open(path, mode="r")
        arrays = {"": root} if isinstance(root, zarr.Array) else dict(root.arrays())
    except (ValueError, OSError) as error:
        raise XsurveyError(f"{path}: is a folder but not a whole Zarr store; name the files in it instead") from error
    if root.attrs.get("xsurvey_kind") == "events":
        raise XsurveyError(f"{path}: is an event store, not frames; apply another threshold to its p_cosmic instead")
    names = _columns([name for name, array in arrays.items() if array.ndim == 1])
    if "frames" not in arrays and set(Pixels._fields) <= set(names):
        if len({arrays[names[ours]].shape for ours in Pixels._fields}) > 1:
            raise XsurveyError(f"{path}: its frame, x, y and energy differ in length; write it again")
        rows = arrays[names["frame"]].shape[0]
        columns: dict[str, Sliceable] = {
            ours: ZarrArray.of(path / name, arrays[name])
            for ours, name in names.items()
            if arrays[name].shape == (rows,)
        }
        return [
            PixelList(
                path, rows, columns, _declared(path, root.attrs, arrays[names["energy"]].attrs.get("units"), None)
            )
        ]
    cubes = [name for name, array in arrays.items() if array.ndim == 3] or [
        name for name, array in arrays.items() if array.ndim == 2
    ]
    if "frames" not in cubes and len(cubes) != 1:
        raise _not_frames(path)
    array = arrays[name := "frames" if "frames" in cubes else cubes[0]]
    labels = dimension_names(array)
    last = [labels.index("y"), labels.index("x")] if {"x", "y"} <= set(labels) else []
    axes = (*(axis for axis in range(array.ndim) if axis not in last), *last)
    shape = [array.shape[axis] for axis in axes]
    declared = _declared(path, {**root.attrs, **array.attrs}, array.attrs.get("units"), shape[-2:])
    frames, chunk = (shape[0], array.chunks[axes[0]]) if array.ndim == 3 else (None, 1)
    return [FrameStack(path, ZarrArray.of(path / name, array).transpose(*axes), frames, declared, chunk)]
