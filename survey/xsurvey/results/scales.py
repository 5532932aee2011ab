"""How each variable is labelled and coloured, the same in pages and figures."""

import re
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.colors import Colormap, LogNorm, Normalize
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from xsurvey.results.maps import split_component
from xsurvey.spectra.models.choices import BACKGROUND_PREFIX
from xsurvey.spectra.models.expression import COMPONENTS

NO_DATA = "#d5d8dc"
FEWEST_TRUSTED = 10
CLIPPED = 0.01  # of the values at each end, so that a few wild fits do not flatten the rest
RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "^")
TITLES = {
    "n_components": "Components",
    "cstat": "C-statistic",
    "nucleus_nh": "Column at the nucleus",
    "barycentric": "Barycentric correction",
    "pixels": "Pixels in the bin",
    "pixel_counts": "Counts in the pixel",
    "dof": "Degrees of freedom",
}
COLOURS = {
    "kT": "inferno",
    "bulk_velocity": "RdBu_r",
    "redshift": "RdBu_r",
    "velocity": "cividis",
    "norm": "magma",
    "counts": "magma",
}


class Scale(NamedTuple):
    colours: Colormap
    norm: Normalize
    extend: str  # which ends of the colour bar have values beyond them
    is_whole: bool

    @property
    def mappable(self) -> ScalarMappable:
        return ScalarMappable(self.norm, self.colours)


def title_of(name: str) -> str:
    if name.endswith("_err"):
        return f"{title_of(name.removesuffix('_err'))} error"
    stem, component = split_component(name)
    titles = {each.name: each.title for kind in COMPONENTS.values() for each in kind.parameters} | TITLES
    if own := titles.get(stem.removeprefix(BACKGROUND_PREFIX)) if stem.startswith(BACKGROUND_PREFIX) else None:
        return f"Background: {own} {component}".strip()
    title = titles.get(stem) or (stem[:1].upper() + stem[1:]).replace("_", " ")
    return f"{title} {component}".strip()


def units_of(variable: xr.DataArray) -> str:
    """With powers as superscripts, which pages and figures both show."""
    units = str(variable.attrs.get("units", "1"))
    if units == "1":
        units = "solar" if "solar" in variable.attrs.get("long_name", "") else ""
    units = re.sub(r"\b1e(\d+)|\b10\*\*(\d+)", lambda power: "10" + (power[1] or power[2]).translate(RAISED), units)
    units = re.sub(r"(?<=[a-zA-Z])\^?-?\d", lambda power: power[0].translate(RAISED), units)
    return f"{units} per {variable.attrs['per']}".strip() if "per" in variable.attrs else units.removeprefix("count")


def label_of(variable: xr.DataArray) -> str:
    title, units = title_of(str(variable.name)), units_of(variable)
    return f"{title} ({units})" if units else title


def scale_of(name: str, values: np.ndarray, errors: np.ndarray | None, trusted: np.ndarray) -> Scale:
    """Set by the trusted values, if there are enough of them."""
    known = np.isfinite(values)
    everything = values[known].astype(float) if known.any() else np.zeros(1)
    sample = values[known & trusted].astype(float)
    if len(sample) < known.sum() / 4 or len(np.unique(sample[:: len(sample) // 10_000 + 1])) < FEWEST_TRUSTED:
        sample = everything
    stem, is_error, is_whole = split_component(name)[0], name.endswith("_err"), name in ("n_components", "pixels")
    kind = next((end for end in ("norm", "counts", "kT") if stem.endswith(end)), stem)
    colours = colormaps["YlGnBu" if is_error else COLOURS.get(kind, "viridis")].with_extremes(bad=NO_DATA)
    share = CLIPPED if len(sample) > 1 / CLIPPED and kind not in ("norm", "counts", "n_components") else 0
    low, high = np.quantile(sample, [share, 1 - share])
    if errors is not None and (measured := known & trusted & np.isfinite(errors)).any():
        # A small feature that stands clear of its errors, such as a cool core, is not a wild fit.
        low, high = min(low, (values + 3 * errors)[measured].min()), max(high, (values - 3 * errors)[measured].max())
    positive = sample[sample > 0]
    floor = max(np.quantile(positive, CLIPPED, method="lower"), high * 1e-5) if len(positive) else np.inf
    is_signed = kind == "norm" and low < 0  # as a line that may be in absorption is
    if (is_error or kind in ("norm", "counts", "pixels")) and high > 10 * floor and not is_signed:
        norm: Normalize = LogNorm(floor, high)
    else:
        if kind in ("bulk_velocity", "redshift"):
            centre = 0 if kind == "bulk_velocity" else np.median(sample)
            reach = max(high - centre, centre - low)
            low, high = centre - reach, centre + reach
        margin = 0 if high > low else abs(low) * 0.05 or 1
        norm = Normalize(low - margin, high + margin)
    below, above = everything.min() < norm.vmin, everything.max() > norm.vmax
    return Scale(colours, norm, ["neither", "min", "max", "both"][int(below) + 2 * int(above)], is_whole)


def add_colour_bar(axes: Axes, shown: ScalarMappable, label: str, extend: str = "neither") -> Colorbar:
    """As tall as the image, whatever its shape."""
    return draw_colour_bar(axes.inset_axes((1.03, 0, 0.05, 1)), shown, label, extend)


def draw_colour_bar(slot: Axes, shown: ScalarMappable, label: str, extend: str, is_whole: bool = False) -> Colorbar:
    bar = slot.figure.colorbar(shown, cax=slot, extend=extend, label=label)
    axis: Any = slot.yaxis
    if isinstance(shown.norm, LogNorm):
        is_short = shown.norm.vmax < 100 * shown.norm.vmin  # type: ignore[operator]
        axis.set(major_locator=LogLocator(subs=(1, 2, 5) if is_short else (1,)), minor_formatter=NullFormatter())
    elif type(shown.norm) is Normalize:
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=is_whole))
    largest = max(abs(end) for end in slot.get_ylim())
    axis.set_major_formatter(lambda value, _: _tick_text(value, is_plain=2e-3 < largest < 1e6))
    return bar


def _tick_text(value: float, is_plain: bool) -> str:
    digits, power = f"{value:e}".split("e")
    text = f"{float(digits):g}\N{MULTIPLICATION SIGN}10{str(int(power)).translate(RAISED)}"
    if value == 0 or (is_plain and abs(value) >= 1e-4):
        text = f"{value + 0:,.7g}"
    return text.removeprefix("1\N{MULTIPLICATION SIGN}").replace("-", "\N{MINUS SIGN}")
