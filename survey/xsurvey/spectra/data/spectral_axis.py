"""What a cube says of its planes, matched to a response's channels."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from xsurvey.errors import XsurveyError, warn
from xsurvey.spectra import ogip
from xsurvey.spectra.instrument.channels import Channels
from xsurvey.spectra.instrument.missions import channel_edges, mission_of
from xsurvey.spectra.ogip.headers import Keywords, axis_values
from xsurvey.spectra.ogip.subspace import Filter, filters_on, read_subspace
from xsurvey.store.keywords import number, text, unit_factor

ENERGY = re.compile(r"ENER.*|E|E_?(MID|CENTER|KEV)")
CHANNEL = re.compile(r"CHAN.*|PI|PHA")
KEV_ANGSTROM = 12.39842
MAX_OFFSET, MAX_SUBSET_OFFSET = 0.55, 0.25  # channels; an axis of all of them may name their edges


@dataclass(frozen=True)
class SpectralAxis:
    """Without `energies` or `numbers`, the planes are all the channels in order."""

    energies: tuple[np.ndarray, ...] = ()  # keV, for each unit that they may be in
    numbers: np.ndarray | None = None
    total: float | None = None  # DETCHANS
    labels: tuple[tuple[str, str], ...] = ()  # TELESCOP and INSTRUME
    number_filters: tuple[Filter, ...] = ()  # from the data subspace
    energy_filters: tuple[Filter, ...] = ()  # in eV
    # Whether `numbers` are the detector's, as PI and PHA are. Those of an array's "channel" may be just its indices.
    is_detector_numbering: bool = True

    def planes(self, path: Path, held: int, channels: Channels) -> np.ndarray:
        """The plane of each channel, or -1."""
        found = [self._by_energy(energies, channels) for energies in self.energies]
        for own in found or [self._by_number(path, held, channels)]:
            if own is not None:
                planes, inside = np.full(len(channels.numbers), -1), (own >= 0) & (own < len(channels.numbers))
                planes[own[inside]] = np.flatnonzero(inside)
                return planes
        if self.energies:
            what = f"{held:,} planes, at {self.energies[0].min():.4g} to {self.energies[0].max():.4g} keV, are not"
        else:
            what = f"{held:,} channels{'' if self.numbers is None else f', from {self.numbers.min():g},'} are not"
        raise XsurveyError(
            f"{path}: its {what} the {len(channels.numbers):,} channels of {channels.source.name}; "
            "use the response made for this cube, or bin the cube on the response's channels"
        )

    def columns(self, path: Path, held: int, channels: Channels, chosen: np.ndarray) -> np.ndarray:
        """Where the response's `chosen` channels are among the `held` of the cube."""
        planes, middles = self.planes(path, held, channels), channels.bins.mean(axis=1)
        is_held = planes >= 0
        for one in self.energy_filters:
            is_held &= one.holds(1000 * middles, 1000 * middles)
        for one in self.number_filters:
            values = 1000 * middles if mission_of(dict(self.labels)).pi_in_ev else channels.numbers
            is_held &= one.holds(values, values)
        if not is_held[chosen].all():
            span = f"{channels.bins[is_held].min():.4g}-{channels.bins[is_held].max():.4g} keV" if is_held.any() else ""
            raise XsurveyError(f"{path}: lacks some channels of the band; give a --band inside its own {span}")
        return planes[chosen]

    def _by_number(self, path: Path, held: int, channels: Channels) -> np.ndarray | None:
        """The channel of each plane, from 0."""
        count, first = len(channels.numbers), channels.numbers.min()
        if self.numbers is None:
            return np.arange(held) if held == count else None
        steps, start = np.diff(np.sort(self.numbers)), self.numbers.min()
        if held == count and np.all(steps > 0) and (np.any(steps != 1) or start <= max(first, 1.5)):
            if self.is_detector_numbering and np.all(steps == 1) and abs(start - first) == 1:
                warn(
                    f"{path}: numbers its channels from {start:g}, and {channels.source.name} from {first}; they are "
                    "matched in order, but renumber them before cropping, since a part is matched by number"
                )
            return np.argsort(np.argsort(self.numbers))
        # A short axis that starts at the first channel may as well be all of another response's.
        is_part = held < count and (self.total == count if self.total else start > 1)
        if not (is_part and np.all(steps == 1) and start % 1 == 0):
            return None
        origin = self._origin(path, int(start), int(self.numbers.max()), channels)
        return None if origin is None else (self.numbers - origin).astype(int)

    def _origin(self, path: Path, low: int, high: int, channels: Channels) -> int | None:
        """The number that a part, from `low` to `high`, would give to the response's first channel."""
        count, first = len(channels.numbers), int(channels.numbers.min())
        if self.is_detector_numbering:
            return first if low >= first else None
        possible = [origin for origin in {0, 1, first} if origin <= low and high < origin + count]
        if len(possible) < 2:
            return next(iter(possible), None)
        doubt = f"{path}: its channels {low}-{high} may count from 0 or 1, and {channels.source.name}'s do from {first}"
        remedy = "number them as the response does and name the dimension `pi`, or give energies as its coordinate"
        if first != 0:
            raise XsurveyError(f"{doubt}; {remedy}")
        warn(f"{doubt}, which is assumed; to be sure, {remedy}")  # indices and the response agree
        return first

    def _by_energy(self, energies: np.ndarray, channels: Channels) -> np.ndarray | None:
        edges, by_energy = channel_edges(mission_of(dict(self.labels)), channels), np.argsort(channels.bins[:, 0])
        middles, widths, ranks = (edges[1:] + edges[:-1]) / 2, np.diff(edges), np.argsort(np.argsort(energies))
        if len(energies) == len(middles) and np.all(np.abs(energies - middles[ranks]) <= MAX_OFFSET * widths[ranks]):
            return by_energy[ranks]
        own = np.searchsorted(edges, energies) - 1
        inside = (own >= 0) & (own < len(middles))
        is_centred = np.abs(energies[inside] - middles[own[inside]]) <= MAX_SUBSET_OFFSET * widths[own[inside]]
        if inside.sum() > 1 and is_centred.all() and np.all(np.diff(np.sort(own[inside])) == 1):
            return np.where(inside, by_energy.take(own, mode="clip"), -1)
        return None


