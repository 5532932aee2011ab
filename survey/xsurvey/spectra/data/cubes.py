"""Count cubes, (y, x, channel), in FITS images and Zarr stores."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from xsurvey.errors import XsurveyError, warn
from xsurvey.runtime.partitions import whole
from xsurvey.spectra import ogip
from xsurvey.spectra.data.physical import PhysicalGrid
from xsurvey.spectra.data.spectral_axis import SpectralAxis, fits_spectral_axis, is_spectral, spectral_axis
from xsurvey.spectra.data.stack import Stack, check_exposure
from xsurvey.spectra.data.wcs import celestial, pixel_area, sky_axes, wcs_text
from xsurvey.spectra.ogip.headers import Keywords, barycentric_velocity, keywords_of, pointing
from xsurvey.store.fitsfile import FitsArray
from xsurvey.store.keywords import NO_UNIT, comment_factor, number, text
from xsurvey.store.zarr_input import ZarrArray, dimension_names

_CELL = r"(pix(el)?|voxel|bin|chan(nel)?)"
COUNT_UNIT = re.compile(rf"(counts?|cn?ts?|photons?|ph|events?)( ?/ ?{_CELL}|[ .*]{_CELL}(\*\*|\^)?\(?-1\)?)*")

# Takes the RMF and ARF that a file names; gives the number of channels of the response that will be used.
ChannelCount = Callable[[Path | None, Path | None], int]


@dataclass(frozen=True)
class StoredCube:
    """With its axes in the file's order."""

    path: Path
    values: FitsArray | ZarrArray | np.ndarray
    chunk: tuple[int, ...]
    keywords: Keywords
    axis: SpectralAxis
    order: tuple[int, ...] | None  # the places of y, x and the channels, where the file says


def read_fits_cube(
    path: Path, plain: Path, hdus: Any, hdu: Any, exposure: float | None, count: ChannelCount, barycentric: bool = False
) -> Stack:
    if "ZIMAGE" in hdu.header or hasattr(hdu, "compressed_data"):
        raise XsurveyError(f"{path}: is a tile-compressed image; unpack it with funpack")
    if sum(other.is_image and other.shape == hdu.shape for other in hdus) > 1:
        warn(f"{path}: holds several cubes, and the first is taken as the counts; if it is not, save those alone")
    with ogip.reading(path, "cube"):
        keywords = keywords_of(hdus, hdu) | {"WCS": wcs_text(celestial(hdu.header))}
        for key in ("EXPOSURE", "LIVETIME"):
            if (seconds := number(keywords, key)) is not None:
                keywords[key] = seconds * comment_factor(hdu.header if key in hdu.header else hdus[0].header, key, "s")
        place, axis = fits_spectral_axis(hdus, hdu, keywords)
        if place is None and sky_axes(hdu.header) == [1, 2] and hdu.shape[2] in hdu.shape[:2]:
            place = 0  # the lengths cannot tell
        cube = StoredCube(path, FitsArray.of_image(plain, hdu), (1, 1, 1), keywords, axis, _order(place))
        return cube_stack(cube, exposure, count, barycentric)


def read_zarr_cube(path: Path, exposure: float | None, count: ChannelCount, barycentric: bool = False) -> Stack:
    import zarr

    try:
        root = zarr.open(path, mode="r")
    except (ValueError, OSError) as error:
        raise XsurveyError(
            f"{path}: is a folder but not a Zarr store; name the spectra in it, as in {path.name}/*.pha"
        ) from error
    arrays = {"": root} if isinstance(root, zarr.Array) else dict(root.arrays())
    cubes = {name: array for name, array in arrays.items() if array.ndim == 3}
    if "counts" not in cubes and len(cubes) != 1:
        raise XsurveyError(f"{path}: holds {len(cubes)} cubes; name the (y, x, channel) array `counts`")
    name = "counts" if "counts" in cubes else next(iter(cubes))
    array = cubes[name]
    keywords = {key.upper(): value for key, value in {**root.attrs, **array.attrs}.items()}
    keywords = {"BUNIT": keywords.get("UNITS"), **keywords}
    if not isinstance(keywords.get("WCS", ""), str):
        raise XsurveyError(f"{path}: its wcs attribute is not text; store WCS.to_header_string() there")
    with ogip.reading(path, "cube"):
        for key in ("_FILLVALUE", "MISSING_VALUE", "BLANK"):  # NaN and negative counts are known as missing anyway
            if isinstance(value := keywords.get(key), int | float) and value > 0:
                raise XsurveyError(f"{path}: marks missing counts with {value:g}; write them as NaN or -1")
        order, axis = _zarr_axes(array, arrays, keywords)
        cube = StoredCube(path, ZarrArray.of(path / name, array), array.chunks, keywords, axis, order)
        return cube_stack(cube, exposure, count, barycentric)


