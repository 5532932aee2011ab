"""Finds each event's channel of the response, and the channels that a filter has emptied."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xsurvey.errors import XsurveyError, warn
from xsurvey.spectra.instrument.channels import Channels
from xsurvey.spectra.instrument.missions import EPIC, Mission, PiScale, channel_edges, mission_of
from xsurvey.spectra.sky.events.file import BLOCK, Block, EventFile
from xsurvey.store.keywords import text

MAX_STEPS = 2**20
UNSURE = -2  # a step with an edge in it
MAX_ENERGY_ERROR = 0.05  # the share by which a response may disagree with events' energies and still be theirs
EDGE_SLACK = 0.02  # of a channel, for edges stored as float32


@dataclass(frozen=True)
class ByNumber:
    first: int
    count: int

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Places among the channels in order of number, or -1."""
        if values.dtype.kind == "f" or values.dtype.itemsize > 4:  # with NaN for a null, or too large for int32
            values = np.fmin(np.fmax(values, self.first - 1), self.first + self.count)
        places = values.astype(np.int32) - self.first
        places[places.view(np.uint32) >= self.count] = -1
        return places

    def extremes(self, is_whole: bool) -> np.ndarray:
        """(2, channel): the least and the greatest value of the column in each channel."""
        return np.tile(self.first + np.arange(self.count), (2, 1))


