"""Count cubes, (y, x, channel), in FITS images and Zarr stores."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from xsurvey.errors import XsurveyError
from xsurvey.runtime.partitions import whole
from xsurvey.spectra import ogip
from xsurvey.spectra.settings import check_exposure
from xsurvey.spectra.sky.field import celestial, pixel_area, wcs_text
from xsurvey.spectra.sky.headers import barycentric_velocity, keywords_of, pointing
from xsurvey.spectra.sky.physical import PhysicalGrid
from xsurvey.spectra.stack import Stack
from xsurvey.store.fitsfile import FitsArray
from xsurvey.store.zarr_input import ZarrArray, dimension_names

COUNT_UNITS = ("", "1", "count", "counts", "ct", "cts", "photon", "photons", "ph")

# Takes the RMF and ARF that a file names; gives the number of channels of the response that will be used.
ChannelCount = Callable[[Path | None, Path | None], int]


def read_fits_cube(
    path: Path, plain: Path, hdus: Any, hdu: Any, exposure: float | None, count: ChannelCount, barycentric: bool = False
) -> Stack:
    if "ZIMAGE" in hdu.header or hasattr(hdu, "compressed_data"):
        raise XsurveyError(f"{path}: is a tile-compressed image; unpack it with funpack")
    with ogip.reading(path, "cube"):
        keywords = keywords_of(hdus, hdu) | {"WCS": wcs_text(celestial(hdu.header))}
    return _stack(path, FitsArray.of_image(plain, hdu), (1, 1, 1), keywords, exposure, count, barycentric)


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
    cube = ZarrArray.of(path / name, array)
    places = {name: axis for axis, name in enumerate(dimension_names(array))}
    if named := {"y", "x"} <= places.keys():
        cube = cube.transpose(places["y"], places["x"], 3 - places["y"] - places["x"])
    if not isinstance(keywords.get("WCS", ""), str):
        raise XsurveyError(f"{path}: its wcs attribute is not text; store WCS.to_header_string() there")
    chunk = tuple(array.chunks[axis] for axis in cube.axes)
    keywords = {"BUNIT": keywords.get("UNITS"), **keywords}
    return _stack(path, cube, chunk, keywords, exposure, None if named else count, barycentric)


def _stack(
    path: Path,
    cube: FitsArray | ZarrArray,
    chunk: tuple[int, ...],
    keywords: Mapping[str, Any],
    exposure: float | None,
    count: ChannelCount | None,
    barycentric: bool,
) -> Stack:
    """`count` is None where the axes are known."""
    unit = str(keywords.get("BUNIT") or "").strip()
    if unit.lower().removesuffix("/pixel") not in COUNT_UNITS:
        raise XsurveyError(f"{path}: its unit is {unit!r}; the C-statistic needs a cube of raw counts")
    if 0 in cube.shape:
        raise XsurveyError(f"{path}: holds no spectra; check that it is the right file")
    seconds = keywords.get("EXPOSURE", exposure)
    if not isinstance(seconds, int | float):
        raise XsurveyError(f"{path}: has no EXPOSURE; give it with --exposure, in seconds")
    rmf, arf, background = (ogip.named_file(path, keywords.get(key)) for key in ogip.LINKS)
    has_channels_first = isinstance(cube, FitsArray)
    if count and cube.shape[0] == count(rmf, arf) != cube.shape[2]:  # energy as the third FITS axis, as DS9 likes it
        cube, chunk, has_channels_first = cube.transpose(1, 2, 0), chunk[1:], False
    with ogip.reading(path, "cube"):
        region, area = whole(cube.shape[:2]), pixel_area(celestial(keywords.get("WCS")))
        physical_grid = PhysicalGrid.of_cube(keywords, has_channels_first)
    return Stack(
        path,
        region,
        cube,
        check_exposure(seconds, path),
        rmf,
        arf,
        chunk[:2],
        area_scale=float(keywords.get("AREASCAL", 1)),
        background=background,
        back_scale=float(keywords.get("BACKSCAL", 1)),
        sky_area=area,
        barycentric=barycentric_velocity(keywords) if barycentric else None,
        physical_grid=physical_grid,
        wcs=keywords.get("WCS"),
        pointing=pointing(keywords),
    )
