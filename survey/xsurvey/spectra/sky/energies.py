"""Finds each event's channel of the response."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.spectra.channels import Channels
from xsurvey.spectra.response import KEV_PER_UNIT
from xsurvey.spectra.sky.events import BLOCK, Block, EventFile

CALORIMETER_PI_KEV = 0.0005
MAX_STEPS = 2**20
UNSURE = -2  # a step with an edge in it


@dataclass(frozen=True)
class ByNumber:
    first: int
    count: int

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Places among the channels in order of number, or -1."""
        if values.dtype.kind == "f":  # with NaN for a null
            values = np.fmin(np.fmax(values, self.first - 1), self.first + self.count)
        places = values.astype(np.int32) - self.first
        places[places.view(np.uint32) >= self.count] = -1
        return places


@dataclass(frozen=True)
class ByEnergy:
    edges: np.ndarray  # rising, in the unit of the column
    places: np.ndarray  # of the channel below each edge, and above the last

    @cached_property
    def _steps(self) -> np.ndarray:
        """The place at even steps in energy, since a binary search for every event would take most of the run."""
        passed = np.searchsorted(self.edges, np.linspace(0, self.edges[-1], MAX_STEPS + 1), side="right")
        steps = np.where(np.diff(passed), UNSURE, self.places[passed[:-1]])
        steps[0] = UNSURE  # which also takes what is negative or NaN
        return steps

    def __call__(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            steps = np.multiply(values, MAX_STEPS / self.edges[-1], dtype=float).astype(np.intp)
        places = self._steps.take(steps, mode="clip")
        unsure = np.flatnonzero(places == UNSURE)
        places[unsure] = self.places[np.searchsorted(self.edges, values[unsure], side="right")]
        return places


def channel_finder(file: EventFile, channels: Channels) -> ByNumber | ByEnergy:
    if file.channel_column == "SIGNAL":
        return _by_energy(channels, KEV_PER_UNIT.get(str(file.keywords.get("TUNIT SIGNAL")).lower(), 1), 0)
    count, limits = len(channels.numbers), file.limits(file.channel_column)
    if limits and limits[1] - limits[0] + 1 == count:
        return ByNumber(int(limits[0]), count)
    if (file.keywords.get("TELESCOP"), file.channel_column) == ("XMM", "PI"):  # whole eV
        return _by_energy(channels, 1e-3, 0.5)
    finder = ByNumber(int(channels.numbers.min()), count)
    if not _agrees(file, channels, finder):
        raise XsurveyError(
            f"{file.path}: its {file.channel_column} channels are not the {count:,} of {channels.source.name}; "
            "use the response made for these events"
        )
    return finder


def _by_energy(channels: Channels, kev_per_unit: float, offset: float) -> ByEnergy:
    order = np.argsort(channels.bins[:, 0])
    edges = np.append(channels.bins[order, 0], channels.bins.max()) / kev_per_unit - offset
    return ByEnergy(edges, np.r_[-1, channels.ranks[order], -1].astype(np.int32))


def _agrees(file: EventFile, channels: Channels, finder: ByNumber) -> bool:
    """Where the header's range of channels does not show it, whether the first events bear the response out."""
    events = Block(file.columns, slice(BLOCK))
    values = events["channel"]
    places = finder(values)
    if not (known := places >= 0).any():
        return not file.rows
    if file.instrument != "imager":
        energies = (values + 0.5) * CALORIMETER_PI_KEV
    elif "ENERGY" in events:
        energies = events["ENERGY"] * KEV_PER_UNIT.get(str(file.keywords.get("TUNIT ENERGY", "eV")).lower(), 1)
    else:
        return file.limits(file.channel_column) is None and known.mean() > 0.99
    bins = channels.bins[np.argsort(channels.numbers)][places[known]]
    return bool(abs(np.median((energies[known] - bins.mean(axis=1)) / np.diff(bins)[:, 0].clip(1e-9))) < 0.75)
