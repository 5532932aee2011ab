"""Which background each spectrum gets."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.spectra.measured import read_measured
from xsurvey.spectra.settings import PathArgument, Span
from xsurvey.spectra.template import read_template
from xsurvey.store.provenance import InputFile


@dataclass(frozen=True)
class Backgrounds:
    """The user's choices. With none, each spectrum has the background that its BACKFILE names."""

    spectrum: InputFile | None = None
    template: InputFile | None = None
    area: float | None = None  # arcmin^2 from which `spectrum` was taken
    ignore: bool = False

    @classmethod
    def checked(
        cls, spectrum: PathArgument | None, template: PathArgument | None, area: float | None, ignore: bool
    ) -> "Backgrounds":
        if str(spectrum).lower() == "none" and spectrum is not None:
            spectrum, ignore = None, True
        if (spectrum is not None) + (template is not None) + ignore > 1:
            raise XsurveyError("give only one of --background, --background-template and --ignore-background")
        if area is not None and (template is not None or ignore or not 0 < area < np.inf):
            raise XsurveyError(f"--background-area {area:g}: is the area of a background spectrum; give it in arcmin^2")
        return cls(*(None if path is None else InputFile.at(path) for path in (spectrum, template)), area, ignore)  # type: ignore[arg-type, call-arg]

    @property
    def follows_headers(self) -> bool:
        return not (self.spectrum or self.template or self.ignore)

    def in_place_of(self, named: Path | None) -> Path | None:
        """Of the one in a header."""
        return self.spectrum.path if self.spectrum else named if self.follows_headers else None

    def for_bins(self, named: Iterable[Path | None]) -> "Backgrounds":
        """Each bin names its own: that of a table's row, or else the one `in_place_of` the header's."""
        if self.template and any(named):
            raise XsurveyError("--responses names backgrounds, so leave out --background-template, or that column")
        return replace(self, spectrum=None)

    def file_for(self, named: Path | None) -> InputFile | None:
        return InputFile.at(named) if self.follows_headers and named and named.exists() else self.spectrum

    def is_lost(self, named: Path | None) -> bool:
        return self.follows_headers and named is not None and not named.exists()

    def choices(self) -> dict[str, Any]:
        given = {
            "background": "template" if self.template else self.spectrum and "spectrum",
            "background_area": self.area,
        }
        return {"ignore_background": self.ignore} | {name: value for name, value in given.items() if value}

    def record(self, named: Iterable[Path | None], band: Span) -> list[dict[str, str]]:
        """The files in use. A mistake in the first shows now."""
        if self.template:
            read_template(self.template, band)
            return [self.template.record()]
        files = list(dict.fromkeys(filter(None, map(self.file_for, dict.fromkeys(named)))))
        if files:
            read_measured(files[0])
        return [file.record() for file in files]
