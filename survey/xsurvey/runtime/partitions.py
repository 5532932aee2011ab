"""Cuts a job's index space into boxes, each with one writer."""

import itertools
import math

Box = tuple[slice, ...]


def grown(base: tuple[int, ...], shape: tuple[int, ...], size: int) -> tuple[int, ...]:
    """The least multiple of `base` that holds `size` items or all of `shape`; the last axis grows first."""
    box = [min(length, whole) for length, whole in zip(base, shape, strict=True)]
    for axis in reversed(range(len(box))):
        box[axis] = min(box[axis] * -(-size // math.prod(box)), shape[axis])
    return tuple(box)


def tiles(region: Box, box: tuple[int, ...]) -> list[Box]:
    """Boxes that cover `region`, in row-major order."""
    axes = (
        [slice(start, min(start + length, span.stop)) for start in range(span.start, span.stop, length)]
        for span, length in zip(region, box, strict=True)
    )
    return list(itertools.product(*axes))


def whole(shape: tuple[int, ...]) -> Box:
    return tuple(slice(0, length) for length in shape)


def extent(box: Box) -> tuple[int, ...]:
    return tuple(span.stop - span.start for span in box)
