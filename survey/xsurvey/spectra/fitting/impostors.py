"""Decides which fits a power law or neutral iron would explain as well."""

import math
from functools import lru_cache

import jax
import numpy as np

from xsurvey.spectra.fitting.space import LoadedInstrument
from xsurvey.spectra.instrument.grid import LogGrid
from xsurvey_kernels.spectra.models.parameters import REDSHIFT, Role
from xsurvey_kernels.spectra.search.batch import CELLS_PER_BIN
from xsurvey_kernels.spectra.search.impostors import NEUTRAL_IRON_KEV, LineSearch, impostor_rises
from xsurvey_kernels.spectra.search.space import Candidates, Search

# Rises in cstat from the fit to a nucleus, and to one with a plasma, below which the fit is flagged. Where Fe XXV is
# resolved, a true plasma wins by a wide margin; in a CCD's spectrum it is one line, and a margin would flag many.
RESOLVED_DELTA_CSTAT, BLURRED_DELTA_CSTAT = (4.0, 2.0), (1.0, -4.0)
RESOLVING_SIGMA = 0.01  # keV, of the instrument
SETTLED_DELTA_CSTAT = -12.0  # where the redshift is known, so that the plasma's lines are not a choice
BRIGHT_SIGNAL_TO_NOISE, GOOD_FIT_SIGMAS = 300.0, 3.0

LINE_SIGMAS = (0.003, 0.012, 0.036, 0.11)  # keV
# In the fitted plasma's rest frame, keV: where the line's centre may lie, and the window that holds its wings too.
LINE_CENTRES, LINE_WINDOW = (6.2, 7.05), (5.95, 7.35)
CENTRES_PER_SIGMA = 1.5
MAX_SIGMAS = 7.0  # of a profile; farther wings would be denormal in float32
SETTLED_SHIFT = 0.003  # in ln(1 + z), between a nucleus's line and its host


def fits_with_impostor(instrument: LoadedInstrument, search: Search, best: Candidates) -> np.ndarray:
    """A bright spectrum that fits well is spared the test: `goodness` would have shown an impostor there."""
    source = np.asarray(search.batch.gridded.counts).sum(axis=1)[best.rows]
    signal_to_noise = source / np.sqrt(np.asarray(search.batch.total)[best.rows])
    is_suspect = ~((signal_to_noise > BRIGHT_SIGNAL_TO_NOISE) & (best.minima.goodness < GOOD_FIT_SIGMAS))
    is_suspect[is_suspect] = has_impostor(instrument, search, best.rows[is_suspect], best.minima.coords[is_suspect])
    return is_suspect


def has_impostor(instrument: LoadedInstrument, search: Search, rows: np.ndarray, coords: np.ndarray) -> np.ndarray:
    """For the fits at `coords` of the spectra in `rows`."""
    space, structure = search.space, search.parameter_map
    if not len(structure.plasmas) or not len(rows):
        return np.zeros(len(rows), bool)
    low, high = space.bounds[:, structure.plasmas[0, REDSHIFT]].tolist()
    known = low if low == high else space.expected_shift
    shifts = (low, high) if known is None else (known - SETTLED_SHIFT, known + SETTLED_SHIFT)
    blur = float(instrument.channels.blur_at(np.array(NEUTRAL_IRON_KEV)))
    columns = np.setdiff1d(structure.with_role(Role.COLUMN), structure.extras)
    fitted = tuple(columns[np.less(*space.bounds[:, columns])].tolist())
    rises = impostor_rises(search, _line_search(instrument.scan_grid, blur, shifts), rows, coords, fitted)
    if known is not None:
        return rises.nucleus < SETTLED_DELTA_CSTAT
    alone, with_plasma = RESOLVED_DELTA_CSTAT if blur * NEUTRAL_IRON_KEV < RESOLVING_SIGMA else BLURRED_DELTA_CSTAT
    return (rises.nucleus < alone) | (rises.with_plasma < with_plasma)


@lru_cache(maxsize=4)
def _line_search(grid: LogGrid, blur: float, shifts: tuple[float, float]) -> LineSearch:
    """`blur` is the instrument's sigma in ln E."""
    step, (start, stop) = CELLS_PER_BIN * grid.step, np.log(LINE_WINDOW)
    cells = (np.arange(math.ceil((stop - start) / step) * CELLS_PER_BIN) - (CELLS_PER_BIN - 1) / 2) * grid.step
    (lowest, highest), profiles, centres = np.log(LINE_CENTRES) - start, [], []
    for intrinsic in np.divide(LINE_SIGMAS, NEUTRAL_IRON_KEV):
        # The spacing takes no account of the blur, so that similar responses share a compiled kernel.
        centres.append(np.arange(lowest, highest, math.hypot(intrinsic, grid.step) / CENTRES_PER_SIGMA))
        sigma = math.hypot(intrinsic, blur, grid.step / math.sqrt(12))
        distances = np.abs(cells[:, None] - centres[-1]) / sigma
        in_cells = np.where(distances < MAX_SIGMAS, np.exp(-0.5 * distances**2), 0)
        shapes = in_cells.reshape(-1, CELLS_PER_BIN, len(centres[-1])).sum(axis=1)
        profiles.append(shapes * shapes.sum(axis=0) / np.square(shapes).sum(axis=0))
    bins = grid.log_centres(CELLS_PER_BIN)
    lines = LineSearch._make((tuple(profiles), tuple(centres), start, bins, np.array(shifts)))
    return jax.device_put(jax.tree.map(lambda array: np.asarray(array, np.float32), lines))
