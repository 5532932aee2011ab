"""Checks every input against its response before any work starts."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from xsurvey.errors import XsurveyError
from xsurvey.spectra import ogip
from xsurvey.spectra.cubes import read_fits_cube, read_zarr_cube
from xsurvey.spectra.pha import read_pha
from xsurvey.spectra.responses import Blend, Responses
from xsurvey.spectra.stack import Stack
from xsurvey.store.fitsfile import open_plain_fits, uncompressed
from xsurvey.store.provenance import InputFile


@dataclass(frozen=True)
class Source:
    stack: Stack
    response: Blend
    input: int


def read_inputs(
    files: Sequence[InputFile], responses: Responses, exposure: float | None, scratch: Path
) -> list[Source]:
    sources = [
        Source(stack, responses.of(file.path, stack.rmf, stack.arf), position)
        for position, file in enumerate(files)
        for stack in _stacks(file.path, responses, exposure, scratch)
    ]
    for source in sources:
        stack = source.stack
        if stack.is_cube and len(sources) > 1:
            raise XsurveyError(f"{stack.path}: is a cube, which makes a map of its own; give it alone")
        if exposure is not None and stack.exposure != exposure:
            raise XsurveyError(f"{stack.path}: has an EXPOSURE of its own; leave out --exposure")
    return sources


def _stacks(path: Path, responses: Responses, exposure: float | None, scratch: Path) -> list[Stack]:
    def channel_count(rmf: Path | None, arf: Path | None) -> int:
        return len(responses.channels[responses.of(path, rmf, arf).reference].numbers)

    if path.is_dir():
        return [read_zarr_cube(path, exposure, channel_count)]
    plain = uncompressed(path, scratch)
    with open_plain_fits(plain, path) as hdus:
        labelled = [hdu for hdu in hdus[1:] if hdu.header.get("HDUCLAS1") == "SPECTRUM" and not hdu.is_image]
        if spectra := ogip.extensions(hdus, "SPECTRUM") or labelled:
            return read_pha(path, plain, spectra[0], exposure)
        if cubes := [hdu for hdu in hdus if hdu.is_image and len(hdu.shape) == 3]:
            return [read_fits_cube(path, plain, hdus, cubes[0], exposure, channel_count)]
        held = ", ".join(hdu.name for hdu in hdus[:6])
    raise XsurveyError(
        f"{path}: has no SPECTRUM extension and no 3-D image (only {held}); give a PHA file or a count cube"
    )
