"""Checks a network's estimates against their spectra, on the coarse bins."""

import numpy as np

from xsurvey.spectra.fitting.config import FitConfig
from xsurvey.spectra.fitting.impostors import has_impostor
from xsurvey.spectra.fitting.space import LoadedInstrument
from xsurvey.spectra.fitting.variables import Status
from xsurvey_kernels.spectra.likelihood.objective import SHIFT_TRUST
from xsurvey_kernels.spectra.models.coordinates import line_width, to_coordinates, to_values
from xsurvey_kernels.spectra.models.parameters import LIGHT_KM_S, REDSHIFT, VELOCITY
from xsurvey_kernels.spectra.search.minimum import POOR_FIT_SIGMAS
from xsurvey_kernels.spectra.search.residuals import coarse_goodness
from xsurvey_kernels.spectra.search.space import Search

COARSE_SYSTEMATIC = 0.05  # for the coarse model, and a step that stops short of the minimum
# In the network's own errors, from its estimate to where the data lead:
DOUBTFUL_SIGMAS, MISSED_SIGMAS = 2.0, 4.0
FULL_STEP = 0.9  # of the trust radius


def check_estimates(
    config: FitConfig,
    instrument: LoadedInstrument,
    search: Search,
    *,
    rows: np.ndarray,
    values: np.ndarray,
    errors: np.ndarray,
) -> dict[Status, np.ndarray]:
    """Even a sound estimate is too rough for a bright spectrum's noise, so it is judged after one scoring step.

    Only where that leaves a doubt are more steps taken.
    """
    bounds, floor, none_held = config.model.bounds, instrument.velocity_floor, np.zeros(values.shape[1], bool)
    values = np.nan_to_num(values).clip(*bounds)

    def stepped(chosen: np.ndarray, starts: np.ndarray, tolerance: float | None) -> np.ndarray:
        starts = to_coordinates(starts, floor)
        return search.fit(rows[chosen], starts, none_held, exact=False, tolerance=tolerance).minima.coords

    def pulls(coords: np.ndarray) -> np.ndarray:
        return np.nan_to_num(np.abs(to_values(coords.astype(float), floor) - values) / errors).max(axis=1)

    def judge(chosen: np.ndarray) -> None:
        goodness = coarse_goodness(search, rows[chosen], coords[chosen], max(config.systematic, COARSE_SYSTEMATIC))
        is_poor[chosen] = ~(goodness < POOR_FIT_SIGMAS)
        is_impostor[chosen] = has_impostor(instrument, search, rows[chosen], coords[chosen])

    every, (is_poor, is_impostor) = np.arange(len(rows)), np.zeros((2, len(rows)), bool)
    coords, first = stepped(every, values, np.inf), to_coordinates(values, floor)
    judge(every)
    is_cut_short = np.abs(coords - first)[:, REDSHIFT] > FULL_STEP * SHIFT_TRUST * line_width(first[:, VELOCITY])
    if len(doubted := np.flatnonzero((pulls(coords) > DOUBTFUL_SIGMAS) | is_cut_short | is_poor | is_impostor)):
        # Lines as broad as the redshift is uncertain overlap the true ones.
        starts, blur = values[doubted], LIGHT_KM_S * np.nan_to_num(errors[doubted, REDSHIFT])
        starts[:, VELOCITY] = np.hypot(starts[:, VELOCITY], DOUBTFUL_SIGMAS * blur)
        coords[doubted] = stepped(doubted, starts, None)
        judge(doubted)
    return {Status.POOR_FIT: is_poor | (pulls(coords) > MISSED_SIGMAS), Status.IMPOSTOR: is_impostor}