def is_spectral(kind: str, unit: str) -> bool:
    """Whether an axis of this name and unit runs along the spectrum."""
    kind = kind.upper()
    return bool(ENERGY.fullmatch(kind) or CHANNEL.fullmatch(kind) or kind.startswith("WAVE") or _is_energy(unit))


def _is_energy(unit: str) -> bool:
    return unit.lower().endswith("ev")


def spectral_axis(keywords: Keywords, kind: str = "", unit: str = "", values: np.ndarray | None = None) -> SpectralAxis:
    """From an axis's name, unit and values, where it has them."""
    energies: tuple[np.ndarray, ...] = ()
    numbers, kind = None, kind.upper()
    if values is not None:
        if not np.isfinite(values).all():
            raise ValueError("its spectral axis holds NaN")
        if kind.startswith("WAVE"):
            energies = (KEV_ANGSTROM / (values * unit_factor(unit or "m", "Angstrom", kind)).clip(1e-9),)
        elif _is_energy(unit) or ENERGY.fullmatch(kind):
            energies = (values * unit_factor(unit, "keV", kind),) if unit else (values, values / 1000)
        elif CHANNEL.fullmatch(kind):
            numbers = values
    subspace = read_subspace(keywords)
    filters = [tuple(filters_on(subspace, name)) for name in ("PI", "ENERGY")]
    for one in filters[0] + filters[1]:
        one.ranges()  # so that a mistake in one names the file
    labels = tuple((key, text(keywords, key)) for key in ("TELESCOP", "INSTRUME"))
    return SpectralAxis(
        energies, numbers, number(keywords, "DETCHANS"), labels, filters[0], filters[1], kind in ("PI", "PHA")
    )


def fits_spectral_axis(hdus: Any, hdu: Any, keywords: Keywords) -> tuple[int | None, SpectralAxis]:
    """Its place among the array's axes, if the header says; an EBOUNDS table comes before the header's scale."""
    header, place, found = hdu.header, None, spectral_axis(keywords)
    for version in ("P", ""):  # CIAO keeps a binned column's values as physical coordinates
        names = [(text(header, f"CTYPE{axis}{version}"), text(header, f"CUNIT{axis}{version}")) for axis in (3, 2, 1)]
        if len(places := [place for place, name in enumerate(names) if is_spectral(*name)]) > 1:
            raise ValueError("more than one of its axes is spectral")
        if places:
            place = places[0]
            if (values := axis_values(header, 3 - place, hdu.shape[place], version)) is not None:
                # A header's CHANNEL is OGIP's column of that name.
                found = replace(spectral_axis(keywords, *names[place], values), is_detector_numbering=True)
    for table in ogip.extensions(hdus, "EBOUNDS")[:1]:
        if len(table.data) in (hdu.shape if place is None else [hdu.shape[place]]):
            found = spectral_axis(keywords, "ENERGY", "keV", ogip.energy_bins(table, "E_MIN", "E_MAX").mean(axis=1))
    return place, found
