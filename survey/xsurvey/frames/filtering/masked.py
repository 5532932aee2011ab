"""Records which pixels were masked, so that a map gives them no exposure."""

from pathlib import Path

import numpy as np

from xsurvey.frames.detector.amplifiers import assembled_shape
from xsurvey.frames.inputs.intake import Mask
from xsurvey.runtime.job import Done
from xsurvey.store.zarr_store import Variable, add_variables, write_region

MASKED = Variable("left out of every frame, as a bad pixel", dtype="bool")


def write_mask(argument: tuple[Mask, Path]) -> Done:
    (file, amplifiers), store = argument
    masked = stored = np.load(file)
    if amplifiers:
        masked = np.ones(assembled_shape(amplifiers), bool)
        for amplifier in amplifiers:
            masked[amplifier.assembled(*np.indices(amplifier.data.shape, sparse=True))] = np.isnan(
                amplifier.data.of(stored)
            )
    add_variables(store, {"masked": MASKED}, dict(zip(("row", "column"), masked.shape, strict=True)), masked.shape)
    return Done(None, write_region(store, (), {"masked": masked}))
