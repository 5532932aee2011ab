"""Opens the inputs of `frames filter`, of whichever kind, and checks the options against that kind."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.frames.detector.amplifiers import assembled_shape
from xsurvey.frames.detector.pixels import Layout
from xsurvey.frames.inputs.arrays import Declared, PixelList
from xsurvey.frames.inputs.bad_pixels import read_mask
from xsurvey.frames.inputs.exposures import CameraOptions, open_exposures, open_mask, with_gain
from xsurvey.frames.inputs.inputs import READERS, agreed, kev_per_unit, list_layout, open_inputs
from xsurvey.frames.inputs.intake import Steps, take_frames, take_lists
from xsurvey.frames.inputs.level1 import IslandList
from xsurvey.frames.inputs.sky import declared_sky, given_sky
from xsurvey.options import PathArgument, listed
from xsurvey.store.provenance import InputFile


@dataclass(frozen=True)
class InputOptions:
    camera: CameraOptions
    gain: float | None
    shape: tuple[int, int] | None
    gap: int | None
    chip: int | None
    wcs: Path | None
    pulse_heights: bool


class Observation(NamedTuple):
    layout: Layout
    is_dense: bool
    declared: Declared
    wcs: str | None
    steps: Callable[..., Steps]  # given `thresholds_for` a read noise, and the `frame_time`


def input_files(paths: PathArgument | Sequence[PathArgument]) -> list[InputFile]:
    with ThreadPoolExecutor(READERS) as pool:
        files = list(pool.map(InputFile.at, listed(paths)))
    seen = set()
    for file in files:
        if file.path.resolve() in seen:
            raise XsurveyError(f"{file.path}: is named twice; name each input once")
        seen.add(file.path.resolve())
    return files


def open_observation(paths: Sequence[Path], options: InputOptions, scratch: Path) -> Observation:
    if not paths:
        raise XsurveyError("no input was given; name at least one pixel list or file of frames")
    sources: list[Any] = open_inputs(paths, scratch, options.chip, own_energies=options.gain is None)
    first, amplifiers = sources[0], sources[0].declared.amplifiers
    if options.chip is not None and not isinstance(first, IslandList):
        raise XsurveyError(f"{first.name}: is not a level-1 event list, so it has no chips; leave out --chip")
    if isinstance(first, PixelList):
        layout = list_layout(sources, options.shape, options.gap)
        steps = partial(take_lists, _prepared(sources, layout, options, scratch), layout)
    else:
        exposures = with_gain(*open_exposures(sources, options.camera, scratch), options.gain)
        shape, amplifiers = assembled_shape(exposures.camera.amplifiers), exposures.camera.amplifiers
        if options.shape and tuple(options.shape) != shape:
            raise XsurveyError(f"{first.name}: its frames are not of the --shape given; leave that out")
        layout = Layout(*shape, (agreed(sources, "gap") or 0) if options.gap is None else options.gap)
        layout = layout.checked(first.name)
        steps = partial(take_frames, exposures, pulse_heights=options.pulse_heights, scratch=scratch)
    wcs = given_sky(options.wcs) if options.wcs else declared_sky(sources, amplifiers)
    return Observation(layout, not isinstance(first, PixelList), first.declared, wcs, steps)


def _prepared(lists: Sequence[PixelList], layout: Layout, options: InputOptions, scratch: Path) -> list[PixelList]:
    camera, mask = options.camera, None
    for_frames = {
        "--dark": camera.darks or None,
        "--camera": camera.file,
        "--amplifiers": camera.amplifiers,
        "--common-mode": camera.common_mode or None,
    }
    for option, value in for_frames.items():
        if value is not None:
            raise XsurveyError(f"{lists[0].name}: is a pixel list, which has no pedestal; leave out {option}")
    if camera.bad_pixels:
        np.save(mask := scratch / "mask.npy", read_mask(open_mask(camera.bad_pixels, [layout.shape], scratch)))
    return [replace(item, kev=kev_per_unit(item, options.gain), mask=mask) for item in lists]
