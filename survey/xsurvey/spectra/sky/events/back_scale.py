"""A pixel's area in the unit of the BACKSCAL of the backgrounds that it is scaled against."""

import math
from collections.abc import Iterable
from pathlib import Path

from xsurvey.errors import XsurveyError
from xsurvey.spectra import ogip
from xsurvey.spectra.data.pha import spectrum_tables
from xsurvey.spectra.instrument.missions import CALORIMETER_BACK_SCALE, CALORIMETER_PIXELS, Mission, mission_of
from xsurvey.spectra.ogip.headers import keywords_of
from xsurvey.spectra.ogip.subspace import read_subspace, region_filters
from xsurvey.spectra.sky.events.file import EventFile
from xsurvey.store.fitsfile import open_fits
from xsurvey.store.keywords import number

REMEDY = "give its area with --background-area"


def of_unit_square(file: EventFile) -> float:
    """The BACKSCAL of one unit of X by one of Y; NaN where the convention is unknown."""
    if (unit := file.mission.back_scale_unit) == "pixel":
        return 1.0
    if unit == "deg2":
        return abs(math.prod(file.keywords.get(f"TCDLT {axis}", math.nan) for axis in "XY"))
    if unit != "share":
        return math.nan
    spans = [file.span(axis) or (math.nan, math.nan) for axis in "XY"]
    if file.mission.sky_side and not all(start <= 0.5 for start, _ in spans):  # a filter has narrowed the range
        return file.mission.sky_side**-2
    return 1 / math.prod(stop - start for start, stop in spans)


def background_factor(backgrounds: Iterable[Path], mission: Mission | None) -> float:
    """What turns a BACKSCAL in the unit of the mission's events into one like the backgrounds'.

    Refuses a background whose BACKSCAL does not give its area. A cube has no `mission`, and its own unit.
    """
    factors = {_factor(path, mission): path for path in dict.fromkeys(backgrounds)}
    if len(factors) > 1:
        one, other, *_ = factors.values()
        raise XsurveyError(
            f"{one}: its region was drawn in other coordinates than that of {other.name}, "
            "so their BACKSCALs differ in unit; extract both alike"
        )
    return next(iter(factors), 1.0)


def _factor(path: Path, mission: Mission | None) -> float:
    with open_fits(path) as hdus, ogip.reading(path, "background spectrum"):
        sources, marked = spectrum_tables(hdus)
        if not marked + sources:
            raise ValueError("it has no SPECTRUM extension")
        keywords = keywords_of(hdus, (marked + sources)[0])
        back_scale = number(keywords, "BACKSCAL")
        drawn_in = {one.columns for one in region_filters(read_subspace(keywords))}
    named = mission_of(keywords)
    if "detector" in (named.back_scale_unit, mission and mission.back_scale_unit):
        if (back_scale or 0) > CALORIMETER_PIXELS * CALORIMETER_BACK_SCALE:
            raise XsurveyError(
                f"{path}: its BACKSCAL is more than the whole array's, so its area is unknown; "
                "set BACKSCAL to its pixels over 64, or give --background-area"
            )
        if ("X", "Y") in drawn_in:
            raise XsurveyError(f"{path}: its region was drawn on the sky, so BACKSCAL does not count pixels; {REMEDY}")
    if mission is None:
        return 1.0
    if named.telescope and back_scale == 1:
        raise XsurveyError(f"{path}: its BACKSCAL is 1, as where no area was measured; {REMEDY}")
    if mission.detector_side is None or mission.sky_side is None or drawn_in == {("X", "Y")}:
        return 1.0
    if drawn_in == {("DETX", "DETY")}:
        return (mission.sky_side / mission.detector_side) ** 2
    raise XsurveyError(
        f"{path}: does not say whether its region was drawn in X and Y or in DETX and DETY, "
        f"on which the unit of BACKSCAL depends for {mission.name}; {REMEDY}"
    )
