"""Works out what each input holds, from its headers alone."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from xsurvey.errors import XsurveyError
from xsurvey.frames.detector.pixels import QUADRANT, Layout, Pixels
from xsurvey.frames.inputs.arrays import FrameStack, PixelList, Sliceable
from xsurvey.frames.inputs.fits_frames import FitsImages
from xsurvey.frames.inputs.fits_lists import EVENT_COLUMNS, FitsTable, event_list_error, holds_events, known_columns
from xsurvey.frames.inputs.headers import KEV_IN, Keywords, declared_in, saturation_in
from xsurvey.frames.inputs.level1 import is_level1, island_list
from xsurvey.frames.inputs.sky import Cards, image_sky, text_sky
from xsurvey.store.fitsfile import open_plain_fits, uncompressed
from xsurvey.store.zarr_input import ZarrArray, dimension_names

READERS = 4  # files that are hashed or unzipped at once


def open_inputs(
    paths: Sequence[Path], scratch: Path, chip: int | None = None, own_energies: bool = True
) -> list[PixelList] | list[FrameStack]:
    """`chip` and `own_energies` are for level-1 event lists."""
    with ThreadPoolExecutor(READERS) as pool:
        plain = list(pool.map(lambda path: None if path.is_dir() else uncompressed(path, scratch), paths))
    found: list[Any] = []
    for path, file in zip(paths, plain, strict=True):
        numbers = scratch / f"rows-{hashlib.sha256(bytes(path)).hexdigest()[:16]}.npy"
        try:
            level1 = {"chip": chip, "own_energies": own_energies, "numbers": numbers}
            found += _open_fits(path, file, level1) if file else _open_zarr(path)
        except ValueError as error:
            raise XsurveyError(f"{path}: {error}; correct the file") from error
    for item in found:
        if type(item) is not type(found[0]):
            raise XsurveyError(
                f"{item.name}: pixel lists, event lists and dense frames cannot be mixed; filter them apart"
            )
    return found


def agreed(inputs: Sequence[PixelList | FrameStack], name: str) -> Any:
    """The one value that the inputs declare for a property, if any does."""
    stated = {value: item.name for item in inputs if (value := getattr(item.declared, name))}
    if len(stated) > 1:
        (one, here), (other, there) = list(stated.items())[:2]
        raise XsurveyError(f"{there}: its {name.replace('_', ' ')} is {other}, but {one} in {here}; filter them apart")
    return next(iter(stated), None)


def list_layout(lists: Sequence[PixelList], shape: tuple[int, int] | None, gap: int | None) -> Layout:
    height, width = shape or agreed(lists, "shape") or (QUADRANT, QUADRANT)
    return Layout(height, width, (agreed(lists, "gap") or 0) if gap is None else gap).checked(lists[0].name)


def kev_per_unit(item: PixelList | FrameStack, gain: float | None) -> float:
    """Pixel lists are in keV and dense frames in ADU, unless they say otherwise."""
    units = item.declared.units or ("kev" if isinstance(item, PixelList) and gain is None else "")
    if units in KEV_IN:
        if gain is not None:
            raise XsurveyError(f"{item.name}: holds energies already; leave out --gain")
        return KEV_IN[units]
    if gain is None:
        held = "ADU" if units in ("adu", "") else repr(units)
        hint = " (3.65 in cold silicon)" if units == "electrons" else ""
        other = ", or a --camera from `frames calibrate`" if isinstance(item, FrameStack) else ""
        raise XsurveyError(f"{item.name}: holds {held}, not energies; give --gain, in eV for one of them{hint}{other}")
    return gain / 1000


def _not_frames(path: Path) -> XsurveyError:
    return XsurveyError(
        f"{path}: holds neither frames nor a pixel list; give images, or FRAME, RAWX, RAWY and SIGNAL "
        "(in Zarr: an array `frames`, or `frame`, `x`, `y` and `energy`)"
    )


def _open_fits(path: Path, plain: Path, level1: dict[str, Any]) -> Sequence[PixelList | FrameStack]:
    with open_plain_fits(plain, path) as hdus:
        images = FitsImages(path, plain, hdus)
        tables = [
            FitsTable(path, plain, hdus, hdu)
            for hdu in hdus
            if hdu.header.get("XTENSION") == "BINTABLE"
            and not hdu.is_image
            and not (images.images and hdu.name == "TRUTH")
        ]
        for table in tables:
            names, is_events = table.table.columns.names, holds_events(table.table, table.header)
            if is_events and is_level1(names):
                return [island_list(table, **level1)]
            if set(Pixels._fields) <= set(known_columns(names)) and not is_events:
                return [table.pixel_list(known_columns(names))]
            # An event file may come with an image of its events.
            if is_events and ({"x", "y"} <= set(known_columns(names)) or table.table.name == "EVENTS"):
                raise event_list_error(path)
        if not images.images:
            raise _not_frames(path)
        return images.stacks()


def _open_zarr(path: Path) -> Sequence[PixelList | FrameStack]:
    import zarr

    try:
        root = zarr.open(path, mode="r")
        arrays = {"": root} if isinstance(root, zarr.Array) else dict(root.arrays())
    except (ValueError, OSError) as error:
        raise XsurveyError(f"{path}: is a folder but not a whole Zarr store; name the files in it instead") from error
    if root.attrs.get("xsurvey_kind") == "events":
        raise XsurveyError(f"{path}: is an event store, not frames; apply another threshold to its p_cosmic instead")
    names = known_columns([name for name, array in arrays.items() if array.ndim == 1])
    if "frames" not in arrays and set(Pixels._fields) <= set(names):
        if EVENT_COLUMNS & {name.lower() for name in arrays}:
            raise event_list_error(path)
        if len({arrays[names[ours]].shape for ours in Pixels._fields}) > 1:
            raise XsurveyError(f"{path}: its frame, x, y and energy differ in length; write it again")
        rows = arrays[names["frame"]].shape[0]
        columns: dict[str, Sliceable] = {
            ours: ZarrArray.of(path / name, arrays[name])
            for ours, name in names.items()
            if arrays[name].shape == (rows,)
        }
        header = Keywords(root.attrs)
        declared = replace(declared_in(header, arrays[names["energy"]].attrs.get("units")), sky=_zarr_sky(header))
        return [PixelList(path, rows, columns, declared)]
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
    header = Keywords(root.attrs, array.attrs)
    declared = declared_in(header, array.attrs.get("units"), shape[-2:])
    declared = replace(declared, saturation=saturation_in(header), sky=_zarr_sky(header))
    frames, chunk = (shape[0], array.chunks[axes[0]]) if array.ndim == 3 else (None, 1)
    return [FrameStack(path, ZarrArray.of(path / name, array).transpose(*axes), frames, declared, chunk)]


def _zarr_sky(header: Keywords) -> Cards:
    """From header text in the attribute `wcs`, as our own stores have it, or from separate attributes."""
    if isinstance(text := header.get("WCS"), str):
        return text_sky(text)
    return image_sky(header)
