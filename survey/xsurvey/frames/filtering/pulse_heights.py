"""The optional last stages of `frames filter`, which add each event's island to the store."""

from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from xsurvey.frames.detector.islands import energies_at, island_offsets, rows_around
from xsurvey.frames.filtering.plan import Chunk, Filtering, Partition
from xsurvey.frames.inputs.scan import read_share
from xsurvey.runtime.job import Done, Stage, Task
from xsurvey.store.zarr_store import Variable, add_variables, write_region

PHAS = {"phas": Variable("energies in the island, row by row from -y and -x; NaN if unknown", "keV", "float32")}


def island_stages(partitions: Sequence[Task], packs: Sequence[Task], events: int) -> Generator[Stage, Any, None]:
    """One task follows each of those that found the `events`, and one each of those that packed them."""
    if not packs:
        return
    first, filtering = packs[0].argument, packs[0].argument.filtering
    chunk = packs[1].argument.start - first.start if len(packs) > 1 else events
    pixels = filtering.thresholds.island**2
    add_variables(filtering.store, PHAS, {"event": events, "island_pixel": pixels}, (chunk, 1))
    yield Stage("islands", [
        Task(f"{__name__}:cut_islands", task.argument, 0, [*task.needs, f"events/{number}"])
        for number, task in enumerate(partitions)
    ])  # fmt: skip
    yield Stage("pack_islands", [
        Task(f"{__name__}:pack_islands", task.argument, 0, [f"islands/{at}" for at, *_ in task.argument.pieces])
        for task in packs
    ])  # fmt: skip


def _file(filtering: Filtering, partition: int) -> Path:
    return filtering.scratch / f"islands-{partition}.npy"


def cut_islands(partition: Partition) -> Done:
    filtering = partition.filtering
    events = np.load(filtering.events_file(partition.number))
    pixels, numbers, _ = read_share(partition.share, filtering.layout, -np.inf)
    centres = (pixels.frame[np.searchsorted(numbers, events["frame"])], events["x"], events["y"])
    rows = rows_around(pixels, filtering.layout, centres, island_offsets(filtering.thresholds.island))
    np.save(path := _file(filtering, partition.number), energies_at(pixels, rows, np.nan))
    return Done(None, [path])


def pack_islands(chunk: Chunk) -> Done:
    parts = [np.load(_file(chunk.filtering, part), mmap_mode="r")[start:stop] for part, start, stop in chunk.pieces]
    islands = np.concatenate(parts)
    region = (slice(chunk.start, chunk.start + len(islands)),)
    return Done(None, write_region(chunk.filtering.store, region, {"phas": islands}))