@dataclass(frozen=True)
class ByEnergy:
    edges: np.ndarray  # rising, in the unit of the column
    places: np.ndarray  # of the channel below each edge, and above the last

    @classmethod
    def of(cls, channels: Channels, edges: np.ndarray) -> "ByEnergy":
        return cls(edges, np.r_[-1, np.argsort(channels.bins[:, 0]), -1].astype(np.int32))

    @cached_property
    def _steps(self) -> np.ndarray:
        """The place at even steps in energy, since a binary search for every event would take most of the run."""
        passed = np.searchsorted(self.edges, np.linspace(0, self.edges[-1], MAX_STEPS + 1), side="right")
        steps = np.where(np.diff(passed), UNSURE, self.places[passed[:-1]])
        steps[0] = UNSURE  # which also takes what is negative or NaN
        return steps

    def __call__(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore", over="ignore"):
            steps = np.multiply(values, MAX_STEPS / self.edges[-1], dtype=float).astype(np.intp)
        places = self._steps.take(steps, mode="clip")
        unsure = np.flatnonzero(places == UNSURE)
        places[unsure] = self.places[np.searchsorted(self.edges, values[unsure], side="right")]
        return places

    def extremes(self, is_whole: bool) -> np.ndarray:
        """(2, channel): the least and the greatest value of the column in each channel."""
        ends = np.array([self.edges[:-1], self.edges[1:]])[:, np.argsort(self.places[1:-1])]
        return np.ceil(ends) - [[0], [1]] if is_whole else _inside(ends)


Finder = ByNumber | ByEnergy


def _inside(ends: np.ndarray) -> np.ndarray:
    return ends + EDGE_SLACK * (ends[1] - ends[0]) * [[1], [-1]]


def channel_finder(file: EventFile, channels: Channels) -> Finder:
    _compare_instruments(file, channels)
    count, limits = len(channels.numbers), file.limits(file.channel_column)
    has_range = bool(limits and limits[1] - limits[0] + 1 == count)
    kev_per_unit = file.kev_per_unit
    if file.mission.pi_in_ev and file.channel_column == "PI" and not (has_range and file.has_whole_channels):
        kev_per_unit = kev_per_unit or 1e-3  # EPIC's TUNIT is "CHAN"
    if kev_per_unit:
        edges = (channel_edges(file.mission, channels) / kev_per_unit).round(9)
        return ByEnergy.of(channels, edges - 0.5 if file.has_whole_channels else edges)
    finder = ByNumber(int(limits[0] if limits and has_range else channels.numbers.min()), count)
    if not has_range:
        scale = file.mission.pi_scale if file.instrument != "imager" else limits and file.pi_scale
        if scale and (edges_in_pi := _edges_in_pi(file.mission, scale, channels)) is not None:
            return _by_pi(channels, edges_in_pi)
        if not _bears_out(file, channels, finder, scale):
            raise _wrong_response(file, channels)
    _compare_energies(file, channels, finder)
    return finder


def _bears_out(file: EventFile, channels: Channels, finder: ByNumber, scale: PiScale | None) -> bool:
    """Where the header's range of channels does not show it, whether the first events fit the response."""
    events = Block(file.columns, slice(BLOCK))
    if not (known := (places := finder(events["channel"])) >= 0).any():
        return not file.rows
    if scale is None and "ENERGY" not in events:
        return file.limits(file.channel_column) is None and known.mean() > 0.99
    energies = scale.kev(events["channel"]) if scale else events["ENERGY"]
    in_channels, _ = _energy_offsets(energies, places, channels)
    return len(in_channels) > 0 and bool(abs(np.median(in_channels)) < 0.75)


def _wrong_response(file: EventFile, channels: Channels) -> XsurveyError:
    return XsurveyError(
        f"{file.path}: its {file.channel_column} channels are not the {len(channels.numbers):,} of "
        f"{channels.source.name}; use the response made for these events"
    )


def _edges_in_pi(mission: Mission, scale: PiScale, channels: Channels) -> np.ndarray | None:
    """The first PI of each channel of a response that was cut short or rebinned; None if it is on another scale."""
    edges = (channel_edges(mission, channels) - scale.zero_kev) / scale.width_kev
    if np.abs(edges - edges.round())[1:].max() > EDGE_SLACK:  # responses do not start at an energy of 0
        return None
    return np.append(np.floor(edges[0] + EDGE_SLACK), edges[1:].round())


def _by_pi(channels: Channels, edges: np.ndarray) -> Finder:
    finder = ByEnergy.of(channels, edges - 0.5)
    if np.all(np.diff(edges) == 1) and np.all(np.diff(finder.places[1:-1]) == 1):
        return ByNumber(int(edges[0]), len(edges) - 1)  # which is quicker
    return finder


def _energy_offsets(energies: np.ndarray, places: np.ndarray, channels: Channels) -> tuple[np.ndarray, np.ndarray]:
    """How far energies lie from the middles of their channels: in channels, and as a share of the energy."""
    known = (places >= 0) & np.isfinite(energies)
    bins = channels.bins[places[known]]
    offsets = energies[known] - bins.mean(axis=1)
    return offsets / np.diff(bins)[:, 0].clip(1e-9), offsets / bins.mean(axis=1).clip(1e-9)


def _compare_energies(file: EventFile, channels: Channels, finder: ByNumber) -> None:
    """The right number of channels does not yet make it the right response."""
    events = Block(file.columns, slice(BLOCK))
    if "ENERGY" in events and text(file.keywords, "TUNIT ENERGY"):
        energies = events["ENERGY"]
    elif scale := file.pi_scale:
        energies = scale.kev(events["channel"])
    else:
        return
    in_channels, shares = _energy_offsets(energies, finder(events["channel"]), channels)
    if len(shares) and abs(np.median(in_channels)) > 1.5 and abs(np.median(shares)) > MAX_ENERGY_ERROR:
        warn(
            f"{file.path}: its events' energies differ by {np.median(shares):+.0%} from those of their channels in "
            f"{channels.source.name}; check that the response was made for these events"
        )


def _compare_instruments(file: EventFile, channels: Channels) -> None:
    """Refuses another real instrument's response, unless it is a twin's that may stand in."""
    own, theirs = file.mission, mission_of(channels.labels)
    if not own.telescope or not theirs.telescope or (EPIC in (own, theirs) and own.telescope == theirs.telescope):
        return
    names = sorted(text(header, "INSTRUME").upper() for header in (file.keywords, channels.labels))
    if own.name == theirs.name:
        if own.has_modules or names[0] in names[1] or names[1] in names[0]:
            return
    elif not (own.pi_scale and theirs.pi_scale and own.pi_scale.width_kev == theirs.pi_scale.width_kev):
        raise XsurveyError(
            f"{file.path}: holds events of {own.name}, but {channels.source.name} is a response of {theirs.name}; "
            "use the response made for these events"
        )
    warn(
        f"{file.path}: it and {channels.source.name} are of different cameras ({', '.join(names)}); check the response"
    )


def whole_channels(file: EventFile, channels: Channels, finder: Finder) -> np.ndarray:
    """For each channel by rising number, whether the recorded filters and the screen let all its events through."""
    low, high = finder.extremes(file.has_whole_channels)
    whole = low >= (-np.inf if file.screen.least_pi is None else file.screen.least_pi)
    for one in file.filters(file.channel_column):
        whole &= one.holds(low, high)
    if file.channel_column != "ENERGY":
        ends = _inside(channels.bins.T.astype(float)) / file.kev_per_energy
        for one in file.filters("ENERGY"):
            whole &= one.holds(*ends)
    return whole
