"""Examples from a camera's closed frames: every valid event is a particle's, and probes are the X-rays."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from xsurvey.errors import XsurveyError, warn
from xsurvey.frames.detector.scene import Scene
from xsurvey.frames.filtering.efficiency import threshold_for
from xsurvey.frames.filtering.plan import Partition
from xsurvey.frames.filtering.probes import plant_probes
from xsurvey.frames.filtering.worker import rates_and_hosts, read_scene
from xsurvey.frames.filters.methods import Scorer
from xsurvey.frames.pipeline import events_job
from xsurvey.frames.simulation.exposure import XRAY
from xsurvey.frames.training.examples import Examples, Labelled, mean_and_error
from xsurvey.store.workspace import Workspace

MIN_EVENTS, MAX_EVENTS, MAX_PIXELS = 500, 50_000, 30_000_000
MAX_VALID_PER_TRACK = 0.2
PROBES_PER_EVENT = 4
HELD_OUT_SHARE, TEST_LOSS = 0.25, 0.05


class ClosedFrames(NamedTuple):
    training: list[Examples]
    held_out: list[Examples]  # the events of other frames, and other probes

    @property
    def training_events(self) -> int:
        return sum(len(examples.particles.events) for examples in self.training)


def read_closed(paths: Sequence[Path], settings: dict[str, Any], random: np.random.Generator) -> ClosedFrames:
    """`settings` are those of `filter_frames`. Frames beyond what training can use are left unread."""
    closed, valid, tracks, pixels = ClosedFrames([], []), 0, 0, 0
    with tempfile.TemporaryDirectory() as folder:
        for partition in _partitions(paths, Path(folder) / "events.zarr", settings):
            lit = read_scene(partition)
            if lit.scene is None or not lit.scene.events.valid.any():
                continue
            for sets, examples in zip(closed, _examples(lit.scene, partition, lit.numbers, random), strict=True):
                sets.append(examples)
            valid, tracks = valid + int(lit.scene.events.valid.sum()), tracks + int(lit.scene.is_track.sum())
            if valid >= MAX_EVENTS or (pixels := pixels + len(lit.scene.pixels.x)) >= MAX_PIXELS:
                break
    if valid < MIN_EVENTS:
        raise XsurveyError(f"{paths[0]}: has {valid} valid events, and training needs {MIN_EVENTS}; take more frames")
    if valid > MAX_VALID_PER_TRACK * tracks:
        warn(
            f"{paths[0]}: has {valid:,} valid events for {tracks:,} tracks, more than particles usually make; "
            "check that no X-rays reached the sensor"
        )
    return closed


def _partitions(paths: Sequence[Path], store: Path, settings: dict[str, Any]) -> Iterator[Partition]:
    """Runs the filter's first stages here, up to the one that would find the events."""
    job = events_job(paths, store, **settings)
    with closing(Workspace(store, job.kind, overwrite=False)) as workspace:
        stages = job.stages(workspace)
        stage = next(stages)
        while stage.name != "events":
            stage = stages.send([task().result for task in stage.tasks])
        yield from (task.argument for task in stage.tasks)


def _examples(
    scene: Scene, partition: Partition, numbers: np.ndarray, random: np.random.Generator
) -> Iterator[Examples]:
    """For training, and then held out."""
    rates, hosts = rates_and_hosts(scene, partition, numbers, random)
    valid = np.flatnonzero(scene.events.valid)
    trial = plant_probes(hosts, PROBES_PER_EVENT * len(valid))
    origin, island = trial.scene.label.copy(), trial.scene.island_rows(trial.events)
    origin[island[island >= 0]] = XRAY
    is_held_out = random.random(len(numbers)) < HELD_OUT_SHARE
    for frames in (~is_held_out, is_held_out):
        events = valid[frames[scene.events.frame[valid]]]
        xrays = Labelled(trial.scene, origin, np.sort(trial.events[frames[trial.frame]]))
        yield Examples(rates, xrays, Labelled(scene, scene.label, events), scene.events.frame[events])


def compare(held_out: Sequence[Examples], trained: Scorer, built_in: Scorer) -> dict[str, Any]:
    """The shares of background that each removes at one X-ray loss, and their difference, with errors."""

    def removed(score: Scorer) -> np.ndarray:
        xrays = np.concatenate([score(one.xrays.scene, one.rates, one.xrays.events) for one in held_out])
        particles = np.concatenate([score(one.particles.scene, one.rates, one.particles.events) for one in held_out])
        return (particles > threshold_for(xrays, np.ones(len(xrays)), [TEST_LOSS])[0]).astype(float)

    new, old = removed(trained), removed(built_in)
    shares = {"removed": new, "removed_by_built_in": old, "gain": new - old}
    return {"loss": TEST_LOSS, "events": len(new), **{name: mean_and_error(each) for name, each in shares.items()}}
