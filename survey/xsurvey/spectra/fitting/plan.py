"""Divides the spectra into partitions, each a whole chunk of the store."""

import math
from dataclasses import dataclass

from xsurvey.errors import XsurveyError
from xsurvey.runtime.partitions import Box, extent, grown, tiles, whole
from xsurvey.spectra.data.inputs import Source
from xsurvey.spectra.fitting.config import Fitting

BATCH = 256  # spectra that a CPU worker fits at once
MAX_READ_BYTES = 256 * 1024**2
MOST_RMF_PARTITIONS = 32
MAX_SPECTRA = 20_000_000


@dataclass(frozen=True)
class Piece:
    """What a worker reads in one go, and where in the store its fits go."""

    source: Source
    box: Box
    destination: Box


@dataclass(frozen=True)
class Partition:
    fitting: Fitting
    size: int  # spectra in a full partition, as a power of two
    region: Box
    pieces: list[Piece]


@dataclass(frozen=True)
class Layout:
    sizes: dict[str, int]
    chunk: tuple[int, ...]
    partitions: list[Partition]


def checked_total(sources: list[Source]) -> int:
    total = sum(math.prod(extent(source.stack.region)) for source in sources)
    if total > MAX_SPECTRA:
        raise XsurveyError(
            f"{sources[0].stack.path}: {total:,} spectra exceed the limit of {MAX_SPECTRA:,}; split the job"
        )
    return total


def lay_out(fitting: Fitting, sources: list[Source]) -> Layout:
    total = checked_total(sources)
    # Both the size and the number of partitions grow as the root of the job, and neither with the workers.
    size = max(2 ** math.floor(math.log2(8.2 * math.sqrt(total))), BATCH)
    # An RMF takes longer to prepare than thousands of fits, so workers should share them out.
    if (rmfs := len({tuple(files.rmf for files, _ in source.response.parts) for source in sources})) > 1:
        size = min(size, 2 ** math.ceil(math.log2(total / min(rmfs, MOST_RMF_PARTITIONS))))
    return _cube(fitting, sources[0], size) if sources[0].stack.is_cube else _list(fitting, sources, total, size)


def _cube(fitting: Fitting, source: Source, size: int) -> Layout:
    stack = source.stack
    shape = extent(stack.region)
    rows, columns = grown(stack.chunk, shape, BATCH)
    most = max(MAX_READ_BYTES // (8 * stack.values.shape[-1]), BATCH)
    unit = (min(rows, max(most // columns, 1)), min(columns, most))
    chunk = grown(unit, shape, size)
    partitions = [
        Partition(fitting, size, region, [Piece(source, box, box) for box in tiles(region, unit)])
        for region in tiles(whole(shape), chunk)
    ]
    return Layout(dict(zip(("y", "x"), shape, strict=True)), chunk, partitions)


def _list(fitting: Fitting, sources: list[Source], total: int, size: int) -> Layout:
    partitions = [Partition(fitting, size, region, []) for region in tiles(whole((total,)), (size,))]
    done = 0
    for source in sources:
        (rows,) = source.stack.region
        start = rows.start
        while start < rows.stop:
            length = min(rows.stop - start, min(BATCH, size) - done % min(BATCH, size))
            piece = Piece(source, (slice(start, start + length),), (slice(done, done + length),))
            partitions[done // size].pieces.append(piece)
            start, done = start + length, done + length
    return Layout({"spectrum": total}, (min(size, total),), partitions)
