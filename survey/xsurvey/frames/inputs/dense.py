"""Turns dense frames into pixel lists, after which nothing is dense again."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from xsurvey.frames.inputs.arrays import RECORD, FrameStack
from xsurvey.frames.inputs.readout import Batch, Lit, Readout
from xsurvey.frames.inputs.scan import blocks_of
from xsurvey.runtime.job import Done

TASK_PIXELS, MAX_TASKS = 2**29, 4096
TILED_COST = 16  # of unpacking a tile-compressed frame, in readings of a plain one
READ_PIXELS, CHUNKED_READ_PIXELS = 2**24, 2**26
LISTED = 1000  # of dropped frames, and of hot pixels


class Run(NamedTuple):
    stack: FrameStack
    start: int
    stop: int
    number: int  # of the frame at `start`, among all the inputs


def group_frames(stacks: Sequence[FrameStack]) -> list[list[Run]]:
    """Consecutive frames for each task."""
    is_tiled, area = any(stack.is_tiled for stack in stacks), stacks[0].shape[0] * stacks[0].shape[1]
    size = max(TASK_PIXELS // area // (TILED_COST if is_tiled else 1), sum(map(len, stacks)) // MAX_TASKS, 1)
    groups: list[list[Run]] = []
    number, held = 0, size
    for stack in stacks:
        step = -(-size // stack.chunk) * stack.chunk
        for start in range(0, len(stack), step):
            if held >= size:
                groups.append([])
                held = 0
            groups[-1].append(Run(stack, start, stop := min(start + step, len(stack)), number + start))
            held += stop - start
        number += len(stack)
    return groups


def threshold_frames(argument: tuple[Sequence[Run], Readout, Path, Path]) -> Done:
    runs, readout, pedestal_path, path = argument
    pedestal, blocks, dropped, unknown, rows = np.load(pedestal_path), [], [], 0, 0
    flooded = []
    with path.open("wb") as file:
        for lit, number in lit_batches(runs, pedestal, readout):
            records = np.rec.fromarrays([lit.pixels.frame + number, *lit.pixels[1:]], RECORD)
            file.write(records.tobytes())
            dropped += (number + np.flatnonzero(lit.unusable)).tolist()
            flooded += (number + np.flatnonzero(lit.flooded)).tolist()
            unknown, rows = unknown + lit.unknown, rows + len(records)
    if rows:
        blocks = list(blocks_of(np.memmap(path, RECORD, "r")["frame"], 0, max(2**15, rows // 64)))
    faults = {"dropped": dropped, "unknown": unknown, "flooded": flooded[:1], "n_flooded": len(flooded)}
    return Done({"rows": rows, "blocks": blocks, **faults}, [path])


def lit_batches(runs: Sequence[Run], pedestal: np.ndarray, readout: Readout) -> Iterator[tuple[Lit, int]]:
    """The lit pixels of a few frames at a time, and the number of the first of those frames."""
    for stack, stored, number in _batches(runs, pedestal.size):
        yield Batch(stack, stored, pedestal, readout).lit(), number


def _batches(runs: Sequence[Run], area: int) -> Iterator[tuple[FrameStack, np.ndarray, int]]:
    """A chunk of many frames is read once, and handed on in parts."""
    for stack, first, last, number in runs:
        step = max(READ_PIXELS // area // stack.chunk * stack.chunk, min(stack.chunk, CHUNKED_READ_PIXELS // area), 1)
        for start in range(first, last, step):
            stored = stack.stored(start, min(start + step, last))
            for offset in range(0, len(stored), size := max(READ_PIXELS // area, 1)):
                yield stack, stored[offset : offset + size], number + start - first + offset
