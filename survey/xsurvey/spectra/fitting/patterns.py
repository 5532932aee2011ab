"""The line patterns with which the scan correlates spectra: a plasma's, as the instrument blurs them."""

import math
from dataclasses import replace

import numpy as np

from xsurvey.runtime.cache import cached_on_disk
from xsurvey.spectra.instrument import regrid
from xsurvey.spectra.instrument.folding import Instrument
from xsurvey.spectra.instrument.grid import LogGrid
from xsurvey.spectra.models.emission import TableSpec, tabulate
from xsurvey.spectra.models.spec import ModelSpec
from xsurvey_kernels.spectra.baseline import BLOCKS
from xsurvey_kernels.spectra.search.scan import Patterns, pattern_transforms

SCAN_VALUES = {"abundance": (0.15, 0.6, 2.5), "velocity": (100.0, 400.0, 1300.0)}


def patterns_for(instrument: Instrument, model: ModelSpec) -> Patterns | None:
    """Of the first plasma. A range changes their values, but only freezing changes their number."""
    if not (plasmas := model.parameter_map.plasma_terms):
        return None
    request = model.table_request(plasmas[0], instrument.coarse_grid, is_for_fits=True)
    redshifts = np.array([model.bindings_of(term)["redshift"][1:3] for term in plasmas])
    covering = request.bindings["redshift"]._replace(low=redshifts.min(), high=redshifts.max())
    request = request._replace(bindings={**request.bindings, "redshift": covering})
    spec, values = plasmas[0].component.table_spec(request).merged(), []
    for name, usual in SCAN_VALUES.items():
        _, low, high, *_ = request.bindings[name]
        values.append(tuple(np.clip(usual, low, high).tolist()) if low < high else (low,))
    patterns = _tabulated(spec, instrument.scan_grid, instrument.blur, *values)
    low, high = (round(math.log1p(z) / patterns.step) for z in covering[1:3])
    lags = np.rint(patterns.shifts / patterns.step)
    return replace(patterns, is_allowed=(lags >= low) & (lags <= max(high, low + 1)))


@cached_on_disk
def _tabulated(
    spec: TableSpec, grid: LogGrid, blur: tuple, abundances: tuple[float, ...], velocities: tuple[float, ...]
) -> Patterns:
    from scipy import fft

    (temperatures, emission), lags = tabulate(spec), np.arange(spec.shifts[0], spec.shifts[1] + 3)
    rest = LogGrid(grid.step, grid.first + lags[0], -(-(grid.size + len(lags)) // BLOCKS) * BLOCKS)
    wanted = np.log(np.square(velocities) + spec.sampling.velocity_floor**2)
    rungs = np.abs(spec.widths[:, None] - wanted).argmin(axis=0)
    rows = emission[:, rungs].take(np.arange(rest.size) + rest.first - spec.rest.first, axis=-1, mode="clip")
    sigma = np.interp(rest.centres / math.exp(lags.mean() * grid.step), blur[0], blur[1]) / grid.step
    # A cell's width, and the two splines whose smoothing the table has undone, add 11/12 cell^2.
    rows = (rows.reshape(-1, rest.size) @ regrid.gaussian(np.sqrt(sigma**2 + 11 / 12))).reshape(rows.shape)
    spectra = rows[:, None, :, 0] + np.reshape(abundances, (-1, 1, 1)) * rows[:, None, :, 1]

    log_kt, length = np.log(temperatures), 2 * fft.next_fast_len(rest.size // 2, real=True)
    flat, energies = spectra.reshape(-1, rest.size).clip(0).astype(np.float32), rest.centres.astype(np.float32)
    transforms = pattern_transforms(flat, energies, log_kt.repeat(len(flat) // len(log_kt)), grid.step, length)
    axes = {"log_kt": log_kt, "abundances": abundances, "widths": spec.widths[rungs], "shifts": lags * grid.step}
    arrays: dict = {name: np.array(axis, np.float32) for name, axis in (axes | {"energies": grid.centres}).items()}
    arrays |= {
        "transforms": np.asarray(transforms).reshape(*spectra.shape[:3], 2, -1),
        "is_allowed": np.ones(len(lags), bool),
    }
    return Patterns(**arrays, step=grid.step)
