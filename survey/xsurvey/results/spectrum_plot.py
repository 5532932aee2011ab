"""A bin's spectrum with its model and residuals."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes

from xsurvey.errors import XsurveyError
from xsurvey.results.grouping import Grouped, grouped
from xsurvey.results.maps import Maps
from xsurvey.spectra.review.fitted_store import FittedStore

GROUPS = 450
RATIOS = (3, 1)  # of the two panels' heights
DATA, MODEL, BACKGROUND = "#2b3a4a", "#e4572e", "#3f9b5f"


def grouped_spectra(
    maps: Maps, numbers: Sequence[int], most: int, band: tuple[float, float] | None = None
) -> Iterator[Grouped]:
    for edges, counts, model, background in FittedStore(maps.result.path).spectra(numbers):
        inside = (edges[:, 1] > band[0]) & (edges[:, 0] < band[1]) if band else slice(None)
        if len(edges[inside]) < 2:
            raise XsurveyError(f"--band: the fit covers {edges.min():.4g}-{edges.max():.4g} keV; choose a part of that")
        yield grouped(edges[inside], counts[inside], model[inside], background[inside], most)


def draw_bin(axes: Sequence[Axes], maps: Maps, number: int, band: tuple[float, float] | None) -> None:
    maps.row_of(number)
    (spectrum,) = grouped_spectra(maps, [number], GROUPS, band)
    energy, width, counts, model, background = spectrum
    points = {"color": DATA, "ecolor": (DATA, 0.4), "fmt": ".", "markersize": 2.5, "elinewidth": 0.6}
    steps = (energy[:, None] + np.outer(width, [-0.5, 0.5])).ravel()
    top = axes[0]
    top.errorbar(energy, counts / width, np.sqrt(np.abs(counts)) / width, label="Data", **points)  # type: ignore[arg-type]
    for label, values, colour in (("Model", model, MODEL), ("Background", background, BACKGROUND)):
        if (values > 0).any():
            top.plot(steps, (values / width).repeat(2), color=colour, linewidth=0.9, label=label, zorder=3)
    if len(levels := (counts / width)[counts > 0]):
        top.set(yscale="log", ylim=(levels.min() / 1.5, np.nanmax([levels.max(), *(model / width)]) * 1.5))
    top.set(xlim=steps[[0, -1]], ylabel="Counts keV$^{-1}$")
    top.legend(title=f"{'Bin' if maps.is_image else 'Spectrum'} {number}", frameon=False)
    for lower in axes[1:2]:
        lower.errorbar(energy, spectrum.residual, 1, **points)  # type: ignore[arg-type]
        lower.axhline(0, color=MODEL, linewidth=0.9, zorder=3)
        lower.set(xlim=steps[[0, -1]], ylabel=r"Residual ($\sigma$)")
    axes[:2][-1].set_xlabel("Energy (keV)")
