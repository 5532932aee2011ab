"""Puts an event store's energies in channels."""

from dataclasses import dataclass

import numpy as np

from xsurvey.spectra.instrument.channels import Channels
from xsurvey.spectra.instrument.missions import OTHER
from xsurvey.spectra.sky.events.energies import ByEnergy, channel_edges
from xsurvey.store.event_store import EventStore

MAX_ADU_EV = 50  # a larger gain is a change of unit, as from keV
GOLDEN_RATIO = (5**0.5 - 1) / 2  # its multiples, less their whole parts, spread most evenly


@dataclass(frozen=True)
class PulseHeights:
    find_channels: ByEnergy
    step: float  # keV in one ADU; 0 where energies were never whole numbers of anything

    @classmethod
    def of(cls, store: EventStore, channels: Channels) -> "PulseHeights":
        gains = [amplifier["gain"] for amplifier in store.attrs.get("amplifiers", [])]
        gain = max(gains, default=store.attrs["settings"]["gain"] or 0)
        return cls(ByEnergy.of(channels, channel_edges(OTHER, channels)), gain / 1000 if gain <= MAX_ADU_EV else 0)

    @property
    def count(self) -> int:
        return len(self.find_channels.edges) - 1

    def places(self, energy: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Among the channels by rising number, or -1. `rows` are the events' positions in their store.

        Each energy moves within its ADU, or channels that hold unequal numbers of ADU would make a comb.
        """
        if self.step:
            energy = energy + self.step * (rows * GOLDEN_RATIO % 1 - 0.5)
        return self.find_channels(energy)
