"""A spectrum's files, written together."""

import shutil
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from astropy.io import fits

from xsurvey.results.fits_output import CREATOR, primary
from xsurvey.results.stores import Result
from xsurvey.results.xspec_script import PLAIN_NAME
from xsurvey.store.output import made_by, staged
from xsurvey.store.provenance import InputFile


class Bundle:
    """Files that appear together, named after the spectrum."""

    def __init__(self, result: Result, spectrum: Path, overwrite: bool, stack: ExitStack) -> None:
        self.result, self.spectrum, self.overwrite, self.stack = result, spectrum, overwrite, stack
        self.notes: dict[Path, str] = {}

    def draft(self, ending: str, note: str, is_ours: Callable[[Path], bool] | None = None) -> tuple[str, Path]:
        path = self.spectrum.with_name(self.spectrum.stem + ending)
        self.notes[path] = note
        return path.name, self.stack.enter_context(staged(path, self.overwrite, is_ours or made_by(CREATOR)))

    def write(self, ending: str, note: str, *hdus: Any) -> str:
        name, draft = self.draft(ending, note)
        fits.HDUList([primary(self.result), *hdus]).writeto(draft, checksum=True)
        return name

    def refer(self, path: Path | None, ending: str) -> str:
        """Responses are large, so one is copied only if XSPEC could not read its path."""
        if path is None:
            return "none"
        folder, path = self.spectrum.parent.resolve(), path.parent.resolve() / path.name
        link = str(path.relative_to(folder) if path.is_relative_to(folder) else path)
        if PLAIN_NAME.fullmatch(link):
            return link
        ending += ".gz" * (path.suffix == ".gz")
        name, draft = self.draft(ending, f"a copy of {path}", partial(_are_equal, path))
        shutil.copyfile(path, draft)
        return name


def _are_equal(one: Path, other: Path) -> bool:
    return InputFile.at(one).fingerprint == InputFile.at(other).fingerprint
