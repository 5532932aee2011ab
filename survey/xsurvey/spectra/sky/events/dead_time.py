"""The share of the good time in which a chip or module could record an event."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from xsurvey.errors import XsurveyError, warn
from xsurvey.spectra import ogip
from xsurvey.spectra.ogip.headers import Keywords
from xsurvey.spectra.sky.events.gti_tables import TIME_TOLERANCE
from xsurvey.spectra.sky.events.times import duration, good_seconds_before
from xsurvey.store.keywords import number

ROUNDING = 1e-4


def stated_live_share(path: Path, keywords: Keywords, chip: int | None, on_time: float) -> float:
    """From the header. Its times go stale when a file is filtered, but their ratio does not."""
    ratio = _live_over_on_time(keywords, chip, on_time)
    for key in ("DTCOR", "DEADC"):
        if (share := number(keywords, key)) == 0:
            warn(f"{path}: its {key} is 0, which is taken as unset; set it to the live share of the time")
        elif share is not None:
            _checked(path, key, share)
            if ratio and not math.isclose(ratio[1], share, rel_tol=TIME_TOLERANCE):
                warn(f"{path}: its {key} of {share:.4g} is used, but {ratio[0]} is {ratio[1]:.4g}; check both")
            return min(share, 1.0)
    return _checked(path, *ratio) if ratio else 1.0


def _live_over_on_time(keywords: Keywords, chip: int | None, on_time: float) -> tuple[str, float] | None:
    pairs = [("LIVETIME", "ONTIME")]
    if chip is not None:  # as SAS and CIAO name them
        pairs = [(f"LIVETI{chip:02}", f"ONTIME{chip:02}"), (f"LIVTIME{chip}", f"ONTIME{chip}"), *pairs]
    for live_key, on_key in pairs:
        if (live := number(keywords, live_key)) and (on := number(keywords, on_key)):
            return f"{live_key}/{on_key}", live / on
    exposure, on = number(keywords, "EXPOSURE"), number(keywords, "ONTIME")
    # Filters update EXPOSURE and ONTIME apart, so their ratio counts only while ONTIME is that of the intervals.
    if exposure and on and 0 < exposure < on * (1 - ROUNDING) and math.isclose(on, on_time, rel_tol=TIME_TOLERANCE):
        return "EXPOSURE/ONTIME", exposure / on
    return None


def tabled_live_share(path: Path, hdus: Any, module: int | None, intervals: np.ndarray) -> float | None:
    """The mean over the good time of eROSITA's DEADCORn table, in which each row holds until the next."""
    tables = [hdu for hdu in ogip.extensions(hdus, f"DEADCOR{module}") if hdu.header["NAXIS2"]]
    if not tables:
        return None
    rows, name = tables[0].data, "DEADTIME" if "DEADTIME" in ogip.column_names(tables[0]) else "DEADC"
    order = np.argsort(rows["TIME"], kind="stable")
    shares = rows[name].reshape(len(rows), -1).mean(axis=1, dtype=float)[order]
    seconds = np.diff(good_seconds_before(intervals, np.r_[-np.inf, rows["TIME"][order][1:], np.inf]))
    return _checked(path, tables[0].name, float(shares[seconds > 0] @ seconds[seconds > 0]) / duration(intervals))


def _checked(path: Path, source: str, share: float) -> float:
    if not 0 < share <= 1 + ROUNDING:
        raise XsurveyError(
            f"{path}: its {source} makes the live share of the time {share:.4g}, but that lies between 0 and 1; "
            "correct the file"
        )
    return min(share, 1.0)
