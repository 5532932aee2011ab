"""Finished event stores, which `frames filter` writes and which maps, reports and exports read."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import numpy as np

from xsurvey.errors import XsurveyError

if TYPE_CHECKING:
    import xarray as xr

KIND = "events"
MIN_BLOCK = 2**20
MAX_LOSS = 0.5


def probability(score: np.ndarray, prior: float) -> np.ndarray:
    """Bayes' rule, from the log likelihood ratio and the share of valid events that particles made."""
    return (1 / (1 + (1 - prior) / prior * np.exp(-score.astype(float)))).astype(np.float32)


def likelihood_ratio(p_cosmic: Any, prior: float) -> np.ndarray:
    """Undoes Bayes' rule, so that two stores with different priors can be compared."""
    p_cosmic = np.asarray(p_cosmic, float)
    with np.errstate(divide="ignore"):
        return p_cosmic / (1 - p_cosmic) * (1 - prior) / prior


class EventStore:
    """An event store under one threshold."""

    def __init__(self, data: "xr.Dataset", max_loss: float | None = None) -> None:
        """The loss is known only at the thresholds that were measured, so `max_loss` falls to the next of those."""
        if max_loss is not None and not 0 <= max_loss <= MAX_LOSS:
            raise XsurveyError(f"--max-loss {max_loss:g}: is out of range; give a number from 0 to {MAX_LOSS:g}")
        self.data, self.attrs = data, data.attrs
        self.shape: tuple[int, int] = tuple(self.attrs["settings"]["shape"])
        own = self.attrs["settings"]["max_loss"]
        self._wanted = wanted = own if max_loss is None else max_loss
        other = data.sel(loss=wanted + 1e-9, method="pad")
        self._other = None if other["loss"] <= own <= wanted else other
        if self._other is None:
            self.max_loss, self.threshold, self.xray_loss = own, self.attrs["threshold"], self.attrs["xray_loss"]
        else:
            self.max_loss, self.threshold = float(other["loss"]), float(other["loss_threshold"])
            self.xray_loss = 1 - float(other["loss_efficiency"])

    def measured(self, name: str) -> Any:
        """A table or figure at this threshold; None if the store was written without it."""
        if self._other is not None:
            return self._other[f"loss_{name}"].values if f"loss_{name}" in self._other else None
        return self.data[name].values if name in self.data else self.attrs.get(name)

    @property
    def whole_band(self) -> tuple[float, float]:
        """In keV: where no event was left out for its energy."""
        (low, high), cuts = self.attrs["settings"]["band"], self.attrs["thresholds_kev"]
        return max(low, cuts["event"]) * (1 - 1e-6), min(high, cuts["mip"]) * (1 + 1e-6)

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
        """The named variables with `valid`, `p_cosmic`, `keep` and each event's `row`, whole chunks at a time."""
        columns = self.data[[*names, "valid", "p_cosmic"]]
        (chunk,) = columns["p_cosmic"].encoding.get("chunks", (1,))
        step = -(-MIN_BLOCK // chunk) * chunk

        def read(start: int) -> dict[str, np.ndarray]:
            part = columns.isel(event=slice(start, start + step))
            block = {str(name): column.values for name, column in part.items()}
            return block | {"keep": is_kept(block, self.threshold), "row": start + np.arange(part.sizes["event"])}

        with ThreadPoolExecutor(1) as reader:  # one block ahead of its user
            coming = reader.submit(read, 0)
            for start in range(step, columns.sizes["event"], step):
                ready, coming = coming.result(), reader.submit(read, start)
                yield ready
            yield coming.result()

    def by_pixel(self, by_cell: np.ndarray) -> np.ndarray:
        """An image of a table along `y_cell` and `x_cell`."""
        rows, columns = (
            np.searchsorted(self.data[axis].values, np.arange(side), "right") - 1
            for axis, side in zip(("y_cell", "x_cell"), self.shape, strict=True)
        )
        return by_cell.astype(np.float32)[np.ix_(rows, columns)]


def is_kept(events: Mapping[str, np.ndarray], threshold: float) -> np.ndarray:
    return events["valid"] & (events["p_cosmic"] <= np.float32(threshold))
