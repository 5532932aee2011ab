"""Valid events of known origin, in simulated frames, for training and evaluation.

Only one particle in seventy gives a valid event, so those particles are planted, one in each of a second set of
frames. Particles arrive independently, so a planted one has just the company that it would have had by chance.
"""

from typing import NamedTuple

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.frames.detector.scene import Rates, Scene
from xsurvey.frames.detector.settings import Thresholds
from xsurvey.frames.simulation.exposure import XRAY, Conditions, expose
from xsurvey.frames.simulation.library import Library

AT_ONCE = 100_000


class Labelled(NamedTuple):
    scene: Scene
    origin: np.ndarray  # of each pixel
    events: np.ndarray


class Examples(NamedTuple):
    rates: Rates
    xrays: Labelled
    particles: Labelled
    thrown: np.ndarray  # the proton behind each particle event


def troublemakers(library: Library, thresholds: Thresholds) -> np.ndarray:
    """The particles that give a valid event, when alone and with no diffusion."""
    found, quiet, random = [], Conditions(particle_rate=0, xray_rate=0), np.random.default_rng(0)
    for start in range(0, len(library), AT_ONCE):
        planted = np.arange(start, min(start + AT_ONCE, len(library)))
        pixels = expose(library, quiet, len(planted), random, thresholds.split, planted).pixels
        events = Scene(pixels, library.layout, thresholds).events
        found.append(planted[np.unique(events.frame[events.valid])])
    if not sum(map(len, found)):
        raise XsurveyError("no particle in the library gives a valid event; simulate more protons")
    return np.concatenate(found)


def draw_examples(
    library: Library,
    planted: np.ndarray,
    conditions: Conditions,
    frames: int,
    thresholds: Thresholds,
    random: np.random.Generator,
) -> Examples:
    """X-rays from `frames` ordinary frames, and particle events from one frame for each of `planted`."""

    def labelled(count: int, extra: np.ndarray | None) -> Labelled:
        pixels, origin, _ = expose(library, conditions, count, random, thresholds.split, extra)
        scene = Scene(pixels, library.layout, thresholds)
        wanted = XRAY if extra is None else scene.events.frame
        return Labelled(scene, origin, np.flatnonzero(scene.events.valid & (origin[scene.events.pixel] == wanted)))

    xrays, particles = labelled(frames, None), labelled(len(planted), planted)
    thrown = library.thrown[planted[particles.scene.events.frame[particles.events]]]
    return Examples(Rates.of(xrays.scene, frames), xrays, particles, thrown)


def mean_and_error(rejected: np.ndarray, group: np.ndarray | None = None) -> list[float | None]:
    """A mean and its error. The events of one proton are not independent, however often it is reused."""
    if not len(rejected):
        return [None, None]
    residuals = rejected - rejected.mean()
    sums = residuals if group is None else np.bincount(group, residuals)
    return [float(rejected.mean()), float(np.sqrt(np.sum(sums**2)) / len(rejected))]
