"""The tasks of `frames filter`."""

import numpy as np

from xsurvey.frames.detector.pixels import take
from xsurvey.frames.detector.scene import Rates, Scene
from xsurvey.frames.filtering.efficiency import probability, write_efficiency
from xsurvey.frames.filtering.plan import EVENT_VARIABLES, GOOD_TIMES, Chunk, Filtering, Partition
from xsurvey.frames.filtering.probes import PROBE, empty_share, run_probes
from xsurvey.frames.filters.methods import scorer
from xsurvey.frames.inputs.dense import LISTED, hot_pixels, threshold_frames
from xsurvey.frames.inputs.scan import read_share
from xsurvey.runtime.devices import use_compilation_cache
from xsurvey.runtime.job import Done
from xsurvey.store.zarr_store import add_variables, write_region

# Thresholding is named here too, so that workers load JAX while their cluster starts.
__all__ = ["calibrate", "find_events", "pack_events", "threshold_frames"]

_MEASURED = {name: variable.dtype for name, variable in EVENT_VARIABLES.items() if name not in ("p_cosmic", "keep")}
EVENT = np.dtype([*_MEASURED.items(), ("score", "f4")])


def find_events(partition: Partition) -> Done:
    use_compilation_cache()
    filtering, share = partition.filtering, partition.share
    pixels, number, time = read_share(share, filtering.layout, filtering.thresholds.split)
    hot, rows = np.zeros(0, int), np.arange(len(number))
    if filtering.find_hot_pixels and len(hot := hot_pixels(pixels, filtering.layout)):
        rows = np.flatnonzero(~np.isin(pixels.y * filtering.layout.width + pixels.x, hot))
        pixels = take(pixels, rows)._replace(frame=np.unique(pixels.frame[rows], return_inverse=True)[1])
    events, probes, tracks = np.zeros(0, EVENT), np.zeros(0, PROBE), 0
    if len(rows):
        scene = Scene(pixels, filtering.layout, filtering.thresholds)
        events, row = np.zeros(len(scene.events.x), EVENT), rows[scene.events.pixel]
        for name in ("x", "y", "energy", "grade", "pattern", "valid"):
            events[name] = getattr(scene.events, name)
        events["frame"] = number[row]
        events["time"] = time[row] if filtering.own_times and time is not None else number[row] * filtering.frame_time
        events["score"], probes = _scores(scene, partition)
        tracks = int(scene.is_track.sum())
    files = [filtering.events_file(partition.number), filtering.probes_file(partition.number)]
    np.save(files[0], events)
    np.save(files[1], probes)
    counts = {"events": len(events), "valid": int(events["valid"].sum()), "tracks": tracks}
    return Done({**counts, "hot": hot[:LISTED].tolist(), "n_hot": len(hot)}, files)


def _scores(scene: Scene, partition: Partition) -> tuple[np.ndarray, np.ndarray]:
    method, share, events = partition.filtering.method, partition.share, scene.events
    # An invalid event that is part of a track needs no network to judge it.
    doubtful = np.flatnonzero(events.valid | ~scene.is_track[scene.label[events.pixel]])
    scores = np.full(len(events.x), np.inf, np.float32)
    if method.name == "grade":
        scores[doubtful] = 0
        return scores, np.zeros(0, PROBE)
    empty = empty_share(scene, share.last - share.first + 1)
    rates, score = Rates.of(scene, (scene.pixels.frame[-1] + 1) / (1 - empty)), scorer(method)
    scores[doubtful] = score(scene, rates, doubtful)
    return scores, run_probes(scene, rates, score, empty, partition.probes, np.random.default_rng(partition.number))


def calibrate(argument: tuple[Filtering, int, float, np.ndarray]) -> Done:
    filtering, partitions, prior, good_times = argument
    probes = np.concatenate([np.zeros(0, PROBE), *(np.load(filtering.probes_file(part)) for part in range(partitions))])
    store, exact = filtering.store, filtering.method.name == "grade" or not len(probes)
    summary, files = write_efficiency(
        store, probes, prior, filtering.max_loss, filtering.layout, filtering.thresholds, exact
    )
    if len(good_times):
        add_variables(store, GOOD_TIMES, {"gti": len(good_times)}, (len(good_times),))
        files += write_region(store, (), dict(zip(GOOD_TIMES, good_times.T, strict=True)))
    return Done(summary, files)


def pack_events(chunk: Chunk) -> Done:
    filtering = chunk.filtering
    parts = [np.load(filtering.events_file(part), mmap_mode="r")[start:stop] for part, start, stop in chunk.pieces]
    columns = {name: np.concatenate([part[name] for part in parts]) for name in (*_MEASURED, "score")}
    columns["p_cosmic"] = probability(columns.pop("score"), chunk.prior)
    columns["keep"] = columns["valid"] & (columns["p_cosmic"] <= np.float32(chunk.threshold))
    files = write_region(filtering.store, (slice(chunk.start, chunk.start + len(columns["keep"])),), columns)
    return Done(int(columns["keep"].sum()), files)
