"""Tells the charge that an event brought with it, such as a transfer trail, from its company."""

import numpy as np

from xsurvey.frames.detector.nearby import Points, nearest
from xsurvey.frames.detector.pixels import take
from xsurvey.frames.detector.scene import Rates, Scene

FAINT = 0.1  # of an event's peak: a lesser maximum is a ripple in its trail
MAX_SPILL = 0.5  # of an event's energy, outside its island
TRAIL_PIXELS = 12


def cluster_owners(scene: Scene) -> np.ndarray:
    """For each cluster, the event whose own charge it is, or -1."""
    events, clusters = scene.events, scene.clusters
    label = scene.label[events.pixel]
    strong = np.flatnonzero(scene.pixels.energy[events.pixel] > FAINT * clusters.peak[label])
    label = label[strong]
    is_sole = (np.bincount(label)[label] == 1) & (clusters.energy[label] <= (1 + MAX_SPILL) * events.energy[strong])
    owner = np.full(len(clusters.frame), -1)
    owner[label[is_sole]] = strong[is_sole]
    pieces, parents = _broken_trails(scene)
    owner[pieces] = parents
    return owner


def excused_owners(scene: Scene, rates: Rates) -> np.ndarray:
    """As `cluster_owners`, but where X-rays leave no trails, charge outside an island counts as company."""
    return cluster_owners(scene) if rates.has_trails else np.where(scene.spills, -1, cluster_owners(scene))


def _broken_trails(scene: Scene) -> tuple[np.ndarray, np.ndarray]:
    """Faint clusters in line with a valid event, from whose trail noise has parted them; and those events."""
    events, clusters = scene.events, scene.clusters
    faint = np.flatnonzero(scene.is_soft & (clusters.peak < 2 * scene.thresholds.event))
    if not len(faint):
        return faint, faint
    bright = np.flatnonzero(events.valid & (FAINT * events.energy > scene.thresholds.event))
    pieces = take(Points(clusters.frame, clusters.x, clusters.y), faint)
    parents = Points(events.frame[bright], *scene.true_position(bright))
    piece, parent = nearest(pieces, parents, 1)
    across, along = np.sort(np.abs([pieces.x[piece] - parents.x[parent], pieces.y[piece] - parents.y[parent]]), axis=0)
    piece, parent = faint[piece], bright[parent]
    is_trail = (across <= 1) & (along <= TRAIL_PIXELS) & (clusters.energy[piece] < FAINT * events.energy[parent])
    return piece[is_trail], parent[is_trail]
