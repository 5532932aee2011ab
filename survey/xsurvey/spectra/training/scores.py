"""How near estimates come to the truth, and how near they could."""

from typing import NamedTuple

import numpy as np

from xsurvey_kernels.spectra.models.parameters import NAMES

OUTLIER = 0.2  # the relative miss of Ichinohe et al. 2018, section 3.1
WITHIN = 0.68


class Outcome(NamedTuple):
    """Arrays are (spectrum, parameter)."""

    label: str
    truth: np.ndarray
    values: np.ndarray
    errors: np.ndarray
    least_errors: np.ndarray  # the Cramér-Rao bound

    def has(self, name: str) -> bool:
        """Whether a relative miss means anything."""
        return bool(self.truth[:, NAMES.index(name)].any())


def misses(estimated: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Relative, and so without the spectra whose true value is 0."""
    return (estimated[truth != 0] - truth[truth != 0]) / truth[truth != 0]


def delta68(estimated: np.ndarray, truth: np.ndarray) -> float:
    """The paper's measure: half the distance between the 16th and 84th percentiles of the relative misses."""
    low, high = np.percentile(misses(estimated, truth), [16, 84])
    return float(high - low) / 2


def floor68(least_errors: np.ndarray, truth: np.ndarray) -> float:
    """`delta68` of unbiased, Gaussian estimates with these errors."""
    from scipy import optimize, special

    sigmas = np.abs(least_errors[truth != 0] / truth[truth != 0])
    return optimize.brentq(
        lambda width: special.erf(width / sigmas / 2**0.5).mean() - WITHIN, sigmas.min() / 2, 2 * sigmas.max()
    )


def score(outcome: Outcome, name: str) -> dict[str, float | None]:
    truth, values, errors, least_errors = (array[:, NAMES.index(name)] for array in outcome[1:])
    return {
        "delta68": delta68(values, truth),
        "floor": floor68(least_errors, truth),
        "bias": float(np.median(misses(values, truth))),
        "outliers": float(np.mean(np.abs(misses(values, truth)) > OUTLIER)),
        "coverage": None if np.isnan(errors).all() else float(np.mean(np.abs(values - truth) <= errors)),
    }
