"""A run of frames, reconstructed: all that the methods look at."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xsurvey.frames.detector.clusters import Clusters, label_clusters, measure_clusters
from xsurvey.frames.detector.events import find_events
from xsurvey.frames.detector.islands import island_offsets, rows_around
from xsurvey.frames.detector.nearby import Points, nearest_distance
from xsurvey.frames.detector.pixels import QUADRANT, Layout, Pixels, take
from xsurvey.frames.detector.settings import Thresholds

CELL = 8
PILE_UP = 4  # a cluster with up to this many times the minimum-ionising threshold may be piled-up X-rays
SOFT_A_TRACK = 0.025  # soft clusters that particles make for each track, in our Geant4 libraries
SPILLS_A_TRACK = 0.0005  # particles make fewer valid events than this with charge outside their islands
CLOSE, PRIOR_TRACKS = 24, 300
PAIRED_SHARES = (0.005, 0.06)  # of tracks, that have a sibling that close: in an open cavity, and over a plate


class Scene:
    def __init__(self, pixels: Pixels, layout: Layout, thresholds: Thresholds) -> None:
        """`pixels` must be sorted, distinct and above the split threshold."""
        self.pixels, self.layout, self.thresholds = pixels, layout, thresholds
        self.events, self.members = find_events(pixels, layout, thresholds)

    @cached_property
    def label(self) -> np.ndarray:
        return label_clusters(self.members)

    @cached_property
    def clusters(self) -> Clusters:
        return measure_clusters(self.pixels, self.label, self.layout)

    @cached_property
    def is_track(self) -> np.ndarray:
        """For each cluster, whether it holds more than one X-ray could."""
        return self.clusters.energy > self.thresholds.mip

    @cached_property
    def is_soft(self) -> np.ndarray:
        """What is neither this nor a track is noise."""
        return ~self.is_track & (self.clusters.peak > self.thresholds.event)

    @cached_property
    def isolation(self) -> np.ndarray:
        """Each cluster's distance from the nearest other track. X-rays are no tracks, so they cannot change it."""
        centres = Points(*self.clusters[:3])
        own_row = np.where(self.is_track, np.cumsum(self.is_track) - 1, -1)
        return nearest_distance(centres, take(centres, self.is_track), own_row)

    def islands(self, events: np.ndarray) -> np.ndarray:
        """Energies of the central 3x3 pixels, (event, 9)."""
        members = self.members[self.events.pixel[events]]
        return np.where(members >= 0, self.pixels.energy[members], np.float32(0))

    def island_rows(self, events: np.ndarray) -> np.ndarray:
        """(event, pixel): the rows of `pixels` at the `island_offsets` of `thresholds.island`; -1 where unlit."""
        pixel = self.events.pixel[events]
        if self.thresholds.island == 3:
            return self.members[pixel]
        return rows_around(self.pixels, self.layout, take(self.pixels, pixel), island_offsets(self.thresholds.island))

    @cached_property
    def spills(self) -> np.ndarray:
        """For each cluster, whether it is soft and holds a valid event and more."""
        valid, spills = np.flatnonzero(self.events.valid), np.zeros(len(self.is_soft), bool)
        label = self.label[self.events.pixel[valid]]
        valid, label = (each[self.clusters.size[label] > 2] for each in (valid, label))
        spills[label[self.clusters.size[label] > (self.island_rows(valid) >= 0).sum(axis=1)]] = True
        return spills & self.is_soft

    def true_position(self, events: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.layout.true_position(self.events.x[events], self.events.y[events])


@dataclass(frozen=True)
class Rates:
    """How busy the observation is. Near a bright source, company says nothing about particles."""

    track_rate: float  # a frame, in the area of one WFI quadrant
    particle_share: float  # of the soft clusters
    brightness: np.ndarray  # density of soft clusters in each cell, over the mean; at least 1
    closeness: float  # from 0 to 1: how tight showers are, which tells how near the sensor they start
    has_trails: bool  # whether X-rays have charge outside their islands, which otherwise betrays a particle

    @classmethod
    def of(cls, scene: Scene, frames: float) -> "Rates":
        tracks, soft, plane = int(scene.is_track.sum()), scene.is_soft, scene.layout.spaced()
        counts = np.zeros((plane.height // CELL + 1, plane.width // CELL + 1))
        np.add.at(counts, _cells(scene.clusters.x[soft], scene.clusters.y[soft]), 1)
        # Only a clear excess counts, or every pair of secondaries would pass for a source.
        boxes = {side: _box_sums(counts, side) for side in (1, 3, 11)}
        density = np.max([(box - 3 * np.sqrt(box)) / side**2 for side, box in boxes.items()], axis=0)
        track_rate = (tracks + 1) / frames * QUADRANT**2 / scene.layout.area
        by_chance = -np.expm1(-track_rate * np.pi * (CLOSE / QUADRANT) ** 2)
        paired = np.sum(scene.isolation[scene.is_track] < CLOSE) - by_chance * tracks
        # A short observation leans towards the middle of the range.
        share = (paired + PRIOR_TRACKS * np.mean(PAIRED_SHARES)) / (tracks + PRIOR_TRACKS)
        return cls(
            track_rate=track_rate,
            particle_share=min(SOFT_A_TRACK * (tracks + 1) / (soft.sum() + 1), 1.0),
            brightness=np.maximum(density / max(counts.mean(), 1e-9), 1),
            has_trails=bool(scene.spills.sum() > SPILLS_A_TRACK * tracks + 5),
            closeness=float(np.interp(share, PAIRED_SHARES, (0, 1))),
        )

    def crowding(self, scene: Scene) -> np.ndarray:
        """For each cluster, the brightness where it lies; or 1 if X-rays cannot have made it."""
        clusters = scene.clusters
        could_be_xrays = clusters.energy <= PILE_UP * scene.thresholds.mip
        return np.where(could_be_xrays, self.brightness[_cells(clusters.x, clusters.y)], 1)

    def informative(self, scene: Scene) -> np.ndarray:
        """For each cluster, whether it is neither noise nor likely to be light from a bright source."""
        return (scene.is_track | scene.is_soft) & (self.crowding(scene) < 4)


def _cells(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return y.astype(int) // CELL, x.astype(int) // CELL


def _box_sums(counts: np.ndarray, side: int) -> np.ndarray:
    for axis in (0, 1):
        margins = [(side // 2,) * 2 if axis == other else (0, 0) for other in (0, 1)]
        counts = np.lib.stride_tricks.sliding_window_view(np.pad(counts, margins), side, axis).sum(axis=-1)
    return counts
