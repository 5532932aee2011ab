"""Puts dense frames, their darks and their camera together, and checks that they belong together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from xsurvey.errors import XsurveyError, warn
from xsurvey.frames.detector.amplifiers import Amplifier, assembled_shape
from xsurvey.frames.detector.pixels import Layout
from xsurvey.frames.inputs.arrays import FrameStack
from xsurvey.frames.inputs.bias import Exposures
from xsurvey.frames.inputs.camera import Camera
from xsurvey.frames.inputs.headers import KEV_IN
from xsurvey.frames.inputs.inputs import agreed, kev_per_unit, open_inputs

CAMERA_KEYWORDS = ("INSTRUME", "DETNAM")


@dataclass(frozen=True)
class CameraOptions:
    """What a user says of dense frames."""

    darks: Sequence[Path] = ()
    file: Path | None = None
    amplifiers: str | None = None
    common_mode: bool | None = None
    bad_pixels: Path | None = None


def open_exposures(stacks: Sequence[FrameStack], options: CameraOptions, scratch: Path) -> tuple[Exposures, bool]:
    """The frames with their darks and camera, and whether the camera has gains."""
    name = stacks[0].name
    if not sum(map(len, stacks)):
        raise XsurveyError(f"{name}: has no frames; check the file")
    Layout(*agreed(stacks, "shape")).checked(name)
    # Frames that are given as their own darks have none.
    is_own = {path.resolve() for path in options.darks} == {stack.name.resolve() for stack in stacks}
    darks: list[Any] = open_inputs(() if is_own else options.darks, scratch)
    _check_darks(stacks, darks)
    darks = [_in_units(dark, stacks[0].declared.units) for dark in darks]
    for item in (*stacks, *darks):
        _check_like(item, stacks[0])
    stated = stacks[0].declared.amplifiers
    camera, has_gains = Camera(stated or (Amplifier.whole(stacks[0].shape),), len(stated) > 1), False
    if options.file:
        from xsurvey.frames.inputs.camera_file import CameraFile

        file = CameraFile.read(options.file)
        amplifiers, has_gains = file.amplifiers(stacks[0], options.file), file.has_gains
        is_stated = len(amplifiers) > 1 or amplifiers[0].cti > 0
        camera = Camera(amplifiers, is_stated, common_mode=file.common_mode, saturation=file.saturation)
    if options.amplifiers:
        camera = camera.with_grid(options.amplifiers, options.file or name)
    common_mode = camera.common_mode if options.common_mode is None else options.common_mode
    camera = replace(camera, common_mode=common_mode, states_common_mode=common_mode is not None)
    if options.bad_pixels:
        shapes = [assembled_shape(camera.amplifiers), stacks[0].shape]
        camera = replace(camera, bad_pixels=open_mask(options.bad_pixels, shapes, scratch))
    return Exposures(stacks, darks, camera), has_gains


def with_gain(exposures: Exposures, has_gains: bool, gain: float | None) -> Exposures:
    first = exposures.stacks[0]
    if has_gains:
        if gain is not None:
            raise XsurveyError(f"--gain {gain:g}: the camera file has gains already; leave one of them out")
        kev = KEV_IN.get(first.declared.units)
        if kev and not 0.5 < exposures.camera.amplifiers[0].gain / 1000 / kev < 2:
            raise XsurveyError(f"{first.name}: holds energies, but the camera's gains are for ADU; leave out --camera")
        return exposures
    kev = kev_per_unit(first, gain)
    if gain is not None and first.declared.has_uneven_gains:
        warn(f"{first.name}: its amplifiers differ in GAIN, but one gain is used for all; run `frames calibrate`")
    return replace(exposures, camera=exposures.camera.with_gain(1000 * kev))


def open_mask(path: Path, shapes: Sequence[tuple[int, int]], scratch: Path) -> FrameStack:
    masks = open_inputs([path], scratch)
    if not isinstance(mask := masks[0], FrameStack) or sum(map(len, masks)) != 1 or mask.shape not in shapes:  # type: ignore[arg-type]
        raise XsurveyError(
            f"{path}: is not one image of {shapes[0][0]}x{shapes[0][1]} pixels; "
            "give a mask of the frames' size, with 0 for good pixels"
        )
    return mask


def _check_darks(stacks: Sequence[FrameStack], darks: Sequence[Any]) -> None:
    for dark in darks:
        if not isinstance(dark, FrameStack) or not len(dark):
            raise XsurveyError(f"{dark.name}: has no dense frames; give --dark an image or a cube")
    agreed([*stacks, *darks], "shape")
    for dark in darks[:1]:
        theirs, ours = dict(dark.declared.observation), dict(stacks[0].declared.observation)
        for key in CAMERA_KEYWORDS:
            if key in theirs and key in ours and str(theirs[key]).lower() != str(ours[key]).lower():
                warn(
                    f"{dark.name}: its {key} is {theirs[key]}, but the frames' is {ours[key]}; check that it is theirs"
                )
        seconds = dark.declared.exposure, stacks[0].declared.exposure
        if seconds[0] and seconds[1] and not dark.declared.may_be_total and abs(seconds[0] / seconds[1] - 1) > 0.1:
            warn(
                f"{dark.name}: was exposed for {seconds[0]:g} s and the frames for {seconds[1]:g} s, and dark current "
                "is not scaled; give darks of the frames' exposure if that matters"
            )


def _in_units(dark: FrameStack, units: str) -> FrameStack:
    """In the frames' units, if it states none or both are energies."""
    own = dark.declared.units or units
    if own != units and not {own, units} <= set(KEV_IN):
        return dark
    factor = KEV_IN.get(own, 1) / KEV_IN.get(units, 1)
    saturation = dark.declared.saturation and dark.declared.saturation * factor
    declared = replace(dark.declared, units=units, saturation=saturation)
    return replace(dark, scale=dark.scale * factor, zero=dark.zero * factor, declared=declared)


def _check_like(item: FrameStack, first: FrameStack) -> None:
    if (item.declared.units or "adu") != (first.declared.units or "adu"):
        raise XsurveyError(f"{item.name}: is not in the units of {first.name}; convert it")
    if not 1e-30 < item.scale < 1e30 or abs(item.zero / item.scale) > 2**32:
        raise XsurveyError(f"{item.name}: its BSCALE or BZERO is out of range; write it again unscaled")
    if item.declared.amplifiers not in ((), first.declared.amplifiers):
        raise XsurveyError(
            f"{item.name}: its DATASEC, BIASSEC or DETSEC is not that of {first.name}; give files of one readout mode"
        )
