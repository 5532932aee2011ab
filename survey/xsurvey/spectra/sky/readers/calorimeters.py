"""Calorimeters, which are mapped on their own numbered pixels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from xsurvey.errors import XsurveyError, warn
from xsurvey.spectra.sky.counting import EventReader, SavedTally, Tally, selection
from xsurvey.spectra.sky.events.cutout import seen_through
from xsurvey.spectra.sky.events.file import Block
from xsurvey.spectra.sky.field import HOLE_COUNTS, MAX_PIXELS, Field, footprint
from xsurvey.spectra.sky.options import MAX_PIXEL_NUMBER
from xsurvey.spectra.sky.readers import lattice
from xsurvey.spectra.sky.readers.projection import column_wcs, tangent_wcs

if TYPE_CHECKING:
    from astropy.wcs import WCS

# Of Resolve and SXS, by DETY and DETX.
LAYOUT = np.array([
    [12, 14, 16, 8, 6, 5],
    [11, 13, 15, 7, 4, 3],
    [9, 10, 17, 0, 2, 1],
    [19, 20, 18, 35, 28, 27],
    [21, 22, 25, 33, 31, 29],
    [23, 24, 26, 34, 32, 30],
])  # fmt: skip
MAX_DRIFT = 0.25  # pixels between one file's pointing and the mean of all
MIN_STEP_DEGREES = 1e-9
FINENESS = 3  # places on the map across a pixel that is not square


@dataclass(frozen=True)
class DetectorReader(EventReader):
    def keys(self, events: Block) -> np.ndarray:
        numbers = events["pixel"]
        limit = MAX_PIXEL_NUMBER if self.file.instrument == "sixte" else LAYOUT.size
        return np.where((numbers >= 0) & (numbers < limit), numbers, -1).astype(np.intp)

    def tally(self, rows: slice) -> Tally:
        """For each pixel: its events, those in the band, those with a position, and the sums of their positions."""
        sums, names = np.zeros((7, 0)), self._position_columns()
        for events, kept, channels in self.screened(rows):
            keys = self.keys(events)
            chosen = selection(kept & (keys >= 0))
            keys, places = keys[chosen], [self._position(events, name)[chosen] for name in names]
            placed = selection(np.isfinite(sum(places, np.zeros(len(keys)))))
            sums = _widened(sums, size := max(keys.max(initial=0) + 1, sums.shape[1]))
            sums[:2] += np.bincount(keys, None, size), np.bincount(keys, self.in_band.take(channels[chosen]), size)
            for total, weight in zip(sums[2:], [None, *(place[placed] for place in places)], strict=False):
                total += np.bincount(keys[placed], weight, size)
        return Tally(int(sums[0].sum()), {"sums": sums})

    def _position_columns(self) -> list[str]:
        pairs = [("RA", "DEC"), ("DETX", "DETY")] if self.file.instrument == "sixte" else [("X", "Y")]
        return [name for pair in pairs if {*pair} <= self.file.columns.keys() for name in pair]

    def _position(self, events: Block, name: str) -> np.ndarray:
        if name != "RA":
            return events[name]
        offsets = events["RA"] - self._first_ra()  # so that a mean does not straddle 0
        return offsets - 360 * np.rint(offsets / 360)

    def _first_ra(self) -> float:
        return float(np.nan_to_num(self.file.columns["RA"][:1, 0]).sum())

    def on_sky(self, means: np.ndarray) -> np.ndarray | None:
        """RA and Dec of mean positions."""
        if self.file.instrument == "sixte":
            if np.abs(means[1]).max() > 90:
                raise XsurveyError(f"{self.file.path}: its DEC reaches beyond the poles; check its unit")
            return np.array([means[0] + self._first_ra(), means[1]])
        wcs = column_wcs(self.file)
        return None if wcs is None else np.array(wcs.wcs_pix2world(*means, 1))

    @staticmethod
    def field(readers: Sequence["DetectorReader"], tallies: Sequence[list[SavedTally]]) -> Field:
        size = max(LAYOUT.size, *(tally["sums"].shape[1] for own in tallies for tally in own))
        sums = np.array([sum(_widened(tally["sums"], size) for tally in own) for own in tallies])
        for reader, own in zip(readers, tallies, strict=True):
            reader.check(own)
        file, seconds = readers[0].file, sum(reader.file.seconds for reader in readers)
        plane, found = _sky_positions(readers, sums)
        kept, counts, placed, _, _, *inside = sums.sum(axis=0)
        seen = np.flatnonzero(placed)
        on_sky = (found * sums[:, 2]).sum(axis=0)[seen] / placed[seen]
        if file.instrument == "sixte":
            if len(seen) < 3:
                raise XsurveyError(f"{file.path}: fewer than 3 pixels have events, too few to map; extract a spectrum")
            if not min(np.ptp(on_sky.real), np.ptp(on_sky.imag)) > MIN_STEP_DEGREES:
                raise XsurveyError(f"{file.path}: its events' RA and DEC do not cover an area; check the event file")
            upright = -on_sky.conj()  # east to the left
            # The detector's own positions do not dither, so they show its layout better.
            own = (inside[0] + 1j * inside[1])[seen] / placed[seen]
            if np.ptp(own.real) > 0 and all("DETX" in reader.file.columns for reader in readers):
                upright = lattice.fit_similarity(own, upright, placed[seen])(own)
            field = _found_field(seen, upright, placed[seen])
        else:
            field = _known_field(kept)
            if file.cutout:
                field = field.only(seen_through(file.cutout, field, kept[field.keys]))
        field = field.only(~np.isin(field.keys, file.screen.drop_pixels))
        field = replace(field, counts=np.append(counts, 0)[field.keys], seconds=np.full(len(field.keys), seconds))
        field = replace(field, back_scale=readers[0].back_scale)
        if plane is None or len(seen) < 3:
            return field
        places = np.zeros(size + 1, complex)
        places[field.keys] = field.x + 1j * field.y
        fit = lattice.fit_similarity(places[seen], on_sky, placed[seen])
        if not abs(fit.factor) > MIN_STEP_DEGREES:
            warn(f"{file.path}: its events' positions do not follow their pixels, so the map has no sky coordinates")
            return field
        for reader, means, events in zip(readers[::-1], found[::-1], sums[::-1, 2], strict=True):
            if len(readers) > 1 and (lit := events > 0).any():
                _check_pointing(reader, fit, places[:-1][lit], means[lit], events[lit], np.sqrt(field.area))
        return replace(field, wcs=_map_wcs(plane, fit))


def _widened(sums: np.ndarray, size: int) -> np.ndarray:
    return sums if size <= sums.shape[1] else np.pad(sums, ((0, 0), (0, size - sums.shape[1])))


def _sky_positions(readers: Sequence[DetectorReader], sums: np.ndarray) -> tuple["WCS | None", np.ndarray]:
    """A tangent plane in degrees, and on it the mean position of each file's events in each pixel."""
    plane, found = None, np.zeros(sums[:, 0].shape, complex)
    for reader, own, means in zip(readers, sums, found, strict=True):
        if (lit := own[2] > 0).any() and (sky := reader.on_sky(own[3:5, lit] / own[2, lit])) is not None:
            plane = plane or tangent_wcs(reader.file.keywords, sky[:, np.argmax(own[2, lit])], (0, 0), np.eye(2))
            means[lit] = np.array([1, 1j]) @ plane.wcs_world2pix(*sky, 0)
    return plane, found


