"""Sky coordinates in FITS headers."""

import re
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from xsurvey.store.keywords import number, text

if TYPE_CHECKING:
    from astropy.wcs import WCS

FRAME_KEYWORDS, FRAMES = ("RADESYS", "RADECSYS"), ("", "ICRS", "FK5", "FK4", "FK4-NO-E")
WCS_NUMBERS = re.compile(r"(CRVAL|CRPIX|CDELT|CROTA)\d|(PC|CD|PV)\d_\d+|L(ON|AT)POLE")


def pixel_area(wcs: "WCS | None") -> float | None:
    """In arcmin^2."""
    return None if wcs is None else float(abs(np.linalg.det(wcs.pixel_scale_matrix))) * 3600


def celestial(header: Any) -> "WCS | None":
    """The sky axes of a header, or of its text."""
    if not header:
        return None
    from astropy.io.fits import Header
    from astropy.wcs import WCS, WcsError

    with warnings.catch_warnings(action="ignore"):
        if isinstance(header, str):
            header = Header.fromstring(header, "\n" if "\n" in header else "")
        if not sky_axes(header):
            return None
        try:
            sky = WCS(_for_wcslib(header)).celestial
        except WcsError as error:  # whose earlier lines name a place in wcslib's source
            raise ValueError(f"its sky coordinates are faulty: {str(error).strip().splitlines()[-1]}") from error
    return sky if sky.has_celestial else None


def _for_wcslib(header: Any) -> Any:
    """Without the other axes, which need not be standard. wcslib would take a quoted or missing number as 0 or 1."""
    header, axes = header.copy(), sky_axes(header)
    for key in filter(WCS_NUMBERS.fullmatch, set(header)):
        if (value := number(header, key)) is not None:
            header[key] = value
    if not has_known_frame(header):  # so that EQUINOX decides, as the standard has it
        for key in FRAME_KEYWORDS:
            header.remove(key, ignore_missing=True, remove_all=True)
    for axis in {1, 2, 3, 4} - {*axes}:
        for key in ("CTYPE", "CUNIT", "CDELT"):
            header.remove(f"{key}{axis}", ignore_missing=True, remove_all=True)
    for axis in axes:
        steps = [f"CDELT{axis}", *(f"{key}{axis}_{other}" for key in ("CD", "PC") for other in axes)]
        for keys in ([f"CRVAL{axis}"], [f"CRPIX{axis}"], steps):
            if not any(text(header, key) for key in keys):
                raise ValueError(f"its sky coordinates lack {keys[0]}")
    return header


def has_known_frame(header: Any) -> bool:
    return all(text(header, key).upper() in FRAMES for key in FRAME_KEYWORDS)


def sky_axes(header: Any) -> list[int]:
    """By their FITS numbers."""
    return [axis for axis in (1, 2, 3, 4) if re.match("RA(-|$)|DEC(-|$)|.LON|.LAT", text(header, f"CTYPE{axis}"))]


def wcs_text(wcs: "WCS | None") -> str | None:
    return None if wcs is None else wcs.to_header().tostring(endcard=False, padding=False)
