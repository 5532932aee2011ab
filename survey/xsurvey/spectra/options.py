"""Every option of a map. A key here is a Python keyword, a flag, a key of run files and part of a store's identity."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated, Any, Protocol, TypedDict, runtime_checkable

from xsurvey.options import Option, PathArgument, Span, Where

BandArgument = Span | Sequence[Span]
Numbers = str | int | Sequence[int]
RegionsArgument = PathArgument | Sequence[PathArgument | Sequence[int]]
File = PathArgument | None

_model, _fit = partial(Option, group="Model"), partial(Option, group="Response and fit")
_background, _sky = partial(Option, group="Background"), partial(Option, group="Events and bins")


@runtime_checkable
class ModelObject(Protocol):
    """An `xsurvey.Model`."""

    def definition(self) -> Any: ...


class PlasmaOptions(TypedDict, total=False):
    nh: Annotated[float | None, _model("Absorbing column, in 1e22 cm^-2.")]
    abund: Annotated[str | None, _model("XSPEC's name for the solar abundance table. Default: angr.")]
    freeze: Annotated[
        Mapping[str, float] | None,
        _model("Hold a parameter, such as kT or velocity.", metavar="NAME=VALUE", typed_as=list[str]),
    ]
    ranges: Annotated[
        Mapping[str, Span] | None,
        _model("Limits of a parameter.", metavar="NAME=LO:HI", flag="--range", typed_as=list[str]),
    ]
    atomdb: Annotated[File, _model("Another AtomDB release. Default: 3.0.9, built in.", metavar="DIR")]


class ModelOptions(PlasmaOptions, total=False):
    model: Annotated[
        PathArgument | ModelObject | None,
        _model(
            "As 'TBabs*(bapec + powerlaw)', or a file from XSPEC's `save model`. Default: TBabs*bapec.",
            metavar="EXPRESSION|FILE",
            typed_as=str,
        ),
    ]
    free: Annotated[
        Sequence[str] | str,
        _model("Also fit these, as in Si,S,Fe,nh,background_scale.", (), metavar="NAMES", typed_as=list[str]),
    ]
    start: Annotated[
        Mapping[str, float] | None, _model("Start a fit here too.", metavar="NAME=VALUE", typed_as=list[str])
    ]
    ties: Annotated[
        Mapping[str, str] | None,
        _model("As in Ni=Fe, or kT_2=0.5*kT.", metavar="NAME=FORMULA", flag="--tie", typed_as=list[str]),
    ]
    remove_lines: Annotated[
        Sequence[str] | str,
        _model("An APEC line, as 'Fe XXV 7 1' or w.", (), metavar="LINE", flag="--remove-line", typed_as=list[str]),
    ]
    free_lines: Annotated[
        Sequence[str] | str,
        _model("Fit the strength of an APEC line.", (), metavar="LINE", flag="--free-line", typed_as=list[str]),
    ]
    components: Annotated[
        int | str,
        _model("Plasmas; auto gives each spectrum those that it needs.", 1, metavar="1|2|3|auto", typed_as=str),
    ]
    separate_redshifts: Annotated[bool, _model("Give each plasma a redshift of its own.", False)]
    nucleus: Annotated[
        str | None, _model("Add a power law and iron line at z0; auto, only where detected.", metavar="always|auto")
    ]
    z0: Annotated[float | None, _model("The source's redshift, from which bulk velocities are counted.")]


class FitOptions(ModelOptions, total=False):
    rmf: Annotated[File, _fit("Redistribution matrix. Default: each input's RESPFILE.")]
    arf: Annotated[File, _fit("Effective area, or 'none'. Default: each input's ANCRFILE.")]
    band: Annotated[
        BandArgument | None,
        _fit(
            "In keV; several make a union. Default: where the response is useful.", metavar="LO HI", typed_as=list[Span]
        ),
    ]
    ignore: Annotated[BandArgument | None, _fit("Energies to leave out, in keV.", metavar="LO HI", typed_as=list[Span])]
    errors: Annotated[
        str, _fit("Profile intervals are where cstat rises by 1.", "covariance", metavar="covariance|profile")
    ]
    systematic: Annotated[
        float, _fit("Share by which the model may miss before a fit is called poor, as 0.02.", 0.0, metavar="SHARE")
    ]
    network: Annotated[File, _fit("Weights from training. The default suits any response.")]
    fit: Annotated[bool, _fit("Without the fit, the network's estimates make a quick-look map.", True)]

    background: Annotated[
        File, _background("OGIP spectrum (FILE{3} is a row), or a store of closed frames. Default: BACKFILE.")
    ]
    background_template: Annotated[
        File, _background("Table of energy and counts/s/keV/arcmin^2, folded without the ARF.")
    ]
    background_model: Annotated[File, _background("A file from XSPEC's `save model`, folded without the ARF.")]
    diagonal_background: Annotated[
        bool | None, _background("Fold that model without the RMF too. Default: only for Resolve.")
    ]
    background_area: Annotated[
        float | None,
        _background("Area of the background's spectrum or model. Default: by BACKSCAL.", metavar="ARCMIN2"),
    ]
    source_area: Annotated[
        float | None, _background("Area of each spectrum or pixel, for an input that does not tell.", metavar="ARCMIN2")
    ]
    ignore_background: Annotated[bool, _background("Fit without any background.", False)]


class MapOptions(FitOptions, total=False):
    exposure: Annotated[float | None, _fit("Seconds, for inputs that do not state their own.")]

    pixel_size: Annotated[
        float | None, _sky("Of the map, in units of the X column. Default: 1, or 4 arcsec if that is tiny.")
    ]
    min_counts: Annotated[
        int | None,
        _sky("Adaptive bins of N counts; 0 fits each pixel. Default: 2000 for events, 0 for a cube.", metavar="N"),
    ]
    regions: Annotated[
        RegionsArgument | None,
        _sky("Bins from region files, or detector pixels as in 0,17,18.", metavar="FILE|PIXELS", typed_as=list[str]),
    ]
    bin_map: Annotated[File, _sky("Bins from a FITS image of their numbers, with -1 for none.")]
    vignetting: Annotated[File, _sky("FITS image or VIGNET table: each pixel's share of the ARF's area.")]
    responses: Annotated[File, _sky("CSV table: pixel or bin, and any of rmf, arf, exposure, background.")]
    grades: Annotated[
        Numbers | None, _sky("Event grades to keep. Default: 0 for Resolve and SXS.", metavar="LIST", typed_as=str)
    ]
    drop_pixels: Annotated[
        Numbers | None,
        _sky("Detector pixels to leave out, or 'none'. Default: 27 for Resolve.", metavar="LIST", typed_as=str),
    ]
    screen: Annotated[bool, _sky("Apply the instrument's usual cuts to the events.", True)]
    max_loss: Annotated[
        float | None, _sky("For an event store: use the threshold that costs this share of X-rays.", metavar="F")
    ]


class MapKeywords(MapOptions, Where): ...


class SimulationKeywords(ModelOptions, Where): ...


class TrainingKeywords(PlasmaOptions, Where): ...
