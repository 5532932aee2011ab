"""An event store under one threshold: its events in blocks, its good times and its efficiency."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np
import xarray as xr

from xsurvey.frames.detector.settings import check_range
from xsurvey.frames.inputs.good_times import without_frames
from xsurvey.results.stores import Result

LEAST_BLOCK = 2**20


class Events:
    def __init__(self, result: Result, max_loss: float | None = None) -> None:
        """The loss is known only at the thresholds that were measured, so `max_loss` falls to the next of those."""
        check_range("--max-loss", max_loss, 0, 0.5)
        self.result, self.data, self.attrs = result, result.data, result.data.attrs
        self.shape: tuple[int, int] = tuple(self.attrs["settings"]["shape"])
        own = self.attrs["settings"]["max_loss"]
        self._wanted = wanted = own if max_loss is None else max_loss
        other = self.data.sel(loss=wanted + 1e-9, method="pad")
        if other["loss"] <= own <= wanted:
            self.max_loss, self.threshold, self.xray_loss = own, self.attrs["threshold"], self.attrs["xray_loss"]
            self.by_position, self.by_energy = (self.data[f"efficiency_by_{axis}"] for axis in ("position", "energy"))
        else:
            self.max_loss, self.threshold = float(other["loss"]), float(other["loss_threshold"])
            self.xray_loss = 1 - float(other["loss_efficiency"])
            self.by_position, self.by_energy = (other[f"loss_efficiency_by_{axis}"] for axis in ("position", "energy"))

    def notes(self) -> list[str]:
        notes = {
            f"The store has no threshold for --max-loss {self._wanted:g}, so that for {self.max_loss:g} is used.": (
                self._wanted - self.max_loss > 1e-9
            ),
            f"The input gave no frame time; times and rates assume {self.attrs['frame_time']:g} s.": (
                self.attrs.get("frame_time_assumed")
            ),
        }
        return [note for note, applies in notes.items() if applies]

    def blocks(self, *names: str) -> Iterator[dict[str, np.ndarray]]:
        """The named variables with `valid`, `p_cosmic` and `keep`, whole chunks at a time."""
        columns = self.data[[*names, "valid", "p_cosmic"]]
        (chunk,) = columns["p_cosmic"].encoding.get("chunks", (1,))
        step = -(-LEAST_BLOCK // chunk) * chunk

        def read(start: int) -> dict[str, np.ndarray]:
            part: xr.Dataset = columns.isel(event=slice(start, start + step))
            block = {str(name): column.values for name, column in part.items()}
            return block | {"keep": block["valid"] & (block["p_cosmic"] <= np.float32(self.threshold))}

        with ThreadPoolExecutor(1) as reader:  # one block ahead of its user
            coming = reader.submit(read, 0)
            for start in range(step, columns.sizes["event"], step):
                ready, coming = coming.result(), reader.submit(read, start)
                yield ready
            yield coming.result()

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

    def efficiency_image(self) -> np.ndarray:
        """For each pixel, the share of valid X-rays kept in its cell."""
        rows, columns = (
            np.searchsorted(self.data[axis].values, np.arange(side), "right") - 1
            for axis, side in zip(("y_cell", "x_cell"), self.shape, strict=True)
        )
        return self.by_position.values.astype(np.float32)[np.ix_(rows, columns)]
