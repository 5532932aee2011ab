"""What share of the X-rays, and of the particle background, an event store holds in each of its pixels."""

from typing import NamedTuple

import numpy as np

from xsurvey.store.event_store import EventStore

CLEAR_SIGMA = 3.0  # a cell or an energy bin that departs less from the smooth trend takes the trend's value
CLEAR_CHI_SQUARE = 20.0  # for the five terms of a quadratic surface


class Sensitivity(NamedTuple):
    """Of each pixel of a map, for the fit."""

    xrays: np.ndarray  # (y, x): the share kept
    back_scale: np.ndarray  # (y, x): its share of the whole sensor's background
    energies: np.ndarray  # keV
    by_energy: np.ndarray  # a further factor on X-rays

    def with_energy(self, energies: np.ndarray, throughput: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A throughput, (bin, energy), times `by_energy`, at the energies of both."""
        if not np.ptp(self.by_energy):
            return energies, throughput
        both = np.union1d(self.energies, energies) if len(energies) > 1 else self.energies
        weights = np.array([np.interp(both, energies, one) for one in np.eye(len(energies))])
        return both, throughput @ weights * np.interp(both, self.energies, self.by_energy)


def live_pixels(store: EventStore) -> np.ndarray:
    """Where an event can be valid: off the border of each sensor, and in no pixel that was left out."""
    settings = store.attrs["settings"]
    depth, sensors = settings.get("island", 3) // 2, 2 if settings["gap"] else 1
    rows, columns = (np.arange(side) % (side // sensors) for side in store.shape)
    live = np.outer(*((line >= depth) & (line <= line.max() - depth) for line in (rows, columns)))
    x, y = np.reshape(store.attrs.get("hot_pixels", []), (-1, 2)).astype(int).T
    live[y, x] = False
    return live & ~store.data["masked"].values if "masked" in store.data else live


def efficiency_image(store: EventStore) -> np.ndarray:
    values = np.nan_to_num(store.measured("efficiency_by_position"), nan=1 - store.xray_loss)
    return store.by_pixel(smoothed_cells(values, _errors(store, "position")))


def energy_factors(store: EventStore) -> tuple[np.ndarray, np.ndarray]:
    """Energies in keV, and the efficiency at each over the overall one."""
    overall = 1 - store.xray_loss
    departures = np.nan_to_num(store.measured("efficiency_by_energy") - overall)
    return store.data["energy_bin"].values, 1 + _if_clear(departures, _errors(store, "energy")) / overall


def _errors(store: EventStore, axis: str) -> np.ndarray:
    """Stores of 0.2.0 have errors only at their own threshold."""
    errors = store.measured(f"efficiency_by_{axis}_error")
    if errors is None:
        own = store.attrs["xray_loss"]
        errors = store.data[f"efficiency_by_{axis}_error"].values * np.sqrt(store.xray_loss / max(own, 1e-3))
    return np.nan_to_num(errors, nan=1.0).clip(1e-9)


def smoothed_cells(values: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """A noisy map as a constant or a quadratic surface, but for the cells that clearly depart from it.

    Otherwise the noise of each cell would pass into the fitted norms, and into none of their errors.
    """
    y, x = (axis.ravel() for axis in np.meshgrid(*(np.linspace(-1, 1, side) for side in values.shape), indexing="ij"))
    terms, flat = np.column_stack([np.ones(len(x)), x, y, x * x, x * y, y * y]), values.ravel()
    # A bright source's cell is the best measured and the least typical, so it counts for no more than another.
    weights = 1 / np.maximum(errors.ravel(), np.median(errors))
    for _ in range(3):
        level, surface = (
            own @ np.linalg.lstsq(own * weights[:, None], flat * weights)[0] for own in (terms[:, :1], terms)
        )
        trend = surface if np.sum(((surface - level) * weights) ** 2) > CLEAR_CHI_SQUARE else level
        weights = weights / np.maximum(np.abs(flat - trend) * weights / CLEAR_SIGMA, 1)
    return (trend + _if_clear(flat - trend, errors.ravel())).reshape(values.shape)


def _if_clear(departures: np.ndarray, errors: np.ndarray) -> np.ndarray:
    return np.where(np.abs(departures) > CLEAR_SIGMA * errors, departures, 0)
