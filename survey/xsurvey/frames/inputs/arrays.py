"""Arrays in users' files, which travel to workers as paths and are read there in slices."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.frames.detector.amplifiers import Amplifier
from xsurvey.frames.detector.pixels import Pixels

RECORD = np.dtype([("frame", "i8"), ("x", "i2"), ("y", "i2"), ("energy", "f4")])


class Sliceable(Protocol):
    def __getitem__(self, rows: Any, /) -> np.ndarray: ...


@dataclass(frozen=True)
class TiledFitsRows:
    """An image compressed by fpack."""

    path: Path
    name: Path
    extension: int
    leading: tuple[int, ...] = ()  # indices of axes of length 1

    def __getitem__(self, rows: slice) -> np.ndarray:
        from astropy.io import fits

        with fits.open(self.path) as hdus:
            try:
                return hdus[self.extension].section[(*self.leading, rows)]
            except Exception as error:  # each codec has exceptions of its own
                raise XsurveyError(f"{self.name}: has a damaged tile ({error}); copy the file again") from error


@dataclass(frozen=True)
class Mosaic:
    """Amplifiers that are stored apart, one above another."""

    parts: tuple[Sliceable, ...]

    def __getitem__(self, rows: slice) -> np.ndarray:
        return np.concatenate([part[rows] for part in self.parts], axis=-2)


@dataclass(frozen=True)
class ScratchColumn:
    """A field of a file of `RECORD`s."""

    path: Path
    name: str

    def __getitem__(self, rows: slice) -> np.ndarray:
        return np.memmap(self.path, RECORD, "r")[self.name][rows]


@dataclass(frozen=True)
class Declared:
    """What a file says of itself."""

    units: str = ""
    shape: tuple[int, int] | None = None
    gap: int | None = None
    frame_time: float | None = None
    frames: int | None = None
    exposure: float | None = None  # of one frame
    may_be_total: bool = False  # that exposure may be the whole file's instead
    live_share: float | None = None  # of the good times
    saturation: float | None = None
    amplifiers: tuple[Amplifier, ...] = ()
    has_uneven_gains: bool = False
    sky: tuple[tuple[str, Any], ...] = ()  # WCS keywords, for the stored pixels
    good_times: tuple[tuple[float, float], ...] = ()
    observation: tuple[tuple[str, Any], ...] = ()  # keywords that an exported file should keep


@dataclass(frozen=True)
class PixelList:
    name: Path
    rows: int
    columns: dict[str, Sliceable]  # frame, x, y, energy and perhaps time
    declared: Declared = Declared()
    first_pixel: dict[str, int] = field(default_factory=dict)
    kev: float = 1.0  # in one unit of its energies
    mask: Path | None = None  # an image of the pixels to leave out

    is_overlapping: ClassVar[bool] = False  # whether a pixel may be listed twice

    def column(self, name: str, rows: slice) -> np.ndarray:
        values = np.asarray(self.columns[name][rows]).ravel()
        return values.astype(values.dtype.newbyteorder("="), copy=False)

    def read(self, rows: slice) -> Pixels:
        frame, x, y, energy = (self.column(name, rows) for name in Pixels._fields)
        x, y = (values.astype(np.int32) - self.first_pixel.get(name, 0) for name, values in (("x", x), ("y", y)))
        return Pixels(frame.astype(np.int64), x, y, (energy * self.kev).astype(np.float32))

    def times(self, rows: slice) -> np.ndarray:
        """Of the pixels that `read` gives."""
        return self.column("time", rows)


@dataclass(frozen=True)
class FrameStack:
    name: Path
    array: Sliceable  # its values times `scale`, plus `zero`, are the true ones
    frames: int | None  # None for a single image
    declared: Declared
    chunk: int = 1  # frames that are best read together
    scale: float = 1.0
    zero: float = 0.0
    blank: int | None = None
    mask: "FrameStack | None" = None  # the file's own
    is_tiled: bool = False
    extensions: int = 1  # that each frame is stored in

    @property
    def shape(self) -> tuple[int, int]:
        return self.declared.shape or (0, 0)

    def __len__(self) -> int:
        return 1 if self.frames is None else self.frames

    def stored(self, start: int, stop: int) -> np.ndarray:
        return self.array[slice(None)][None] if self.frames is None else self.array[slice(start, stop)]

    def less(self, stored: np.ndarray, bias: np.ndarray | np.float32) -> np.ndarray:
        """Stored values less a bias, in float32, with NaN for BLANK ones."""
        values = stored.astype(np.float32, order="C")
        values -= bias
        if self.blank is not None:
            values[stored == self.blank] = np.nan
        return values

    def ceiling(self, stored: np.ndarray, saturation: float | None = None) -> float:
        """The stored value from which a pixel is saturated."""
        limits = [(limit - self.zero) / self.scale for limit in (saturation, self.declared.saturation) if limit]
        return min([np.iinfo(stored.dtype).max if stored.dtype.kind in "iu" else np.inf, *limits])
