"""Spectra as the kernels take them, and the counts that a model expects in them."""

from typing import NamedTuple

from jaxtyping import Array, Float

from xsurvey_kernels.spectra.likelihood.background import Background


class Dataset(NamedTuple):
    """A batch of spectra from one instrument."""

    counts: Float[Array, "spectrum channel"]
    # Seconds, times AREASCAL and grey vignetting; 0 leaves a channel out. One column stands for all channels.
    exposure: Float[Array, "spectrum channel_or_1"]
    area: Float[Array, "spectrum cell"] | None = None  # over that of the instrument's folding
    background: Background | None = None


class ExpectedCounts(NamedTuple):
    total: Float[Array, "spectrum channel"]
    background: Float[Array, "spectrum channel"] | None = None  # the part of the total that it makes
    measured: Float[Array, "spectrum channel"] | None = None  # in the background's own spectrum, if it has one
