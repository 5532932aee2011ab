"""From the probes' scores: the threshold for a given X-ray loss, and the share of X-rays that it keeps."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from xsurvey.frames.detector.pixels import Layout
from xsurvey.frames.detector.settings import Thresholds
from xsurvey.store.zarr_store import Variable, add_variables, write_region

LOSSES = (0, 0.0025, 0.005, 0.01, 0.015, 0.02, 0.03, 0.04, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.5)
ENERGY_BINS = 12
LEAST_CELL, MOST_CELLS = 64, 16
FEWEST_FOLLOWERS = 500


def probability(score: np.ndarray, prior: float) -> np.ndarray:
    """Bayes' rule, from the log likelihood ratio and the share of valid events that particles made."""
    return (1 / (1 + (1 - prior) / prior * np.exp(-score.astype(float)))).astype(np.float32)


def threshold_for(values: np.ndarray, weights: np.ndarray, losses: Sequence[float]) -> np.ndarray:
    """The least thresholds that at most these shares of `values` exceed; infinite for no loss at all."""
    if not len(values):
        return np.full(len(losses), np.inf)
    order = np.argsort(-values, kind="stable")
    above = np.cumsum(weights[order], dtype=float)
    position = np.searchsorted(above, np.multiply(losses, above[-1]), "right")
    return np.where(np.greater(losses, 0), values[order][np.minimum(position, len(values) - 1)], np.inf)


def write_efficiency(
    store: Path, probes: np.ndarray, prior: float, max_loss: float, layout: Layout, thresholds: Thresholds, exact: bool
) -> tuple[dict[str, float], list[Path]]:
    """`exact` says that the method rejects no valid event, so that no probes are needed."""
    p_cosmic, weight = probability(probes["score"], prior), probes["weight"]
    typical = probes["follows"] if probes["follows"].sum() >= FEWEST_FOLLOWERS else np.ones(len(probes), bool)
    cuts = np.minimum(threshold_for(p_cosmic[typical], weight[typical], [max_loss, *LOSSES]), 1).astype(np.float32)

    def kept(bins: np.ndarray, shape: tuple[int, ...], weight: np.ndarray = weight) -> tuple[np.ndarray, np.ndarray]:
        """The shares under every cut, and the binomial error of the first."""
        if exact:
            return np.ones((len(cuts), *shape)), np.zeros(shape)
        size = int(np.prod(shape))
        total, squares = np.bincount(bins, weight, size), np.bincount(bins, weight**2, size)
        with np.errstate(invalid="ignore", divide="ignore"):
            shares = np.array([np.bincount(bins, weight * (p_cosmic <= cut), size) / total for cut in cuts])
            inverse = squares / total**2
            error = np.sqrt((shares[0] * (1 - shares[0]) + inverse) * inverse)
        return shares.reshape(-1, *shape), error.reshape(shape)

    cell = max(LEAST_CELL, -(-max(layout.shape) // MOST_CELLS))
    y_starts, x_starts = (np.arange(0, side, cell) for side in layout.shape)
    cells = (probes["y"] // cell).astype(int) * len(x_starts) + probes["x"] // cell
    by_position, position_error = kept(cells, (len(y_starts), len(x_starts)))
    edges = np.geomspace(
        max(thresholds.band[0], min(thresholds.event, thresholds.band[1] / 2), 1e-3),
        thresholds.band[1],
        ENERGY_BINS + 1,
    )
    by_energy, energy_error = kept(np.searchsorted(edges[1:-1], probes["energy"]), (ENERGY_BINS,))
    overall, error = kept(np.zeros(len(probes), int), (), weight * typical)

    position, energy, share = ("y_cell", "x_cell"), ("energy_bin",), "share of valid X-rays kept"
    tables = {
        "y_cell": (position[:1], Variable("first row of the cell", "pixel", "int32"), y_starts),
        "x_cell": (position[1:], Variable("first column of the cell", "pixel", "int32"), x_starts),
        "energy_bin": (energy, Variable("geometric centre of the bin", "keV"), np.sqrt(edges[1:] * edges[:-1])),
        "energy_low": (energy, Variable("lower edge of the bin", "keV"), edges[:-1]),
        "energy_high": (energy, Variable("upper edge of the bin", "keV"), edges[1:]),
        "efficiency_by_position": (position, Variable(share), by_position[0]),
        "efficiency_by_position_error": (position, Variable("its 1-sigma error"), position_error),
        "efficiency_by_energy": (energy, Variable(share), by_energy[0]),
        "efficiency_by_energy_error": (energy, Variable("its 1-sigma error"), energy_error),
        "loss": (("loss",), Variable("other choices of max_loss"), np.array(LOSSES)),
        "loss_threshold": (("loss",), Variable("greatest p_cosmic to keep", dtype="float32"), cuts[1:]),
        "loss_efficiency": (("loss",), Variable(share), overall[1:]),
        "loss_efficiency_by_position": (("loss", *position), Variable(share), by_position[1:]),
        "loss_efficiency_by_energy": (("loss", *energy), Variable(share), by_energy[1:]),
    }
    files = []
    for name, (dimensions, variable, values) in tables.items():
        add_variables(store, {name: variable}, dict(zip(dimensions, values.shape, strict=True)), values.shape)
        files += write_region(store, (), {name: values})
    loss = np.nan_to_num([1 - overall[0], error])  # with no probes, nothing is rejected
    return {"threshold": float(cuts[0]), "xray_loss": float(loss[0]), "xray_loss_error": float(loss[1])}, files
