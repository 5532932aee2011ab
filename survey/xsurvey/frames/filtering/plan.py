"""What the driver tells the workers, and the variables that they fill."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from xsurvey.frames.detector.pixels import Layout
from xsurvey.frames.detector.settings import Thresholds
from xsurvey.frames.filtering.prior import ParticleYield
from xsurvey.frames.filters.methods import Method
from xsurvey.frames.inputs.scan import Share
from xsurvey.store.zarr_store import Variable

EVENT_VARIABLES = {
    "frame": Variable("frame number", dtype="int64"),
    "time": Variable("time of the frame", "s"),
    "x": Variable("column of the brightest pixel, from 0", "pixel", "int32"),
    "y": Variable("row of the brightest pixel, from 0", "pixel", "int32"),
    "energy": Variable("sum of the island above the split threshold", "keV", "float32"),
    "grade": Variable("ASCA grade", dtype="int8"),
    "pattern": Variable("SIXTE pattern type; 13 for a wider cloud; -1 if invalid or on the border", dtype="int8"),
    "valid": Variable("passes the conventional filter", dtype="bool"),
    "p_cosmic": Variable("probability that a cosmic ray caused the event", dtype="float32"),
    "keep": Variable("valid, and p_cosmic is at most the threshold", dtype="bool"),
}
GOOD_TIMES = {"gti_start": Variable("start of a good time", "s"), "gti_stop": Variable("its end", "s")}


@dataclass(frozen=True)
class Filtering:
    store: Path
    scratch: Path
    method: Method
    max_loss: float
    layout: Layout
    thresholds: Thresholds
    frame_time: float
    own_times: bool  # take times from the input
    find_hot_pixels: bool
    particle_yield: ParticleYield

    def events_file(self, partition: int) -> Path:
        return self.scratch / f"events-{partition}.npy"

    def probes_file(self, partition: int) -> Path:
        return self.scratch / f"probes-{partition}.npy"


@dataclass(frozen=True)
class Partition:
    filtering: Filtering
    number: int
    share: Share
    probes: int


class Bands(NamedTuple):
    """The ranges of `p_cosmic` between thresholds, rising. In lists, since they travel as JSON."""

    cuts: list[float]  # the store's own threshold, and then those for other losses
    xrays: list[float]  # the share in each band
    variance: list[float]  # of that
    log_ratio: list[float]  # of the mean likelihood ratio


@dataclass(frozen=True)
class Chunk:
    filtering: Filtering
    start: int
    pieces: tuple[tuple[int, int, int], ...]  # partition, first row, end
    prior: float
    cuts: list[float]  # the threshold, and then those for other losses
