"""The pixels that a user's mask, or a file's own, says to leave out."""

from collections.abc import Sequence

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.frames.detector.amplifiers import assembled_shape
from xsurvey.frames.inputs.arrays import FrameStack
from xsurvey.frames.inputs.camera import Camera

MASKS_COMPARED = 8


def read_mask(mask: FrameStack) -> np.ndarray:
    """True where the image, or each of the first planes of a cube, is not zero."""
    planes = (mask.stored(plane, plane + 1)[0] for plane in range(min(len(mask), MASKS_COMPARED)))
    is_bad = np.all([mask.less(stored, np.float32(-mask.zero / mask.scale)) != 0 for stored in planes], axis=0)
    if is_bad.mean() > 0.5:
        raise XsurveyError(f"{mask.name}: its mask marks most pixels as bad; make good pixels 0, and bad ones 1")
    return is_bad


def stored_mask(stacks: Sequence[FrameStack], darks: Sequence[FrameStack], camera: Camera) -> np.ndarray:
    """For the stored image. A flag that only some frames have marks a cosmic ray in them, and not a bad pixel."""
    is_bad = np.zeros(stacks[0].shape, bool)
    for files in (stacks, darks):
        if masks := [read_mask(stack.mask) for stack in files[:MASKS_COMPARED] if stack.mask is not None]:
            is_bad |= np.all(masks, axis=0)
    if camera.bad_pixels is None:
        return is_bad
    given = read_mask(camera.bad_pixels)
    if given.shape != assembled_shape(camera.amplifiers) or camera.bad_pixels.declared.amplifiers:
        return is_bad | given
    for amplifier in camera.amplifiers:
        amplifier.data.of(is_bad)[:] |= given[amplifier.assembled(*np.indices(amplifier.data.shape, sparse=True))]
    return is_bad
