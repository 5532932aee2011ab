"""Checks every input against its response before any work starts."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from xsurvey.errors import XsurveyError
from xsurvey.spectra import ogip
from xsurvey.spectra.channels import Channels, read_channels
from xsurvey.spectra.cubes import read_fits_cube, read_zarr_cube
from xsurvey.spectra.pha import read_pha
from xsurvey.spectra.response import ResponseFiles
from xsurvey.spectra.settings import PathArgument
from xsurvey.spectra.stack import Stack
from xsurvey.store.fitsfile import open_plain_fits, uncompressed
from xsurvey.store.provenance import InputFile


@dataclass
class Responses:
    """Finds each spectrum's response: the one given, or else the one that it names."""

    rmf: PathArgument | None
    arf: PathArgument | None
    channels: dict[ResponseFiles, Channels] = field(default_factory=dict)
    _files: dict[PathArgument, InputFile] = field(default_factory=dict)

    def of(self, spectrum: Path, rmf: Path | None, arf: Path | None) -> ResponseFiles:
        if self.rmf is None and rmf is None:
            raise XsurveyError(f"{spectrum}: names no response in RESPFILE; give one with --rmf")
        files = ResponseFiles(
            self._file(self.rmf, rmf, spectrum, "--rmf"),  # type: ignore[arg-type]
            None if str(self.arf or "").lower() == "none" else self._file(self.arf, arf, spectrum, "--arf"),
        )
        if files not in self.channels:
            self.channels[files] = read_channels(files)
        return files

    def _file(self, given: PathArgument | None, named: Path | None, spectrum: Path, option: str) -> InputFile | None:
        path = named if given is None else given
        if path is not None and path not in self._files:
            if given is None and not Path(path).exists():
                raise XsurveyError(f"{path}: no such file, though {spectrum.name} names it; give one with {option}")
            self._files[path] = InputFile.at(path)
        return None if path is None else self._files[path]


@dataclass(frozen=True)
class Source:
    stack: Stack
    response: ResponseFiles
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
        return len(responses.channels[responses.of(path, rmf, arf)].numbers)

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
