"""The kept events of a store from `frames filter`, mapped on the sensor's own pixels."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from xsurvey.errors import XsurveyError, warn
from xsurvey.runtime.job import Done
from xsurvey.runtime.partitions import tiles
from xsurvey.spectra.data.wcs import celestial
from xsurvey.spectra.instrument.channels import Channels
from xsurvey.spectra.sky.counting import SavedTally, Tally, sorted_counts
from xsurvey.spectra.sky.efficiency import Sensitivity, efficiency_image, energy_factors, live_pixels
from xsurvey.spectra.sky.field import Field
from xsurvey.spectra.sky.options import SkyOptions
from xsurvey.spectra.sky.readers.closed import ClosedBackground, check_background, closed_background
from xsurvey.spectra.sky.readers.pulse_heights import PulseHeights
from xsurvey.spectra.sky.stored import BACKGROUND
from xsurvey.store.event_store import EventStore, is_kept
from xsurvey.store.finished import open_finished
from xsurvey.store.provenance import InputFile
from xsurvey.store.zarr_store import Variable, add_variables, open_store, read_array, write_region

MAX_DEFAULT_SIDE = 1024
ROWS_PER_TASK = 2**22  # a whole number of chunks, or near it
PILE_UP_RATE, MIN_PILED_COUNTS = 0.05, 50  # events a frame in 3x3 pixels, and in all


@dataclass(frozen=True)
class FilteredEvents:
    """What the driver knows of the store, and hands to its workers."""

    path: Path
    rows: int
    shape: tuple[int, int]
    max_loss: float
    threshold: float
    seconds: float
    size: int  # of a map's pixel, in the sensor's
    band: tuple[float, float]  # keV, within which no event was left out for its energy
    observation: dict[str, Any]
    closed: InputFile | None

    @classmethod
    def checked(
        cls, path: Path, options: SkyOptions, exposure: float | None, closed: InputFile | None
    ) -> "FilteredEvents":
        options.refuse(["grades", "drop_pixels", "screen"], path, "is an event store, which its filter has screened")
        store = EventStore(open_finished(path), options.max_loss)
        attributes, size = store.attrs, options.pixel_size or math.ceil(max(store.shape) / MAX_DEFAULT_SIDE)
        if size % 1:
            raise XsurveyError(
                f"{path}: its pixels cannot be shared among those of {size:g}; give a whole --pixel-size"
            )
        if attributes.get("frame_time_assumed") and exposure is None:
            raise XsurveyError(f"{path}: its frames gave no frame time, which the norms need; give --exposure")
        if not attributes.get("frame_time_assumed") and exposure is not None:
            raise XsurveyError(f"{path}: has an exposure of its own; leave out --exposure")
        if options.max_loss is not None and options.max_loss - store.max_loss > 1e-9:
            warn(f"{path}: has no threshold for a loss of {options.max_loss:g}, so that for {store.max_loss:g} is used")
        if closed:
            check_background(closed.path, store)
        return cls(
            path=path,
            rows=store.data.sizes["event"],
            shape=store.shape,
            max_loss=store.max_loss,
            threshold=store.threshold,
            seconds=exposure or attributes["exposure"],
            size=int(size),
            band=store.whole_band,
            observation=attributes.get("observation", {}),
            closed=closed,
        )

    def open(self) -> EventStore:
        return EventStore(open_store(self.path), self.max_loss)

    def whole_channels(self, bins: np.ndarray) -> np.ndarray:
        return (bins[:, 0] >= self.band[0]) & (bins[:, 1] <= self.band[1])

    def reader(self, channels: Channels, in_band: np.ndarray) -> "FilteredReader":
        return FilteredReader(self, PulseHeights.of(self.open(), channels), in_band)


@dataclass(frozen=True)
class FilteredReader:
    events: FilteredEvents
    pulse_heights: PulseHeights
    in_band: np.ndarray  # for each channel

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(-(-side // self.events.size) for side in self.events.shape)

    def parts(self) -> list[slice]:
        return [rows for (rows,) in tiles((slice(0, self.events.rows),), (ROWS_PER_TASK,))] or [slice(0, 0)]

    def placed_on(self, shape: Sequence[int], physical: Sequence[float]) -> "FilteredReader":
        return self

    def _kept(self, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        """The places on the map, and the channels, of the kept events that have one."""

        def read(*names: str) -> Iterator[np.ndarray]:
            return (read_array(self.events.path / name, (rows,)) for name in names)

        verdicts = dict(zip(("valid", "p_cosmic"), read("valid", "p_cosmic"), strict=True))
        kept = np.flatnonzero(is_kept(verdicts, self.events.threshold))
        x, y, energy = (column[kept] for column in read("x", "y", "energy"))
        channels, size = self.pulse_heights.places(energy, rows.start + kept), self.events.size
        return (y // size * self.shape[1] + x // size)[channels >= 0], channels[channels >= 0]

    def survey(self, rows: slice) -> Tally:
        keys, channels = self._kept(rows)
        lit, counts = np.unique(keys[self.in_band[channels]], return_counts=True)
        return Tally(len(keys), {"keys": lit, "counts": counts})

    def histogram(self, rows: slice, bins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        keys, channels = self._kept(rows)
        own = bins.take(keys.clip(max=len(bins) - 1)).astype(np.int64)
        return sorted_counts((own * len(self.in_band) + channels)[own >= 0])

    def background(self, store: EventStore) -> ClosedBackground | None:
        closed = self.events.closed
        return closed_background(closed.path, store, self.pulse_heights) if closed else None

    @staticmethod
    def field(readers: Sequence["FilteredReader"], tallies: Sequence[list[SavedTally]]) -> Field:
        (reader,), (own,) = readers, tallies
        store, size, counts = reader.events.open(), reader.events.size, np.zeros(reader.shape)
        for tally in own:
            counts.ravel()[tally["keys"]] += tally["counts"]
        reader._warn_of_pile_up(counts, store.attrs["frames"])

        def joined(image: np.ndarray) -> np.ndarray:
            rows, columns = (np.arange(0, side, size) for side in store.shape)
            return np.add.reduceat(np.add.reduceat(image, rows, dtype=float), columns, axis=1)

        live, background = live_pixels(store), reader.background(store)
        xrays = joined(efficiency_image(store) * live) / size**2
        back_scale = joined(background.image if background else live / live.sum())
        wcs, centre = celestial(store.attrs.get("wcs")), (size + 1) / 2
        return Field.of_grid(
            xrays > 0,
            counts,
            reader.events.seconds,
            wcs=wcs and wcs[::size, ::size],
            physical=(centre, centre, size),
            sensitivity=Sensitivity(xrays, back_scale, *energy_factors(store)),
        )

    def _warn_of_pile_up(self, counts: np.ndarray, frames: int) -> None:
        from scipy.ndimage import uniform_filter

        side = -(-3 // self.events.size)
        most = uniform_filter(counts, side).max() * side**2
        if most >= MIN_PILED_COUNTS and (rate := most / (side * self.events.size / 3) ** 2 / frames) > PILE_UP_RATE:
            warn(
                f"{self.events.path}: has up to {rate:.2g} events a frame in 3x3 pixels, whose pile-up is not "
                "modelled; leave the brightest pixels out with --regions"
            )


def write_background(task: tuple[FilteredReader, Path]) -> Done:
    """Keeps the closed frames' spectrum in the bins' group, where the fit reads it."""
    reader, group = task
    store = reader.events.open()
    background = reader.background(store)
    assert background is not None
    exposure = background.exposure * reader.events.seconds / store.attrs["exposure"]
    meaning = "counts of the closed frames, which the observation would keep in the attribute `exposure`"
    variable, count = Variable(meaning, "count", "uint32", {"exposure": exposure}), len(background.counts)
    add_variables(group, {BACKGROUND: variable}, {"channel": count}, (count,))
    return Done(None, write_region(group, (), {BACKGROUND: background.counts}))
