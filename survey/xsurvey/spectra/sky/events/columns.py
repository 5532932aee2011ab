"""The columns of an event table that a map needs, checked and in known units."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from xsurvey.errors import XsurveyError, warn
from xsurvey.spectra import ogip
from xsurvey.spectra.data.wcs import has_known_frame
from xsurvey.spectra.instrument.missions import CHIP_COLUMNS, Mission
from xsurvey.spectra.ogip.headers import Keywords
from xsurvey.spectra.sky.events.screening import GRADE_COLUMNS
from xsurvey.store.fitsfile import FitsArray
from xsurvey.store.keywords import number, text, unit_factor

SCREEN_COLUMNS = ("RISE_TIME", "DERIV_MAX", "STATUS")
COLUMNS_BY_KIND = {
    "imager": ("X", "Y", "ENERGY"),
    "resolve": ("X", "Y", *SCREEN_COLUMNS),
    "sxs": ("X", "Y", *SCREEN_COLUMNS),
    "sixte": ("RA", "DEC", "DETX", "DETY"),
}
PROJECTIONS = ("TAN", "SIN", "ARC", "STG", "ZEA", "CAR", "AIT")
SKY_AXES = [
    (first + code, second + code) for first, second in (("RA---", "DEC--"), ("GLON-", "GLAT-")) for code in PROJECTIONS
]


def roles(path: Path, mission: Mission, names: list[str], keywords: Keywords) -> dict[str, str]:
    """The file's column for each name that an `EventFile` uses."""
    if mission.kind == "imager" and not {"X", "Y"} <= {*names}:
        remedy = "add X and Y, as SIXTE's radec2xy does" if "RA" in names else "extract a spectrum and fit that"
        raise XsurveyError(f"{path}: its events have no sky positions (X and Y), so they cannot be mapped; {remedy}")
    channels = mission.channel_columns
    if text(keywords, "CHANTYPE").upper() == "PHA" and mission.kind == "imager" and mission.name != "SIXTE":
        channels = ("PHA", *channels)
    choices = {name: (name,) for name in ("TIME", *COLUMNS_BY_KIND[mission.kind], *GRADE_COLUMNS)}
    choices |= {"channel": channels}  # type: ignore[dict-item]
    if mission.kind == "imager":
        choices |= {"chip": CHIP_COLUMNS}  # type: ignore[dict-item]
    else:
        choices |= {"pixel": ("PIXID" if mission.kind == "sixte" else "PIXEL",)}
    found = {role: name for role, own in choices.items() for name in reversed(own) if name in names}
    if "channel" not in found:
        raise XsurveyError(f"{path}: its events have no PI channels; give a calibrated event file")
    if twice := [name for name in found.values() if names.count(name) > 1]:
        raise ValueError(f"it has two columns named {twice[0]}")
    return found


def column_keywords(path: Path, hdu: Any, roles: dict[str, str]) -> dict[str, Any]:
    """Those of the columns in use, by name as in "TLMIN X"; numbers as numbers, and sky coordinates in degrees."""
    places = {name: place for place, name in enumerate(ogip.column_names(hdu), start=1)}
    found: dict[str, Any] = {f"TUNIT {name}": text(hdu.header, f"TUNIT{places[name]}") for name in roles.values()}
    for name in {roles["channel"], "X", "Y"} & {*roles.values()}:
        low, high = (number(hdu.header, f"{key}{places[name]}") for key in ("TLMIN", "TLMAX"))
        if low is not None and high is not None and high < low:
            raise ValueError(f"the TLMAX of {name} is below its TLMIN")
        found |= {f"TLMIN {name}": low, f"TLMAX {name}": high}
    if "X" in roles and "Y" in roles:
        found |= _sky_keywords(path, hdu.header, {axis: places[axis] for axis in "XY"})
    return found


