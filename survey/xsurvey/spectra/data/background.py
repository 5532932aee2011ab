"""Which background each spectrum gets."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from xsurvey.errors import XsurveyError, warn
from xsurvey.options import PathArgument
from xsurvey.spectra import ogip
from xsurvey.spectra.band import Band
from xsurvey.spectra.data.measured import BackgroundSpectrum, read_measured
from xsurvey.spectra.data.stack import Stack
from xsurvey.spectra.data.template import TEMPLATE_UNIT, check_template
from xsurvey.spectra.instrument.missions import Mission
from xsurvey.spectra.options import FitOptions
from xsurvey.store.provenance import InputFile


@dataclass(frozen=True)
class Backgrounds:
    """The user's choices. With none, each spectrum has the background that its BACKFILE names."""

    spectrum: BackgroundSpectrum | None = None
    template: InputFile | None = None
    has_model: bool = False  # which is a part of the fit's
    is_diagonal: bool | None = None  # so that the RMF does not spread the model
    model_pixels: int | None = None  # that the model describes, by its mission's convention
    area: float | None = None  # arcmin^2 from which `spectrum` was taken, or which the model describes
    source_area: float | None = None  # arcmin^2 of each spectrum or pixel of the inputs
    ignore: bool = False
    # As stores that record no `template_unit` were fitted: scaled by BACKSCAL itself, and by the RMF's efficiency.
    has_unitless_template: bool = False

    @classmethod
    def checked(cls, options: FitOptions) -> "Backgrounds":
        spectrum, template, ignore = options["background"], options["background_template"], options["ignore_background"]
        area, source_area = options["background_area"], options["source_area"]
        if str(spectrum).lower() == "none" and spectrum is not None:
            spectrum, ignore = None, True
        has_model = options["background_model"] is not None
        if (spectrum is not None) + (template is not None) + has_model + ignore > 1:
            raise XsurveyError(
                "give only one of --background, --background-template, --background-model and --ignore-background"
            )
        if options["diagonal_background"] is not None and not has_model:
            raise XsurveyError("--diagonal-background: is for a --background-model; give one, or leave this out")
        if area is not None and (template is not None or ignore or not 0 < area < np.inf):
            raise XsurveyError(f"--background-area {area:g}: is the area of a background spectrum; give it in arcmin^2")
        if source_area is not None and not (0 < source_area < np.inf and (template is not None or has_model or area)):
            raise XsurveyError(
                f"--source-area {source_area:g}: give it in arcmin^2, with --background-template or --background-area"
            )
        return cls(
            spectrum=None if spectrum is None else _spectrum_at(spectrum),
            template=None if template is None else InputFile.at(template),
            has_model=has_model,
            is_diagonal=options["diagonal_background"],
            area=area,
            source_area=source_area,
            ignore=ignore,
        )

    @classmethod
    def of_record(cls, settings: dict[str, Any], records: list[dict[str, str]]) -> "Backgrounds":
        """From a store's `settings` and `backgrounds`."""
        files, kind = [InputFile.unchanged(record) for record in records], settings.get("background")
        return cls(
            spectrum=BackgroundSpectrum(files[0], settings.get("background_row")) if kind == "spectrum" else None,
            template=files[0] if kind == "template" else None,
            has_model=kind == "model",
            is_diagonal=settings.get("diagonal_background"),
            model_pixels=settings.get("background_pixels"),
            area=settings.get("background_area"),
            source_area=settings.get("source_area"),
            ignore=settings["ignore_background"] or not (files or kind == "model"),
            has_unitless_template=kind == "template" and "template_unit" not in settings,
        )

    @property
    def follows_headers(self) -> bool:
        return not (self.spectrum or self.template or self.has_model or self.ignore)

    def for_mission(self, mission: Mission) -> "Backgrounds":
        """With its conventions for a background's model, where the user has not chosen."""
        if not (self.has_model and (pixels := mission.background_model_pixels)):
            return self
        return replace(self, is_diagonal=self.is_diagonal is not False, model_pixels=None if self.area else pixels)

    def in_place_of(self, named: Path | None) -> Path | None:
        """Of the one in a header."""
        if self.spectrum is None:
            return named if self.follows_headers else None
        file, row = self.spectrum
        return file.path if row is None else Path(f"{file.path}{{{row}}}")

    def for_bins(self, named: Iterable[Path | None]) -> "Backgrounds":
        """Each bin names its own: that of a table's row, or else the one `in_place_of` the header's."""
        if (self.template or self.has_model) and any(named):
            option = "--background-model" if self.has_model else "--background-template"
            raise XsurveyError(f"--responses names backgrounds, so leave out {option}, or that column")
        return replace(self, spectrum=None)

    def spectrum_for(self, named: Path | None) -> BackgroundSpectrum | None:
        if self.follows_headers and named and not self.is_lost(named):
            return _spectrum_at(named)
        return self.spectrum

    def is_lost(self, named: Path | None) -> bool:
        return self.follows_headers and named is not None and not ogip.file_and_row(named)[0].exists()

    def check_correction(self, stack: Stack) -> None:
        if stack.correction and not self.ignore:
            raise XsurveyError(
                f"{stack.path}: XSPEC would subtract its CORRFILE, {stack.correction.name}, which cannot be done here; "
                "add that to the background and set CORRSCAL to 0, or pass --ignore-background"
            )

    def choices(self) -> dict[str, Any]:
        return {
            "ignore_background": self.ignore,
            "background": "model" if self.has_model else "template" if self.template else self.spectrum and "spectrum",
            "template_unit": self.template and TEMPLATE_UNIT,
            "background_row": self.spectrum and self.spectrum.row,
            "diagonal_background": self.is_diagonal,
            "background_pixels": self.model_pixels,
        }

    def record(self, named: Iterable[Path | None], band: Band) -> list[dict[str, str]]:
        """The files in use. A mistake in the first shows now."""
        if self.template:
            check_template(self.template, band)
            return [self.template.record()]
        if self.spectrum:
            files = [self.spectrum.file]
        else:
            names = [name for name in dict.fromkeys(named) if name and self.follows_headers]
            for name in filter(self.is_lost, names):
                warn(f"{name}: no such file, though BACKFILE names it; the fit has no background, and is flagged")
            paths = dict.fromkeys(ogip.file_and_row(name)[0] for name in names if not self.is_lost(name))
            files = [InputFile.at(path) for path in paths]
        if files:
            read_measured(files[0])
        return [file.record() for file in files]


def _spectrum_at(name: PathArgument) -> BackgroundSpectrum:
    path, row = ogip.file_and_row(name)
    return BackgroundSpectrum(InputFile.at(path), row)
