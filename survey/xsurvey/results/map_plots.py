"""Variables of a map store: on the sky, or against the spectrum's number for a list."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.ticker import MaxNLocator

from xsurvey.results.maps import MASKED, Maps
from xsurvey.results.marks import overlay
from xsurvey.results.scales import Scale, draw_colour_bar, label_of, scale_of

MAX_POINTS = 3000
POINTS: dict[str, dict[str, Any]] = {
    "no flag": {"color": "#0b4f8a", "marker": "o"},
    "mild flag": {"color": "#e69f00", "marker": "D"},
    "doubtful": {"color": "#c8322f", "marker": "x"},
}


def scale_for(maps: Maps, name: str) -> Scale:
    errors = maps.data[f"{name}_err"].values if name in maps.parameters else None
    return scale_of(name, shown_values(maps, name), errors, ~maps.flagged(mild=False))


def shown_values(maps: Maps, name: str) -> np.ndarray:
    values = maps.data[name].values
    if name == "status" and MASKED in maps.data.coords:
        values = np.where(maps.data[MASKED], np.nan, values)
    is_own = name == "pixel_counts" and values > 0  # a pixel outside every bin may still have counts
    return np.where((maps.bin_image >= 0) | is_own, values, np.nan) if maps.is_binned else values


def draw_variable(axes: Axes, maps: Maps, name: str, marks: bool = True) -> None:
    name = str(maps.variable(name).name)
    if not maps.is_image:
        return _draw_list(axes, maps, name)
    scale, (height, width) = scale_for(maps, name), np.multiply(maps.data[name].shape, maps.step)
    left, bottom = _corner(axes, maps)
    style: dict[str, Any] = {"origin": "lower", "extent": (left, left + width, bottom, bottom + height)}
    axes.imshow(
        positive_if_log(shown_values(maps, name), scale), scale.colours, scale.norm, interpolation="none", **style
    )
    if marks and (marked := overlay(maps)).any():
        axes.imshow(marked, interpolation="antialiased", interpolation_stage="rgba", **style)
    slot = axes.inset_axes((1.03, 0, 0.05, 1))
    draw_colour_bar(slot, scale.mappable, label_of(maps.data[name]), scale.extend, scale.is_whole)
    return label_sky(axes, maps)


def positive_if_log(values: np.ndarray, scale: Scale) -> np.ndarray:
    """Zero takes the lowest colour, where it would otherwise pass for no data."""
    return np.maximum(values, scale.norm.vmin / 2) if isinstance(scale.norm, LogNorm) else values  # type: ignore[operator]


def aspect_of(maps: Maps) -> float:
    """Height over width: the true one, but for a strip too thin to see."""
    sides = maps.wcs.proj_plane_pixel_scales() if maps.wcs else (1, 1)
    return float(np.clip(maps.shape[0] / maps.shape[1] * float(sides[1] / sides[0]), 1 / 5, 5))


def _corner(axes: Any, maps: Maps) -> tuple[float, float]:
    """The lower left of a map, in the pixels of the axes' WCS, or else in those of its store."""
    x, y = axes.wcs.wcs.crpix - maps.wcs.wcs.crpix if hasattr(axes, "coords") and maps.wcs else maps.origin[::-1]
    return x - 0.5, y - 0.5


def label_sky(axes: Any, maps: Maps) -> None:
    (height, width), (left, bottom) = maps.shape, _corner(axes, maps)
    axes.set(xlim=(left, left + width), ylim=(bottom, bottom + height), aspect=aspect_of(maps) * width / height)
    if not hasattr(axes, "coords"):
        axes.set(xlabel="x (pixel)", ylabel="y (pixel)")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        return
    if np.abs(turn := axes.wcs.pixel_scale_matrix)[0, 1] > 0.02 * np.abs(turn).max():  # ticks alone would mislead
        axes.coords.grid(color="0.75", alpha=0.7, linewidth=0.5, linestyle="--")
    names = {"ra": "Right ascension", "dec": "Declination", "glon": "Galactic longitude", "glat": "Galactic latitude"}
    for coordinate, kind in zip(axes.coords, axes.wcs.wcs.ctype, strict=True):
        coordinate.set_axislabel(names.get(kind.split("-")[0].lower(), kind), minpad=0.6)
        coordinate.set_ticks(number=4)
        coordinate.set_ticklabel(exclude_overlapping=True, size="small")


def _draw_list(axes: Axes, maps: Maps, name: str) -> None:
    values, errors = shown_values(maps, name), maps.data.get(f"{name}_err")
    (dimension,) = maps.dimensions
    stored = maps.data.coords.get(f"store_{dimension}")
    places = maps.step * np.arange(len(values)) if stored is None else np.atleast_1d(stored)
    mild, serious = maps.flagged(mild=True), maps.flagged(mild=False)
    step = -(-len(values) // MAX_POINTS)
    size = float(np.clip(40 / np.sqrt(len(values) / step), 1.5, 5))
    for (label, style), chosen in zip(POINTS.items(), (~mild & ~serious, mild, serious), strict=True):
        if len(rows := step * np.flatnonzero(chosen[::step])):
            bars = None if errors is None else np.nan_to_num(errors.values[rows], nan=0, posinf=0)
            axes.errorbar(
                places[rows],
                values[rows],
                bars,
                linestyle="",
                markersize=size,
                elinewidth=size / 5,
                label=label,
                **style,
            )
    scale = scale_for(maps, name)
    if isinstance(scale.norm, LogNorm):
        axes.set_yscale("log")
    if scale.extend != "neither" or len(values) > 100:
        axes.set_ylim(*scale.norm.inverse(np.array([-0.15, 1.15])))
    axes.set(xlim=(places.min() - 0.5, places.max() + maps.step - 0.5), ylabel=label_of(maps.data[name]))
    title = str(dimension) if dimension in ("y", "x") else "Spectrum"
    axes.set_xlabel(title if step * maps.step == 1 else f"{title} (one in {step * maps.step:,})")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    if (mild | serious).any():
        axes.legend(fontsize="x-small", ncols=3, loc="lower center", bbox_to_anchor=(0.5, 0.98), frameon=False)
