"""Which images of a FITS file are frames, which are one frame's amplifiers, and which are neither.

Faults raise a `ValueError`, to which the reader adds the file's name.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from xsurvey.errors import XsurveyError
from xsurvey.frames.detector.amplifiers import Section, assembled
from xsurvey.frames.inputs.arrays import FrameStack, Mosaic, TiledFitsRows
from xsurvey.frames.inputs.headers import Keywords, declared_in, saturation_in
from xsurvey.frames.inputs.sky import image_sky
from xsurvey.store import keywords
from xsurvey.store.fitsfile import FitsArray

# Extensions' names, which may follow that of the image they describe, as DARK_ERR does.
MASKS = re.compile(r"(.*[\W_])?(MASK|DQ|BPM|(BAD|HOT)_?PIX\w*|QUAL(ITY)?|FLAGS?)[\W_]?\d*")
ANCILLARY = re.compile(
    r"(.*[\W_])?(UNC(ERT\w*)?|ERR(OR)?S?|I?VAR(IANCE)?|SIGMA|STD(D?EV)?|RMS|NOISE|WEIGHTS?|WHT|PSF"
    r"|NCOMB\w*|EXP_?MAP|THUMB\w*|PREVIEW)[\W_]?\d*"
)
PLAIN_FRAMES = re.compile(r"(FRAME|IMAGE|DARK|EXP(OSURE)?)[\W_]?\d+|PRIMARY|COMPRESSED_IMAGE|")
SENSOR_KEYWORDS = ("CCDCHIP", "CCDNAME", "CCDNUM", "CCD_ID", "AMPNAME", "AMPID", "DETNAM")

Sections = tuple[Section, Section | None, Section | None]  # DATASEC, BIASSEC and DETSEC


class FitsImages:
    def __init__(self, path: Path, plain: Path, hdus: Any) -> None:
        self.path, self.plain, self.hdus = path, plain, hdus
        self.images = [hdu for hdu in hdus if hdu.is_image and len(hdu.shape) >= 2]

    def stacks(self) -> list[FrameStack]:
        images = self._frames()
        places = [keywords.text(hdu.header, "DETSEC").replace(" ", "") for hdu in images]
        if (count := len(set(places))) == 1:
            self._check_one_kind(images)
        elif places != places[:count] * (len(places) // count) or "" in places:
            raise ValueError("its images do not all have the same DETSECs, in the same order, for each frame")
        stacks = [self._stack(images[start : start + count]) for start in range(0, len(images), count)]
        masks = [hdu for hdu in self.images if MASKS.fullmatch(hdu.name) and hdu not in images]
        if masks and len(masks) in (count, len(images)):
            flags = [self._array(masks[start : start + count]) for start in range(0, len(masks), count)]
            if all(flag.shape == stacks[0].shape and len(flag) in (1, len(stacks[0])) for flag in flags):
                stacks = [replace(stack, mask=flags[number % len(flags)]) for number, stack in enumerate(stacks)]
        if all(stack.declared.exposure for stack in stacks):
            return stacks
        exposure, is_certain = self._exposure(images[0], sum(map(len, stacks)), stacks[0].declared.frame_time)
        return [
            replace(stack, declared=replace(stack.declared, exposure=exposure, may_be_total=not is_certain))
            for stack in stacks
        ]

    def _frames(self) -> list[Any]:
        images = [hdu for hdu in self.images if hdu.name in ("SCI", "FRAMES")]
        images = images or [hdu for hdu in self.images if _is_data(hdu)] or self.images
        if images[0] is self.hdus[0] and math.prod(images[0].shape[:-2]) > 1:
            # A named image beside a primary cube is a bias, a flat or a sum.
            return [hdu for hdu in images if math.prod(hdu.shape[:-2]) > 1 or PLAIN_FRAMES.fullmatch(hdu.name)]
        return images

    def _check_one_kind(self, images: Sequence[Any]) -> None:
        names = {"" if PLAIN_FRAMES.fullmatch(hdu.name) else hdu.name for hdu in images}
        if len(names) > 1:
            kinds = ", ".join(sorted(name or "unnamed" for name in names)[:4])
            raise XsurveyError(
                f"{self.path}: has images of several kinds ({kinds}); "
                "name those that are frames SCI or, if they are amplifiers, give each a DETSEC"
            )
        for key in SENSOR_KEYWORDS:
            if len({keywords.text(hdu.header, key) for hdu in images} - {""}) > 1:
                raise XsurveyError(
                    f"{self.path}: its images differ in {key}, so they are not frames of one sensor; "
                    "give each a DETSEC, or write them to separate files"
                )

    def _array(self, parts: Sequence[Any]) -> FrameStack:
        """The pixels of one image, or of several amplifiers."""
        shape = tuple(parts[0].shape)
        leading = tuple(side for side in shape[:-2] if side != 1) or shape[:-2][:1]
        if len(leading) > 1:
            raise XsurveyError(f"{self.path}: has {len(shape)} axes; give one image, or a cube of (frame, y, x)")
        if any(tuple(part.shape) != shape for part in parts):
            raise ValueError("its amplifiers' images differ in size")
        declared = declared_in(Keywords(), None, (shape[-2] * len(parts), shape[-1]))
        stack = FrameStack(self.path, Mosaic(()), leading[0] if leading else None, declared)
        if any(hasattr(part, "compressed_data") for part in parts):
            if len(shape) > 3 and shape[-3] != leading[0]:
                raise XsurveyError(f"{self.path}: is tile-compressed with {len(shape)} axes; unpack it")
            extra = (0,) * max(len(shape) - 3, 0)
            arrays: list[Any] = [TiledFitsRows(self.plain, self.path, self.hdus.index(part), extra) for part in parts]
            stack = replace(stack, is_tiled=True)
        else:
            arrays = [_squeezed(FitsArray.of_image(self.plain, part)) for part in parts]
            if len({(array.scale, array.zero, array.blank, array.dtype) for array in arrays}) == 1:
                # Scaling only the pixels that pass the threshold is several times quicker.
                stack = replace(stack, scale=arrays[0].scale, zero=arrays[0].zero, blank=arrays[0].blank)
                arrays = [replace(array, scale=1, zero=0, blank=None) for array in arrays]
        return replace(stack, array=Mosaic(tuple(arrays)) if len(arrays) > 1 else arrays[0])

    def _stack(self, parts: Sequence[Any]) -> FrameStack:
        stack, (height, width) = self._array(parts), parts[0].shape[-2:]
        headers = [Keywords(self.hdus[0].header, part.header) for part in parts]
        if len({keywords.text(header, "BUNIT").lower() for header in headers}) > 1:
            raise ValueError("its amplifiers differ in BUNIT")
        sections = [
            (data.moved(number * height), bias and bias.moved(number * height), place)
            for number, header in enumerate(headers)
            for data, bias, place in _sections(header, (height, width), is_placed=len(parts) > 1)
        ]
        amplifiers = assembled(sections) if sections else ()
        declared = replace(
            declared_in(headers[0], headers[0].get("BUNIT"), stack.shape),
            # Another header's may be that of the whole run.
            exposure=Keywords(parts[0].header).seconds("EXPTIME", "EXPOSURE") if len(stack) == 1 else None,
            saturation=min(filter(None, map(saturation_in, headers)), default=None),
            amplifiers=amplifiers,
            has_uneven_gains=len({keywords.text(header, "GAIN") for header in headers}) > 1,
            sky=image_sky(headers[0]),
        )
        return replace(stack, declared=declared, extensions=len(parts))

    def _exposure(self, image: Any, frames: int, frame_time: float | None) -> tuple[float | None, bool]:
        """Of one frame, from an EXPTIME that may be either that or the whole file's; and whether that is certain."""
        header = Keywords(self.hdus[0].header, image.header)
        seconds = header.seconds("EXPTIME", "EXPOSURE")
        if not seconds or frames <= 1:
            return seconds, True
        if frame_time:
            return seconds if seconds <= frame_time else None, True
        elapsed = header.seconds("TELAPSE", "ONTIME") or (
            keywords.number(header, "TSTOP", 0) - keywords.number(header, "TSTART", 0)
        )
        if elapsed > 0:
            is_total = abs(math.log(seconds / elapsed)) < abs(math.log(seconds * frames / elapsed))
            return seconds / frames if is_total else seconds, True
        return seconds, False


