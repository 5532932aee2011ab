"""Events with X and Y, which are mapped on a grid of the sky."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.spectra.sky.counting import EventReader, SavedTally, Tally, selection
from xsurvey.spectra.sky.events import Block, EventFile
from xsurvey.spectra.sky.field import MAX_PIXELS, Field, footprint
from xsurvey.spectra.sky.headers import is_simulated, number, pointing
from xsurvey.spectra.sky.projection import column_wcs

if TYPE_CHECKING:
    from astropy.wcs import WCS

MAX_UNCROPPED = 512  # pixels across
MAX_OFFSET = 15 / 3600  # degrees between the files of one pointing
MAX_ROLL = 1.0
FARTHEST = 2**30  # pixels


@dataclass(frozen=True)
class ImageReader(EventReader):
    size: float  # of a pixel, in units of X
    window: tuple[int, int, int, int] = (0, 0, 0, 0)  # the map's first row and column, and its shape

    def __post_init__(self) -> None:
        if max(np.abs(self._span(axis) or 0).max() for axis in "XY") / self.size > FARTHEST:
            raise XsurveyError(f"{self.file.path}: pixels of {self.size:g} are too small for it; raise --pixel-size")
        if self._is_whole and self.size % 1:
            raise XsurveyError(
                f"{self.file.path}: its X and Y are whole numbers, which pixels of {self.size:g} would share "
                "unevenly; give a whole --pixel-size"
            )

    @property
    def _is_whole(self) -> bool:
        return "f" not in self.file.columns["X"].dtype and self.file.columns["X"].scale == 1

    def _span(self, axis: str) -> tuple[float, float] | None:
        """The edges of the column's range; whole numbers name the middles of pixels."""
        if (limits := self.file.limits(axis)) is None:
            return None
        margin = 0.5 if limits[0] == 1 or (self._is_whole and limits[0] % 1 == 0) else 0
        return limits[0] - margin, limits[1] + margin

    def _start(self, axis: str) -> float:
        return (self._span(axis) or (0.5,))[0]

    def _places(self, events: Block) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Rows and columns on the whole grid, and which events have them."""
        placed, places = np.ones(len(events["X"]), bool), []
        for axis in "YX":
            low, high = self._span(axis) or (-FARTHEST * self.size, FARTHEST * self.size)
            placed &= (events[axis] >= low) & (events[axis] < high)
            steps = np.subtract(events[axis], self._start(axis), dtype=float)
            steps /= self.size
            with np.errstate(invalid="ignore"):
                places.append(np.floor(steps, out=steps).astype(np.int32))
        return places[0], places[1], placed

    def keys(self, events: Block) -> np.ndarray:
        (y, x, placed), (top, left, _, width) = self._places(events), self.window
        return np.where(placed, (y - top) * width + (x - left), -1)

    def survey(self, rows: slice) -> Tally:
        """For each pixel with events: their number, those in the band, and the sum of their chips' live times."""
        parts = list(self._kept(rows))
        if not parts:
            return Tally(0, {})
        low = np.min([(y.min(), x.min()) for y, x, *_ in parts], axis=0).astype(int)
        shape = self._checked_shape(low, np.max([(y.max(), x.max()) for y, x, *_ in parts], axis=0).astype(int) + 1)
        counts, seconds = np.zeros((math.prod(shape), 2), np.int32), np.zeros(math.prod(shape))
        for y, x, in_band, live in parts:
            keys = (y - int(low[0])) * shape[1] + (x - int(low[1]))
            np.add.at(counts.ravel(), 2 * keys + in_band, np.int32(1))
            if live is not None:
                np.add.at(seconds, keys, live)
        lit = np.flatnonzero(events := counts[:, 0] + counts[:, 1])
        places = (np.array(np.divmod(lit, shape[1])) + low[:, None]).astype(np.int32)
        sums = [events[lit], counts[lit, 1], *([seconds[lit]] if len(self.file.times) > 1 else [])]
        return Tally(int(events.sum()), {"places": places, "sums": np.array(sums)})

    def _kept(self, rows: slice) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]]:
        times = self.file.times
        for events, kept, channels in self.screened(rows):
            y, x, placed = self._places(events)
            if (kept := kept & placed).any():
                chosen = selection(kept)
                chips = [events["chip"][chosen] == good.chip for good in times] if len(times) > 1 else None
                live = None if chips is None else np.select(chips, [good.seconds for good in times])
                yield y[chosen], x[chosen], self.in_band.take(channels[chosen]), live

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
        spans = [span for axis in "YX" if (span := self._span(axis))]
        whole = np.ceil(np.diff(spans).ravel() / self.size - 1e-9).astype(int) if len(spans) == 2 else None
        if whole is not None and whole.max() <= MAX_UNCROPPED:
            return np.zeros(2, int), (whole[0], whole[1])
        low = np.min([tally["places"].min(axis=1) for tally in tallies], axis=0).astype(int)
        high = np.max([tally["places"].max(axis=1) for tally in tallies], axis=0).astype(int) + 1
        return low, self._checked_shape(low, high)

    def _back_scale(self) -> float:
        """As in BACKSCAL: SAS counts units of X, and CIAO and xselect take the share of their range."""
        across, up = self._span("X"), self._span("Y")
        if self.file.keywords.get("TELESCOP") == "XMM":
            return self.size**2
        if is_simulated(self.file.keywords) or not across or not up:
            return np.nan
        return self.size**2 / ((across[1] - across[0]) * (up[1] - up[0]))

    @staticmethod
    def field(readers: Sequence["ImageReader"], tallies: Sequence[list[SavedTally]]) -> Field:
        first, tallies = readers[0], [[tally for tally in own if tally["events"]] for own in tallies]
        low, shape = first._window([tally for own in tallies for tally in own])
        events, counts, seconds = np.zeros((3, *shape))
        for reader, own in zip(readers, tallies, strict=True):
            sums = np.zeros((2 + (len(reader.file.times) > 1), *shape))
            for tally in own:
                sums[:, *(tally["places"] - low[:, None])] += tally["sums"]
            events, counts = events + sums[0], counts + sums[1]
            seconds += _chip_seconds(sums[0], sums[2]) if len(sums) > 2 and own else reader.file.seconds
        y, x = np.array([first._start("Y"), first._start("X")]) + (low + 0.5) * first.size
        physical, wcs = (x, y, first.size), _map_wcs(first.file, x, y, first.size)
        return Field.of_grid(
            footprint(events), counts, seconds, wcs=wcs, physical=physical, back_scale=first._back_scale()
        )

    def placed_on(self, shape: Sequence[int], physical: Sequence[float]) -> "ImageReader":
        x, y, _ = physical
        top, left = (round((at - self._start(axis)) / self.size - 0.5) for at, axis in ((y, "Y"), (x, "X")))
        return ImageReader(self.file, self.find_channels, self.in_band, self.size, (top, left, shape[0], shape[1]))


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