def _known_field(events: np.ndarray) -> Field:
    """A pixel without events among busy ones was filtered out before."""
    inside = (events[LAYOUT] > 0) | (np.median(events[events > 0]) < HOLE_COUNTS / 3)
    field = Field.of_grid(inside, events[LAYOUT], 0.0, wcs=None, is_numbered=True)
    return replace(field, keys=LAYOUT[inside])


def _found_field(numbers: np.ndarray, found: np.ndarray, events: np.ndarray) -> Field:
    if (places := lattice.square_lattice(found, events)) is None:
        return _irregular_field(numbers, found, events)
    y, x = places.imag.astype(int), places.real.astype(int)
    keys, image = np.full(shape := _checked_shape(places), -1), np.zeros(shape)
    keys[y, x], image[y, x] = numbers, events
    inside = footprint(image)
    return replace(Field.of_grid(inside, image, 0.0, wcs=None, is_numbered=True), keys=keys[inside])


def _irregular_field(numbers: np.ndarray, found: np.ndarray, events: np.ndarray) -> Field:
    """Each place on a finer map shows the nearest pixel."""
    from scipy.spatial import KDTree

    places = found * FINENESS / lattice.spacing(found, events)
    places += complex(FINENESS // 2 - places.real.min(), FINENESS // 2 - places.imag.min())
    y, x = np.indices(_checked_shape(places + FINENESS // 2 * (1 + 1j)))
    tree = KDTree(lattice.as_pairs(places))
    distances, nearest = tree.query(np.stack([x, y], axis=-1), distance_upper_bound=0.72 * FINENESS)
    shown = np.where(np.isfinite(distances), nearest, -1)
    sizes = np.bincount(shown[shown >= 0])
    area = float(sizes[sizes <= np.quantile(sizes, 0.9)].mean())  # those at the edge spill over
    return Field(shown, places.real, places.imag, numbers, events, events, None, is_numbered=True, area=area)


def _checked_shape(places: np.ndarray) -> tuple[int, int]:
    shape = round(places.imag.max()) + 1, round(places.real.max()) + 1
    if shape[0] * shape[1] > MAX_PIXELS:
        raise XsurveyError("the events' positions do not follow their pixel numbers; check the event file")
    return shape


def _check_pointing(
    reader: DetectorReader,
    fit: lattice.Similarity,
    places: np.ndarray,
    found: np.ndarray,
    events: np.ndarray,
    side: float,
) -> None:
    if fit._replace(factor=fit.factor * side).misfit(places / side, found, events) > MAX_DRIFT:
        raise XsurveyError(
            f"{reader.file.path}: its pixels see other parts of the sky than in the other files; "
            "map each pointing on its own"
        )


def _map_wcs(plane: "WCS", fit: lattice.Similarity) -> "WCS":
    axes = fit(np.array([1, 1j])) - fit.shift
    matrix = np.array([axes.real, axes.imag])
    wcs = plane.deepcopy()
    wcs.wcs.pc = matrix / abs(fit.factor) * [[-1], [1]]
    wcs.wcs.cdelt = -abs(fit.factor), abs(fit.factor)
    wcs.wcs.crpix = 1 - np.linalg.solve(matrix, [fit.shift.real, fit.shift.imag])
    return wcs
