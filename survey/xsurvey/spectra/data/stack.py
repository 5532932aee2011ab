"""A stack of spectra in one file, described by the driver and read in slices by workers."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.runtime.partitions import Box, extent
from xsurvey.spectra.band import Flaw
from xsurvey.spectra.data.physical import PhysicalGrid
from xsurvey.spectra.data.spectral_axis import SpectralAxis
from xsurvey.spectra.instrument.channels import Channels

GOOD_QUALITY = (0, 2)  # grouping tools put 2 on a last group that is not full


class Sliceable(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, index: Any) -> np.ndarray: ...


class LastChunk:
    """Unpacks a chunk once for all the spectra that are read from it in a row."""

    def __init__(self, values: Sliceable, chunk: tuple[int, ...]) -> None:
        self.shape, self._values, self._chunk = values.shape, values, chunk
        self._held: tuple[Any, np.ndarray] = None, np.zeros(0)

    def __getitem__(self, index: Any) -> np.ndarray:
        starts = [span.start // side * side for span, side in zip(index, self._chunk, strict=False)]
        whole = (*(slice(at, at + side) for at, side in zip(starts, self._chunk, strict=True)), *index[len(starts) :])
        if self._held[0] != whole:
            self._held = whole, self._values[whole]
        inside = tuple(slice(span.start - at, span.stop - at) for span, at in zip(index, starts, strict=False))
        return self._held[1][inside].copy()


@dataclass(frozen=True)
class Throughput:
    """What multiplies a spectrum's counts from the sky but not its background: pixels in a bin, and vignetting."""

    energies: np.ndarray  # keV, rising; factors are linear between them and constant beyond, so one stands for all
    factors: Sliceable  # (spectrum, energy) or (y, x, energy)


class Numbering(NamedTuple):
    """How a file's columns go with a response's channels. If it holds them all, they go by position."""

    order: np.ndarray | None = None  # the file's column for each channel, if they are not in order
    total: int | None = None  # DETCHANS, where the file holds only some of the channels
    first: int = 0  # the number of the first that it holds
    origin: int | None = None  # the number of the detector's first, if the file says

    def columns(self, path: Path, held: int, channels: Channels, chosen: np.ndarray) -> np.ndarray:
        """Where the response's `chosen` channels are among the `held` of the file."""
        wanted = len(channels.numbers)
        if wanted not in (held, self.total):
            raise XsurveyError(
                f"{path}: has {self.total or held:,} channels but {channels.source.name} has {wanted:,}; "
                "use the response made for this spectrum"
            )
        columns = chosen
        if held < wanted:
            columns = chosen - self.first + (channels.numbers[0] if self.origin is None else self.origin)
            if columns.min() < 0 or columns.max() >= held:
                raise XsurveyError(f"{path}: lacks some channels of the band; narrow --band")
        return columns if self.order is None else self.order[columns]


@dataclass(frozen=True)
class Stack:
    """Arrays are (spectrum, channel) or (y, x, channel); a channel axis of length 1 stands for all."""

    path: Path
    region: Box  # the spectra meant, when rows of one file name different responses
    values: Sliceable
    exposure: Sliceable | float
    rmf: Path | None
    arf: Path | None
    chunk: tuple[int, ...]  # spectra that are cheapest read together
    numbering: Numbering | SpectralAxis = Numbering()  # noqa: RUF009
    area_scale: Sliceable | float = 1.0
    quality: Sliceable | float = 0.0
    is_rate: bool = False
    is_poisson: bool = False  # says so itself, so that fractional counts are fitted as XSPEC would
    throughput: Throughput | None = None
    background: Path | None = None  # its BACKFILE
    back_scale: Sliceable | float | None = None  # its BACKSCAL
    correction: Path | None = None  # its CORRFILE, unless CORRSCAL is 0
    pixels: Sliceable | float = 1.0  # of the input, in each spectrum
    sky_area: Sliceable | float | None = None  # arcmin^2, where known
    barycentric: float | None = None  # km/s to add to a velocity; None where the header does not allow it
    physical_grid: PhysicalGrid | None = None  # of a cube
    wcs: str | None = None
    pointing: tuple[float, float] | None = None  # RA and Dec, of a cube
    labels: dict[str, str] = field(default_factory=dict)  # its TELESCOP and the like
    flaws: tuple[Flaw, ...] = ()

    @property
    def is_cube(self) -> bool:
        return len(self.region) == 2

    def is_in(self, file: Path) -> bool:
        return self.path.exists() and file.samefile(self.path)

    def for_single_reads(self) -> "Stack":
        if max(self.chunk) == 1:
            return self
        throughput = self.throughput and replace(
            self.throughput, factors=LastChunk(self.throughput.factors, self.chunk)
        )
        return replace(self, values=LastChunk(self.values, self.chunk), throughput=throughput)

    def columns(self, channels: Channels, chosen: np.ndarray) -> np.ndarray:
        """Where the response's `chosen` channels are in this file."""
        return self.numbering.columns(self.path, self.values.shape[-1], channels, chosen)

    def read(self, box: Box, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Counts, and the exposure that `Dataset` describes, with one row a spectrum."""
        size, first = math.prod(extent(box)), columns.min()
        span = slice(first, columns.max() + 1)
        in_order = bool(np.all(np.diff(columns) == 1))

        def part(source: Sliceable | float) -> np.ndarray:
            if isinstance(source, float):
                return np.full((size, 1), source)
            if source.shape[-1] == 1:
                return source[box].reshape(size, 1)
            values = source[(*box, span)].reshape(size, -1)
            return values if in_order else values[:, columns - first]

        counts, seconds = part(self.values), part(self.exposure)
        if self.is_rate:
            counts = from_rates(counts, seconds)
        exposure = np.where(is_good(part(self.quality)), seconds * part(self.area_scale), 0)
        return counts, exposure[:, :1] if np.all(exposure == exposure[:, :1]) else exposure


def check_exposure(seconds: float, source: object = "--exposure") -> float:
    if not 0 < seconds < 1e12:
        raise XsurveyError(f"{source}: an exposure of {seconds:g} is not possible; give a positive time in seconds")
    return float(seconds)


def is_good(quality: np.ndarray) -> np.ndarray:
    return np.isin(quality, GOOD_QUALITY)


def from_rates(rates: np.ndarray, seconds: np.ndarray | float) -> np.ndarray:
    """Counts, made whole again where only float32 rounding stood in the way."""
    counts = rates.astype(float) * seconds
    return np.where(np.isclose(counts, counts.round(), rtol=1e-5, atol=1e-3), counts.round(), counts)
