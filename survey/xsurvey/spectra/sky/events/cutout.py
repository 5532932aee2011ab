"""The region that an event file or a cube was filtered to, as its data subspace records it."""

from pathlib import Path
from typing import Any

import numpy as np

from xsurvey.errors import XsurveyError, warn
from xsurvey.spectra import ogip
from xsurvey.spectra.data.stack import Stack
from xsurvey.spectra.ogip.headers import keywords_of
from xsurvey.spectra.ogip.subspace import Component, Filter, filters_on, read_subspace, region_filters, tables_by_name
from xsurvey.spectra.sky.field import Field
from xsurvey.spectra.sky.regions.areas import Area, Intersection
from xsurvey.spectra.sky.regions.bins import pixels_in
from xsurvey.spectra.sky.regions.coordinates import PHYSICAL
from xsurvey.spectra.sky.regions.expressions import parse, whole
from xsurvey.spectra.sky.regions.region import Region
from xsurvey.spectra.sky.regions.tables import table_area
from xsurvey.store.fitsfile import FitsArray, open_plain_fits

MAX_CUT_SHARE = 0.05  # of the events, in pixels whose centres lie outside the region
REMEDY = "give an exposure map with --vignetting"


def read_cutout(
    path: Path, hdus: Any, subspace: list[Component], *, is_numbered: bool, has_exposure_map: bool
) -> Region | None:
    """None if there is none in the map's own coordinates."""
    axes, areas = ("DETX", "DETY") if is_numbered else ("X", "Y"), {}
    for one in region_filters(subspace):
        if one.columns == axes and (area := _area(path, hdus, one)):
            areas[one] = area
        elif not has_exposure_map and one.value.lower() != "field()":
            warn(
                f"{path}: was filtered to a region in {' and '.join(one.columns)} that cannot be placed on the map, "
                f"so `norm` may be too low in bins that it cuts; {REMEDY}"
            )
    components = {tuple(one for one in filters_on([own], *axes) if one in areas): None for own in subspace}
    if () in components:  # which lets every place through
        return None
    parts: list[Area] = [Intersection(tuple(areas[one] for one in component)) for component in components]
    return Region(str(path), area=whole(parts))


def cube_cutout(cube: Stack, has_exposure_map: bool) -> Region | None:
    if not isinstance(cube.values, FitsArray):
        return None
    with open_plain_fits(cube.values.path, cube.path) as hdus, ogip.reading(cube.path, "cube"):
        hdu = next(hdu for hdu in hdus if hdu.fileinfo()["datLoc"] == cube.values.offset)
        subspace = read_subspace(keywords_of(hdus, hdu))
        return read_cutout(cube.path, hdus, subspace, is_numbered=False, has_exposure_map=has_exposure_map)


def _area(path: Path, hdus: Any, region: Filter) -> Area | None:
    try:
        if (table := tables_by_name(hdus).get(region.table)) is not None:
            return table_area(path, table) if len(table.data) else None
        (cells,) = parse(region.value.lower(), PHYSICAL)
    except (ValueError, LookupError, XsurveyError):  # the events are good all the same, and the caller warns
        return None
    return whole(cells)


def seen_through(cutout: Region, field: Field, events: np.ndarray) -> np.ndarray:
    """Which pixels the filter left open. Those that its edge cuts count as whole if they have `events`."""
    held = pixels_in(cutout, field)
    if (share := events[~held].sum() / max(events.sum(), 1)) > MAX_CUT_SHARE:
        warn(
            f"{cutout.origin}: {share:.0%} of its events are in pixels cut by the region that it was filtered to, "
            f"which count as whole; use smaller pixels, or {REMEDY}"
        )
    return held | (events > 0)
