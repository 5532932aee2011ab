"""What a FITS header says of where and when the telescope looked."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from xsurvey.store.fitsfile import TARGET_KEYWORDS
from xsurvey.store.keywords import number as stated_number
from xsurvey.store.keywords import text

Keywords = Mapping[str, Any]

POINTINGS = (("RA_PNT", "DEC_PNT"), ("RA_NOM", "DEC_NOM"), ("RA_OBJ", "DEC_OBJ"), ("RA_TARG", "DEC_TARG"))
SIMULATORS = re.compile(r"sixte|xifupipeline|soxs|simx|heasim|marx|fakeit|xsurvey \w+ simulate", re.IGNORECASE)
SIMULATOR_KEYWORDS = ("NGRAD1", "AIMPT_X", "PHA_BINS")  # SIXTE's, and SOXS's two
DAY = 86400


def keywords_of(hdus: Any, hdu: Any) -> dict[str, Any]:
    """Those of an extension, over those of the primary header."""
    history = " ".join(line for header in (hdus[0].header, hdu.header) for line in header.get("HISTORY", ()))
    return {**card_values(hdus[0].header), **card_values(hdu.header), "HISTORY": history}


def card_values(header: Any) -> dict[str, Any]:
    """A card that cannot be read, or a number given twice, becomes text, which only its own reader refuses."""
    from astropy.io.fits import VerifyError

    values: dict[str, Any] = {}
    for card in header.cards:
        try:
            value = card.value
        except VerifyError:
            value = "unreadable"
        if not isinstance(value, str | int | float):
            continue
        first = values.setdefault(card.keyword, value)
        if not isinstance(first, str) and not isinstance(value, str) and not math.isclose(first, value, rel_tol=1e-6):
            values[card.keyword] = f"both {first} and {value}"
    return values


def number(keywords: Keywords, *names: str) -> float | None:
    """The first of these keywords that holds one, quoted or not."""
    for name in names:
        with suppress(ValueError):
            if (value := stated_number(keywords, name)) is not None:
                return value
    return None


def axis_values(header: Keywords, axis: int, size: int, version: str = "") -> np.ndarray | None:
    """Along a linear or logarithmic FITS axis, in its own unit; None if the header gives it no scale."""
    start = stated_number(header, f"CRVAL{axis}{version}")
    step = stated_number(header, f"CD{axis}_{axis}{version}") or stated_number(header, f"CDELT{axis}{version}")
    if start is None or not step:
        return None
    step *= stated_number(header, f"PC{axis}_{axis}{version}", 1.0)
    offsets = step * (np.arange(1, size + 1) - stated_number(header, f"CRPIX{axis}{version}", 1.0))
    kind = text(header, f"CTYPE{axis}{version}").upper()
    if kind[4:] == "-LOG" and start:
        return start * np.exp(offsets / start)
    if "LOG" in kind or kind[4:] == "-TAB":
        raise ValueError(f"its axis of type {kind} cannot be read")
    return start + offsets


def pointing(keywords: Keywords) -> tuple[float, float] | None:
    pairs = ((number(keywords, ra), number(keywords, dec)) for ra, dec in POINTINGS)
    return next(((ra, dec) for ra, dec in pairs if ra is not None and dec is not None and abs(dec) <= 90), None)


def is_simulated(keywords: Keywords) -> bool:
    # Of the history only the tasks that ran count: a real spectrum may lie in a folder of any name.
    tasks = re.findall(r"START PARAMETER list for (\S+)", str(keywords.get("HISTORY", "")))
    makers = " ".join([str(keywords.get("CREATOR")), str(keywords.get("ORIGIN")), *tasks])
    return bool(SIMULATORS.search(makers)) or any(name in keywords for name in SIMULATOR_KEYWORDS)


def identity(keywords: Keywords) -> dict[str, str | float]:
    """What exports repeat. A simulation's dates would earn it a barycentric term, so they stay behind."""
    kept = {key: value for key in TARGET_KEYWORDS if isinstance(value := keywords.get(key), str | int | float)}
    dates = {key: str(keywords.get(key)) for key in ("DATE-OBS", "DATE-END") if not is_simulated(keywords)}
    return kept | {key: date for key, date in dates.items() if re.fullmatch(r"\d{4}-\d\d-\d\d(T[\d:.]{8,})?", date)}


def barycentric_velocity(keywords: Keywords) -> float | None:
    """km/s to add to a measured velocity. Simulators leave the Earth's motion out, so theirs is 0."""
    if is_simulated(keywords):
        return 0.0
    day, target = _middle_day(keywords), pointing(keywords)
    return None if day is None or target is None else _earth_velocity_towards(*target, day)


def _middle_day(keywords: Keywords) -> float | None:
    """As an MJD. Time scales differ by a minute, in which the velocity changes by under 1 m/s."""
    from astropy.time import Time

    epoch, start, stop = (number(keywords, *names) for names in (("MJDREFI", "MJDREF"), ("TSTART",), ("TSTOP",)))
    if epoch is not None and start is not None and stop is not None:
        elapsed = (start + stop) / 2 + (number(keywords, "TIMEZERO") or 0)
        fraction = (number(keywords, "MJDREFF") or 0) if "MJDREFI" in keywords else 0
        return epoch + fraction + elapsed / (1 if str(keywords.get("TIMEUNIT")).lower() == "d" else DAY)
    try:
        dates = [keywords["DATE-OBS"], keywords.get("DATE-END") or keywords["DATE-OBS"]]
        return float(Time(dates, scale="tt").mjd.mean())
    except (KeyError, ValueError):
        return number(keywords, "MJD-OBS", "MJD_OBS")


@lru_cache(maxsize=4096)
def _earth_velocity_towards(ra: float, dec: float, day: float) -> float:
    from astropy.coordinates import get_body_barycentric_posvel
    from astropy.time import Time

    # Unlike `radial_velocity_correction`, this needs no tables of the Earth's rotation, which are downloaded.
    _, velocity = get_body_barycentric_posvel("earth", Time(day, format="mjd", scale="tdb"), ephemeris="builtin")
    ra, dec = np.radians([ra, dec])
    direction = np.cos(dec) * np.cos(ra), np.cos(dec) * np.sin(ra), np.sin(dec)
    return float(velocity.xyz.to_value("km/s") @ direction)
