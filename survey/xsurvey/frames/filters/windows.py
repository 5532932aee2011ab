"""The windows that can change an event's score: those centred on it that hold something else too."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from xsurvey.frames.detector.pixels import rows_of, spans
from xsurvey.frames.detector.scene import Rates, Scene
from xsurvey.frames.filters.own_charge import excused_owners
from xsurvey_kernels.frames.windows import CHANNEL_EDGES_KEV, CHANNELS, SIDE

PAIRS_AT_ONCE = 2_000_000
ISLAND_Y, ISLAND_X = np.divmod(np.arange(9), 3) - np.ones((2, 1), int)


class Company(NamedTuple):
    """The lit pixels in windows, apart from each central event's own."""

    window: np.ndarray  # ascending
    dx: np.ndarray
    dy: np.ndarray
    energy: np.ndarray
    pixel: np.ndarray


def company(scene: Scene, rates: Rates, events: np.ndarray, binning: int) -> Iterator[Company]:
    """In batches, with each window numbered by its position in `events`."""
    plane, reach = scene.layout.spaced(), SIDE // 2 * binning - 1
    rows = np.flatnonzero(rates.informative(scene)[scene.label])
    x, y = scene.layout.true_position(scene.pixels.x[rows], scene.pixels.y[rows])
    keys, belongs_to = plane.keys(scene.pixels.frame[rows], x, y), excused_owners(scene, rates)[scene.label[rows]]
    frame, (centre_x, centre_y) = scene.events.frame[events], scene.true_position(events)
    starts = np.searchsorted(keys, plane.keys(frame, 0 * centre_x, np.maximum(centre_y - reach, 0)))
    stops = np.searchsorted(keys, plane.keys(frame, 0 * centre_x, np.minimum(centre_y + reach + 1, plane.height)))
    batch = np.cumsum(stops - starts) // PAIRS_AT_ONCE
    for chosen in np.split(np.arange(len(events)), np.flatnonzero(np.diff(batch)) + 1):
        window, row = spans(starts[chosen], stops[chosen])
        window = chosen[window]
        dx, dy = x[row] - centre_x[window], y[row] - centre_y[window]
        inside = (np.abs(dx) <= reach) & (np.maximum(np.abs(dx), np.abs(dy)) > 1)
        inside &= belongs_to[row] != events[window]
        pixel = rows[row[inside]]
        yield Company(window[inside], dx[inside], dy[inside], scene.pixels.energy[pixel], pixel)


def select(others: Company, windows: np.ndarray) -> Company:
    """The company of some windows, renumbered from 0."""
    window, row = rows_of(others.window, windows)
    return Company(window, *(column[row] for column in others[1:]))


def paint(others: Company, islands: np.ndarray, binning: np.ndarray) -> np.ndarray:
    """Images, (window, y, x, channel): 1 where a pixel's energy falls in that channel."""
    images = np.zeros((len(islands), SIDE, SIDE, CHANNELS), np.float32)
    window, member = np.nonzero(islands)
    for owner, dx, dy, energy in ((window, ISLAND_X[member], ISLAND_Y[member], islands[window, member]), others[:4]):
        row, column = dy // binning[owner] + SIDE // 2, dx // binning[owner] + SIDE // 2
        images[owner, row, column, np.searchsorted(CHANNEL_EDGES_KEV, energy)] = 1
    return images
