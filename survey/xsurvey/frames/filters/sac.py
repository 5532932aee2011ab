"""Self-anticoincidence: an event is suspect by its distance from the nearest pixel of any track."""

import numpy as np

from xsurvey.frames.detector.nearby import Points, nearest_distance
from xsurvey.frames.detector.pixels import take
from xsurvey.frames.detector.scene import Rates, Scene

# A rough fit to our Geant4 libraries. It turns distances into odds, and does not change their order.
ALONE, REACH, CORE = 0.75, 30.0, 2.0
FALLOFF = 1.5


def track_distance(scene: Scene, rates: Rates, events: np.ndarray) -> np.ndarray:
    pixels = Points(scene.pixels.frame, *scene.layout.true_position(scene.pixels.x, scene.pixels.y))
    in_track = (scene.is_track & rates.informative(scene))[scene.label]
    return nearest_distance(Points(scene.events.frame[events], *scene.true_position(events)), take(pixels, in_track))


def score(scene: Scene, rates: Rates, events: np.ndarray) -> np.ndarray:
    return np.log(ALONE + 4 * (REACH / (track_distance(scene, rates, events) + CORE)) ** FALLOFF / rates.track_rate)
