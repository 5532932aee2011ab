"""Figures for papers and notebooks."""

import math
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from xsurvey.arguments import checked_argument, with_checked_arguments
from xsurvey.errors import XsurveyError
from xsurvey.frames.detector.settings import check_choice
from xsurvey.options import PathArgument, Span, listed
from xsurvey.results.event_plots import PANELS
from xsurvey.results.events import Events
from xsurvey.results.map_plots import aspect_of, draw_variable
from xsurvey.results.maps import Maps
from xsurvey.results.selections import Selection, has_store, selected, stored_bin
from xsurvey.results.spectrum_plot import RATIOS, draw_bin
from xsurvey.results.tally import Tally
from xsurvey.store.output import PICTURES, suffix_of, write_picture

DPI, COLUMNS = 200, 3
USUAL_PANELS = ("image_before", "image_after", "efficiency", "spectrum", "light_curve", "trade_off")


@with_checked_arguments
def plot_map(store: Selection, name: str | None = None, ax: Axes | None = None, *, marks: bool = True) -> Axes:
    """Draw one variable of a map store or of any selection from it, by default "kT", with its colour bar.

    Without `ax` it makes a pyplot figure, on the sky if the store has a WCS. Axes of your own are labelled in
    pixels, unless their projection is the store's WCS. `marks` hatches doubtful bins and dots mildly flagged ones.
    """
    maps = Maps(selected(store).require("maps", "plot_map"))
    maps.variable(name := name or ("kT" if "kT" in maps.names else [*maps.parameters, *maps.names][0]))
    ax = ax or _notebook_figure().add_subplot(projection=maps.wcs)
    draw_variable(ax, maps, name, marks)
    return ax


def plot_bin(
    store: Selection, bin: int | None = None, ax: Axes | Sequence[Axes] | None = None, *, band: Span | None = None
) -> Sequence[Axes]:
    """Draw a bin's spectrum and model on one axes, and its residuals on a second if there is one. `band` is in keV.

    Bins keep their numbers in a selection, and the default is its first.
    """
    band = checked_argument("band", band, Span | None)
    result, bin = stored_bin(store, bin)
    maps = Maps(result)
    maps.row_of(bin)
    axes = _bin_axes(_notebook_figure()) if ax is None else [ax] if isinstance(ax, Axes) else list(ax)
    draw_bin(axes, maps, bin, band)
    return axes


@with_checked_arguments
def plot_events(
    store: Selection, panel: str = "spectrum", ax: Axes | None = None, *, max_loss: float | None = None
) -> Axes:
    """Draw one view of an event store, under its own threshold or that for another `max_loss`.

    `panel` is "image_all", "image_before", "image_after", "spectrum", "light_curve", "trade_off", "efficiency",
    "efficiency_by_energy" or "efficiency_by_time".
    """
    check_choice("panel", panel, tuple(PANELS))
    tally = Tally(Events(selected(store).require("events", "plot_events"), max_loss))
    ax = ax or _notebook_figure().add_subplot()
    PANELS[panel](ax, tally)
    return ax


@with_checked_arguments
def write_figure(
    store: Selection,
    output: PathArgument,
    *,
    show: str | Sequence[str] = (),
    bin: int | None = None,
    band: Span | None = None,
    marks: bool = True,
    max_loss: float | None = None,
    overwrite: bool = False,
) -> list[str]:
    """Write a PNG, PDF or SVG figure: of one `bin`'s spectrum, or of the variables or panels in `show`.

    By default it shows the source's free parameters in a map store, the spectrum of a store that has only one, or
    an event store before and after filtering. Returns notes on anything that it had to assume.
    """
    suffix_of(output, PICTURES)
    result, show, notes = selected(store).check_options(bin is not None, max_loss), listed(show), []
    is_one_spectrum = result.kind == "maps" and not show and result.data["status"].shape == (1,)
    if bin is not None or (is_one_spectrum and has_store(store)):
        result, bin = stored_bin(store, bin)
    if (bin is None and band) or (bin is not None and show):
        raise XsurveyError("--band goes with --bin, and --show without it; leave one out")
    figure = Figure(figsize=(7.2, 4.8), layout=ConstrainedLayoutEngine(wspace=0.04, hspace=0.04))
    if result.kind == "events":
        _draw_events(figure, events := Events(result, max_loss), show)
        notes = events.notes()
    elif bin is None:
        _draw_maps(figure, maps := Maps(result), show, marks)
        if maps.is_image and maps.step > 1:
            notes = [f"The maps show one row and column in {maps.step}; xsurvey export gives them all."]
    else:
        draw_bin(_bin_axes(figure), Maps(result), bin, band)
    write_picture(figure, output, "xsurvey plot", overwrite, dpi=DPI, bbox_inches="tight")
    return notes


def _draw_events(figure: Figure, events: Events, show: Sequence[str]) -> None:
    panels = [panel.lower().replace("-", "_") for panel in show] or USUAL_PANELS
    for panel in panels:
        check_choice("--show", panel, tuple(PANELS))
    tally = Tally(events)
    for panel, axes in zip(panels, _grid(figure, len(panels), 1, None), strict=True):
        PANELS[panel](axes, tally)


def _draw_maps(figure: Figure, maps: Maps, show: Sequence[str], marks: bool) -> None:
    names = show or maps.free_in_source or maps.parameters or maps.others
    aspect = aspect_of(maps) if maps.is_image else 0.8
    for name, axes in zip(names, _grid(figure, len(names), aspect, maps.wcs), strict=True):
        draw_variable(axes, maps, name, marks)


def _grid(figure: Figure, count: int, aspect: float, projection: Any) -> list[Axes]:
    columns = 2 if count == 4 else max(min(count, COLUMNS), math.isqrt(count))
    rows = math.ceil(count / columns)
    figure.set_size_inches(columns * (2.9 + 3 * min(1 / aspect, 1)), rows * (0.8 + 3 * min(aspect, 1)))
    return [figure.add_subplot(rows, columns, place + 1, projection=projection) for place in range(count)]


def _bin_axes(figure: Figure) -> list[Axes]:
    return list(figure.subplots(2, sharex=True, height_ratios=RATIOS))


def _notebook_figure() -> Figure:
    from matplotlib import pyplot

    return pyplot.figure(layout="constrained")
