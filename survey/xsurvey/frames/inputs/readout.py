"""The lit pixels of a batch of stored frames, in keV and in their places on the sensor.

One pass over the pixels finds each row's greatest value. Only the few rows that may hold charge are looked at again.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xsurvey.frames.detector.amplifiers import Amplifier, assembled_shape
from xsurvey.frames.detector.pixels import Layout, Pixels, join, take
from xsurvey.frames.detector.settings import Thresholds
from xsurvey.frames.detector.transfer import without_cti
from xsurvey.frames.inputs.arrays import FrameStack
from xsurvey.frames.inputs.camera import Camera
from xsurvey.frames.inputs.levels import (
    PROBED_PIXELS,
    amplifier_grid,
    has_common_mode,
    levels,
    probed_pixels,
    row_levels,
    sparse_sample,
)

CACHE_PIXELS = 2**18
# A frame may have a step in its bias if this share of an amplifier's pixels is this many read noises from its level.
STRAY_SHARE, STRAY_SIGMAS = 0.02, 3.5
FLOODED_SHARE, MIN_FLOODED = 0.05, 300  # lit pixels
STEPS_EXAMINED = 3  # frames of a batch


@dataclass(frozen=True)
class Readout:
    camera: Camera
    thresholds: Thresholds
    halo: tuple[int, int] = (0, 0)  # rows and columns round a pixel above the event threshold to list, lit or not


class Lit(NamedTuple):
    pixels: Pixels  # sorted
    unusable: np.ndarray  # for each frame, whether it is blank, saturated, or mostly lit or NaN
    unknown: int  # NaN pixels in the other frames
    flooded: np.ndarray  # for each of those, whether more is lit than events usually light


class _Levelled:
    """One amplifier's part of a batch, in stored units: the level of each row, and the pixels well above it."""

    def __init__(self, batch: "Batch", amplifier: Amplifier, common_mode: bool) -> None:
        self.batch, self.amplifier, self.common_mode = batch, amplifier, common_mode
        self.stored, self.bias = amplifier.data.of(batch.stored), amplifier.data.of(batch.bias).copy()
        self.kev, self.noise = (
            np.float32(amplifier.gain / 1000 * batch.stack.scale),
            amplifier.noise / batch.stack.scale,
        )
        # Slightly generous, so that rounding here loses nothing; the exact cut is made in keV.
        limit = 0.999 * batch.readout.thresholds.split / self.kev * (1 - amplifier.cti) ** amplifier.data.height
        is_masked = np.isnan(self.bias)
        peaks, means, sample = self._row_summaries(is_masked)
        self.level = means if common_mode else np.broadcast_to(levels(sample)[:, None], peaks.shape)
        # Charge in a row raises its mean a little. NaNs pass too, to be counted.
        passes = ~(peaks - self.level <= (0.9 * limit if common_mode else limit))
        frame, y = np.nonzero(passes & ~batch.unusable[:, None] & ~is_masked.all(axis=1))
        rows = batch.stack.less(self.stored[frame, y], self.bias[y])
        if common_mode:
            self.level[frame, y] = row_levels(rows, self.noise, self._overscan_levels(frame, y, passes))
        rows -= self.level[frame, y][:, None]
        row, x = np.divmod(np.flatnonzero(~(rows <= limit)), rows.shape[1])
        self.lit = tuple(axis[~is_masked[y[row], x]] for axis in (frame[row], y[row], x))
        if common_mode:
            strays = np.count_nonzero(np.abs(rows) > STRAY_SIGMAS * self.noise, axis=1)
            self.stray_share = np.bincount(frame, strays, len(peaks)) / self.bias.size
        else:
            self.stray_share = (np.abs(sample - self.level[:, :1]) > STRAY_SIGMAS * self.noise).mean(axis=1)
            self.stray_share[batch.unusable] = 0

    def _row_summaries(self, is_masked: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's maximum; for the common mode, its mean; and otherwise, some pixels of each frame."""
        (count, height, width), step = self.stored.shape, max(CACHE_PIXELS // self.bias.size, 1)
        probed = np.ravel_multi_index(probed_pixels((height, width)), (height, width))
        peaks, sums = np.zeros((2, count, height), np.float32)
        sample, row_starts = np.zeros((count, len(probed)), np.float32), np.arange(min(step, count) * height) * width
        y, x = np.nonzero(is_masked)
        stand_in = _nearest_good(is_masked, y, x)
        for start in range(0, count, step):
            signal = self.batch.stack.less(self.stored[start : start + step], self.bias)
            if not self.common_mode:
                sample[start : start + step] = signal.reshape(len(signal), -1).take(probed, axis=1)
            if len(y):
                signal[:, y, x] = signal[:, y, stand_in]
            greatest = signal.argmax(axis=2)  # which, for short rows, is quicker than `max`
            peaks[start : start + step] = signal.take(greatest + row_starts[: greatest.size].reshape(greatest.shape))
            if self.common_mode:
                np.einsum("fyx->fy", signal, out=sums[start : start + step])
        return peaks, sums / np.float32(width), sample

    def _overscan_levels(self, frame: np.ndarray, y: np.ndarray, passes: np.ndarray) -> np.ndarray | None:
        """What the overscan says of some rows, allowing for the offset from it that the unlit rows show."""
        if (section := self.amplifier.overscan) is None:
            return None
        stored, bias, less = section.of(self.batch.stored), section.of(self.batch.bias), self.batch.stack.less
        some = np.s_[:: max(section.height // 32, 1)]
        offsets = np.where(
            passes[:, some], np.nan, self.level[:, some] - less(stored[:, some], bias[some]).mean(axis=2)
        )
        offset = np.where(np.isnan(offsets).all(axis=1), np.float32(np.inf), levels(offsets))
        return less(stored[frame, y], bias[y]).mean(axis=1) + offset[frame]

    def finer(self) -> Iterator["_Levelled"]:
        """Itself or, where the bias of a part has stepped or rows have begun to move, those parts."""
        worst = np.argsort(-self.stray_share, kind="stable")[:STEPS_EXAMINED]
        worst = worst[self.stray_share[worst] > STRAY_SHARE]
        if self.noise and len(worst):
            residuals = self.batch.stack.less(self.batch.stored[worst], self.batch.bias)
            parts = self.amplifier.divided(amplifier_grid(self.amplifier.data.of(residuals)))
            may_change = not self.common_mode and not self.batch.readout.camera.states_common_mode
            rows_move = may_change and any(has_common_mode(residual, parts) for residual in residuals)
            if len(parts) > 1 or rows_move:
                yield from (_Levelled(self.batch, part, self.common_mode or rows_move) for part in parts)
                return
        yield self

    def pixels(self, frame: np.ndarray, row: np.ndarray, column: np.ndarray) -> Pixels:
        values = self.stored[frame, row, column]
        energy = (self.batch.stack.less(values, self.bias[row, column]) - self.level[frame, row]) * self.kev
        # A saturated pixel's true energy is unknown, so it must not pass for an X-ray's.
        is_saturated = values >= self.batch.ceiling
        energy[is_saturated] = np.maximum(energy[is_saturated], self.batch.readout.thresholds.mip * 1.001)
        y, x = self.amplifier.assembled(row, column)
        return Pixels(frame, x, y, energy)

    def pixels_at(self, frame: np.ndarray, y: np.ndarray, x: np.ndarray) -> Pixels:
        """Those of some pixels of the assembled frame that this amplifier read."""
        own = self.amplifier.detector.holds(y, x)
        return self.pixels(frame[own], *self.amplifier.local(y[own], x[own]))


def _nearest_good(is_masked: np.ndarray, y: np.ndarray, x: np.ndarray) -> np.ndarray:
    """For masked pixels, a column near each that is not masked, if its row has any."""
    good, width = np.flatnonzero(~is_masked) if len(y) else y, is_masked.shape[1]
    if not len(good):
        return x
    after = np.minimum(np.searchsorted(good, y * width + x), len(good) - 1)
    return np.where(good[after] // width == y, good[after], good[after - 1]) % width


class Batch:
    def __init__(self, stack: FrameStack, stored: np.ndarray, pedestal: np.ndarray, readout: Readout) -> None:
        self.stack, self.stored, self.readout = stack, stored, readout
        self.bias = (pedestal - np.float32(stack.zero)) / np.float32(stack.scale)
        self.ceiling = stack.ceiling(stored, readout.camera.saturation)
        self.unusable = self._blank_or_saturated()

    def _blank_or_saturated(self) -> np.ndarray:
        first, values = self.readout.camera.amplifiers[0], sparse_sample(self.stored)
        sample = self.stack.less(values, np.float32(0))
        drift = levels(sample - sparse_sample(self.bias)) * first.gain / 1000 * self.stack.scale
        is_flat = (sample == sample[:, :1]).all(axis=1) & (self.bias.size > PROBED_PIXELS // 10)
        is_blank = is_flat & ((first.noise > 0) | (np.abs(drift) > self.readout.thresholds.event))
        return is_blank | ((np.isfinite(sample) & (values < self.ceiling)).mean(axis=1) < 0.5)

    def lit(self) -> Lit:
        camera = self.readout.camera
        layout = Layout(*assembled_shape(camera.amplifiers))
        with np.errstate(invalid="ignore"):  # infinite pixels
            whole = (_Levelled(self, amplifier, bool(camera.common_mode)) for amplifier in camera.amplifiers)
            parts = [part for levelled in whole for part in levelled.finer()]
            pixels = join(part.pixels(*part.lit) for part in parts)
        is_mostly_lit = np.bincount(pixels.frame, minlength=len(self.stored)) > max(layout.area // 2, 64)
        pixels = take(pixels, ~is_mostly_lit[pixels.frame])
        counts = np.bincount(pixels.frame[np.isfinite(pixels.energy)], minlength=len(self.stored))
        flooded = counts > max(FLOODED_SHARE * layout.area, MIN_FLOODED)
        unknown = int((~np.isfinite(pixels.energy)).sum())
        if any(self.readout.halo):
            around = self._around(take(pixels, pixels.energy > self.readout.thresholds.event), layout)
            pixels = join([pixels, *(part.pixels_at(*around) for part in parts)])
        pixels = take(pixels, np.isfinite(pixels.energy))
        pixels = take(pixels, np.unique(layout.keys(*pixels[:3]), return_index=True)[1])
        return Lit(without_cti(pixels, camera.amplifiers), self.unusable | is_mostly_lit, unknown, flooded)

    def _around(self, bright: Pixels, layout: Layout) -> tuple[np.ndarray, ...]:
        """The frame, y and x of the pixels in the halos, once each."""
        rows, columns = self.readout.halo
        y = np.clip(bright.y[:, None, None] + np.arange(-rows, rows + 1)[:, None], 0, layout.height - 1)
        x = np.clip(bright.x[:, None, None] + np.arange(-columns, columns + 1), 0, layout.width - 1)
        shape = (len(self.stored), *layout.shape)
        return np.unravel_index(np.unique(np.ravel_multi_index((bright.frame[:, None, None], y, x), shape)), shape)
