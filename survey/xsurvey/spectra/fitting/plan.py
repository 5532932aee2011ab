"""Divides the spectra into partitions, each a whole chunk of the store."""

import math
from dataclasses import dataclass
from pathlib import Path

from xsurvey.errors import XsurveyError
from xsurvey.runtime.partitions import Box, extent, grown, tiles, whole
from xsurvey.spectra.data.inputs import InputSpectra
from xsurvey.spectra.fitting.config import FitConfig

BATCH = 256  # spectra that a CPU worker fits at once
MAX_READ_BYTES = 256 * 1024**2
MAX_RMF_PARTITIONS = 32
MAX_SPECTRA = 20_000_000


@dataclass(frozen=True)
class Piece:
    """What a worker reads in one go, and where in the store its fits go."""

    source: InputSpectra
    box: Box
    destination: Box


@dataclass(frozen=True)
class Partition:
    config: FitConfig
    store: Path
    size: int  # spectra in a full partition, as a power of two
    region: Box
    pieces: list[Piece]


@dataclass(frozen=True)
class ChunkPlan:
    sizes: dict[str, int]
    chunk: tuple[int, ...]
    partitions: list[Partition]


def checked_total(sources: list[InputSpectra]) -> int:
    total = sum(math.prod(extent(source.stack.region)) for source in sources)
    if total > MAX_SPECTRA:
        raise XsurveyError(
            f"{sources[0].stack.path}: {total:,} spectra exceed the limit of {MAX_SPECTRA:,}; split the job"
        )
    return total


def plan_chunks(config: FitConfig, store: Path, sources: list[InputSpectra]) -> ChunkPlan:
    total = checked_total(sources)
    # Both the size and the number of partitions grow as the root of the job, and neither with the workers.
    size = max(2 ** math.floor(math.log2(8.2 * math.sqrt(total))), BATCH)
    # An RMF takes longer to prepare than thousands of fits, so workers should share them out.
    if (rmfs := len({tuple(files.rmf for files, _ in source.response.parts) for source in sources})) > 1:
        size = min(size, 2 ** math.ceil(math.log2(total / min(rmfs, MAX_RMF_PARTITIONS))))
    return (
        _cube(config, store, sources[0], size)
        if sources[0].stack.is_cube
        else _list(config, store, sources, total, size)
    )


def _cube(config: FitConfig, store: Path, source: InputSpectra, size: int) -> ChunkPlan:
    stack = source.stack
    shape = extent(stack.region)
    rows, columns = grown(stack.chunk, shape, BATCH)
    most = max(MAX_READ_BYTES // (8 * stack.values.shape[-1]), BATCH)
    unit = (min(rows, max(most // columns, 1)), min(columns, most))
    chunk = grown(unit, shape, size)
    partitions = [
        Partition(config, store, size, region, [Piece(source, box, box) for box in tiles(region, unit)])
        for region in tiles(whole(shape), chunk)
    ]
    return ChunkPlan(dict(zip(("y", "x"), shape, strict=True)), chunk, partitions)


def _list(config: FitConfig, store: Path, sources: list[InputSpectra], total: int, size: int) -> ChunkPlan:
    partitions = [Partition(config, store, size, region, []) for region in tiles(whole((total,)), (size,))]
    done = 0
    for source in sources:
        (rows,) = source.stack.region
        start = rows.start
        while start < rows.stop:
            length = min(rows.stop - start, min(BATCH, size) - done % min(BATCH, size))
            piece = Piece(source, (slice(start, start + length),), (slice(done, done + length),))
            partitions[done // size].pieces.append(piece)
            start, done = start + length, done + length
    return ChunkPlan({"spectrum": total}, (min(size, total),), partitions)
