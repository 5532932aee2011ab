"""Particle libraries: what each cosmic ray left in each quadrant, as flat arrays in an .npz file."""

import zipfile
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.frames.detector.pixels import QUADRANT, Layout, Pixels, spans
from xsurvey.options import PathArgument

DEMO_LIBRARY = Path(__file__).with_name("data") / "demo_particles.npz"
REQUIRED = ("primary", "x", "y", "energy_kev")


@dataclass(frozen=True)
class Library:
    """Particles, each a run of rows: one for each entry, or on the whole plane one for each thrown proton."""

    starts: np.ndarray
    x: np.ndarray
    y: np.ndarray
    energy: np.ndarray
    thrown: np.ndarray  # the proton behind each particle
    layout: Layout
    entries: int
    pixel_um: float

    def __len__(self) -> int:
        return len(self.thrown)

    @cached_property
    def for_one_a_quadrant(self) -> float:
        """The particles a frame that put one entry in each quadrant."""
        return 4 * len(self) / self.entries if self.layout.gap else 1.0

    def place(self, particles: np.ndarray, frames: np.ndarray) -> tuple[Pixels, np.ndarray]:
        """Pixels, and the position in `particles` that each came from."""
        owner, rows = spans(self.starts[particles], self.starts[particles + 1])
        return Pixels(frames[owner], self.x[rows], self.y[rows], self.energy[rows]), owner


def read_library(source: PathArgument | None, plane: bool = False) -> Library:
    path = DEMO_LIBRARY if source is None else Path(source).expanduser()
    arrays = _read_arrays(path)
    side, pixel_um = int(arrays.get("pixels", QUADRANT)), float(arrays.get("pixel_um", 130))
    entry, x, y, energy = (arrays[name] for name in REQUIRED)
    if not (entry.ndim == 1 and entry.size and entry.shape == x.shape == y.shape == energy.shape):
        raise _faulty(path, "its arrays are empty or differ in length")
    if any(values.dtype.kind not in "iu" or values.min() < 0 for values in (entry, x, y)):
        raise _faulty(path, "primary, x and y must be whole numbers from 0")
    if max(x.max(), y.max()) >= side:
        raise _faulty(path, f"x or y is outside a quadrant of {side} pixels, which `pixels` sets")
    if not (np.isfinite(energy) & (energy >= 0)).all():
        raise _faulty(path, "energy_kev has a NaN or a negative value")
    thrown = _by_entry(path, arrays, "entry_thrown_index") if plane or "entry_thrown_index" in arrays else entry
    layout, x, y = Layout(side, side), x.astype(np.int32), y.astype(np.int32)
    if plane:
        quadrant = _by_entry(path, arrays, "entry_quadrant").astype(np.int32)
        if not np.isin(quadrant, range(4)).all():
            raise _faulty(path, "entry_quadrant is not 0-3")
        layout = Layout(2 * side, 2 * side, max(round(1000 * float(arrays.get("gap_mm", 1)) / pixel_um), 1))
        x, y = x + side * (quadrant % 2), y + side * (quadrant // 2)
    particle = thrown if plane else entry
    order = np.argsort(particle, kind="stable")
    starts = np.unique(particle[order], return_index=True)[1]
    columns = (x[order], y[order], energy[order].astype(np.float32), thrown[order][starts])
    return Library(np.append(starts, len(order)), *columns, layout, len(np.unique(entry)), pixel_um)


def is_library(path: Path) -> bool:
    try:
        return bool(_read_arrays(path))
    except XsurveyError:
        return False


def _read_arrays(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise XsurveyError(f"{path}: no such particle library; check the path")
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            arrays = dict(archive)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise XsurveyError(f"{path}: not a whole .npz file of plain arrays ({error}); copy it again") from error
    if missing := [name for name in REQUIRED if name not in arrays]:
        raise _faulty(path, f"it has no {', '.join(missing)}")
    return arrays


def _by_entry(path: Path, arrays: dict[str, Any], name: str) -> np.ndarray:
    if name not in arrays or arrays[name].ndim != 1 or len(arrays[name]) <= arrays["primary"].max():
        raise _faulty(path, f"it has no {name} for every entry, to tie quadrants together")
    return arrays[name][arrays["primary"]]


def _faulty(path: Path, cause: str) -> XsurveyError:
    return XsurveyError(f"{path}: not a usable particle library: {cause}; make one with `xsurvey frames particles`")
