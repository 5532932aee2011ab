"""Finds each spectrum's response."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from xsurvey.errors import XsurveyError
from xsurvey.options import PathArgument
from xsurvey.spectra import ogip
from xsurvey.spectra.instrument.channels import Channels, read_channels
from xsurvey.spectra.ogip.response import Parts, ResponseFiles
from xsurvey.spectra.ogip.rmf import read_channel_bins
from xsurvey.store.provenance import InputFile


@dataclass(frozen=True)
class Blend:
    """One response, or the mean of those of a bin's pixels."""

    parts: Parts
    # The first response met with these channels. Only it is read before the fits, which share its compiled kernels.
    reference: ResponseFiles


@dataclass
class Responses:
    """`rmf` and `arf` were given by the user, and come before those that a spectrum names."""

    rmf: PathArgument | None
    arf: PathArgument | None
    channels: dict[ResponseFiles, Channels] = field(default_factory=dict)  # of each reference
    _used: dict[ResponseFiles, None] = field(default_factory=dict)
    _references: dict[InputFile, ResponseFiles] = field(default_factory=dict)  # by RMF
    _files: dict[PathArgument, InputFile] = field(default_factory=dict)

    def of(self, spectrum: Path, rmf: Path | None, arf: Path | None) -> Blend:
        return self.blend([(self.files(spectrum, rmf, arf), 1.0)])

    def files(self, spectrum: Path, rmf: Path | None, arf: Path | None) -> ResponseFiles:
        if self.rmf is None and rmf is None:
            raise XsurveyError(f"{spectrum}: names no response in RESPFILE; give one with --rmf")
        return ResponseFiles(
            self._file(self.rmf, rmf, spectrum, "--rmf"),  # type: ignore[arg-type]
            None if str(self.arf or "").lower() == "none" else self._file(self.arf, arf, spectrum, "--arf"),
        )

    def blend(self, parts: Iterable[tuple[ResponseFiles, float]]) -> Blend:
        """From responses with weights, such as their pixels' exposures."""
        weights: dict[ResponseFiles, float] = {}
        for files, weight in parts:
            weights[files] = weights.get(files, 0) + weight
        first, total = next(iter(weights)), sum(weights.values())
        self._used |= dict.fromkeys(weights)
        if first.rmf not in self._references:
            self._references[first.rmf] = self._reference(first)
        return Blend(tuple((files, weight / total) for files, weight in weights.items()), self._references[first.rmf])

    def _reference(self, files: ResponseFiles) -> ResponseFiles:
        for known in self.channels:
            if read_channel_bins(known.rmf) == read_channel_bins(files.rmf):
                return known
        self.channels[files] = read_channels(files)
        return files

    def record(self) -> list[dict]:
        return [files.record() for files in self._used]

    def _file(self, given: PathArgument | None, named: Path | None, spectrum: Path, option: str) -> InputFile | None:
        path = named if given is None else given
        if path is not None and path not in self._files:
            file, row = ogip.file_and_row(path)
            if row not in (None, 1):  # a file with several responses is refused when it is read
                raise XsurveyError(f"{path}: is one of several responses in a file; save it as a file of its own")
            if given is None and not file.exists():
                raise XsurveyError(f"{path}: no such file, though {spectrum.name} names it; give one with {option}")
            self._files[path] = InputFile.at(file)
        return None if path is None else self._files[path]
