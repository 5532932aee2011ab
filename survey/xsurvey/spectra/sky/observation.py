"""Checks event files, or a cube, together with all that binning them needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from xsurvey.errors import XsurveyError, warn
from xsurvey.runtime.partitions import extent
from xsurvey.spectra import ogip
from xsurvey.spectra.band import Band
from xsurvey.spectra.data.background import Backgrounds
from xsurvey.spectra.data.inputs import InputSpectra, read_inputs, read_stacks
from xsurvey.spectra.data.stack import Stack
from xsurvey.spectra.instrument.channels import Channels
from xsurvey.spectra.instrument.missions import CALORIMETER_BACK_SCALE, OTHER, Mission, mission_of
from xsurvey.spectra.instrument.responses import Responses
from xsurvey.spectra.ogip import headers
from xsurvey.spectra.sky.bins.images import read_bin_map
from xsurvey.spectra.sky.bins.table import Row, Table, read_table
from xsurvey.spectra.sky.bins.vignetting import read_vignetting
from xsurvey.spectra.sky.events import back_scale
from xsurvey.spectra.sky.events.cutout import cube_cutout
from xsurvey.spectra.sky.events.file import Block, EventFile, is_event_file, read_events
from xsurvey.spectra.sky.field import MAX_PIXELS
from xsurvey.spectra.sky.options import SkyOptions
from xsurvey.spectra.sky.regions import read_regions
from xsurvey.store.event_store import KIND as EVENT_STORE
from xsurvey.store.provenance import InputFile
from xsurvey.store.workspace import is_finished, is_run_store
from xsurvey.store.zarr_store import is_store

if TYPE_CHECKING:
    from xsurvey.spectra.sky.readers.filtered import FilteredEvents

EVENT_OPTIONS = ("pixel_size", "grades", "drop_pixels", "screen")
MIN_CHANNELS = 8


@dataclass(frozen=True)
class Observation:
    path: Path
    events: list[EventFile]
    cube: Stack | None
    options: SkyOptions
    table: Table
    channels: Channels
    pointing: tuple[float, float] | None
    barycentric: float | None
    back_scale_factor: float = 1.0  # from the events' unit of BACKSCAL to that of their backgrounds
    filtered: "FilteredEvents | None" = None  # an event store, in place of event files

    def __post_init__(self) -> None:
        """Reads the other files too, so that a mistake in one shows before any work is done."""
        if self.options.regions is not None:
            read_regions(self.options.regions)
        if self.options.bin_map:
            read_bin_map(self.options.bin_map.path)
        if self.options.vignetting:
            read_vignetting(self.options.vignetting.path, self.pointing)

    @property
    def rows(self) -> int:
        return self.filtered.rows if self.filtered else sum(file.rows for file in self.events)

    @property
    def closed(self) -> InputFile | None:
        """The event store that gives its background."""
        return self.filtered.closed if self.filtered else None

    @property
    def pixel_size(self) -> float:
        from xsurvey.spectra.sky.readers.imagers import default_pixel_size

        return self.options.pixel_size or default_pixel_size(self.events[0])

    def readers(self, band: Band) -> tuple[list[Any], np.ndarray]:
        """One for each input; and the channels of the band, by rising number, that an input holds only part of."""
        from xsurvey.spectra.sky.events.energies import channel_finder, whole_channels
        from xsurvey.spectra.sky.readers.calorimeters import DetectorReader
        from xsurvey.spectra.sky.readers.cubes import CubeReader
        from xsurvey.spectra.sky.readers.imagers import ImageReader

        channels, in_band = self.channels, np.zeros(len(self.channels.numbers), bool)
        in_band[channels.in_band(band)] = True
        bins = channels.bins
        if self.cube:
            cutout = cube_cutout(self.cube, has_exposure_map=bool(self.options.vignetting))
            return [CubeReader.of(self.cube, channels, np.flatnonzero(in_band), cutout)], np.zeros_like(in_band)
        if self.filtered:
            usable = _after_filter(self.path, bins, in_band, self.filtered.whole_channels(bins))
            return [self.filtered.reader(channels, usable)], in_band & ~usable
        finders = [channel_finder(file, channels) for file in self.events]
        usable = in_band
        for file, finder in zip(self.events, finders, strict=True):
            usable = _after_filter(file.path, bins, usable, whole_channels(file, channels, finder))
        readers: list[Any] = []
        for file, finder in zip(self.events, finders, strict=True):
            if file.instrument == "imager":
                area = self.back_scale_factor * back_scale.of_unit_square(file) * self.pixel_size**2
                readers.append(ImageReader(file, finder, usable, bins, area, self.pixel_size))
            else:
                area = CALORIMETER_BACK_SCALE if file.mission.back_scale_unit else np.nan
                readers.append(DetectorReader(file, finder, usable, bins, area))
        return readers, in_band & ~usable

    @property
    def mission(self) -> Mission:
        return self.events[0].mission if self.events else mission_of(self.cube.labels) if self.cube else OTHER

    def check_area(self, bins: Stack, backgrounds: Backgrounds) -> None:
        """A template needs the bins' area on the sky, for which only an unknown mission's BACKSCAL may stand in."""
        has_area = bins.sky_area is not None or backgrounds.source_area
        if backgrounds.template and not has_area and not (self.cube and self.mission is OTHER):
            raise XsurveyError(
                f"{self.path}: has no sky coordinates to scale the template by; "
                "give the arcmin^2 of one pixel of the map with --source-area"
            )

    def record(self) -> dict[str, Any]:
        if self.filtered:
            return self.options.record() | {"max_loss": self.filtered.max_loss, "pixel_size": self.filtered.size}
        screen = self.events[0].screen.record() if self.events else {}
        is_resized = self.events and self.events[0].instrument == "imager" and self.pixel_size != 1
        return self.options.record() | screen | ({"pixel_size": self.pixel_size} if is_resized else {})


def _after_filter(path: Path, bins: np.ndarray, in_band: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """The channels of the band that are left. The model would expect counts in the others."""
    usable = in_band & whole
    if usable.sum() < MIN_CHANNELS:
        raise XsurveyError(f"{path}: was filtered in energy, which left too little of the band; change --band")
    if np.sum(in_band & ~whole) > 2:  # a filter at the band's own ends cuts through a channel at each
        warn(
            f"{path}: holds all events only within {bins[usable].min():.3g}-{bins[usable].max():.3g} keV of the "
            "band, so its other channels are left out of the fit; give a --band inside that"
        )
    return usable


def read_sky(
    files: Sequence[InputFile],
    options: SkyOptions,
    responses: Responses,
    exposure: float | None,
    scratch: Path,
    barycentric: bool,
    backgrounds: Backgrounds,
) -> tuple[list[InputSpectra], Observation | None]:
    """Spectra that are ready to fit, or else an observation to bin."""
    path = files[0].path
    closed = _closed_frames(backgrounds)
    if stores := [file.path for file in files if _is_event_store(file.path)]:
        if len(files) > 1:
            raise XsurveyError(f"{stores[0]}: is an event store, which makes a map of its own; give it alone")
        from xsurvey.spectra.sky.readers.filtered import FilteredEvents

        filtered = FilteredEvents.checked(path, options, exposure, closed)
        table = _table(path, options, responses, None, None, None if closed else backgrounds.in_place_of(None))
        return [], Observation(
            path=path,
            events=[],
            cube=None,
            options=options,
            table=table,
            channels=_channels(table, responses),
            pointing=headers.pointing(filtered.observation),
            barycentric=headers.barycentric_velocity(filtered.observation) if barycentric else None,
            filtered=filtered,
        )
    if closed:
        raise XsurveyError(f"{closed.path}: is a store, which can be the background only of an event store; give a PHA")
    options.refuse(["max_loss"], path, "is not an event store")
    if is_event_file(path):
        events = [read_events(file.path, options, exposure, scratch) for file in files]
        _check_together(events, responses)
        rmf, arf, named = events[0].named_files()
        key = events[0].mission.response_keywords[0]
        if rmf and not (responses.rmf or options.responses or ogip.named_file(path, events[0].keywords.get(key))):
            warn(f"{path}: names no {key} for its corrected PI, so RESPFILE is used; give the one for PI with --rmf")
        table = _table(path, options, responses, rmf, arf, backgrounds.in_place_of(named))
        return [], Observation(
            path=path,
            events=events,
            cube=None,
            options=options,
            table=table,
            channels=_channels(table, responses),
            pointing=headers.pointing(events[0].keywords),
            barycentric=_mean_velocity(events) if barycentric else None,
            back_scale_factor=_background_factor(table, backgrounds, events[0].mission),
        )
    if not options.record():
        return read_inputs(files, responses, exposure, scratch, barycentric), None
    options.refuse(EVENT_OPTIONS, path, "is not an event file")

    def channel_count(path: Path, rmf: Path | None, arf: Path | None) -> int:
        return len(_channels(_table(path, options, responses, rmf, arf, None), responses).numbers)

    cube, _ = read_stacks(files, exposure, scratch, barycentric, channel_count)[0]
    if not cube.is_cube:
        options.refuse(list(options.record()), path, "holds spectra with no place on the sky")
    if np.prod(extent(cube.region)) > MAX_PIXELS:
        raise XsurveyError(f"{path}: has more than the limit of {MAX_PIXELS:,} pixels; split the cube")
    table = _table(path, options, responses, cube.rmf, cube.arf, backgrounds.in_place_of(cube.background))
    _background_factor(table, backgrounds, None)
    backgrounds.check_correction(cube)
    channels = _channels(table, responses)
    return [], Observation(path, [], cube, options, table, channels, cube.pointing, cube.barycentric)


def _is_event_store(path: Path) -> bool:
    """Also one that is unfinished, so that it is refused as such."""
    return is_store(path, EVENT_STORE) or (is_run_store(path) and not is_finished(path))


def _closed_frames(backgrounds: Backgrounds) -> InputFile | None:
    if backgrounds.spectrum is None or not (file := backgrounds.spectrum.file).path.is_dir():
        return None
    if backgrounds.area:
        raise XsurveyError(f"{file.path}: is scaled by its particle tracks; leave out --background-area")
    return file


def _background_factor(table: Table, backgrounds: Backgrounds, mission: Mission | None) -> float:
    if backgrounds.area or backgrounds.ignore:  # BACKSCAL then plays no part
        return 1.0
    named = [ogip.file_and_row(row.background)[0] for row in table.rows if row.background]
    return back_scale.background_factor(filter(Path.exists, named), mission)


def _channels(table: Table, responses: Responses) -> Channels:
    references = {responses.blend([(row.response, 1.0)]).reference: row.response.rmf.path for row in table.rows}
    if len(references) > 1:
        one, other, *_ = (path.name for path in references.values())
        raise XsurveyError(f"{table.path}: {one} and {other} have different channels; make all the RMFs alike")
    return responses.channels[next(iter(references))]


def _table(
    path: Path, options: SkyOptions, responses: Responses, rmf: Path | None, arf: Path | None, background: Path | None
) -> Table:
    if options.responses is None:
        return Table([Row(responses.files(path, rmf, arf), background, np.nan)])

    def default(kind: str) -> InputFile | None:
        name = getattr(responses, kind) or {"rmf": rmf, "arf": arf}[kind]
        return None if str(name).lower() == "none" else InputFile.at(name)  # type: ignore[arg-type]

    return read_table(options.responses.path, cache(default), background)


def _check_together(events: list[EventFile], responses: Responses) -> None:
    from xsurvey.spectra.sky.readers.imagers import check_same_pointing

    first = events[0]
    given = dict(zip(first.mission.response_keywords, (responses.rmf, responses.arf), strict=True))
    keys = ["TELESCOP", "INSTRUME", "FILTER", "GATEVALV", "BACKFILE", *(key for key in given if given[key] is None)]
    for file in events[1:]:
        for key in keys:
            own, theirs = (str(one.keywords.get(key) or "none").lower() for one in (file, first))
            if own != theirs or (file.mission, file.channel_column) != (first.mission, first.channel_column):
                what = f"its {key}" if own != theirs else "its columns"
                raise XsurveyError(f"{file.path}: differs from {first.path.name} in {what}; map each on its own")
        if file.instrument == "imager":
            check_same_pointing(file, first)
        elif _pixel_filters(file) != _pixel_filters(first):
            raise XsurveyError(f"{file.path}: was filtered to other pixels than {first.path.name}; filter both alike")
    openings = {file.path: _opening(file) for file in events}
    for earlier, file in combinations(events, 2):
        if file.rows and openings[file.path] == openings[earlier.path]:
            raise XsurveyError(f"{file.path}: holds the same events as {earlier.path.name}; give each file once")
        observed = file.keywords.get("OBS_ID")
        if observed and observed == earlier.keywords.get("OBS_ID") and file.times[0].overlaps(earlier.times[0]):
            raise XsurveyError(
                f"{file.path}: covers some of the same time as {earlier.path.name}, which would count twice; "
                "give files with separate good time intervals"
            )


def _pixel_filters(file: EventFile) -> tuple[object, ...]:
    return file.screen.drop_pixels, file.cutout and file.cutout.area


def _opening(file: EventFile) -> bytes:
    events = Block(file.columns, slice(64))
    return b"".join(events[name].tobytes() for name in ("TIME", "X", "pixel", "channel") if name in events)


def _mean_velocity(events: list[EventFile]) -> float | None:
    velocities = [0.0 if file.instrument == "sixte" else headers.barycentric_velocity(file.keywords) for file in events]
    if None in velocities:
        return None
    return float(np.average(np.array(velocities), weights=[file.seconds for file in events]))
