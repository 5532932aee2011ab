"""Histograms of an event store, from one pass that holds only a block of it at a time."""

import numpy as np

from xsurvey.results.events import Events

ENERGY_BINS, TIME_BINS, EVENTS_A_TIME_BIN = 160, 300, 400
LONGEST_SIDE, SHORTEST_SIDE, EVENTS_A_CELL = 256, 32, 4
# Every event falls in one of three classes, and a selection is a sum of them.
SELECTIONS = {"all": [0, 1, 2], "valid": [1, 2], "kept": [2], "rejected": [1]}


class Tally:
    def __init__(self, events: Events) -> None:
        self.events, self.cell = events, _cell_side(events)
        self.energy_edges, self.time_edges = _energy_edges(events), _time_edges(events)
        self.thresholds = events.data["loss_threshold"].values  # falling
        rows, columns = (-(-side // self.cell) for side in events.shape)
        sizes = {"image": rows * columns, "energy": len(self.energy_edges) + 1, "time": len(self.time_edges) - 1}
        sums = {name: np.zeros(3 * size, np.int64) for name, size in sizes.items()}
        self.rejected_by_threshold = np.zeros(len(self.thresholds), np.int64)
        self._corrected = np.zeros(sizes["time"])
        for block in events.blocks("x", "y", "energy", "time"):
            kind = block["valid"].astype(np.int32) + block["keep"]
            places = {
                "image": block["y"] // self.cell * columns + block["x"] // self.cell,
                "energy": _bins(np.log(block["energy"]), np.log(self.energy_edges), beyond=1),
                "time": _bins(block["time"], self.time_edges, beyond=0),
            }
            for name, place in places.items():
                sums[name] += np.bincount(3 * place + kind, minlength=len(sums[name]))
            kept = np.flatnonzero(block["keep"])
            weights = 1 / events.efficiency_at(block["time"][kept])
            self._corrected += np.bincount(places["time"][kept], weights, sizes["time"])
            p_cosmic = block["p_cosmic"][block["valid"]]
            self.rejected_by_threshold += [np.count_nonzero(p_cosmic > cut) for cut in self.thresholds]
        self._image = sums["image"].reshape(rows, columns, 3)
        self._energy, self._time = sums["energy"].reshape(-1, 3)[1:-1], sums["time"].reshape(-1, 3)

    def count(self, selection: str) -> int:
        return int(self.image(selection).sum())

    def image(self, selection: str) -> np.ndarray:
        return self._image[..., SELECTIONS[selection]].sum(axis=-1)

    def spectrum(self, selection: str) -> np.ndarray:
        """Counts a second and keV."""
        exposure = self.events.attrs["exposure"] or np.nan
        return self._energy[:, SELECTIONS[selection]].sum(axis=1) / np.diff(self.energy_edges) / exposure

    def light_curve(self, selection: str) -> np.ndarray:
        """Counts a second of good time; NaN where there was none. "corrected" is "kept" over the efficiency."""
        start, stop = self.events.good_times.T
        live = np.clip(self.time_edges[:, None] - start, 0, stop - start).sum(axis=1)
        seconds = np.where(np.diff(live) > self.events.attrs["frame_time"] * 0.75, np.diff(live), np.nan)
        counts = self._corrected if selection == "corrected" else self._time[:, SELECTIONS[selection]].sum(axis=1)
        return counts / seconds


def _bins(values: np.ndarray, edges: np.ndarray, beyond: int) -> np.ndarray:
    """For even edges, with `beyond` further bins at each end. The ends take whatever lies outside."""
    position = (values - float(edges[0])) / float(edges[1] - edges[0]) + beyond
    return np.clip(position, 0, len(edges) - 2 + 2 * beyond).astype(np.int32)


def _cell_side(events: Events) -> int:
    (height, width), cell = events.shape, 1
    while (side := max(height, width) / cell) > LONGEST_SIDE or (
        side > SHORTEST_SIDE and events.attrs["n_valid"] * cell**2 < EVENTS_A_CELL * height * width
    ):
        cell *= 2
    return cell


def _energy_edges(events: Events) -> np.ndarray:
    count = int(np.clip(np.sqrt(events.attrs["n_valid"]), 12, ENERGY_BINS))
    return np.geomspace(events.data["energy_low"].values[0], events.data["energy_high"].values[-1], count + 1)


def _time_edges(events: Events) -> np.ndarray:
    """Whole frames wide, and a little early so that rounding moves no frame to the next bin."""
    period, times = events.attrs["frame_time"], events.good_times
    start, stop = (times[0, 0], times[-1, 1]) if len(times) else (0, period)
    frames = max(round((stop - start) / period), 1)
    width = -(-frames // int(np.clip(events.attrs["n_valid"] // EVENTS_A_TIME_BIN, 10, TIME_BINS)))
    return start + period * (np.arange(0, frames + width, width) - 1e-3)
