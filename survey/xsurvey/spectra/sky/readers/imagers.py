"""Events with X and Y, which are mapped on a grid of the sky."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.spectra.ogip.headers import number, pointing
from xsurvey.spectra.sky.counting import EventReader, SavedTally, Tally, selection
from xsurvey.spectra.sky.events.columns import is_whole
from xsurvey.spectra.sky.events.cutout import seen_through
from xsurvey.spectra.sky.events.file import Block, EventFile
from xsurvey.spectra.sky.field import MAX_PIXELS, Field, footprint
from xsurvey.spectra.sky.readers.projection import column_wcs

if TYPE_CHECKING:
    from astropy.wcs import WCS

MAX_UNCROPPED = 512  # pixels across
MAX_OFFSET = 15 / 3600  # degrees between the files of one pointing
MAX_ROLL = 1.0
FARTHEST = 2**30  # pixels
FINEST_ARCSEC, USUAL_ARCSEC = 0.1, 4.0


@dataclass(frozen=True)
class ImageReader(EventReader):
    size: float  # of a pixel, in units of X
    window: tuple[int, int, int, int] = (0, 0, 0, 0)  # the map's first row and column, and its shape

    def __post_init__(self) -> None:
        if max(np.abs(self.file.span(axis) or 0).max() for axis in "XY") / self.size > FARTHEST:
            raise XsurveyError(f"{self.file.path}: pixels of {self.size:g} are too small for it; raise --pixel-size")
        if is_whole(self.file.columns["X"]) and self.size % 1:
            raise XsurveyError(
                f"{self.file.path}: its X and Y are whole numbers, which pixels of {self.size:g} would share "
                "unevenly; give a whole --pixel-size"
            )

    def _start(self, axis: str) -> float:
        return (self.file.span(axis) or (0.5,))[0]

    def _places(self, events: Block) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Rows and columns on the whole grid, and which events have them."""
        placed, places = np.ones(len(events["X"]), bool), []
        for axis in "YX":
            low, high = self.file.span(axis) or (-FARTHEST * self.size, FARTHEST * self.size)
            placed &= (events[axis] >= low) & (events[axis] < high)
            steps = np.subtract(events[axis], self._start(axis), dtype=float)
            steps /= self.size
            with np.errstate(invalid="ignore"):
                places.append(np.floor(steps, out=steps).astype(np.int32))
        return places[0], places[1], placed

    def has_place(self, events: Block) -> np.ndarray:
        return self._places(events)[2]

    def keys(self, events: Block) -> np.ndarray:
        (y, x, placed), (top, left, _, width) = self._places(events), self.window
        return np.where(placed, (y - top) * width + (x - left), -1)

    def tally(self, rows: slice) -> Tally:
        """For each pixel with events: their number, those in the band, and the sum of their chips' live times."""
        parts = list(self._kept(rows))
        if not parts:
            return Tally(0, {})
        low = np.min([(y.min(), x.min()) for y, x, *_ in parts], axis=0).astype(int)
        shape = self._checked_shape(low, np.max([(y.max(), x.max()) for y, x, *_ in parts], axis=0).astype(int) + 1)
        counts, seconds = np.zeros((math.prod(shape), 2), np.int32), np.zeros(math.prod(shape))
        live, has_events = np.array([good.seconds for good in self.file.times]), np.zeros(len(self.file.times), bool)
        for y, x, in_band, tables in parts:
            keys = (y - int(low[0])) * shape[1] + (x - int(low[1]))
            np.add.at(counts.ravel(), 2 * keys + in_band, np.int32(1))
            if self._has_chips:
                np.add.at(seconds, keys, live[tables])
            elif tables is not None:
                has_events[tables] = True
        lit = np.flatnonzero(events := counts[:, 0] + counts[:, 1])
        places = (np.array(np.divmod(lit, shape[1])) + low[:, None]).astype(np.int32)
        sums = [events[lit], counts[lit, 1], *([seconds[lit]] if self._has_chips else [])]
        return Tally(int(events.sum()), {"places": places, "sums": np.array(sums), "has_events": has_events})

    def _kept(self, rows: slice) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]]:
        """Rows, columns, which are in the band, and where there are several, the place of each one's good times."""
        times = self.file.times
        for events, kept, channels in self.screened(rows):
            y, x, placed = self._places(events)
            if (kept := kept & placed).any():
                chosen = selection(kept)
                chips = [events["chip"][chosen] == good.chip for good in times] if len(times) > 1 else None
                tables = None if chips is None else np.select(chips, range(len(times)))
                yield y[chosen], x[chosen], self.in_band.take(channels[chosen]), tables

    def _checked_shape(self, low: np.ndarray, high: np.ndarray) -> tuple[int, int]:
        height, width = map(int, high - low)
        if height * width > MAX_PIXELS:
            enough = math.ceil(1.05 * self.size * math.sqrt(height * width / MAX_PIXELS))
            raise XsurveyError(
                f"{self.file.path}: its events span {width:,} by {height:,} pixels, past the limit of "
                f"{MAX_PIXELS:,} in a map; give a --pixel-size of {enough} or more"
            )
        return height, width

    def _window(self, tallies: list[SavedTally]) -> tuple[np.ndarray, tuple[int, int]]:
        spans = [span for axis in "YX" if (span := self.file.span(axis))]
        whole = np.ceil(np.diff(spans).ravel() / self.size - 1e-9).astype(int) if len(spans) == 2 else None
        if whole is not None and whole.max() <= MAX_UNCROPPED:
            return np.zeros(2, int), (whole[0], whole[1])
        low = np.min([tally["places"].min(axis=1) for tally in tallies], axis=0).astype(int)
        high = np.max([tally["places"].max(axis=1) for tally in tallies], axis=0).astype(int) + 1
        return low, self._checked_shape(low, high)

    @property
    def _has_chips(self) -> bool:
        """Whether parts of the map have live times of their own."""
        return len(self.file.times) > 1 and not self.file.has_modules

    def _whole_seconds(self, tallies: list[SavedTally]) -> float:
        """Modules see the same sky and their ARFs are summed, so the mean over those with events is the exposure."""
        if len(self.file.times) == 1 or not tallies:
            return self.file.seconds
        has_events = np.any([tally["has_events"] for tally in tallies], axis=0)
        return float(np.array([good.seconds for good in self.file.times])[has_events].mean())

    @staticmethod
    def field(readers: Sequence["ImageReader"], tallies: Sequence[list[SavedTally]]) -> Field:
        for reader, own in zip(readers, tallies, strict=True):
            reader.check(own)
        first, tallies = readers[0], [[tally for tally in own if tally["events"]] for own in tallies]
        low, shape = first._window([tally for own in tallies for tally in own])
        y, x = np.array([first._start("Y"), first._start("X")]) + (low + 0.5) * first.size
        placing = {"physical": (x, y, first.size), "wcs": _map_wcs(first.file, x, y, first.size)}
        events, counts, seconds = (np.zeros(shape) for _ in range(3))
        for reader, own in zip(readers, tallies, strict=True):
            sums = np.zeros((2 + reader._has_chips, *shape))
            for tally in own:
                sums[:, *(tally["places"] - low[:, None])] += tally["sums"]
            events += sums[0]
            counts += sums[1]
            live = _chip_seconds(sums[0], sums[2]) if reader._has_chips and own else reader._whole_seconds(own)
            if reader.file.cutout:
                grid = Field.of_grid(np.ones(shape, bool), sums[0], 0.0, **placing)
                live = live * seen_through(reader.file.cutout, grid, sums[0].ravel()).reshape(shape)
                del grid
            seconds += live
            del sums, live  # several times as large as the map
        return Field.of_grid(footprint(events) & (seconds > 0), counts, seconds, back_scale=first.back_scale, **placing)

    def placed_on(self, shape: Sequence[int], physical: Sequence[float]) -> "ImageReader":
        x, y, _ = physical
        top, left = (round((at - self._start(axis)) / self.size - 0.5) for at, axis in ((y, "Y"), (x, "X")))
        return replace(self, window=(top, left, shape[0], shape[1]))


