"""The `cascade` method of Wilkins et al. (2022): classify windows, suppress overlaps, then classify pixels."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from xsurvey.frames.detector.events import padded
from xsurvey.frames.detector.nearby import Points, nearest_distance
from xsurvey.frames.detector.scene import Rates, Scene
from xsurvey.frames.filters.networks import Compiled
from xsurvey.frames.filters.windows import ISLAND_X, ISLAND_Y, Company, company, paint, select
from xsurvey_kernels.frames.cnn import BOTH, BOTH_ROUND_COSMIC, COSMIC, XRAY, WindowClassifier
from xsurvey_kernels.frames.training import TRAINING_ODDS
from xsurvey_kernels.frames.unet import COSMIC_PIXEL, UNet
from xsurvey_kernels.frames.windows import BINNINGS, SIDE, suppress

CNN_BATCH, UNET_BATCH, SUPPRESSION_BATCH = 16, 4, 512
PAINTED_AT_ONCE = 1024
ALONE = 0.7  # the likelihood ratio of an event with no company, in our Geant4 libraries


class Classified(NamedTuple):
    others: Company
    windows: np.ndarray  # positions in the list of events
    classes: np.ndarray  # probabilities of X-ray only, cosmic ray only and both
    centre: np.ndarray  # the probability that the central event is a particle's


class CascadeScorer:
    def __init__(self, classifier: WindowClassifier, unet: UNet, aggressive: bool) -> None:
        self.aggressive = aggressive
        self.classify = Compiled(classifier, lambda network, *inputs: jax.nn.softmax(network(*inputs)), CNN_BATCH)
        self.segment = Compiled(unet, lambda network, images: jax.nn.softmax(network(images)), UNET_BATCH)

    def __call__(self, scene: Scene, rates: Rates, events: np.ndarray) -> np.ndarray:
        """Scores any events; the valid ones near them take part too, since their windows compete."""
        wanted, frames = events, scene.events.frame
        events = np.union1d(events, self._rivals(scene, np.flatnonzero(scene.events.valid), np.sort(events)))
        is_wanted, probability = np.isin(events, wanted), np.zeros(len(frames))
        for binning in BINNINGS:
            centres = events if binning == 1 else events[is_wanted]
            for found in self.classified(scene, rates, centres, binning):
                verdicts = self._verdicts(scene, centres, found) if binning == 1 else found.centre
                np.maximum.at(probability, centres[found.windows], verdicts)
        chance = np.minimum(probability[wanted], 1 - 1e-5)
        # The networks cannot see the rate, and the more tracks there are, the less one nearby says.
        return np.log(ALONE + np.maximum(chance / (1 - chance) / TRAINING_ODDS - ALONE, 0) / rates.track_rate)

    @staticmethod
    def _rivals(scene: Scene, valid: np.ndarray, events: np.ndarray) -> np.ndarray:
        others, centres = (Points(scene.events.frame[rows], *scene.true_position(rows)) for rows in (valid, events))
        return valid[nearest_distance(others, centres) < SIDE / 2]

    def classified(self, scene: Scene, rates: Rates, events: np.ndarray, binning: int) -> Iterator[Classified]:
        for others in company(scene, rates, events, binning):
            if len(windows := np.unique(others.window)):
                batches = self.images(scene, events, others, windows, binning)
                four = np.concatenate(
                    [self.classify(images, np.full(len(images), binning, "f4")) for images in batches]
                )
                classes = np.column_stack([four[:, :BOTH], four[:, BOTH:].sum(axis=1)])
                yield Classified(others, windows, classes, four[:, COSMIC] + four[:, BOTH_ROUND_COSMIC])

    @staticmethod
    def images(
        scene: Scene, events: np.ndarray, others: Company, windows: np.ndarray, binning: int
    ) -> Iterator[np.ndarray]:
        for start in range(0, len(windows), PAINTED_AT_ONCE):
            chosen = windows[start : start + PAINTED_AT_ONCE]
            yield paint(select(others, chosen), scene.islands(events[chosen]), np.full(len(chosen), binning))

    def _verdicts(self, scene: Scene, events: np.ndarray, found: Classified) -> np.ndarray:
        """For the central events of full-resolution windows, from the regions of interest that hold them."""
        centres, kind = events[found.windows], found.classes.argmax(axis=1)
        x, y = scene.true_position(centres)
        region = regions_of_interest(scene.events.frame[centres], x, y, found.classes)
        if self.aggressive:
            return np.where(kind == XRAY, found.centre, 1 - found.classes[region, XRAY])
        verdicts, mixed = found.centre.copy(), np.flatnonzero(kind == BOTH)
        regions, image = np.unique(region[mixed], return_inverse=True)
        for batch, images in enumerate(self.images(scene, events, found.others, found.windows[regions], 1)):
            here = image // PAINTED_AT_ONCE == batch
            inside, cosmic = mixed[here], self.segment(images)[..., COSMIC_PIXEL]
            rows = (y[inside] - y[region[inside]] + SIDE // 2)[:, None] + ISLAND_Y
            columns = (x[inside] - x[region[inside]] + SIDE // 2)[:, None] + ISLAND_X
            verdicts[inside] = cosmic[image[here, None] % PAINTED_AT_ONCE, rows, columns].max(axis=1)
        return verdicts


def regions_of_interest(frame: np.ndarray, x: np.ndarray, y: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """For each window, the one of its frame and class that survives non-maximum suppression in its place."""
    _, group, sizes = np.unique(frame * 3 + classes.argmax(axis=1), return_inverse=True, return_counts=True)
    order = np.lexsort((-classes.max(axis=1), group))
    order, region = order[sizes[group[order]] > 1], np.arange(len(frame))
    while len(order):
        # Whole groups at a time; a batch grows for a crowded frame.
        length = max(SUPPRESSION_BATCH, 1 << int(sizes[group[order[0]]] - 1).bit_length())
        count = len(order) if len(order) <= length else int(np.searchsorted(group[order], group[order[length]]))
        rows, order = order[:count], order[count:]
        columns = (x[rows].astype("f4"), y[rows].astype("f4"), group[rows].astype("i4"), np.ones(count, bool))
        region[rows] = rows[np.asarray(suppress(*(padded(column, length) for column in columns)))[:count]]
    return region
