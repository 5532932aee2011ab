"""Every option for reading and filtering frames. A key here is a Python keyword, a flag and a key of run files."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, TypedDict

from xsurvey.frames.detector.settings import MAX_LOSS, METHODS, Thresholds
from xsurvey.options import Option, PathArgument, Span, Where

File = PathArgument | None

_camera, _frames = partial(Option, group="Camera"), partial(Option, group="Frames and events")
_filter = partial(Option, group="Filter")


class ReadoutOptions(TypedDict, total=False):
    dark: Annotated[
        PathArgument | Sequence[PathArgument] | None,
        _camera("Dark frames. Default: take the pedestal from the data.", typed_as=list[Path]),
    ]
    camera: Annotated[File, _camera("A camera file: the amplifiers' sections and, once calibrated, their gains.")]
    amplifiers: Annotated[
        str | None, _camera("Equal amplifiers, such as 2x2. Default: from headers or data.", metavar="ROWSxCOLUMNS")
    ]
    common_mode: Annotated[bool | None, _camera("Level each row. Default: if that lowers the noise.")]
    bad_pixels: Annotated[File, _camera("An image that is not 0 at the pixels to leave out.")]


class FrameOptions(ReadoutOptions, total=False):
    gain: Annotated[float | None, _camera("For frames that are not in keV or eV.", metavar="EV_PER_ADU")]
    chip: Annotated[int | None, _frames("The chip to take from level-1 event lists.", metavar="CCD_ID")]
    shape: Annotated[
        tuple[int, int] | None, _frames("Of a pixel list's frames. Default: its own, or 512 512.", metavar="Y X")
    ]
    gap: Annotated[
        int | None, _frames("The frames are four quadrants this far apart; 8 for the WFI.", metavar="PIXELS")
    ]
    frame_time: Annotated[float | None, _frames("In seconds. Default: the input's, or 0.005.", metavar="S")]
    island: Annotated[int, _frames("Pixels across an event; 5 for wide clouds.", Thresholds.island, metavar="3|5")]
    event_threshold: Annotated[float | None, _frames("In keV. Default: 0.1, or 6 times the noise.", metavar="KEV")]
    split_threshold: Annotated[float | None, _frames("In keV. Default: 0.05, or 4 times the noise.", metavar="KEV")]
    mip_threshold: Annotated[float, _frames("The most keV an X-ray leaves in a pixel.", Thresholds.mip, metavar="KEV")]
    band: Annotated[Span, _frames("Of valid events, in keV.", Thresholds.band, metavar="LO HI")]


class FilterOptions(FrameOptions, total=False):
    wcs: Annotated[File, _frames("A FITS image or header with the sky WCS. Default: the input's.")]
    pulse_heights: Annotated[bool, _frames("Keep each event's island, as `phas`.", False)]
    method: Annotated[str, _filter("How to judge valid events.", METHODS[0], metavar="|".join(METHODS))]
    max_loss: Annotated[float, _filter("Share of true X-rays that `keep` may cost.", MAX_LOSS, metavar="F")]
    mode: Annotated[str | None, _filter("Of the cascade: conservative (the default) or aggressive.")]
    network: Annotated[File, _filter("Weights from training. Default: those built in.")]
    background: Annotated[
        File, _filter("Event store of closed frames, to measure the background that a track stands for.")
    ]


class CalibrationKeywords(ReadoutOptions, Where): ...


class TrainingKeywords(FrameOptions, Where): ...


class FilterKeywords(FilterOptions, Where): ...