def _sky_keywords(path: Path, header: Keywords, places: dict[str, int]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for axis, usual in zip("XY", SKY_AXES[0], strict=True):
        found[f"TCTYP {axis}"] = text(header, f"TCTYP{places[axis]}").upper() or usual
        found |= {f"{key} {axis}": number(header, f"{key}{places[axis]}") for key in ("TCRVL", "TCRPX", "TCDLT")}
    stated = [value for key, value in found.items() if not key.startswith("TCTYP")]
    if stated.count(None) == len(stated):
        return {}
    matrix = [f"{key}{i}_{j}" for key in ("TP", "TPC", "TC", "TCD") for i in places.values() for j in places.values()]
    if key := next(filter(header.__contains__, matrix), None):
        raise ValueError(f"its X and Y have a matrix ({key}), where only TCDLT and TCROT can be read")
    if None in stated or (found["TCTYP X"], found["TCTYP Y"]) not in SKY_AXES:
        warn(f"{path}: the map has no sky coordinates; give X and Y each a TCRVL, TCRPX, TCDLT and a TCTYP of the sky")
        return {}
    for axis, place in places.items():
        degrees = unit_factor(text(header, f"TCUNI{place}"), "deg", f"the TCDLT of {axis}")
        found |= {f"{key} {axis}": found[f"{key} {axis}"] * degrees for key in ("TCRVL", "TCDLT")}
    if abs(found["TCRVL Y"]) > 90 or not all(1e-9 < abs(found[f"TCDLT {axis}"]) < 10 for axis in "XY"):
        raise ValueError("the TCRVL and TCDLT of X and Y are not a place and a step on the sky")
    if not has_known_frame(header):  # such as "J2000"
        found["RADESYS"] = "FK4" if number(header, "EQUINOX", 2000) < 1984 else "FK5"
    # The standard keeps the rotation with the latitude, but some writers keep it with the longitude.
    return found | {"TCROT Y": number(header, f"TCROT{places['Y']}") or number(header, f"TCROT{places['X']}")}


def column(plain: Path, hdu: Any, name: str, keywords: Keywords, role: str) -> FitsArray:
    """TIME in seconds, RA and DEC in degrees, and ENERGY in keV unless it serves as the channel."""
    array, form = FitsArray.of_column(plain, hdu, name), hdu.columns[name].format
    if name == "STATUS":
        # Where astropy wrote an array of flags, "T" has the bit of STATUS[4] and "F" has not.
        offset = array.offset + (3 if array.is_logical and array.shape[1] > 3 else 0)
        return replace(array, offset=offset, dtype="u1", scale=1.0, zero=0.0, blank=None, is_logical=False)
    if form.format not in "BIJKED" or form.repeat != 1 or array.scale == 0:
        raise ValueError(f"its {name} column does not hold one number for each event")
    unit, factor = text(keywords, f"TUNIT {name}"), 1.0
    if role == "TIME":
        factor = unit_factor(unit or text(keywords, "TIMEUNIT"), "s", name)
    elif role in ("RA", "DEC"):
        factor = unit_factor(unit, "deg", name)
    elif role == "ENERGY":
        factor = kev_per_energy(keywords) or 1e-3
    return array.times(factor)


def is_whole(array: FitsArray) -> bool:
    return "f" not in array.dtype and array.scale == 1


def kev_per_energy(keywords: Keywords) -> float | None:
    unit = text(keywords, "TUNIT ENERGY")
    return unit_factor(unit, "keV", "ENERGY") if unit else None


def kev_per_channel_unit(name: str, keywords: Keywords) -> float | None:
    """None unless the column says that it holds energies."""
    unit = text(keywords, f"TUNIT {name}")
    if name == "ENERGY" and not unit:
        raise ValueError("it has no PI, and its ENERGY has no unit")
    is_energy = name in ("SIGNAL", "ENERGY") or unit.lower().strip("[]").endswith("ev")
    return unit_factor(unit, "keV", name) if is_energy else None
