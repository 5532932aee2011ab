"""Turns labelled events into endless training batches for each network."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.frames.detector.events import padded
from xsurvey.frames.detector.pixels import join, spans, take
from xsurvey.frames.detector.scene import Rates
from xsurvey.frames.filters.context import neighbours
from xsurvey.frames.filters.windows import Company, company, paint, select
from xsurvey.frames.simulation.exposure import XRAY
from xsurvey.frames.training.examples import Examples, Labelled
from xsurvey_kernels.frames import cnn, unet
from xsurvey_kernels.frames.training import TRAINING_ODDS
from xsurvey_kernels.frames.windows import BINNINGS, SIDE

CONTEXT_EVENTS, CONTEXT_PAIRS = 1024, 6144
CNN_WINDOWS, UNET_WINDOWS = 96, 8
CLOSENESS_BLUR = 0.15


def _classes(sets: Iterable[Examples]) -> Iterator[tuple[Labelled, Rates, bool, float]]:
    """With the weight of one event, such that every set has the training odds."""
    for examples in sets:
        total, scale = len(examples.particles.events), 1 / max(len(examples.xrays.events), 1)
        yield examples.xrays, examples.rates, False, total * scale
        yield examples.particles, examples.rates, True, TRAINING_ODDS


def context_batches(sets: Iterable[Examples], random: np.random.Generator) -> Iterator[tuple]:
    pairs, rows = [], []
    for (scene, _, events), rates, is_particle, weight in _classes(sets):
        if len(events):
            owners, found = zip(*neighbours(scene, rates, events), strict=True)
            pairs.append(join(found))
            counts = np.bincount(np.concatenate(owners), minlength=len(events))
            rows.append(
                np.column_stack([counts, np.broadcast_to([is_particle, weight], (len(events), 2))]).astype("f4")
            )
    near, table = join(pairs), np.concatenate(rows)
    del pairs, rows
    counts = table[:, 0].astype(int)
    stops = np.cumsum(counts)
    while True:
        chosen = random.integers(len(table), size=CONTEXT_EVENTS)
        owner, row = spans(stops[chosen] - counts[chosen], stops[chosen])
        _, label, weights = table[chosen].T
        weights = weights * (np.cumsum(counts[chosen]) <= CONTEXT_PAIRS)
        # Spare pairs belong to an event past the last, which the sum leaves out.
        owner = padded(owner[:CONTEXT_PAIRS], CONTEXT_PAIRS, CONTEXT_EVENTS)
        batch = take(near, padded(row[:CONTEXT_PAIRS], CONTEXT_PAIRS))
        # Blurred, so that the network learns a trend and not which library is which.
        blur = random.normal(0, CLOSENESS_BLUR, CONTEXT_EVENTS + 1).astype("f4")[owner]
        yield batch._replace(closeness=np.clip(batch.closeness + blur, 0, 1)), owner, label, weights


class _Windows(NamedTuple):
    binning: np.ndarray
    origin: np.ndarray  # of the central event
    weight: np.ndarray


class WindowPool:
    """Every window, with the origin of each pixel in place of its row."""

    def __init__(self, sets: Iterable[Examples], random: np.random.Generator) -> None:
        self.random = random
        others, tables, islands, count = [], [], [], 0
        for (scene, origin, events), rates, is_particle, weight in _classes(sets):
            if not is_particle:
                islands.append(scene.islands(events[:2000]))
            for binning in BINNINGS:
                found = join(company(scene, rates, events, binning))
                windows, number = np.unique(found.window, return_inverse=True)
                small = (found.dx.astype("i2"), found.dy.astype("i2"), found.energy, origin[found.pixel].astype("i4"))
                others.append(Company(number + count, *small))
                centre = origin[scene.events.pixel[events[windows]]]
                tables.append(_Windows(np.full(len(windows), binning), centre, np.full(len(windows), weight)))
                count += len(windows)
        self.others, self.windows, self.islands = join(others), join(tables), np.concatenate(islands)

    def _draws(self, size: int, binnings: tuple[int, ...]) -> Iterator[tuple[np.ndarray, Company, _Windows]]:
        """Equal numbers for each binning and origin, weighted back to their true shares within a binning."""
        windows, random = self.windows, self.random
        kinds = [
            (windows.binning == binning) & ((windows.origin == XRAY) == xray) for binning in binnings for xray in (0, 1)
        ]
        strata = [np.flatnonzero(kind) for kind in kinds]
        if not all(map(len, strata)):
            raise XsurveyError("the libraries give too few windows to train on; simulate more protons")
        cumulative = [np.cumsum(windows.weight[rows]) for rows in strata]
        totals = np.array([sums[-1] for sums in cumulative]).reshape(-1, 2)
        each = size // len(strata)
        weight = np.repeat((2 * totals / totals.sum(axis=1, keepdims=True)).ravel(), each).astype("f4")
        while True:
            picks = [
                rows[np.searchsorted(sums, random.random(each) * sums[-1])]
                for rows, sums in zip(strata, cumulative, strict=True)
            ]
            chosen = np.concatenate(picks)
            others, drawn = select(self.others, chosen), take(windows, chosen)._replace(weight=weight)
            flip_x, flip_y, swap = random.choice([-1, 1], (3, size))[:, others.window]
            dx, dy = others.dx * flip_x, others.dy * flip_y
            others = others._replace(dx=np.where(swap > 0, dy, dx), dy=np.where(swap > 0, dx, dy))
            # Every central event gets some X-ray's island, so its own energy and pattern teach nothing.
            yield paint(others, random.choice(self.islands, size), drawn.binning), others, drawn

    def window_batches(self) -> Iterator[tuple]:
        for images, others, drawn in self._draws(CNN_WINDOWS, BINNINGS):
            is_xray = np.equal(drawn.origin, XRAY)
            mixed = np.bincount(others.window, (others.pixel == XRAY) != is_xray[others.window], len(images)) > 0
            pure = np.where(is_xray, cnn.XRAY, cnn.COSMIC)
            both = np.where(is_xray, cnn.BOTH_ROUND_XRAY, cnn.BOTH_ROUND_COSMIC)
            yield images, drawn.binning.astype("f4"), np.where(mixed, both, pure), drawn.weight

    def pixel_batches(self) -> Iterator[tuple]:
        middle = SIDE // 2
        for images, others, drawn in self._draws(UNET_WINDOWS, (1,)):
            lit = images.max(axis=-1) > 0
            labels = np.where(lit, unet.XRAY_PIXEL, unet.EMPTY_PIXEL)
            for window, centre in enumerate(drawn.origin):
                here = take(others, others.window == window)
                own_y, own_x = np.nonzero(lit[window, middle - 1 : middle + 2, middle - 1 : middle + 2])
                x, y = np.append(here.dx, own_x - 1) + middle, np.append(here.dy, own_y - 1) + middle
                origin = np.append(here.pixel, np.full(len(own_x), centre))
                # As in the paper, the truth for a shower is the whole rectangle that it spans.
                for shower in (origin == particle for particle in set(origin) - {XRAY}):
                    rectangle = np.s_[y[shower].min() : y[shower].max() + 1, x[shower].min() : x[shower].max() + 1]
                    labels[window][rectangle] = unet.COSMIC_PIXEL
            weights = np.where(lit, 0.1, 0.002)
            weights[:, middle - 1 : middle + 2, middle - 1 : middle + 2] = 0.3  # where the verdict is read
            yield images, labels, (weights * drawn.weight[:, None, None]).astype("f4")
