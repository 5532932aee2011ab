"""The workers' two passes over an input: first to see where its counts are, then to sort them into bins.

Each range of rows leaves its counts as a sorted list in scratch, so that no process holds every bin's spectrum.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from xsurvey.runtime.job import Done
from xsurvey.runtime.partitions import tiles
from xsurvey.spectra.sky.events import coverage
from xsurvey.spectra.sky.events.energies import Finder
from xsurvey.spectra.sky.events.file import Block, EventFile
from xsurvey.spectra.sky.stored import SPECTRA
from xsurvey.store.zarr_store import write_region

ROWS_PER_TASK = 2**22
SAMPLED_ROWS = 2**16  # of a file, for the checks of what it covers


class Tally(NamedTuple):
    """What the first pass found in one part of an input."""

    events: int
    arrays: dict[str, np.ndarray]


class Reader(Protocol):
    """One input file. Its class also has `field`, which joins the tallies of several."""

    def parts(self) -> Sequence[Any]: ...

    def survey(self, part: Any) -> Tally: ...

    def placed_on(self, shape: Sequence[int], physical: Sequence[float]) -> "Reader": ...

    def histogram(self, part: Any, bins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rising places in the flattened (bin, channel) array, and their counts. `bins` is by a `Field`'s keys."""


@dataclass(frozen=True)
class EventReader:
    file: EventFile
    find_channels: Finder
    in_band: np.ndarray  # for each channel
    channel_bins: np.ndarray  # (channel, 2) keV
    back_scale: float  # of one pixel of the map

    def keys(self, events: Block) -> np.ndarray:
        raise NotImplementedError

    def tally(self, rows: slice) -> Tally:
        raise NotImplementedError

    def has_place(self, events: Block) -> np.ndarray:
        return self.keys(events) >= 0

    def survey(self, rows: slice) -> Tally:
        tally, count = self.tally(rows), rows.stop - rows.start
        size = min(count * SAMPLED_ROWS // max(self.file.rows, 1), count)
        drawn = np.random.default_rng(rows.start).choice(count, size, replace=False, shuffle=False)
        events = Block(self.file.columns, rows.start + np.sort(drawn))
        sample = {name: events[name] for name in ("TIME", "chip") if name in events}
        sample |= {"channel": self.find_channels(events["channel"]), "has_place": self.has_place(events)}
        return Tally(tally.events, tally.arrays | sample)

    def check(self, tallies: list["SavedTally"]) -> None:
        """Warns of what the first pass shows and the header does not say."""
        names = ["channel", "has_place", *(name for name in ("TIME", "chip") if name in self.file.columns)]
        sample = {name: np.concatenate([tally[name] for tally in tallies]) for name in names}
        coverage.check_times(self.file, sample)
        coverage.check_band(self.file, self.channel_bins, sample["channel"][sample["channel"] >= 0], self.in_band)
        coverage.warn_of_lost(self.file, ~sample["has_place"], "have a null position, or one out of range")

    def parts(self) -> list[slice]:
        return [rows for (rows,) in tiles((slice(0, self.file.rows),), (ROWS_PER_TASK,))] or [slice(0, 0)]

    def placed_on(self, shape: Sequence[int], physical: Sequence[float]) -> Any:
        return self

    def screened(self, rows: slice) -> Iterator[tuple[Block, np.ndarray, np.ndarray]]:
        """Events, which of them to keep, and their channels."""
        for events, kept in self.file.blocks(rows):
            channels = self.find_channels(events["channel"])
            yield events, kept & (channels >= 0), channels

    def histogram(self, rows: slice, bins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        width = len(self.in_band)
        dtype = np.int32 if (int(bins.max()) + 1) * width < 2**31 else np.int64  # the narrower sorts twice as fast
        places = [np.zeros(0, dtype)]
        for events, kept, channels in self.screened(rows):
            own = bins.take(self.keys(events).clip(-1, len(bins) - 1))
            places.append((own.astype(dtype, copy=False) * width + channels)[selection(kept & (own >= 0))])
        return sorted_counts(np.concatenate(places))


def sorted_counts(places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct places and their counts. It sorts `places` itself."""
    places.sort()
    starts = np.flatnonzero(np.append(True, places[1:] != places[:-1])[: len(places)])
    return places[starts], np.diff(starts, append=len(places)).astype(np.uint32)


def selection(kept: np.ndarray) -> np.ndarray | slice:
    """An index that copies nothing where all are kept, as in a clean file."""
    return slice(None) if kept.all() else kept


class Pass(NamedTuple):
    reader: Reader
    part: Any
    output: Path
    bins: Path | None = None


def survey(task: Pass) -> Done:
    tally = task.reader.survey(task.part)
    np.savez(task.output, events=tally.events, **tally.arrays)  # type: ignore[arg-type]
    return Done(tally.events, [task.output])


@dataclass(frozen=True)
class SavedTally:
    """Read an array at a time, since all the tallies of a large file may not fit in memory."""

    path: Path

    def __getitem__(self, name: str) -> np.ndarray:
        with np.load(self.path) as arrays:
            return arrays[name]


def histogram(task: Pass) -> Done:
    assert task.bins is not None
    files = _histogram_files(task.output)
    for file, values in zip(files, task.reader.histogram(task.part, np.load(task.bins)), strict=True):
        np.save(file, values)
    return Done(None, files)


def _histogram_files(stem: Path) -> list[Path]:
    return [stem.with_suffix(f".{name}.npy") for name in ("places", "counts")]


class Gathering(NamedTuple):
    histograms: list[Path]
    group: Path
    bins: slice
    channels: int
    dtype: str


def gather(task: Gathering) -> Done:
    """Adds up every part's counts in some of the bins."""
    start, stop = task.bins.start * task.channels, task.bins.stop * task.channels
    spectra = np.zeros(stop - start, task.dtype)
    for stem in task.histograms:
        places, counts = (np.load(file, mmap_mode="r") for file in _histogram_files(stem))
        own = slice(*np.searchsorted(places, np.array([start, stop]).astype(places.dtype)))
        spectra[places[own] - start] += counts[own]
    return Done(None, write_region(task.group, (task.bins,), {SPECTRA: spectra.reshape(-1, task.channels)}))
