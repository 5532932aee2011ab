"""The tasks of `frames filter`."""

from typing import Any, NamedTuple

import numpy as np

from xsurvey.frames.detector.pixels import take
from xsurvey.frames.detector.scene import Rates, Scene
from xsurvey.frames.filtering.efficiency import Calibration, write_efficiency, write_tables
from xsurvey.frames.filtering.hosts import Hosts
from xsurvey.frames.filtering.plan import EVENT_VARIABLES, GOOD_TIMES, Bands, Chunk, Filtering, Partition
from xsurvey.frames.filtering.probes import PROBE, run_probes
from xsurvey.frames.filtering.rejection import bands_of, count_in_bands, count_tracks, estimate_rejection
from xsurvey.frames.filters.methods import scorer
from xsurvey.frames.inputs.dense import LISTED, threshold_frames
from xsurvey.frames.inputs.hot_pixels import hot_pixels
from xsurvey.frames.inputs.scan import read_share
from xsurvey.runtime.devices import use_compilation_cache
from xsurvey.runtime.job import Done
from xsurvey.store.closed_frames import ClosedFrames, same_filter
from xsurvey.store.event_store import is_kept, probability
from xsurvey.store.zarr_store import add_variables, write_region

# Thresholding is named here too, so that workers load JAX while their cluster starts.
__all__ = ["calibrate", "find_events", "measure_rejection", "pack_events", "threshold_frames"]

_MEASURED = {name: variable.dtype for name, variable in EVENT_VARIABLES.items() if name not in ("p_cosmic", "keep")}
EVENT = np.dtype([*_MEASURED.items(), ("score", "f4")])


class LitFrames(NamedTuple):
    scene: Scene | None  # None if no pixel is lit
    numbers: np.ndarray  # of the scene's frames
    times: np.ndarray
    hot: np.ndarray  # the pixels left out


def read_scene(partition: Partition) -> LitFrames:
    use_compilation_cache()
    filtering = partition.filtering
    pixels, number, time = read_share(partition.share, filtering.layout, filtering.thresholds.split)
    hot, rows = np.zeros(0, int), np.arange(len(number))
    if filtering.find_hot_pixels and len(hot := hot_pixels(pixels, filtering.layout)):
        rows = np.flatnonzero(~np.isin(pixels.y * filtering.layout.width + pixels.x, hot))
        pixels = take(pixels, rows)._replace(frame=np.unique(pixels.frame[rows], return_inverse=True)[1])
    first = rows[np.flatnonzero(np.diff(pixels.frame, prepend=-1))]
    times = time[first] if filtering.own_times and time is not None else number[first] * filtering.frame_time
    scene = Scene(pixels, filtering.layout, filtering.thresholds) if len(rows) else None
    return LitFrames(scene, number[first], times, hot)


def find_events(partition: Partition) -> Done:
    filtering, (scene, numbers, times, hot) = partition.filtering, read_scene(partition)
    events, probes, tracks = np.zeros(0, EVENT), np.zeros(0, PROBE), 0
    if scene is not None:
        events = np.zeros(len(scene.events.x), EVENT)
        for name in ("x", "y", "energy", "grade", "pattern", "valid"):
            events[name] = getattr(scene.events, name)
        events["frame"], events["time"] = numbers[scene.events.frame], times[scene.events.frame]
        rates, hosts = rates_and_hosts(scene, partition, numbers, np.random.default_rng(partition.number))
        score, tracks = scorer(filtering.method), count_tracks(scene, rates, hosts.frames_taken)
        # An invalid event that is part of a track needs no network to judge it.
        doubtful = np.flatnonzero(scene.events.valid | ~scene.is_track[scene.label[scene.events.pixel]])
        events["score"] = np.inf
        events["score"][doubtful] = score(scene, rates, doubtful)
        if filtering.method.name != "grade":
            probes = run_probes(hosts, times=times, rates=rates, score=score, count=partition.probes)
    files = [filtering.events_file(partition.number), filtering.probes_file(partition.number)]
    np.save(files[0], events)
    np.save(files[1], probes)
    counts = {"events": len(events), "valid": int(events["valid"].sum()), "tracks": tracks}
    return Done({**counts, "hot": hot[:LISTED].tolist(), "n_hot": len(hot)}, files)


def rates_and_hosts(
    scene: Scene, partition: Partition, numbers: np.ndarray, random: np.random.Generator
) -> tuple[Rates, Hosts]:
    particle_share = partition.filtering.particle_yield.share(int(scene.is_track.sum()), int(scene.events.valid.sum()))
    span = partition.share.last - partition.share.first + 1
    hosts = Hosts(scene, numbers=numbers, span=span, particle_share=particle_share, random=random)
    return Rates.of(scene, hosts.frames_taken), hosts


def calibrate(argument: tuple[Filtering, int, float, np.ndarray]) -> Done:
    filtering, partitions, prior, good_times = argument
    probes = np.concatenate([np.zeros(0, PROBE), *(np.load(filtering.probes_file(part)) for part in range(partitions))])
    store, calibration = filtering.store, Calibration(probes, prior, filtering.max_loss)
    summary, files = write_efficiency(filtering, calibration, good_times)
    if len(good_times):
        add_variables(store, GOOD_TIMES, {"gti": len(good_times)}, (len(good_times),))
        files += write_region(store, (), dict(zip(GOOD_TIMES, good_times.T, strict=True)))
    return Done({**summary, "bands": bands_of(calibration)}, files)


def pack_events(chunk: Chunk) -> Done:
    filtering = chunk.filtering
    parts = [np.load(filtering.events_file(part), mmap_mode="r")[start:stop] for part, start, stop in chunk.pieces]
    columns = {name: np.concatenate([part[name] for part in parts]) for name in (*_MEASURED, "score")}
    columns["p_cosmic"] = probability(columns.pop("score"), chunk.prior)
    columns["keep"] = is_kept(columns, chunk.cuts[0])
    files = write_region(filtering.store, (slice(chunk.start, chunk.start + len(columns["keep"])),), columns)
    in_bands = count_in_bands(columns["p_cosmic"][columns["valid"]], chunk.cuts)
    return Done({"kept": int(columns["keep"].sum()), "in_bands": in_bands.tolist()}, files)


def measure_rejection(argument: tuple[Filtering, Bands, list[list[int]], dict[str, Any]]) -> Done:
    """The last of the arguments has the store's counts and prior, as its attributes will."""
    filtering, bands, in_bands, counted = argument
    particles, method = filtering.particle_yield, filtering.method
    attributes = {**counted, "method": method.label, "network": method.weights and method.weights.record()}
    closed = ClosedFrames(particles.closed, attributes) if particles.closed else None
    summary, tables = estimate_rejection(
        bands,
        np.reshape(in_bands, (-1, len(bands.xrays))).sum(axis=0),
        background=(particles.events(attributes["n_tracks"]), particles.relative_error),
        closed=closed if closed and same_filter(closed.store.attrs, attributes) else None,
    )
    return Done(summary, write_tables(filtering.store, tables))
