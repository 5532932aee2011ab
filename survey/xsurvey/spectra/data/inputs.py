"""Checks every input against its response before any work starts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import joblib

from xsurvey.errors import XsurveyError
from xsurvey.runtime.limits import usable_cores
from xsurvey.spectra import ogip
from xsurvey.spectra.data.cubes import ChannelCount, read_fits_cube, read_zarr_cube
from xsurvey.spectra.data.pha import read_pha
from xsurvey.spectra.data.stack import Stack
from xsurvey.spectra.instrument.responses import Blend, Responses
from xsurvey.spectra.ogip.headers import barycentric_velocity, keywords_of
from xsurvey.store.fitsfile import open_plain_fits, uncompressed
from xsurvey.store.provenance import InputFile

FILES_PER_PROCESS, MAX_PROCESSES = 400, 8


@dataclass(frozen=True)
class InputSpectra:
    stack: Stack
    response: Blend
    input: int


def read_inputs(
    files: Sequence[InputFile], responses: Responses, exposure: float | None, scratch: Path, barycentric: bool = False
) -> list[InputSpectra]:
    """`barycentric` asks for each stack's term, which is slow to compute."""

    def channel_count(path: Path, rmf: Path | None, arf: Path | None) -> int:
        return len(responses.channels[responses.of(path, rmf, arf).reference].numbers)

    stacks = read_stacks(files, exposure, scratch, barycentric, channel_count)
    return [InputSpectra(stack, responses.of(stack.path, stack.rmf, stack.arf), position) for stack, position in stacks]


def read_stacks(
    files: Sequence[InputFile],
    exposure: float | None,
    scratch: Path,
    barycentric: bool,
    channel_count: Callable[[Path, Path | None, Path | None], int],
) -> list[tuple[Stack, int]]:
    """Each with the position of its file."""
    read = partial(_stacks, exposure=exposure, scratch=scratch, barycentric=barycentric)
    # A header takes milliseconds to parse, and a process half a second to start.
    wanted = min(len(files) // FILES_PER_PROCESS, MAX_PROCESSES)
    processes = min(wanted, usable_cores()) if wanted else 1  # counting the cores imports Dask
    found = joblib.Parallel(processes)(
        joblib.delayed(read)(file.path, partial(channel_count, file.path)) for file in files
    )
    stacks = [(stack, position) for position, own in enumerate(found) for stack in own]
    for stack, _ in stacks:
        if stack.is_cube and len(stacks) > 1:
            raise XsurveyError(f"{stack.path}: is a cube, which makes a map of its own; give it alone")
        if exposure is not None and stack.exposure != exposure:
            raise XsurveyError(f"{stack.path}: has an EXPOSURE of its own; leave out --exposure")
    return stacks


def _stacks(path: Path, count: ChannelCount, exposure: float | None, scratch: Path, barycentric: bool) -> list[Stack]:
    if path.is_dir():
        return [read_zarr_cube(path, exposure, count, barycentric)]
    plain = uncompressed(path, scratch)
    with open_plain_fits(plain, path) as hdus:
        if spectra := ogip.tables(hdus, "SPECTRUM"):
            velocity = barycentric_velocity(keywords_of(hdus, spectra[0])) if barycentric else None
            return read_pha(path, plain, hdus, exposure, velocity)
        if cubes := [hdu for hdu in hdus if hdu.is_image and len(hdu.shape) == 3]:
            return [read_fits_cube(path, plain, hdus, cubes[0], exposure, count, barycentric)]
        if ogip.extensions(hdus, "EVENTS"):
            raise XsurveyError(f"{path}: is an event file, which makes a map of its own; give it without spectra")
        held = ", ".join(hdu.name for hdu in hdus[:6])
    raise XsurveyError(
        f"{path}: has no SPECTRUM extension, no events and no 3-D image (only {held}); "
        "give a PHA file, an event file or a count cube"
    )
