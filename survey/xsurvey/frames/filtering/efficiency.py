"""From the probes' scores: the threshold for a given X-ray loss, and the share of X-rays that it keeps."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from xsurvey.frames.filtering.plan import Filtering
from xsurvey.frames.filtering.probes import cell_side
from xsurvey.frames.filtering.time_bins import change_times
from xsurvey.store.event_store import probability
from xsurvey.store.zarr_store import Variable, add_variables, write_region

LOSSES = (0, 0.0025, 0.005, 0.01, 0.015, 0.02, 0.03, 0.04, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.5)
WATCHED_LOSSES = (0.05, 0.2, 0.5)  # a change in time shows sooner at these than at the default
ENERGY_BINS = 12
EVEN_WEIGHT = 5  # in any bin, the even probes together count for this many real events
SHARE = "share of valid X-rays kept"

Tables = dict[str, tuple[tuple[str, ...], Variable, np.ndarray]]  # each with its dimensions


def threshold_for(values: np.ndarray, weights: np.ndarray, losses: Sequence[float]) -> np.ndarray:
    """The least thresholds that at most these shares of `values` exceed; infinite for no loss at all."""
    if not len(values):
        return np.full(len(losses), np.inf)
    order = np.argsort(-values, kind="stable")
    above = np.cumsum(weights[order], dtype=float)
    position = np.searchsorted(above, np.multiply(losses, above[-1]), "right")
    return np.where(np.greater(losses, 0), values[order][np.minimum(position, len(values) - 1)], np.inf)


class Calibration:
    """The thresholds for `max_loss` and then for each of `LOSSES`, and what they do to the probes."""

    def __init__(self, probes: np.ndarray, prior: float, max_loss: float) -> None:
        self.probes, self.p_cosmic = probes, probability(probes["score"], prior)
        # Only where no event is valid do the even probes stand for X-rays at large.
        self.weight = probes["weight"] * (probes["follows"] | ~probes["follows"].any())
        typical = self.weight > 0
        cuts = threshold_for(self.p_cosmic[typical], self.weight[typical], [max_loss, *LOSSES])
        self.cuts = np.minimum(cuts, 1).astype(np.float32)

    def kept(self, bins: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """In each bin, the shares under every cut, and their binomial errors. With no probes, all are kept."""
        if not len(self.probes):
            return np.ones((len(self.cuts), *shape)), np.zeros((len(self.cuts), *shape))
        size, weight = int(np.prod(shape)), self.weight.astype(float)
        with np.errstate(invalid="ignore", divide="ignore"):
            if shape:
                even = self.probes["weight"] * ~self.probes["follows"]
                weight += EVEN_WEIGHT * even / np.bincount(bins, even, size)[bins].clip(1e-30)
            total = np.bincount(bins, weight, size)
            shares = np.array([np.bincount(bins, weight * (self.p_cosmic <= cut), size) / total for cut in self.cuts])
            inverse_count = np.bincount(bins, weight**2, size) / total**2
            errors = np.sqrt((shares * (1 - shares) + inverse_count) * inverse_count)
        return shares.reshape(-1, *shape), errors.reshape(-1, *shape)

    def tables_by(self, axis: str, dimensions: Mapping[str, int], bins: np.ndarray) -> Tables:
        shares, errors = self.kept(bins, tuple(dimensions.values()))
        names = tuple(dimensions)
        return {
            f"efficiency_by_{axis}": (names, Variable(SHARE), shares[0]),
            f"efficiency_by_{axis}_error": (names, Variable("its 1-sigma error"), errors[0]),
            f"loss_efficiency_by_{axis}": (("loss", *names), Variable(SHARE), shares[1:]),
            f"loss_efficiency_by_{axis}_error": (("loss", *names), Variable("its 1-sigma error"), errors[1:]),
        }


def write_efficiency(
    filtering: Filtering, calibration: Calibration, good_times: np.ndarray
) -> tuple[dict[str, float], list[Path]]:
    overall, error = calibration.kept(np.zeros(len(calibration.probes), int), ())
    tables = {
        **_by_position(filtering, calibration),
        **_by_energy(filtering, calibration),
        **_by_time(calibration, good_times),
        "loss": (("loss",), Variable("other choices of max_loss"), np.array(LOSSES)),
        "loss_threshold": (("loss",), Variable("greatest p_cosmic to keep", dtype="float32"), calibration.cuts[1:]),
        "loss_efficiency": (("loss",), Variable(SHARE), overall[1:]),
    }
    summary = {"threshold": calibration.cuts[0], "xray_loss": 1 - overall[0], "xray_loss_error": error[0]}
    return {name: float(value) for name, value in summary.items()}, write_tables(filtering.store, tables)


def write_tables(store: Path, tables: Tables) -> list[Path]:
    files = []
    for name, (dimensions, variable, values) in tables.items():
        add_variables(store, {name: variable}, dict(zip(dimensions, values.shape, strict=True)), values.shape)
        files += write_region(store, (), {name: values})
    return files


def _by_position(filtering: Filtering, calibration: Calibration) -> Tables:
    side, probes = cell_side(filtering.layout), calibration.probes
    y_starts, x_starts = (np.arange(0, length, side) for length in filtering.layout.shape)
    cells = (probes["y"] // side).astype(int) * len(x_starts) + probes["x"] // side
    return {
        "y_cell": (("y_cell",), Variable("first row of the cell", "pixel", "int32"), y_starts),
        "x_cell": (("x_cell",), Variable("first column of the cell", "pixel", "int32"), x_starts),
        **calibration.tables_by("position", {"y_cell": len(y_starts), "x_cell": len(x_starts)}, cells),
    }


def _by_energy(filtering: Filtering, calibration: Calibration) -> Tables:
    (lowest, highest), axis = filtering.thresholds.band, ("energy_bin",)
    edges = np.geomspace(max(lowest, min(filtering.thresholds.event, highest / 2), 1e-3), highest, ENERGY_BINS + 1)
    bins = np.searchsorted(edges[1:-1], calibration.probes["energy"])
    return {
        "energy_bin": (axis, Variable("geometric centre of the bin", "keV"), np.sqrt(edges[1:] * edges[:-1])),
        "energy_low": (axis, Variable("lower edge of the bin", "keV"), edges[:-1]),
        "energy_high": (axis, Variable("upper edge of the bin", "keV"), edges[1:]),
        **calibration.tables_by("energy", {"energy_bin": ENERGY_BINS}, bins),
    }


def _by_time(calibration: Calibration, good_times: np.ndarray) -> Tables:
    time, typical, axis = calibration.probes["time"], calibration.weight > 0, ("time_bin",)
    watched = calibration.cuts[[0, *(1 + LOSSES.index(loss) for loss in WATCHED_LOSSES)]]
    changes = change_times(time[typical], calibration.p_cosmic[typical, None] > watched)
    start, stop = (good_times[0, 0], good_times[-1, 1]) if len(good_times) else (0.0, 0.0)
    edges = np.concatenate([[time.min(initial=start)], changes, [time.max(initial=stop)]])
    return {
        "time_bin": (axis, Variable("start of the bin", "s"), edges[:-1]),
        "time_stop": (axis, Variable("end of the bin", "s"), edges[1:]),
        **calibration.tables_by("time", {"time_bin": len(changes) + 1}, np.searchsorted(changes, time, "right")),
    }
