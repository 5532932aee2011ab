"""Reads the regions given, and finds each pixel's bin."""

from collections.abc import Hashable, Sequence

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.spectra.sky.field import BLOCK_PIXELS, Field
from xsurvey.spectra.sky.regions.coordinates import Placer
from xsurvey.spectra.sky.regions.region import Region, blamed_on
from xsurvey.spectra.sky.regions.tables import read_region_table
from xsurvey.spectra.sky.regions.text import read_region_text
from xsurvey.store.fitsfile import is_fits
from xsurvey.store.provenance import InputFile

NUDGE = np.array([[1e-7], [2e-7]])  # gives a centre on the border of two regions to just one


def read_regions(given: Sequence[InputFile | tuple[int, ...]]) -> list[Region]:
    regions: list[Region] = []
    for place, item in enumerate(given, start=1):
        if isinstance(item, InputFile):
            regions += read_region_table(item.path) if is_fits(item.path) else read_region_text(item.path)
        else:
            regions.append(Region(f"--regions, list {place}", item))
    if all(region.is_excluded for region in regions):
        source = next((item.path for item in given if isinstance(item, InputFile)), "--regions")
        remedy = "add field() to fit all the rest" if regions else "give shapes, or a list of pixels on each line"
        raise XsurveyError(f"{source}: holds no region to fit; {remedy}")
    return regions


def region_bins(regions: Sequence[Region], field: Field) -> np.ndarray:
    """A pixel is in the region that holds its centre. Bins count from 0 in the order given."""
    pixels, excluded = _Pixels(field), np.zeros(len(field.x), bool)
    for region in regions:
        if region.is_excluded:
            excluded[pixels.held_by(region)] = True
    included = [region for region in regions if not region.is_excluded]
    # A bin goes by the place of its first region, until they are all numbered.
    bins, joined_to = np.full(len(field.x), -1, np.int32), np.arange(len(included))
    named: dict[Hashable, int] = {}
    for place, region in enumerate(included):
        own = joined_to[place] = named.setdefault(region.name, place) if region.name else place
        members = pixels.held_by(region)
        members = members[~excluded[members]]
        owners = bins[members]
        for other in np.setdiff1d(owners[owners >= 0], [own]):
            if region.union is None or region.union != included[other].union:
                earlier = included[other].origin.removeprefix(region.origin.rpartition(", ")[0] + ", ")
                raise XsurveyError(
                    f"{region.origin}: shares {np.count_nonzero(owners == other):,} pixels with {earlier}; "
                    "draw them apart, or give both the same text to join them"
                )
            pair = joined_to[[own, other]]
            joined_to[joined_to == pair.max()] = pair.min()
        bins[members] = own
    firsts, numbers = np.unique(joined_to, return_inverse=True)
    bins = np.append(numbers, -1).astype(np.int32)[bins]
    for place in np.setdiff1d(firsts, firsts[np.unique(bins[bins >= 0])]):
        origin = included[place].origin
        raise XsurveyError(
            f"{origin}: holds the centre of no pixel in use; check its coordinates, "
            "which are physical pixels unless a line such as fk5 says otherwise, or remove it"
        )
    return bins


def pixels_in(region: Region, field: Field) -> np.ndarray:
    """Whether the region holds each pixel's centre."""
    held = np.zeros(len(field.x), bool)
    held[_Pixels(field).held_by(region)] = True
    return held


class _Pixels:
    """A field's pixels in order of y, so that a region need look only at its own rows."""

    def __init__(self, field: Field) -> None:
        self._field, self._placer = field, Placer(field)
        self._order = np.argsort(field.y, kind="stable").astype(np.int32)
        self._heights = field.y[self._order].astype(np.float32)

    def held_by(self, region: Region) -> np.ndarray:
        if region.area is None:
            return self._listed(region)
        field, members = self._field, [np.zeros(0, np.int32)]
        with blamed_on(region.origin):
            outline = region.area.placed(self._placer)
            start, stop = self._heights.searchsorted(np.array([outline.low[1] - 1, outline.high[1] + 1], np.float32))
            for first in range(start, stop, BLOCK_PIXELS):
                near = self._order[first : min(first + BLOCK_PIXELS, stop)]
                members.append(near[outline.holds(np.array([field.x[near], field.y[near]]) + NUDGE)])
        return np.concatenate(members)

    def _listed(self, region: Region) -> np.ndarray:
        field = self._field
        if not field.is_numbered:
            raise XsurveyError(f"{region.origin}: the input has no numbered detector pixels; draw regions in DS9")
        if region.pixels and max(region.pixels) > max(field.keys.max(), 35):
            raise XsurveyError(f"{region.origin}: the detector has no pixel {max(region.pixels)}; correct the list")
        return np.flatnonzero(np.isin(field.keys, region.pixels))
