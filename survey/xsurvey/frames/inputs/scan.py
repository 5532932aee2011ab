"""Checks pixel lists on the workers, and cuts them into partitions of whole frames."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.frames.detector.pixels import Layout, Pixels, join, take
from xsurvey.frames.inputs.arrays import PixelList
from xsurvey.frames.inputs.good_times import spells_of
from xsurvey.runtime.job import Done

SCAN_ROWS = 2**22
LEAST_BLOCK, MAX_BLOCKS = 2**13, 2**13
MAX_FRAME = 2**53
MAX_ROWS_A_FRAME = 2**21
MAX_UNSORTED_READS = 2**31


class Block(NamedTuple):
    """Rows of one list, and the frames that they touch."""

    source: int
    start: int
    stop: int
    first: int
    last: int
    sample: int  # the frame of one of its rows


@dataclass(frozen=True)
class Share:
    """The rows that hold frames `first` to `last`; if they are unsorted, other frames too."""

    first: int
    last: int
    pieces: tuple[tuple[PixelList, int, int], ...]
    sources: tuple[int, ...]
    rows: int  # roughly, in those frames


def block_size(rows: int) -> int:
    """Grows with the input, so that the driver's plan does not."""
    return min(max(LEAST_BLOCK, 1 << (rows // MAX_BLOCKS).bit_length()), MAX_ROWS_A_FRAME // 4)


def blocks_of(frame: np.ndarray, offset: int, size: int) -> Iterator[list[int]]:
    for start in range(0, len(frame), size):
        part = frame[start : start + size]
        yield [offset + start, offset + start + len(part), int(part.min()), int(part.max()), int(part[0])]


def scan_rows(argument: tuple[PixelList, slice, Layout, int]) -> Done:
    source, rows, layout, size = argument
    columns = {name: source.column(name, rows) for name in source.columns}

    def refuse(name: str, bad: np.ndarray, fault: str) -> None:
        if bad.any():
            row = int(bad.argmax())
            raise XsurveyError(
                f"{source.name}: row {rows.start + row} (from 0) has {name} = {columns[name][row]}, {fault}"
            )

    for name, values in columns.items():
        if values.dtype.kind == "f":
            refuse(name, ~np.isfinite(values), "which is not a number; remove such rows")
            if name in ("frame", "x", "y"):
                refuse(name, values != np.rint(values), "which is not a whole number; give pixel and frame indices")
    refuse("frame", (columns["frame"] < 0) | (columns["frame"] > MAX_FRAME), "which is negative or huge; renumber them")
    for name, length in (("x", layout.width), ("y", layout.height)):
        first = source.first_pixel.get(name, 0)
        fault = f"outside a frame of {layout.height}x{layout.width} pixels; correct it, or give --shape"
        refuse(name, (columns[name] < first) | (columns[name] >= first + length), fault)
    frame = columns["frame"]
    blocks = list(blocks_of(frame, rows.start, size))
    return Done({"blocks": blocks, "spells": spells_of(frame, columns.get("time", frame))})


def check_distinct_frames(sources: Sequence[PixelList], blocks: Sequence[Block]) -> None:
    """One list may end in the frame that the next starts in, but no more."""
    ranges: dict[int, tuple[int, int]] = {}
    for block in blocks:
        first, last = ranges.get(block.source, (block.first, block.last))
        ranges[block.source] = min(first, block.first), max(last, block.last)
    order = sorted(ranges, key=ranges.__getitem__)
    for one, other in pairwise(order):
        if ranges[other][0] < ranges[one][1]:
            raise XsurveyError(
                f"{sources[other].name}: its frame numbers overlap those of {sources[one].name}; "
                "filter different sensors or exposures apart, or merge them into one list"
            )


def partition(sources: Sequence[PixelList], blocks: Sequence[Block], rows: int) -> list[Share]:
    """Equal shares of at most about `rows` rows."""
    if not blocks:
        return []
    source, start, stop, first, last, sample = np.array(blocks).T
    order, total = np.argsort(sample, kind="stable"), int((stop - start).sum())
    before, count = np.cumsum((stop - start)[order]) - (stop - start)[order], -(-total // rows)
    marks = np.minimum(np.searchsorted(before, np.arange(1, count) * total / count), len(order) - 1)
    edges = np.unique([first.min(), *sample[order][marks], last.max() + 1]).tolist()
    shares, reads = [], 0
    for low, high in pairwise(edges):
        touched = np.flatnonzero((first < high) & (last >= low))
        runs = np.split(touched, np.flatnonzero((np.diff(touched) > 1) | (np.diff(source[touched]) != 0)) + 1)
        pieces = tuple((sources[source[run[0]]], int(start[run[0]]), int(stop[run[-1]])) for run in runs)
        held = int((stop - start)[(sample >= low) & (sample < high)].sum())
        shares.append(Share(low, high - 1, pieces, tuple(np.unique(source[touched]).tolist()), max(held, 1)))
        reads += sum(end - begin for _, begin, end in pieces)
        if reads > max(MAX_UNSORTED_READS, 8 * total):
            raise XsurveyError(f"{pieces[0][0].name}: is too long to read out of frame order; sort its rows by frame")
        if held > rows + 2 * MAX_ROWS_A_FRAME:
            raise XsurveyError(
                f"{pieces[0][0].name}: frame {low} or one near it has over {MAX_ROWS_A_FRAME:,} lit pixels; "
                "raise the thresholds, or leave it out"
            )
    return shares


def read_share(share: Share, layout: Layout, threshold: float) -> tuple[Pixels, np.ndarray, np.ndarray | None]:
    """Sorted pixels above `threshold`, their frames renumbered from 0; each one's own frame number; and its time."""
    parts, times = [], []
    for source, start, stop in share.pieces:
        for rows in (slice(row, min(row + SCAN_ROWS, stop)) for row in range(start, stop, SCAN_ROWS)):
            pixels = source.read(rows)
            wanted = (
                (pixels.frame >= share.first) & (pixels.frame <= share.last) & (pixels.energy > np.float32(threshold))
            )
            if source.mask:
                wanted[wanted] = ~np.load(source.mask, mmap_mode="r")[pixels.y[wanted], pixels.x[wanted]]
            parts.append(take(pixels, wanted))
            if "time" in source.columns:
                times.append(source.times(rows)[wanted])
    pixels = join(parts)
    numbers, rank = np.unique(pixels.frame, return_inverse=True)
    keys = layout.keys(rank, pixels.x, pixels.y)
    order = np.argsort(keys, kind="stable")
    if share.pieces[0][0].is_overlapping:
        order = order[np.diff(keys[order], prepend=-1) != 0]
    if len(repeats := order[1:][np.diff(keys[order]) == 0]):
        frame, x, y, _ = take(pixels, repeats[0])
        raise XsurveyError(
            f"{share.pieces[0][0].name}: pixel ({x}, {y}) of frame {frame} is repeated; "
            "remove the copies, or sum them if they are separate charges"
        )
    time = np.concatenate(times)[order] if len(times) == len(parts) else None
    return take(pixels._replace(frame=rank), order), numbers[rank[order]], time
