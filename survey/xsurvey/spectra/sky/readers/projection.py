"""World coordinates for events."""

from typing import TYPE_CHECKING, Any

import numpy as np

from xsurvey.spectra.ogip.headers import Keywords, number
from xsurvey.spectra.sky.events.file import EventFile

if TYPE_CHECKING:
    from astropy.wcs import WCS


def tangent_wcs(keywords: Keywords, centre: Any, pixel: Any, matrix: np.ndarray) -> "WCS":
    """`pixel` counts from 0, and `matrix` is in degrees."""
    from astropy.wcs import WCS

    wcs = WCS(naxis=2)
    wcs.wcs.ctype, wcs.wcs.cunit = ("RA---TAN", "DEC--TAN"), ("deg", "deg")
    wcs.wcs.crval, wcs.wcs.crpix = (centre[0] % 360, centre[1]), np.add(pixel, 1)
    wcs.wcs.cdelt = np.copysign(np.hypot(*matrix.T), np.diag(matrix))
    wcs.wcs.pc = matrix / wcs.wcs.cdelt[:, None]
    wcs.wcs.radesys = str(keywords.get("RADESYS", keywords.get("RADECSYS", "ICRS"))).upper()
    return wcs


def column_wcs(file: EventFile) -> "WCS | None":
    """With X and Y as its pixels, counted from 1."""
    values = [[number(file.keywords, f"{key} {axis}") for axis in "XY"] for key in ("TCRVL", "TCRPX", "TCDLT")]
    types = [str(file.keywords.get(f"TCTYP {axis}", usual)) for axis, usual in (("X", "RA---TAN"), ("Y", "DEC--TAN"))]
    centre, pixel, steps = np.array(values, float)
    if np.isnan([centre, pixel, steps]).any() or not steps.all() or not types[0].startswith(("RA--", "GLON")):
        return None
    turn = np.radians(number(file.keywords, "TCROT Y") or 0)
    matrix = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]]) * steps
    wcs = tangent_wcs(file.keywords, centre, pixel - 1, matrix)
    wcs.wcs.ctype = types
    return wcs
