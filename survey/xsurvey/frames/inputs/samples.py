"""Some usable frames, spread through a run."""

from collections.abc import Iterator, Sequence

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.frames.inputs.arrays import FrameStack
from xsurvey.frames.inputs.levels import sparse_sample

HELD_PIXELS, MIN_HELD, MAX_HELD = 2**25, 3, 31


class Samples:
    """Frames in their true units, with NaN for unknown pixels. Blank and saturated frames are passed over."""

    def __init__(self, stacks: Sequence[FrameStack]) -> None:
        self.stacks, self.ends = stacks, np.cumsum([len(stack) for stack in stacks])
        self.area = int(np.prod(stacks[0].shape))
        self.count = min(max(HELD_PIXELS // self.area, MIN_HELD), MAX_HELD, self.ends[-1])
        # Among noisy frames a flat one is blank; but if all are flat, the data are simply free of noise.
        frames = list(self._read(self.count))
        self.is_noisy = any(map(_is_noisy, frames))
        self.held = [frame for frame in frames if _is_noisy(frame) or not self.is_noisy]
        if not self.held:
            raise XsurveyError(
                f"{stacks[0].name}: its frames are saturated or NaN, so they have no pedestal; check them"
            )

    def few(self, count: int) -> list[np.ndarray]:
        """Up to `count` of the frames that are in memory."""
        return [self.held[row] for row in _spread(len(self.held), count)]

    def many(self, count: int) -> Iterator[np.ndarray]:
        """Up to `count` frames, read one at a time if that is more than are in memory."""
        if min(count, self.ends[-1]) <= self.count:
            return iter(self.held)
        return (frame for frame in self._read(count) if _is_noisy(frame) or not self.is_noisy)

    def _read(self, count: int) -> Iterator[np.ndarray]:
        for number in _spread(self.ends[-1], count):
            stack = self.stacks[position := int(np.searchsorted(self.ends, number, "right"))]
            start = int(number - self.ends[position] + len(stack))
            stored = stack.stored(start, start + 1)[0]
            frame = stack.less(stored, np.float32(-stack.zero / stack.scale)) * np.float32(stack.scale)
            frame[np.isinf(frame)] = np.nan
            is_known = np.isfinite(sparse_sample(frame)) & (sparse_sample(stored) < stack.ceiling(stored))
            if is_known.mean() > 0.5:
                yield frame


def _spread(total: int, count: int) -> np.ndarray:
    return np.linspace(0, total - 1, min(count, total)).round().astype(int)


def _is_noisy(frame: np.ndarray) -> bool:
    sample = sparse_sample(frame)
    return bool(np.nanmin(sample) < np.nanmedian(sample))