def _is_data(hdu: Any) -> bool:
    return not (
        MASKS.fullmatch(hdu.name)
        or ANCILLARY.fullmatch(hdu.name)
        or keywords.text(hdu.header, "HDUCLAS2") in ("ERROR", "QUALITY")
        or keywords.text(hdu.header, "UTYPE").endswith(("Uncertainty", "Variance"))  # as astropy's CCDData has it
    )


def _squeezed(array: FitsArray) -> FitsArray:
    """Without the leading axes of length 1, but for one."""
    leading = range(len(array.shape) - 2)
    return array.transpose(*([axis for axis in leading if array.shape[axis] != 1] or leading[:1]), -2, -1)


def _sections(header: Keywords, shape: tuple[int, int], is_placed: bool) -> list[Sections]:
    """One image may hold several amplifiers, whose keywords then end in a letter or a digit."""

    def section(name: str) -> Section | None:
        text = keywords.text(header, name)
        return Section.parsed(text, name) if text.strip("[]0:, ") else None

    whole, found = Section(0, 0, *shape), []
    suffixes = sorted(key[7:] for key in header if re.fullmatch(r"DATASEC\w", key)) or [""]
    for suffix in suffixes:
        data, bias = section(f"DATASEC{suffix}") or section(f"TRIMSEC{suffix}"), section(f"BIASSEC{suffix}")
        if data and data.shape == shape:  # the overscan has been cut off already
            data, bias = data._replace(y=0, x=0), None
        if bias and not data and bias.fits(shape) and bias.height == shape[0] and bias.width < shape[1]:
            data = whole._replace(x=bias.width, width=shape[1] - bias.width) if bias.x == 0 else None
            data = data or whole._replace(width=bias.x)
        for name, part in (("DATASEC", data), ("BIASSEC", bias)):
            if part and not part.fits(shape):
                raise ValueError(f"its {name} {part} lies outside its image of {shape[0]}x{shape[1]} pixels")
        if data or bias or is_placed:
            found.append((data or whole, bias, section(f"DETSEC{suffix}") if is_placed or suffix else None))
    return found
