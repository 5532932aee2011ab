"""One amplifier's gain, transfer inefficiency and trail, from the stamps of a line's events."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from xsurvey.frames.calibration.line import Line, find_line
from xsurvey.frames.calibration.stamps import COLUMNS, ROWS, SPLIT_SIGMAS, Stamps
from xsurvey.frames.detector.amplifiers import Amplifier
from xsurvey.frames.detector.pixels import take
from xsurvey.frames.detector.transfer import surviving_share

MAX_TRAIL = 0.15  # of the central pixel, in the next one of its column
MIN_SPREAD = 0.1  # of the events' rows, as a share of the amplifier's, to measure a slope
GRIDS = sorted(product((1, 2), (1, 2, 4, 8)), key=np.prod)
MIN_CELL_COUNTS, MIN_SHARPENING = 30, 1.1


class Response(NamedTuple):
    amplifier: Amplifier  # with its gain, CTI and trail
    line: Line
    heights: np.ndarray  # corrected, of the events that the line was fitted to
    all_heights: np.ndarray  # of every event's 3x3 or 5x5 island
    cti_error: float


def _own(amplifier: Amplifier, stamps: Stamps) -> tuple[Stamps, np.ndarray]:
    """The stamps whose islands this amplifier read, and their rows as a share of its height, from its middle."""
    section = amplifier.detector
    own = take(stamps, section.holds(stamps.y - 1, stamps.x - 1) & section.holds(stamps.y + 1, stamps.x + 1))
    return own, (own.y - section.y - (section.height - 1) / 2) / section.height


def _sums(values: np.ndarray, amplifier: Amplifier, reach: int) -> np.ndarray:
    islands = values[:, ROWS - reach : ROWS + reach + 1, COLUMNS - reach : COLUMNS + reach + 1]
    return np.where(islands > SPLIT_SIGMAS * amplifier.noise, islands, 0).sum(axis=(1, 2))


def _is_single(values: np.ndarray, amplifier: Amplifier, trail: float) -> np.ndarray:
    """No neighbour is lit, but for at most `trail` of the centre above or below it."""
    islands = values[:, ROWS - 1 : ROWS + 2, COLUMNS - 1 : COLUMNS + 2].reshape(-1, 9)
    split = SPLIT_SIGMAS * amplifier.noise + 1e-4 * islands[:, 4:5]
    in_column = np.sort(islands[:, [1, 7]])
    is_narrow = (islands[:, [0, 2, 3, 5, 6, 8]] <= split).all(axis=1) & (in_column[:, 0] <= split[:, 0])
    return is_narrow & (in_column[:, 1] <= split[:, 0] + trail * islands[:, 4])


def first_line(amplifier: Amplifier, stamps: Stamps, energy: float, island: int) -> Line | None:
    """Of single pixels, trailed or not; or, if `island` is 5, of the sums of 5x5 islands."""
    (_, _, values), positions = _own(amplifier, stamps)
    if island == 5:
        return find_line(_sums(values, amplifier, 2), positions, energy, 3 * amplifier.noise)
    single = _is_single(values, amplifier, MAX_TRAIL)
    line = find_line(values[single, ROWS, COLUMNS], positions[single], energy, amplifier.noise)
    # Where clouds are wide, only faint events are single, and they are not the line.
    return line if line and np.exp(line.centre) > 0.7 * np.median(_sums(values, amplifier, 1)) else None


def finer_amplifiers(amplifiers: Sequence[Amplifier], stamps: Stamps, energy: float, island: int) -> list[Amplifier]:
    """The division that makes the line clearly sharpest: amplifiers with one bias may still differ in gain."""
    best, sharpest = list(amplifiers), 0.0
    for grid in GRIDS:
        if any(side % parts for side, parts in zip(amplifiers[0].data.shape, grid, strict=True)):
            continue
        parts = [part for amplifier in amplifiers for part in amplifier.divided(grid)]
        lines = [first_line(part, stamps, energy, island) for part in parts]
        if all(line and line.counts >= MIN_CELL_COUNTS for line in lines) or (grid == (1, 1) and all(lines)):
            sharpness = sum(line.sharpness for line in lines if line)
            if sharpness > MIN_SHARPENING * sharpest:
                best, sharpest = parts, sharpness
    return sorted(best, key=lambda amplifier: amplifier.data[:2])


def measure_response(amplifier: Amplifier, stamps: Stamps, energy: float, island: int) -> Response | None:
    if (line := first_line(amplifier, stamps, energy, island)) is None:
        return None
    (_, y, values), positions = _own(amplifier, stamps)
    amplifier, cti_error = replace(amplifier, cti=0.0, trail=()), line.slope_error / amplifier.data.height
    for _ in range(2):  # the second time, trails no longer hide the events that are split
        if line.slope and line.spread > MIN_SPREAD:
            reads_at_top = amplifier.reads_at_top if amplifier.cti else line.slope > 0
            change = line.slope / amplifier.data.height * (1 if reads_at_top else -1)
            amplifier = replace(amplifier, cti=max(amplifier.cti + change, 0), reads_at_top=reads_at_top)
            if island == 3 and amplifier.cti:
                amplifier = replace(amplifier, trail=_trail(amplifier, y, values))
        corrected = _corrected(amplifier, y, values)
        chosen = _is_single(corrected, amplifier, 0) if island == 3 else np.ones(len(y), bool)
        heights = corrected[chosen, ROWS, COLUMNS] if island == 3 else _sums(corrected, amplifier, 2)
        if (line := find_line(heights, positions[chosen], energy, amplifier.noise)) is None:
            return None
    amplifier = replace(amplifier, gain=1000 * energy / np.exp(line.centre))
    return Response(amplifier, line, heights, _sums(corrected, amplifier, island // 2), cti_error)


def _trail(amplifier: Amplifier, y: np.ndarray, values: np.ndarray) -> tuple[float, ...]:
    """Clouds are symmetric and trails are not, so a trail is what follows an event less what goes before it."""
    column = values[:, :: -1 if amplifier.reads_at_top else 1, COLUMNS]
    lost = column[:, ROWS] * (1 / surviving_share(amplifier, y) - 1)
    telling = lost >= np.median(lost)
    shares = np.median(column[telling] / np.maximum(lost[telling], 1e-9)[:, None], axis=0)
    trail = np.maximum(shares[ROWS + 1 :] - shares[ROWS - 1 :: -1], 0)
    return tuple(np.round(trail / max(trail.sum(), 1), 4).tolist())


def _corrected(amplifier: Amplifier, y: np.ndarray, values: np.ndarray) -> np.ndarray:
    share, corrected = surviving_share(amplifier, y)[:, None].astype(np.float32), values.copy()
    rows = corrected[:, :: -1 if amplifier.reads_at_top else 1]
    for row in range(rows.shape[1]):
        rows[:, row] /= share
        for behind, part in enumerate(amplifier.trail[: rows.shape[1] - 1 - row], start=1):
            rows[:, row + behind] -= part * (1 - share) * rows[:, row]
    return corrected
