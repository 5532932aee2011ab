"""Scales each spectrum's background to its own exposure and area."""

from dataclasses import dataclass

import numpy as np

from xsurvey.errors import XsurveyError, warn
from xsurvey.runtime.partitions import Box
from xsurvey.spectra.data.inputs import InputSpectra
from xsurvey.spectra.data.measured import BackgroundSpectrum, measured_rows, read_measured
from xsurvey.spectra.data.stack import Sliceable
from xsurvey.spectra.data.template import template_rates
from xsurvey.spectra.fitting.config import FitConfig
from xsurvey.spectra.instrument.channels import Channels
from xsurvey.spectra.instrument.missions import CALORIMETER_BACK_SCALE, OTHER, RESOLVE, mission_of


@dataclass(frozen=True)
class BackgroundScaling:
    """For a box of one source's spectra, in the `chosen` channels. Arrays are (spectrum, channel or 1)."""

    config: FitConfig
    source: InputSpectra
    box: Box
    channels: Channels
    chosen: np.ndarray

    def arrays(self, exposure: np.ndarray) -> dict[str, np.ndarray]:
        """The fields of the kernels' `Background`; and `exposure` anew, if the background spoils some channels."""
        choices = self.config.backgrounds
        if choices.has_model:
            return {"level": np.nan_to_num(exposure * self._share_of_model()).astype("f4")}
        if choices.template:
            parts = self.source.response.parts
            rates = sum(
                share * template_rates(choices.template, files.rmf, choices.has_unitless_template)[None, self.chosen]
                for files, share in parts
            )
            held = self.config.model.constants.get("background_scale", 1)
            return {"level": rates * np.nan_to_num(exposure * self._sky_area(is_needed=False) * held).astype("f4")}
        if (background := choices.spectrum_for(self.source.stack.background)) is None:
            return {}
        measured, groups = measured_rows(
            background,
            self.source.stack,
            self.box[0],
            channels=self.channels,
            chosen=self.chosen,
            band=self.config.band,
        )
        if choices.area:
            ratio = self._sky_area(is_needed=True) / choices.area
        else:
            ratio = self._back_scale(background, measured.back_scale) / measured.back_scale.clip(1e-30)
        good = (measured.effective_exposure > 0) & (ratio > 0)
        scale = np.where(good, exposure * ratio / np.where(good, measured.effective_exposure, 1), 0)
        arrays = {"level": measured.counts, "scale": np.nan_to_num(scale), "group": groups}
        return arrays if good.all() else arrays | {"exposure": exposure * good}

    def _share_of_model(self) -> np.ndarray | float:
        """Each spectrum's area over that which the background's model describes."""
        stack, choices = self.source.stack, self.config.backgrounds
        if choices.area:
            return self._sky_area(is_needed=True) / choices.area
        if choices.model_pixels:  # which BACKSCAL counts exactly, where it is known
            back_scale = None if choices.source_area else self._part(stack.back_scale)
            area = None if back_scale is None else RESOLVE.sky_area(back_scale)
            described = RESOLVE.sky_area(np.array(choices.model_pixels * CALORIMETER_BACK_SCALE))
            return (self._sky_area(is_needed=True) if area is None else area) / described
        if stack.sky_area is not None or stack.is_cube or stack.throughput or choices.source_area:
            raise XsurveyError("--background-model: give the arcmin^2 that it describes with --background-area")
        return 1.0

    def _part(self, values: Sliceable | float | None) -> np.ndarray | None:
        """None where they are unknown."""
        if values is None or isinstance(values, float):
            return None if values is None or np.isnan(values) else np.full((1, 1), values)
        part = np.asarray(values[self.box]).reshape(-1, values.shape[-1])
        if part.shape[1] == 1:
            return None if np.isnan(part).any() else part
        return np.nan_to_num(part[:, self.source.stack.columns(self.channels, self.chosen)])

    def _own_back_scale(self, remedy: str) -> np.ndarray:
        stack = self.source.stack
        values = self._part(1.0 if stack.back_scale is None else stack.back_scale)
        if values is None or not np.all(values.max(axis=1) > 0):
            raise XsurveyError(
                f"{stack.path}: does not say how large its regions are, in a positive BACKSCAL; {remedy}"
            )
        return values

    def _back_scale(self, background: BackgroundSpectrum, theirs: np.ndarray) -> np.ndarray:
        stack, path = self.source.stack, background.file.path
        whole = read_measured(background.file, stack.is_in(path))
        own = self._own_back_scale("give --background-area")
        if (stack.back_scale is not None) != whole.has_back_scale and own.max() != theirs.max():
            lacking, other = (stack.path, path) if whole.has_back_scale else (path, stack.path)
            warn(f"{lacking}: has no BACKSCAL, unlike {other.name}, so 1 was taken; add it if that is wrong")
        return own

    def _sky_area(self, is_needed: bool) -> np.ndarray:
        """In arcmin^2."""
        stack, given = self.source.stack, self.config.backgrounds.source_area
        if (area := self._part(stack.sky_area)) is not None:
            if given:
                raise XsurveyError(f"{stack.path}: has sky coordinates, which give its area; leave out --source-area")
            return area
        if given:
            return given * np.asarray(self._part(stack.pixels))
        mission, remedy = mission_of(stack.labels), "give its area on the sky with --source-area"
        if self.config.backgrounds.has_unitless_template:
            return self._own_back_scale(remedy)
        if mission is OTHER and not is_needed:
            warn(
                "the inputs' BACKSCAL is taken as their area in arcmin^2, to scale the template; if it is not, "
                + remedy
            )
            return self._own_back_scale(remedy)
        if (area := mission.sky_area(self._own_back_scale(remedy))) is None:
            raise XsurveyError(f"{stack.path}: does not say how large its regions are in arcmin^2; {remedy}")
        return area
