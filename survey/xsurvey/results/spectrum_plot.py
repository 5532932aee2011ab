"""A bin's spectrum with its model and residuals."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes

from xsurvey.errors import XsurveyError
from xsurvey.results.component_lines import STYLES, component_lines
from xsurvey.results.grouping import Grouped, grouped
from xsurvey.results.maps import Maps
from xsurvey.spectra.review.fitted_store import FittedStore

GROUPS = 450
RATIOS = (3, 1)  # of the two panels' heights
PEAK_ROOM, MAX_DEPTH = 3, 100  # factors: under a component's peak, and under the data
LEGEND_ROWS = 14
DATA, MODEL, BACKGROUND = "#2b3a4a", "#e4572e", "#3f9b5f"


def grouped_spectra(
    store: FittedStore, numbers: Sequence[int], *, groups: int, components: int, band: tuple[float, float] | None = None
) -> Iterator[Grouped]:
    """With at most this many `groups` and `components`."""
    for edges, counts, model, background, parts in store.spectra(numbers, components):
        inside = (edges[:, 1] > band[0]) & (edges[:, 0] < band[1]) if band else slice(None)
        if len(edges[inside]) < 2:
            raise XsurveyError(f"--band: the fit covers {edges.min():.4g}-{edges.max():.4g} keV; choose a part of that")
        within = [each._replace(counts=each.counts[inside]) for each in parts]
        yield grouped(edges[inside], counts[inside], model[inside], background[inside], groups, components=within)


def draw_bin(axes: Sequence[Axes], maps: Maps, number: int, band: tuple[float, float] | None) -> None:
    maps.row_of(number)
    (spectrum,) = grouped_spectra(FittedStore(maps.result.path), [number], groups=GROUPS, components=STYLES, band=band)
    energy, width, counts, model, background, _ = spectrum
    points = {"color": DATA, "ecolor": (DATA, 0.4), "fmt": ".", "markersize": 2.5, "elinewidth": 0.6}
    steps = (energy[:, None] + np.outer(width, [-0.5, 0.5])).ravel()
    top = axes[0]
    top.errorbar(energy, counts / width, np.sqrt(np.abs(counts)) / width, label="Data", **points)  # type: ignore[arg-type]
    for label, values, colour in (("Model", model, MODEL), ("Background", background, BACKGROUND)):
        if (values > 0).any():
            top.plot(steps, (values / width).repeat(2), color=colour, linewidth=0.9, label=label, zorder=3)
    peaks = []
    for line, values in component_lines(spectrum).items():
        style = {"color": line.colour, "dashes": line.dashes, "linewidth": 1.1, "zorder": 2.5}
        top.plot(steps, (values / width).repeat(2), label=line.label, **style)  # type: ignore[arg-type]
        peaks.append(np.max(values / width))
    if len(levels := (counts / width)[counts > 0]):
        bottom = levels.min() / 1.5
        bottom = max(min([bottom, *np.divide(peaks, PEAK_ROOM)]), bottom / MAX_DEPTH)
        top.set(yscale="log", ylim=(bottom, np.nanmax([levels.max(), *(model / width), *peaks]) * 1.5))
    top.set(xlim=steps[[0, -1]], ylabel="Counts keV$^{-1}$")
    _add_legend(top, f"{'Bin' if maps.is_image else 'Spectrum'} {number}", is_beside=bool(peaks))
    for lower in axes[1:2]:
        lower.errorbar(energy, spectrum.residual, 1, **points)  # type: ignore[arg-type]
        lower.axhline(0, color=MODEL, linewidth=0.9, zorder=3)
        lower.set(xlim=steps[[0, -1]], ylabel=r"Residual ($\sigma$)")
    axes[:2][-1].set_xlabel("Energy (keV)")


def _add_legend(axes: Axes, title: str, is_beside: bool) -> None:
    """Components leave no corner free for it."""
    if not is_beside:
        axes.legend(title=title, frameon=False)
        return
    columns = math.ceil(len(axes.get_legend_handles_labels()[1]) / LEGEND_ROWS)
    axes.legend(
        title=title,
        frameon=False,
        loc="upper left",
        bbox_to_anchor=(1, 1),
        ncols=columns,
        fontsize="small",
        handlelength=2.8,
    )
