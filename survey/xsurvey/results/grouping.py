"""Gathers a spectrum's channels into groups that can be seen: narrow on lines, and never nearly empty."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xsurvey.spectra.review.fitted_store import ComponentCounts

LEAST_COUNTS = 12
FEWEST_GROUPS = 8


class Grouped(NamedTuple):
    energy: np.ndarray  # the middle, in keV
    width: np.ndarray  # of the channels in it
    counts: np.ndarray
    model: np.ndarray  # with the background
    background: np.ndarray
    components: tuple[ComponentCounts, ...] = ()

    @property
    def residual(self) -> np.ndarray:
        """The signed root of each group's C-statistic, which is close to a unit Gaussian."""
        seen, expected = self.counts, self.model
        with np.errstate(all="ignore"):
            cstat = 2 * (expected - seen + np.where(seen > 0, seen * np.log(seen / expected), 0))
        return np.sign(seen - expected) * np.sqrt(np.maximum(cstat, 0))


def grouped(
    edges: np.ndarray,
    counts: np.ndarray,
    model: np.ndarray,
    background: np.ndarray,
    most: int,
    components: Sequence[ComponentCounts] = (),
) -> Grouped:
    """`edges` are (channel, 2), rising. The model sets the groups, since the counts would bias their own residuals."""
    has_model = np.isfinite(model).all() and model.any()
    guide = model if has_model else np.full(len(counts), max(np.nansum(counts), 1) / len(counts))
    # Each channel's share of a group: more where the model bends, as far as its counts allow.
    detail = np.sqrt(np.abs(np.gradient(np.log(np.maximum(guide, 1e-12 * guide.max())))))
    detail += detail.mean() / 2 + 1e-9
    room = np.minimum(guide / min(LEAST_COUNTS, guide.sum() / FEWEST_GROUPS), 1)
    share = room
    if room.sum() > most:
        gain = most / detail.sum()
        for _ in range(4):  # what faint channels cannot use goes to the others
            share = np.minimum(gain * detail, room)
            gain *= most / share.sum()
    opens = np.diff(np.floor(np.cumsum(share) - share + 1e-9), prepend=-1) > 0
    starts = np.flatnonzero(opens)
    low, high = edges[starts, 0], edges[np.append(starts[1:], len(edges)) - 1, 1]

    def summed(column: np.ndarray) -> np.ndarray:
        return np.add.reduceat(column, starts, dtype=float)

    groups = Grouped(
        (low + high) / 2, summed(edges[:, 1] - edges[:, 0]), summed(counts), summed(model), summed(background)
    )
    return groups._replace(components=tuple(each._replace(counts=summed(each.counts)) for each in components))
