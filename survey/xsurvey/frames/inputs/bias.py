"""The first look at dense frames: their amplifiers, pedestal and read noise, and whether the darks are theirs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from xsurvey.errors import XsurveyError, warn
from xsurvey.frames.inputs.arrays import FrameStack
from xsurvey.frames.inputs.bad_pixels import stored_mask
from xsurvey.frames.inputs.camera import Camera
from xsurvey.frames.inputs.headers import KEV_IN, is_full_scale
from xsurvey.frames.inputs.levels import (
    amplifier_grid,
    finer_for_noise,
    has_common_mode,
    levels,
    read_noise,
    sparse_sample,
)
from xsurvey.frames.inputs.pedestal import MAX_FRAMES, Levelling, Tally, pedestal_of, smooth_pedestal
from xsurvey.frames.inputs.samples import MAX_HELD, Samples
from xsurvey.runtime.job import Done

PROBED_FRAMES = 4
DOUBTFUL_NOISE, WRONG_NOISE = 1.3, 2.0  # with the darks off, over what the right darks would leave
PATTERN_NOISE = 1.15  # of frames that still have a pedestal, over their read noise
DOUBTFUL_MASK = 0.15  # the share of pixels that are too noisy to use
DOUBTFUL_OFFSETS = 10  # read noises between amplifiers, with the darks off


@dataclass(frozen=True)
class Exposures:
    """Dense frames, and all that is known of them before they are read."""

    stacks: Sequence[FrameStack]
    darks: Sequence[FrameStack]
    camera: Camera


def measure_bias(argument: tuple[Exposures, Path]) -> Done:
    """Saves the pedestal, with NaN for the pixels to leave out. The result is for `Camera.measured`."""
    exposures, path = argument
    frames, camera = Samples(exposures.stacks), exposures.camera
    darks = Samples(exposures.darks) if exposures.darks else None
    grid, levelling = _levelling(frames, darks, camera)
    probes, widening = frames.few(PROBED_FRAMES), 1.0
    is_subtracted = not darks and _is_subtracted(frames, levelling)
    if darks:
        pedestal, count = pedestal_of(darks, levelling, MAX_FRAMES)
    elif is_subtracted:
        pedestal = np.zeros_like(probes[0])
    elif len(frames.held) >= 3:
        pedestal, count = pedestal_of(frames, levelling, MAX_HELD)
        # These frames lie closer to their own mean than later ones will.
        widening = np.sqrt((count + 1) / (count - 1))
    else:
        pedestal = smooth_pedestal(frames.held)
    noises = levelling.noises(frame - pedestal for frame in probes) * widening
    levelling = levelling.with_noise(noises)
    if darks:
        _check_noise(frames, darks, levelling, count)
        _check_offsets(probes[0] - pedestal, darks, levelling)
    if darks or (is_subtracted and noises.all()):
        tally = Tally.of(frames.held, pedestal, levelling)
        is_noisy = tally.is_deep & (tally.dips * tally.frames >= max(3, tally.frames / 4))
        pedestal[tally.noisy_lines(levelling.amplifiers) | is_noisy] = np.nan
    if (share := (np.isnan(pedestal) & np.isfinite(probes).any(axis=0)).mean()) > DOUBTFUL_MASK:
        warn(
            f"{exposures.stacks[0].name}: {share:.0%} of its pixels have no steady pedestal and are left out; "
            "if the bias of a part has stepped, list the amplifiers in a camera file"
        )
    pedestal[stored_mask(exposures.stacks, exposures.darks, camera)] = np.nan
    np.save(path, pedestal)
    measured: dict[str, Any] = {
        "grid": grid,
        "common_mode": levelling.common_mode,
        "noises": noises.tolist(),
        "saturation": camera.saturation or _full_scale(frames),
        "masked": sum(int(np.isnan(amplifier.data.of(pedestal)).sum()) for amplifier in camera.amplifiers),
    }
    return Done(measured, [path])


def _levelling(frames: Samples, darks: Samples | None, camera: Camera) -> tuple[tuple[int, int], Levelling]:
    """How the camera's amplifier divides, if nothing says so, and whether rows need levels of their own."""
    first, *others = frames.few(PROBED_FRAMES) + (darks.few(2) if darks else [])
    # A brief step would miss those few, but it spreads the values of its frames.
    spreads = [np.ptp(np.nanquantile(sparse_sample(held) - sparse_sample(first), [0.03, 0.97])) for held in frames.held]
    if len(frames.held) > PROBED_FRAMES:
        others.append(frames.held[int(np.argmax(spreads))])
    changes, grid = [other - first for other in others], (1, 1)
    if frames.is_noisy and not camera.states_amplifiers:
        images = [camera.amplifiers[0].data.of(image) for image in (first, *changes)]
        grid = finer_for_noise(amplifier_grid(images), images[1:])
    amplifiers = [part for amplifier in camera.amplifiers for part in amplifier.divided(grid)]
    common_mode = camera.common_mode
    if common_mode is None:
        common_mode = frames.is_noisy and any(has_common_mode(change, amplifiers) for change in changes)
    return grid, Levelling(amplifiers, common_mode)


def _is_subtracted(frames: Samples, levelling: Levelling) -> bool:
    """Whether these are energies with neither an offset nor a fixed pattern."""
    first, *others = frames.few(2)
    level = levels(sparse_sample(first))
    if frames.stacks[0].declared.units not in KEV_IN or abs(level) > read_noise(first - level) / 2:
        return False
    if len(frames.held) < 3:
        return True
    return levelling.noises([first]).mean() <= PATTERN_NOISE * levelling.noises([others[0] - first]).mean() / np.sqrt(2)


def _full_scale(frames: Samples) -> float | None:
    """The top of the converter's range, if several pixels stop there."""
    highest = max(float(np.nanmax(frame)) for frame in frames.held)
    is_limit = is_full_scale(highest) and sum(int((frame == highest).sum()) for frame in frames.held) > 1
    return highest if is_limit else None


def _check_noise(frames: Samples, darks: Samples, levelling: Levelling, count: int) -> None:
    """The difference of two frames of one run has no pedestal, so it shows what the right darks would leave."""
    pair = frames.few(2) if len(frames.held) > 1 else darks.few(2)
    if len(pair) < 2 or not (own := levelling.noises([pair[1] - pair[0]]) / np.sqrt(2)).all():
        return
    excess = np.median([amplifier.noise for amplifier in levelling.amplifiers] / own)
    cause = f"{darks.stacks[0].name}: leaves {excess:.1f} times the read noise in {frames.stacks[0].name}"
    remedy = "give darks of the same camera, mode and temperature, or none"
    if excess > WRONG_NOISE * np.sqrt(1 + 1 / count):
        raise XsurveyError(f"{cause}, so it is not their dark; {remedy}")
    if excess > DOUBTFUL_NOISE * np.sqrt(1 + 1 / count):
        warn(f"{cause}, so it may not be their dark; {remedy}")


def _check_offsets(residual: np.ndarray, darks: Samples, levelling: Levelling) -> None:
    offsets = [levels(sparse_sample(amplifier.data.of(residual))) for amplifier in levelling.amplifiers]
    if (spread := np.ptp(offsets)) > DOUBTFUL_OFFSETS * max(amplifier.noise for amplifier in levelling.amplifiers):
        warn(
            f"{darks.stacks[0].name}: its amplifiers' offsets differ from the frames' by up to {spread:.4g}, so it "
            "may be another camera's; the offsets are corrected, but check that it is the right dark"
        )
