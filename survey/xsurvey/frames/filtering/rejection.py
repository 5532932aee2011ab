"""Estimates the share of the particle background that each threshold removes.

The thresholds cut the range of `p_cosmic` into bands. The probes say how X-rays share out among the bands, and
any excess of valid events in one is background. That alone cannot tell how much background hides among the
X-rays in the lowest bands, so the fit has two priors: the tracks give the amount of background, and the method's
own likelihood ratios give its shares, which may be wrong by a smooth factor. Closed frames measure both.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from xsurvey.errors import warn
from xsurvey.frames.detector.scene import CELL, Rates, Scene
from xsurvey.frames.filtering.efficiency import Calibration, Tables
from xsurvey.frames.filtering.plan import Bands
from xsurvey.store.closed_frames import ClosedFrames
from xsurvey.store.zarr_store import Variable

MAX_LOG_RATIO = 6.0  # the probes sample higher ones too rarely to average them
RATIO_ERROR, RATIO_SMOOTHNESS, BAND_ERROR = 0.7, 1.5, 0.15  # all in the log of the likelihood ratio
# Closed frames differ a little from the observation. These are shares: of what the company of siblings removes,
# alike at all thresholds, and of what chance removes, at each on its own.
SIBLING_ERROR, CHANCE_ERROR = 0.15, 0.04
MAX_PRIOR_SIGMAS = 3.0
STEPS, MAX_STEP = 40, 0.5
PILE_UP_RATE = 0.01  # soft clusters a frame in one cell of `Rates.brightness`


class Measured(NamedTuple):
    """The share of the background above each band but the last."""

    removed: np.ndarray
    covariance: np.ndarray


def bands_of(calibration: Calibration) -> Bands:
    edges, weight = np.unique(calibration.cuts), calibration.weight / max(calibration.weight.sum(), 1e-30)
    band = np.searchsorted(edges, calibration.p_cosmic)
    ratio = np.exp(np.minimum(calibration.probes["score"], MAX_LOG_RATIO))
    xrays, variance, ratios = (np.bincount(band, each, len(edges)) for each in (weight, weight**2, weight * ratio))
    log_ratio = np.log(np.divide(ratios, xrays, out=np.ones(len(edges)), where=xrays > 0))
    return Bands(calibration.cuts.tolist(), xrays.tolist(), variance.tolist(), log_ratio.tolist())


def count_in_bands(p_cosmic: np.ndarray, cuts: list[float]) -> np.ndarray:
    at_most = [np.count_nonzero(p_cosmic <= cut) for cut in np.unique(np.array(cuts, np.float32))]
    return np.diff(at_most, prepend=0)


def count_tracks(scene: Scene, rates: Rates, frames: float) -> int:
    """Piled-up X-rays would pass for tracks, so on a bright source the rate elsewhere stands in."""
    soft_rate = rates.brightness * scene.is_soft.sum() / rates.brightness.size / frames
    is_piled = (rates.brightness >= 4) & (soft_rate > PILE_UP_RATE)
    x, y = (centres[scene.is_track].astype(int) // CELL for centres in (scene.clusters.x, scene.clusters.y))
    return round(np.count_nonzero(~is_piled[y, x]) / (1 - is_piled.mean()))


def removed_in_closed(bands: Bands, closed: ClosedFrames) -> Measured:
    cuts = [closed.cut_like(threshold) for threshold in np.unique(bands.cuts)[:-1]]
    kept, their_efficiency = np.reshape([(is_kept.mean(), share) for is_kept, share in cuts], (-1, 2)).T
    efficiency, count = np.cumsum(bands.xrays)[:-1], len(closed.x)
    factor = efficiency / their_efficiency
    sampling = np.minimum.outer(kept, kept) * (1 - np.maximum.outer(kept, kept)) / count + 1 / count**2
    by_siblings = SIBLING_ERROR * (efficiency - kept * factor)
    by_chance = CHANCE_ERROR * (1 - efficiency) + 1 / count
    covariance = sampling * np.outer(factor, factor) + np.outer(by_siblings, by_siblings) + np.diag(by_chance**2)
    return Measured(1 - kept * factor, covariance)


def estimate_rejection(
    bands: Bands, counts: np.ndarray, *, background: tuple[float, float], closed: ClosedFrames | None
) -> tuple[dict[str, float], Tables]:
    """From the valid events in each band, and how many of them the tracks suggest, with its relative error."""
    xrays, band = np.array(bands.xrays), np.searchsorted(np.unique(bands.cuts), bands.cuts)
    above = np.arange(len(xrays)) > band[:, None]
    removed = error = np.zeros(len(band))
    if counts.sum() and np.count_nonzero(xrays) > 1:
        measured = removed_in_closed(bands, closed) if closed else Measured(np.zeros(0), np.zeros((0, 0)))
        removed, error = _fit(bands, counts, above=above, background=background, measured=measured)
    # For a faint source on the particle background, (signal / noise)^2 goes as this.
    remaining = np.maximum(1 - removed, 1e-3)
    gain = (1 - above @ xrays) ** 2 / remaining
    results = {
        "background_removed": ("share of the particles' valid events that is rejected", removed),
        "background_removed_error": ("its 1-sigma error", error),
        "exposure_gain": ("factor on the exposure of a faint source, where particles dominate the noise", gain),
        "exposure_gain_error": ("its 1-sigma error", gain * error / remaining),
    }
    tables: Tables = {
        f"loss_{name}": (("loss",), Variable(meaning), values[1:]) for name, (meaning, values) in results.items()
    }
    return {name: float(values[0]) for name, (_, values) in results.items()}, tables


def _fit(
    bands: Bands, counts: np.ndarray, *, above: np.ndarray, background: tuple[float, float], measured: Measured
) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Newton steps in the logs of the amount of background and of the factors on the likelihood ratios."""
    xrays, probe_variance, log_ratio = (np.array(values) for values in bands[1:])
    total, size = counts.sum(), len(counts)
    distance = (log_ratio[:, None] - log_ratio) / RATIO_SMOOTHNESS
    prior = np.zeros((size + 1, size + 1))
    prior[0, 0] = background[1] ** 2
    prior[1:, 1:] = RATIO_ERROR**2 * np.exp(-(distance**2) / 2) + BAND_ERROR**2 * np.eye(size)
    start = np.append(np.log(min(background[0], total)), np.zeros(size))
    logs, above_edge = start.copy(), np.arange(size) > np.arange(len(measured.removed))[:, None]
    for _ in range(STEPS):
        amount, shares = np.exp(logs[0]), xrays * np.exp(log_ratio + logs[1:])
        shares /= shares.sum()
        share_slopes = np.diag(shares) - np.outer(shares, shares)
        expected = (total - amount) * xrays + amount * shares
        residuals = np.append(counts - expected, measured.removed - above_edge @ shares)
        slopes = np.column_stack(
            [np.zeros(len(residuals)), np.vstack([amount * share_slopes, above_edge @ share_slopes])]
        )
        slopes[:size, 0] = amount * (shares - xrays)
        noise = block_diag(np.diag(expected + (total - amount) ** 2 * probe_variance + 1), measured.covariance)
        gain = np.linalg.solve(slopes @ prior @ slopes.T + noise, slopes @ prior).T
        step = start + gain @ (residuals + slopes @ (logs - start)) - logs
        logs += step / max(np.abs(step).max() / MAX_STEP, 1)
        logs[0] = min(logs[0], np.log(total))
    if abs(logs[0] - start[0]) > MAX_PRIOR_SIGMAS * background[1]:
        warn(
            f"the events' company suggests {amount:,.0f} particle events, but the tracks {background[0]:,.0f}, so "
            "p_cosmic and the background removed are doubtful; give closed frames of this camera with --background"
        )
    covariance = (prior - gain @ slopes @ prior)[1:, 1:]
    removed, slopes = above @ shares, above @ share_slopes
    variance = np.einsum("ij,jk,ik->i", slopes, covariance, slopes) + removed * (1 - removed) / max(amount, 1)
    return removed, np.sqrt(variance)
