"""The sky WCS of the assembled frame, as FITS header text."""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from xsurvey.errors import XsurveyError, warn
from xsurvey.frames.detector.amplifiers import Amplifier
from xsurvey.frames.inputs.arrays import FrameStack, PixelList
from xsurvey.frames.inputs.headers import Keywords
from xsurvey.store import keywords
from xsurvey.store.fitsfile import open_fits

Cards = tuple[tuple[str, Any], ...]

FRAME_KEYWORDS = ("RADESYS", "RADECSYS", "EQUINOX", "LONPOLE", "LATPOLE")
AXIS_KEYWORDS = re.compile(r"(CTYPE|CUNIT|CRVAL|CRPIX|CDELT|CROTA)[12]|(CD|PC)[12]_[12]|PV[12]_\d+")
COLUMN_KEYWORDS = {"TCTYP": "CTYPE", "TCUNI": "CUNIT", "TCRVL": "CRVAL", "TCRPX": "CRPIX", "TCDLT": "CDELT"}
CELESTIAL = re.compile(r"(RA--|DEC-|[GE]LON|[GE]LAT)-")
MAX_HEADER_BYTES = 2**20
MAX_DRIFT = 0.5  # pixels between two files' pointings


def image_sky(header: Keywords) -> Cards:
    """The keywords of a header's celestial WCS, if it has one."""
    if not CELESTIAL.match(keywords.text(header, "CTYPE1")):
        return ()
    return tuple((key, header.get(key)) for key in header if AXIS_KEYWORDS.fullmatch(key) or key in FRAME_KEYWORDS)


def column_sky(header: Keywords, numbers: tuple[int, int], first: tuple[int, int]) -> Cards:
    """The WCS of a table's x and y columns, whose pixels count from `first`, as that of an image."""
    cards = {key: header.get(key) for key in FRAME_KEYWORDS} | {"CROTA2": header.get(f"TCROT{numbers[1]}")}
    for axis, number in enumerate(numbers, start=1):
        cards |= {f"{name}{axis}": header.get(f"{key}{number}") for key, name in COLUMN_KEYWORDS.items()}
        if isinstance(reference := cards[f"CRPIX{axis}"], int | float):
            cards[f"CRPIX{axis}"] = reference + 1 - first[axis - 1]
    return image_sky(Keywords({key: value for key, value in cards.items() if value is not None})) or image_sky(header)


def text_sky(text: str) -> Cards:
    """From a header as one string, or with a card on each line and perhaps without their padding."""
    from astropy.io import fits

    lines = text.splitlines() if re.search("[\r\n]", text) else re.findall(".{1,80}", text)
    cards = [re.sub(r"^(\w+)\s*=\s*", lambda key: f"{key[1].upper():8}= ", line.strip()) for line in lines]
    try:
        with warnings.catch_warnings(action="ignore"):  # about lines that are not cards
            return image_sky(Keywords(fits.Header.fromstring("\n".join(cards), sep="\n")))
    except fits.VerifyError as error:
        raise ValueError(str(error).split(",")[0]) from error


def given_sky(path: Path) -> str:
    """From a FITS file, or a header as text, that describes the assembled frame."""
    try:
        with path.open("rb") as file:
            start = file.read(MAX_HEADER_BYTES)
        if start.startswith(b"\x1f\x8b") or (start.startswith(b"SIMPLE") and b"\n" not in start[:2880]):
            with open_fits(path) as hdus:
                found = [image_sky(Keywords(hdus[0].header, hdu.header)) for hdu in hdus]
        else:
            found = [text_sky(start.decode("utf-16" if start[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"))]
        if not any(found):
            raise ValueError("it has no CTYPE1 such as 'RA---TAN'")
        return _text(_wcs(next(filter(None, found))))
    except (ValueError, OSError) as error:
        raise XsurveyError(f"{path}: holds no sky WCS ({_cause(error)}); give a FITS image, or its header") from error


def declared_sky(inputs: Sequence[FrameStack | PixelList], amplifiers: Sequence[Amplifier]) -> str | None:
    """The WCS that the inputs share. One that cannot be used is only a warning, since events need none."""
    if not (stated := dict.fromkeys(item.declared.sky for item in inputs if item.declared.sky)):
        return None
    try:
        wcs, *others = map(_wcs, stated)
        corners = np.array([(0, 0), (inputs[0].declared.shape or (1, 1))[::-1]], float)
        for other in others:
            if not np.abs(other.wcs_world2pix(wcs.wcs_pix2world(corners, 0), 0) - corners).max() <= MAX_DRIFT:
                raise ValueError("the files point in different directions")
        if amplifiers:
            _assemble(wcs, amplifiers[:1] if getattr(inputs[0], "extensions", 1) > 1 else amplifiers)
        return _text(wcs)
    except ValueError as error:
        warn(f"{inputs[0].name}: its sky WCS is not kept ({_cause(error)}); give --wcs if a map is to have one")
        return None


def _wcs(cards: Cards) -> Any:
    from astropy.io import fits
    from astropy.wcs import WCS

    given = {key: value for key, value in cards if value is not None}
    is_text = re.compile("CTYPE|CUNIT|RADE").match
    values = {key: keywords.text(given, key) if is_text(key) else keywords.number(given, key) for key in given}
    for axis in "12":
        needed = [f"CRVAL{axis}", f"CRPIX{axis}", *([] if {"CD1_1", "CD1_2"} & set(values) else [f"CDELT{axis}"])]
        if missing := [key for key in needed if values.get(key) is None]:
            raise ValueError(f"{missing[0]} is missing")
        if str(values.get(f"CTYPE{axis}")).endswith("-SIP"):
            raise ValueError("it has SIP distortions")
    with warnings.catch_warnings(action="ignore"):  # about keywords that it mends
        wcs = WCS(fits.Header(values))
    if not wcs.has_celestial or not np.linalg.det(wcs.pixel_scale_matrix):
        raise ValueError("its two axes do not span the sky")
    return wcs


def _assemble(wcs: Any, amplifiers: Sequence[Amplifier]) -> None:
    """Moves a WCS from the stored pixels of some amplifiers to the assembled ones."""
    row, column = wcs.wcs.crpix[::-1] - 1
    moves = {(item.assembled(row - item.data.y, column - item.data.x), item.detector[4:]) for item in amplifiers}
    if len(moves) > 1:
        raise ValueError("its amplifiers do not lie in the image as they do on the sensor")
    (((y, x), (flip_y, flip_x)),) = moves
    wcs.wcs.crpix = [x + 1, y + 1]
    if flip_x or flip_y:
        signs = [-1 if flip_x else 1, -1 if flip_y else 1]
        if wcs.wcs.has_cd():
            wcs.wcs.cd = wcs.wcs.cd * signs
        else:
            wcs.wcs.pc = wcs.wcs.get_pc() * signs


def _text(wcs: Any) -> str:
    return wcs.to_header().tostring(endcard=False, padding=False)


def _cause(error: Exception) -> str:
    return str(error).strip().splitlines()[-1].rstrip(".")
