"""Which events are fit for science."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from xsurvey.spectra.instrument.missions import CALORIMETER_PIXELS, Mission
from xsurvey.spectra.ogip.subspace import Filter
from xsurvey.spectra.sky.options import SkyOptions

CALIBRATION_PIXEL = 12  # of Resolve and SXS, off the sky
GRADE_COLUMNS = ("ITYPE", "GRADING", "GRADE", "PATTERN")
CROSS_TALK = 0x80 >> 3  # the guides' STATUS[4], in the column's first byte


@dataclass(frozen=True)
class Screen:
    grade_column: str | None
    grades: tuple[int, ...] | None
    drop_pixels: tuple[int, ...]
    cuts: str | None  # the instrument whose usual cuts apply
    least_pi: int | None

    @classmethod
    def chosen(
        cls, path: Path, mission: Mission, columns: Collection[str], options: SkyOptions, pixel_filters: list[Filter]
    ) -> "Screen":
        column = next((name for name in GRADE_COLUMNS if name in columns), None)
        if column is None:
            options.refuse(["grades"], path, "has no column of grades")
        if mission.kind == "imager":
            options.refuse(["drop_pixels"], path, "has no numbered detector pixels")
        cuts = mission.kind if options.screen else None
        grades = (0,) if options.grades is None and cuts in ("resolve", "sxs") and column else options.grades
        dropped = (27,) if options.drop_pixels is None and cuts == "resolve" else options.drop_pixels or ()
        if mission.kind in ("resolve", "sxs"):
            dropped = tuple(sorted({*dropped, *_filtered_pixels(pixel_filters), CALIBRATION_PIXEL}))
        return cls(column, grades or None, dropped, cuts, mission.least_pi if options.screen else None)

    def passes(self, events: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """A mask for each cut that the file has the columns for."""
        masks = []
        if self.grades is not None:
            masks.append(np.isin(events[str(self.grade_column)], self.grades))
        elif self.cuts == "sixte" and "GRADING" in events:
            # Versions number the grades differently, but all mark an invalid event with a negative one.
            masks.append(events["GRADING"] >= 0)
        if self.drop_pixels:
            masks.append(~np.isin(events["pixel"], self.drop_pixels))
        if self.least_pi is not None:
            masks.append(events["channel"] >= self.least_pi)
            if "STATUS" in events:
                masks.append(events["STATUS"] & CROSS_TALK == 0)
        if self.cuts == "sxs" and "RISE_TIME" in events:
            masks.append((events["RISE_TIME"] >= 40) & (events["RISE_TIME"] <= 60))
        if self.cuts == "resolve" and "RISE_TIME" in events and "DERIV_MAX" in events:
            rise = events["RISE_TIME"] + 0.00075 * events["DERIV_MAX"]
            # The cut is not calibrated for the low-resolution secondaries.
            masks.append((rise > 46) & (rise < 58) | (events["ITYPE"] == 4 if "ITYPE" in events else False))
        return masks

    def record(self) -> dict[str, Any]:
        return {"grades": self.grades, "drop_pixels": self.drop_pixels, "screen": self.cuts is not None}


def _filtered_pixels(filters: list[Filter]) -> list[int]:
    """Those that the file's own filters removed, which too few events might not show."""
    if not filters:
        return []
    pixels = np.arange(CALORIMETER_PIXELS)
    return pixels[~np.any([one.holds(pixels, pixels) for one in filters], axis=0)].tolist()
