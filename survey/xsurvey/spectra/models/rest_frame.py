"""The grid on which a component is tabulated so that the kernels can shift it."""

import math
from typing import TYPE_CHECKING

import numpy as np

from xsurvey.options import Span
from xsurvey.spectra.instrument.grid import LogGrid
from xsurvey_kernels.spectra.models.splines import QUINTIC

if TYPE_CHECKING:
    from xsurvey_kernels.spectra.models.shifting import RestFrame

SHIFT_ROUNDING = 0.125  # in ln E, so that similar ranges give the same shapes and share compiled kernels


def rest_frame(observed: LogGrid, shifts: Span) -> tuple[LogGrid, "RestFrame"]:
    """For shifts in ln E, such as ln(1 + z), from the least to the greatest."""
    from xsurvey_kernels.spectra.models.shifting import RestFrame

    block = math.ceil(SHIFT_ROUNDING / observed.step)
    low, high = (shift / observed.step / block for shift in shifts)
    below, above = len(QUINTIC) - block * math.floor(low), len(QUINTIC) + block * math.ceil(high)
    frame = RestFrame._make([np.zeros((observed.size, 0), np.float32), np.float32(observed.step), np.int32(below)])
    return observed.widened(below, above), frame
