"""Each pixel's value when it holds no charge, and the pixels that are too noisy to have one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from xsurvey.errors import warn
from xsurvey.frames.detector.amplifiers import Amplifier
from xsurvey.frames.inputs.levels import MIN_SIDE, flattened, levels, read_noise, sparse_sample
from xsurvey.frames.inputs.samples import Samples

MAX_FRAMES = 256  # which leave a sixteenth of the read noise in the pedestal
REFERENCE_FRAMES, RUNNING_MEDIAN = 7, 101
SECOND_LOOK_PIXELS, MAX_SUSPECTS = 2**26, 2**17
# In units of the read noise: an unlit pixel's range, a dip that noise makes in 0.6% of pixels, and one that it cannot.
UNLIT, DIP, DEEP = 3.5, 2.5, 5.5
BUSY = 0.8  # a pixel that is unlit less often than this gets a second look too
CHANCE_GROUP, CHANCE_SHARE = 8, 0.2  # so few of a noisy pixel's values may agree by chance
NOISY_DIPS = 0.03  # the share of dips in a column with 1.35 times the noise


@dataclass(frozen=True)
class Levelling:
    """How to take the levels off a frame."""

    amplifiers: Sequence[Amplifier]
    common_mode: bool

    def __call__(self, residual: np.ndarray) -> np.ndarray:
        return flattened(residual, self.amplifiers, self.common_mode)

    def noises(self, residuals: Iterable[np.ndarray]) -> np.ndarray:
        """Of each amplifier."""
        flat = map(self, residuals)
        return np.median([[read_noise(item.data.of(frame)) for item in self.amplifiers] for frame in flat], axis=0)

    def with_noise(self, noises: Iterable[float]) -> "Levelling":
        pairs = zip(self.amplifiers, noises, strict=True)
        return replace(self, amplifiers=[replace(amplifier, noise=float(noise)) for amplifier, noise in pairs])

    def noise_map(self, shape: tuple[int, ...]) -> np.ndarray:
        image = np.full(shape, max(amplifier.noise for amplifier in self.amplifiers), np.float32)
        for amplifier in self.amplifiers:
            amplifier.data.of(image)[:] = amplifier.noise
        return image


class Tally(NamedTuple):
    """What some frames did in each pixel, measured from a reference."""

    frames: int
    mean: np.ndarray  # of the values near the reference
    dips: np.ndarray  # the share of frames
    is_deep: np.ndarray  # in any frame
    near: np.ndarray  # the share of frames

    @classmethod
    def of(cls, frames: Iterable[np.ndarray], reference: np.ndarray, levelling: Levelling) -> "Tally":
        noise = levelling.noise_map(reference.shape)
        total, lowest = np.zeros((2, *reference.shape), np.float32)
        near, dips = np.zeros((2, *reference.shape), np.uint16)
        count, unlit, dip = 0, UNLIT * noise, -DIP * noise
        for frame in frames:
            residual = levelling(frame - reference)
            is_near = np.abs(residual) <= unlit
            total += np.where(is_near, residual, 0)
            near += is_near
            dips += residual < dip
            np.fmin(lowest, residual, out=lowest)
            count += 1
        frames_seen = np.float32(count)
        return cls(count, total / np.maximum(near, 1), dips / frames_seen, lowest < -DEEP * noise, near / frames_seen)

    def noisy_lines(self, amplifiers: Sequence[Amplifier]) -> np.ndarray:
        """A mask of the columns and rows that dip too often along most of their length, as no source makes them."""
        mask = np.zeros(self.dips.shape, bool)
        for amplifier in amplifiers:
            dips, noisy = amplifier.data.of(self.dips), amplifier.data.of(mask)
            for lines, marks in ((dips, noisy), (dips.T, noisy.T)):
                if amplifier.noise and len(lines) >= MIN_SIDE:
                    quarters = np.sort([part.mean(axis=0) for part in np.array_split(lines, 4)], axis=0)
                    marks[:, quarters[1] > NOISY_DIPS + 5 * np.sqrt(0.008 / (self.frames * len(lines) / 4))] = True
        return mask


def pedestal_of(samples: Samples, levelling: Levelling, count: int) -> tuple[np.ndarray, int]:
    """The mean of each pixel's unlit values in up to `count` frames, NaN where it is noisy; and the frames used."""
    frames = samples.few(REFERENCE_FRAMES)
    reference = _median([levelling(frame - frames[0]) for frame in frames]) + np.nan_to_num(frames[0])
    # A pixel that is unknown in the first frame may be known in the others.
    unknown = np.isnan(reference)
    reference[unknown] = _median([frame[unknown] for frame in frames])
    if len(frames) < 3:
        return reference, len(frames)
    # The scatter between two frames is free of the reference's own errors.
    noises = levelling.noises(frame - frames[0] for frame in frames[1:4]) / np.sqrt(2)
    if not samples.is_noisy or not noises.all():
        return reference, len(frames)
    levelling = levelling.with_noise(noises * np.sqrt(1 + 1.5 / len(frames)))
    tally = Tally.of(samples.many(count), reference, levelling)
    pedestal, noisy = reference + tally.mean, tally.noisy_lines(levelling.amplifiers)
    if (tally.is_deep & ~noisy).any():  # the reference itself holds charge
        is_busy = (tally.near < BUSY) & (tally.frames > REFERENCE_FRAMES) & np.isfinite(reference)
        suspects = tuple(axis[:MAX_SUSPECTS] for axis in np.nonzero((tally.is_deep | is_busy) & ~noisy))
        again = samples.many(min(max(SECOND_LOOK_PIXELS // samples.area, count), MAX_FRAMES))
        values = np.stack([levelling(frame - reference)[suspects] for frame in again], axis=1)
        floor, share = _lowest_cluster(values, levelling.noise_map(reference.shape)[suspects][:, None])
        pedestal[suspects] = reference[suspects] + floor
        if values.shape[1] > REFERENCE_FRAMES:  # in fewer, events fall on one another by chance
            _check_source(samples, suspects, share * values.shape[1])
            is_doubtful = share <= min(CHANCE_GROUP / values.shape[1], CHANCE_SHARE)
            noisy |= _patches(reference.shape, suspects, seeds=np.isnan(floor), members=is_doubtful)
    pedestal[noisy] = np.nan
    return pedestal, tally.frames


def _median(frames: Sequence[np.ndarray]) -> np.ndarray:
    """For each pixel, of the values that are known."""
    ordered = np.sort(np.stack(frames, axis=-1))
    last = np.maximum(np.isfinite(ordered).sum(axis=-1, keepdims=True) - 1, 0)
    low, high = (np.take_along_axis(ordered, row, axis=-1)[..., 0] for row in (last // 2, (last + 1) // 2))
    return (low + high) / 2


def _lowest_cluster(values: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the mean of its lowest group of values that agree within the noise, and their share.

    Charge only adds, so that group is the pedestal however bright a source is. A row has none, and gives NaN,
    if several values lie well below it.
    """
    ordered, count = np.sort(values), values.shape[1]
    reach = 1 if count < 16 else 2
    is_tight = ordered[:, reach:] - ordered[:, :-reach] < UNLIT * noise
    centre = np.take_along_axis(ordered, is_tight.argmax(axis=1)[:, None] + reach, axis=1)
    for window in (3, 3, 3, 3, 2, 2, 2):  # wide to climb from the group's foot; narrow to keep out faint charge
        near = np.abs(ordered - centre) < window * noise
        centre = np.where(near, ordered, 0).sum(axis=1, keepdims=True) / np.maximum(near.sum(axis=1, keepdims=True), 1)
    is_steady = is_tight.any(axis=1) & ((ordered < centre - DEEP * noise).sum(axis=1) < 2)
    return np.where(is_steady, centre[:, 0], np.nan), near.mean(axis=1) * is_steady


def _patches(
    shape: tuple[int, ...], pixels: tuple[np.ndarray, ...], *, seeds: np.ndarray, members: np.ndarray
) -> np.ndarray:
    """A mask of those `members` among some pixels that are joined to one of the `seeds`."""
    from scipy.ndimage import binary_propagation

    images = np.zeros((2, *shape), bool)
    images[0][pixels], images[1][pixels] = seeds, members
    return binary_propagation(images[0], np.ones((3, 3), bool), images[1])


def _check_source(samples: Samples, suspects: tuple[np.ndarray, ...], unlit: np.ndarray) -> None:
    """Noisy pixels come alone or in lines; a patch of pixels that are hardly ever unlit is a source."""
    y, x = suspects
    patch = set(zip(y.tolist(), x.tolist(), strict=True))
    for row, column in zip(y[unlit < 3].tolist(), x[unlit < 3].tolist(), strict=True):
        if {(row - 1, column), (row + 1, column)} & patch and {(row, column - 1), (row, column + 1)} & patch:
            warn(
                f"{samples.stacks[0].name}: the pixels round ({column}, {row}) are noisy, or lit in nearly every "
                "frame, so their pedestal is uncertain and some may be left out; if a source is there, give dark frames"
            )
            return


def smooth_pedestal(frames: Sequence[np.ndarray]) -> np.ndarray:
    """For one or two frames: running medians along rows and columns, which keep the steps between amplifiers."""
    from scipy.ndimage import median_filter

    def along_rows(image: np.ndarray) -> np.ndarray:
        reach = min(RUNNING_MEDIAN // 2, image.shape[1] - 1)
        rows = np.pad(image, ((0, 0), (reach, reach)), mode="reflect")
        # SciPy's one-dimensional filter is far quicker than its general one.
        return median_filter(rows.ravel(), 2 * reach + 1).reshape(rows.shape)[:, reach : reach + image.shape[1]]

    def both_ways(image: np.ndarray) -> np.ndarray:
        rows = along_rows(image)
        return rows + along_rows((image - rows).T).T

    frame = np.nan_to_num(np.fmin.reduce(frames), nan=float(levels(sparse_sample(frames[0]))))
    # Beside a step, one hit tips the median across it; the other order does not cross that step first.
    return np.minimum(both_ways(frame), both_ways(frame.T).T)