def _zarr_axes(cube: Any, arrays: dict[str, Any], keywords: Keywords) -> tuple[tuple[int, ...] | None, SpectralAxis]:
    """From the dimensions' names, and the spectral one's coordinate."""
    names = dimension_names(cube)
    if {"y", "x"} <= {*names}:
        order = names.index("y"), names.index("x"), 3 - names.index("y") - names.index("x")
    elif len(places := [place for place, name in enumerate(names) if is_spectral(name, "")]) == 1:
        order = _order(places[0])
    else:
        return None, spectral_axis(keywords)
    for name, array in arrays.items():
        if name.lower() == names[order[2]] and array.shape == (cube.shape[order[2]],) and array.dtype.kind in "iuf":
            unit = text(array.attrs, "units") or text(array.attrs, "unit")
            return order, spectral_axis(keywords, name, unit, np.array(array[:], float))
    return order, spectral_axis(keywords)


def _order(spectral: int | None) -> Any:
    return None if spectral is None else (*(place for place in range(3) if place != spectral), spectral)


def _order_by_length(cube: StoredCube, channels: int) -> tuple[int, ...]:
    first, _, last = cube.values.shape
    if first == channels == last:
        warn(
            f"{cube.path}: its first and last axes both fit the response, and it is read as (y, x, channel); name them"
        )
    return _order(0 if first == channels != last else 2)  # energy as the third FITS axis is how DS9 likes it


def cube_stack(cube: StoredCube, exposure: float | None, count: ChannelCount, barycentric: bool) -> Stack:
    path, keywords = cube.path, cube.keywords
    _check_counts(cube)
    if (seconds := number(keywords, "EXPOSURE")) is None and (
        seconds := exposure or number(keywords, "LIVETIME")
    ) is None:
        raise XsurveyError(f"{path}: has no EXPOSURE; give it with --exposure, in seconds")
    area_scale, back_scale = number(keywords, "AREASCAL", 1.0), number(keywords, "BACKSCAL")
    if area_scale <= 0 or (back_scale or 0) < 0:
        raise XsurveyError(f"{path}: its AREASCAL or BACKSCAL is not positive; correct it, or leave it out")
    rmf, arf, background = (ogip.named_file(path, keywords.get(key)) for key in ogip.LINKS)
    order = cube.order or _order_by_length(cube, count(rmf, arf))
    values = cube.values.transpose(*order)
    return Stack(
        path=path,
        region=whole(values.shape[:2]),
        values=values,
        exposure=check_exposure(seconds, path),
        rmf=rmf,
        arf=arf,
        chunk=tuple(cube.chunk[place] for place in order[:2]),
        numbering=cube.axis,
        area_scale=area_scale,
        background=background,
        back_scale=back_scale,
        correction=ogip.named_file(path, keywords.get("CORRFILE")) if number(keywords, "CORRSCAL") else None,
        sky_area=pixel_area(celestial(keywords.get("WCS"))),
        barycentric=barycentric_velocity(keywords) if barycentric else None,
        physical_grid=PhysicalGrid.of_cube(keywords, isinstance(values, FitsArray) and order[2] == 2),
        wcs=keywords.get("WCS"),
        pointing=pointing(keywords),
        labels=ogip.labels(keywords),
    )


def _check_counts(cube: StoredCube) -> None:
    unit = text(cube.keywords, "BUNIT")
    if unit.lower() not in NO_UNIT and not COUNT_UNIT.fullmatch(unit.lower()):
        raise XsurveyError(f"{cube.path}: its unit is {unit!r}; the C-statistic needs a cube of raw counts")
    if text(cube.keywords, "HDUCLAS2").upper() == "NET":
        raise XsurveyError(
            f"{cube.path}: has had its background subtracted; the C-statistic needs a cube of raw counts"
        )
    if 0 in cube.values.shape:
        raise XsurveyError(f"{cube.path}: holds no spectra; check that it is the right file")