def default_pixel_size(file: EventFile) -> float:
    """XMM-Newton and eROSITA count X in 0.05 arcsec, and their own images have pixels of 80 of those."""
    arcsec = abs(file.keywords.get("TCDLT X", 1)) * 3600
    return float(round(USUAL_ARCSEC / arcsec)) if arcsec < FINEST_ARCSEC else 1.0


def check_same_pointing(file: EventFile, first: EventFile) -> None:
    from astropy.coordinates import angular_separation

    keys = [f"{key} {axis}" for key in ("TLMIN", "TCRVL", "TCRPX", "TCDLT", "TCROT") for axis in "XY"]
    own, theirs = ([float(events.keywords.get(key, 0)) for key in keys] for events in (file, first))
    if not np.allclose(own, theirs, rtol=1e-7, atol=0):
        raise XsurveyError(
            f"{file.path}: its X and Y are not on the grid of {first.path.name}; "
            "map each pointing on its own, or reproject the events first"
        )
    aims = [pointing(events.keywords) for events in (file, first)]
    rolls = [number(events.keywords, "ROLL_PNT", "PA_PNT", "PA_NOM") or 0 for events in (file, first)]
    offset = 0 if None in aims else np.degrees(angular_separation(*np.radians(np.ravel(np.array(aims)))))
    if offset > MAX_OFFSET or abs(math.remainder(rolls[0] - rolls[1], 360)) > MAX_ROLL:
        raise XsurveyError(f"{file.path}: points elsewhere than {first.path.name}; map each pointing on its own")


def _chip_seconds(events: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """A pixel has the live time of its events' chips, or that of the nearest pixel with events."""
    from scipy.ndimage import distance_transform_edt

    nearest = tuple(distance_transform_edt(events == 0, return_distances=False, return_indices=True))
    return seconds[nearest] / events[nearest]


def _map_wcs(file: EventFile, x: float, y: float, size: float) -> "WCS | None":
    """With its first pixel at this X and Y."""
    if (wcs := column_wcs(file)) is not None:
        wcs.wcs.crpix = (wcs.wcs.crpix - (x, y)) / size + 1
        wcs.wcs.cdelt = wcs.wcs.cdelt * size
    return wcs
