"""Level-1 event lists, such as Chandra's: the pulse heights round each event, read as the pixels of one chip."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import numpy as np

from xsurvey.errors import XsurveyError, warn
from xsurvey.frames.detector.islands import island_offsets
from xsurvey.frames.detector.pixels import Pixels
from xsurvey.frames.inputs.arrays import PixelList, Sliceable
from xsurvey.frames.inputs.fits_lists import FitsTable, known_columns
from xsurvey.frames.inputs.headers import KEV_IN, unit_name
from xsurvey.store import keywords

COLUMN_NAMES = {
    "frame": ("expno", "frame", "ccdframe"),
    "x": ("chipx", "rawx"),
    "y": ("chipy", "rawy"),
    "time": ("time",),
}
CHIP_COLUMNS = {"chip": ("ccd_id", "ccdnr")}
ACIS_SIDE = 1024
SAMPLED_EVENTS = 10_000


@dataclass(frozen=True)
class SelectedRows:
    """Some rows of a column, whose numbers are in a file."""

    column: Sliceable
    numbers: Path

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self.column[np.load(self.numbers, mmap_mode="r")[rows]]


@dataclass(frozen=True)
class IslandList(PixelList):
    """A row is an event, and gives a pixel for each of its pulse heights."""

    heights: Sliceable | None = None
    order: tuple[int, ...] = ()  # of the heights, that puts an island in row order
    calibrated: tuple[Sliceable, Sliceable] | None = None  # each event's energy and summed pulse height
    usual_ratio: float = 1.0  # of those two

    is_overlapping: ClassVar[bool] = True

    def read(self, rows: slice) -> Pixels:
        assert self.heights is not None and self.declared.shape is not None
        energy = self.heights[rows][:, self.order] * np.float32(self.kev)
        if self.calibrated:
            ratio = _ratio(*(column[rows] for column in self.calibrated))
            energy = energy * np.where(np.isfinite(ratio), ratio, self.usual_ratio)[:, None]
        dx, dy = island_offsets(round(len(self.order) ** 0.5))
        x, y = (
            self.column(name, rows).astype(np.int32)[:, None] - self.first_pixel[name] + step.astype(np.int32)
            for name, step in (("x", dx), ("y", dy))
        )
        is_on_chip = (x >= 0) & (x < self.declared.shape[1]) & (y >= 0) & (y < self.declared.shape[0])
        frame = self.column("frame", rows).astype(np.int64).repeat(len(self.order))
        return Pixels(frame, x.ravel(), y.ravel(), np.where(is_on_chip, energy, np.nan).astype(np.float32).ravel())

    def times(self, rows: slice) -> np.ndarray:
        return self.column("time", rows).repeat(len(self.order))


def _ratio(energy: np.ndarray, height: np.ndarray) -> np.ndarray:
    energy, height = energy.ravel(), height.ravel()
    return np.where((energy > 0) & (height > 0), energy / np.maximum(height, 1e-9), np.nan)


def is_level1(names: list[str]) -> bool:
    lowered = {name.lower() for name in names}
    is_filtered = "p_cosmic" in lowered
    return "phas" in lowered and {"frame", "x", "y"} <= set(known_columns(names, COLUMN_NAMES)) and not is_filtered


def island_list(table: FitsTable, *, chip: int | None, own_energies: bool, numbers: Path) -> IslandList:
    """The events of one chip, whose row numbers are saved in `numbers`.

    With `own_energies`, each island is scaled by its event's ENERGY over its PHA, which keeps the mission's gains.
    """
    spelt = {name.lower(): name for name in table.table.columns.names}
    names = known_columns(spelt.values(), COLUMN_NAMES)
    is_acis = names["x"].lower() == "chipx"
    events = table.pixel_list(names, default_first=int(is_acis))
    chip, rows = _rows_of_chip(table, chip)
    np.save(numbers, rows)
    sampled, heights = rows[:: len(rows) // SAMPLED_EVENTS + 1], table.column(spelt["phas"], (9, 25))
    units, calibrated, usual = unit_name(table.table.columns[spelt["phas"]].unit) or "adu", None, 1.0
    if own_energies and units not in KEV_IN and {"energy", "pha"} <= set(spelt):
        energy, height = table.column(spelt["energy"]), table.column(spelt["pha"])
        ratios = _ratio(energy[sampled], height[sampled])
        if np.isfinite(ratios).any():
            units, usual = unit_name(table.table.columns[spelt["energy"]].unit), float(np.nanmedian(ratios))
            calibrated = SelectedRows(energy, numbers), SelectedRows(height, numbers)
            if units not in KEV_IN:
                raise ValueError("its column ENERGY is in neither eV nor keV")
    if keywords.text(table.header, "CONTENT").upper().endswith("EVT2"):
        warn(f"{table.path}: is a level-2 list, which has lost the particles' own events; give the level-1 list")
    if not (shape := events.declared.shape or ((ACIS_SIDE, ACIS_SIDE) if is_acis else None)):
        raise ValueError(f"nothing, such as the TLMAX of {names['x']} and {names['y']}, gives its chip's size")
    declared = replace(
        events.declared,
        units=units,
        shape=shape,
        good_times=table.good_times(chip),
        live_share=_live_share(table),
        sky=(),
    )
    return IslandList(
        table.path,
        len(rows),
        {name: SelectedRows(column, numbers) for name, column in events.columns.items()},
        declared,
        events.first_pixel,
        heights=SelectedRows(heights, numbers),
        order=_row_order(heights[sampled]),
        calibrated=calibrated,
        usual_ratio=usual,
    )


def _rows_of_chip(table: FitsTable, chip: int | None) -> tuple[int | None, np.ndarray]:
    if not (name := known_columns(table.table.columns.names, CHIP_COLUMNS).get("chip")):
        if chip is not None:
            raise XsurveyError(f"{table.path}: has no column CCD_ID; leave out --chip")
        return None, np.arange(table.table.header["NAXIS2"])
    column = table.column(name)[:].ravel()
    if not np.isfinite(column).all():
        raise ValueError(f"its column {name} has null values")
    chips = np.unique(column).astype(int).tolist()
    if (chip is None and len(chips) > 1) or (chip is not None and chip not in chips):
        listed = ", ".join(map(str, chips[:12]))
        raise XsurveyError(f"{table.path}: has events of {name} {listed}; choose one of them with --chip")
    chip = chips[0] if chip is None and chips else chip
    return chip, np.flatnonzero(column == chip)


def _live_share(table: FitsTable) -> float | None:
    if (share := table.header.positive("DTCOR", "DEADC")) and share > 1:
        raise ValueError(f"its live share, DTCOR or DEADC, is {share:g}")
    return share


def _row_order(heights: np.ndarray) -> tuple[int, ...]:
    """Chandra lists an island row by row; ASCA and its heirs put the centre first. The centre is the greatest."""
    count = heights.shape[1]
    if not len(heights):
        return tuple(range(count))
    known = np.nan_to_num(heights, nan=-np.inf)
    leads = (known == known.max(axis=1, keepdims=True)).mean(axis=0)
    if leads[count // 2] > 0.5:
        return tuple(range(count))
    if leads[0] > 0.5 and count == 9:
        return (1, 2, 3, 4, 0, 5, 6, 7, 8)
    raise ValueError("the middle value of its PHAS is not the greatest, so the order of the pixels is unknown")
