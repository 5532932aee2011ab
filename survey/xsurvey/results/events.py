"""An event store under one threshold, with what reports and exports need of stores of any age."""

from functools import cached_property

import numpy as np

from xsurvey.frames.inputs.good_times import without_frames
from xsurvey.results.stores import Result
from xsurvey.store.event_store import EventStore


class Events(EventStore):
    def __init__(self, result: Result, max_loss: float | None = None) -> None:
        super().__init__(result.data, max_loss)
        self.result = result

    @cached_property
    def good_times(self) -> np.ndarray:
        """(interval, 2), in seconds."""
        if "gti_start" in self.data:
            return np.column_stack([self.data["gti_start"], self.data["gti_stop"]])
        # The earliest stores have only their frame numbers, and their events' times.
        first, period = self.attrs["first_frame"], self.attrs["frame_time"]
        runs = without_frames(first, first + self.attrs["frames"], self.attrs.get("dropped_frames", []))
        ends = self.data[["time", "frame"]].isel(event=[0, -1] if self.data.sizes["event"] else [])
        offsets = (ends["time"] - ends["frame"] * period).values
        return runs * period + (np.sort(offsets) if len(offsets) else 0)

    @cached_property
    def by_time(self) -> tuple[np.ndarray, np.ndarray]:
        """The edges of the time bins, and the efficiency in each. Stores of 0.2.0 have one for the whole run."""
        if "time_bin" in self.data:
            edges = np.append(self.data["time_bin"], self.data["time_stop"][-1])
            return edges, self.measured("efficiency_by_time")
        edges = self.good_times.ravel()[[0, -1]] if len(self.good_times) else np.zeros(2)
        return edges, np.array([1 - self.xray_loss])

    def efficiency_at(self, times: np.ndarray) -> np.ndarray:
        edges, efficiency = self.by_time
        return efficiency[np.searchsorted(edges[1:-1], times, "right")]
