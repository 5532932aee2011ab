"""An event store before and after filtering."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import AsinhNorm, Normalize
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from xsurvey.results.scales import NO_DATA, add_colour_bar
from xsurvey.results.tally import Tally

LINES: dict[str, dict[str, Any]] = {
    "all": {"label": "All events", "color": "0.65"},
    "valid": {"label": "Before filtering (valid)", "color": "#e69f00", "linewidth": 2.6},
    "kept": {"label": "After filtering (kept)", "color": "#0b4f8a"},
    "rejected": {"label": "Rejected", "color": "#c8322f"},
}


def draw_image(axes: Axes, tally: Tally, selection: str) -> None:
    # Before and after share a scale.
    reference = tally.image("all" if selection == "all" else "valid")
    typical, peak = max(float(np.median(reference)), 1), max(int(reference.max()), 1)
    scale = AsinhNorm(typical, 0, peak) if peak > 12 * typical else Normalize(0, peak)
    rows, columns = (side * tally.cell - 0.5 for side in reference.shape)
    extent = (-0.5, columns, -0.5, rows)
    shown = axes.imshow(tally.image(selection), "magma", scale, origin="lower", extent=extent, interpolation="nearest")
    bar = add_colour_bar(axes, shown, f"Counts in {tally.cell}\N{MULTIPLICATION SIGN}{tally.cell} pixels")
    bar.set_ticks([0, *(10.0 ** np.arange(np.floor(np.log10(typical * 3)), np.log10(peak)))]
                  if isinstance(scale, AsinhNorm) else MaxNLocator(6, integer=True))  # fmt: skip
    _label_detector(axes, tally, f"{LINES[selection]['label']}: {tally.count(selection):,}")


def draw_efficiency(axes: Axes, tally: Tally) -> None:
    events = tally.events
    edges = [
        np.append(events.data[axis].values, side) - 0.5
        for axis, side in zip(("y_cell", "x_cell"), events.shape, strict=True)
    ]
    percent = 100 * events.by_position.values
    scale = Normalize(np.nanmin(percent, initial=99), 100)
    colours = colormaps["viridis"].with_extremes(bad=NO_DATA)
    add_colour_bar(axes, axes.pcolormesh(*edges[::-1], percent, cmap=colours, norm=scale), "Valid X-rays kept (%)")
    _label_detector(axes, tally, "X-ray efficiency")


def _label_detector(axes: Axes, tally: Tally, title: str) -> None:
    height, width = tally.events.shape
    axes.set(xlim=(-0.5, width - 0.5), ylim=(-0.5, height - 0.5), xlabel="x (pixel)", ylabel="y (pixel)", title=title)
    axes.set_aspect("equal" if 0.2 < height / width < 5 else "auto")


def draw_spectrum(axes: Axes, tally: Tally) -> None:
    for selection, style in LINES.items():
        rate = tally.spectrum(selection)
        axes.stairs(np.where(rate > 0, rate, np.nan), tally.energy_edges, baseline=None, **style)
    axes.set(xlim=tally.energy_edges[[0, -1]], xlabel="Energy (keV)", title="Spectrum")
    axes.set(yscale="log" if tally.count("valid") else "linear", ylabel="Counts s$^{-1}$ keV$^{-1}$")
    _log_x(axes)
    axes.legend(fontsize="small", frameon=False)


def draw_light_curve(axes: Axes, tally: Tally) -> None:
    start = tally.events.good_times[0, 0] if len(tally.events.good_times) else 0
    for selection, style in LINES.items():
        axes.stairs(tally.light_curve(selection), tally.time_edges - start, baseline=None, **style)
    axes.set(
        xlabel=f"Time since {start:,.3f} s" if start else "Time (s)", ylabel="Counts s$^{-1}$", title="Light curve"
    )
    axes.set(xlim=tally.time_edges[[0, -1]] - start, ylim=(0, 1.25 * axes.get_ylim()[1]))
    axes.legend(fontsize="small", frameon=False, ncols=2, loc="upper center")


def draw_trade_off(axes: Axes, tally: Tally) -> None:
    """True X-rays would be rejected as often as the probes are, so any excess is background."""
    events, valid = tally.events, max(tally.count("valid"), 1)
    lost, rejected = 100 * (1 - events.data["loss_efficiency"].values), 100 * tally.rejected_by_threshold / valid
    curves = {"Valid events rejected": (rejected, "#c8322f"), "True X-rays lost": (lost, "#0b4f8a")}
    curves["Their difference: particle events"] = (rejected - lost, "#3f9b5f")
    for label, (percent, colour) in curves.items():
        axes.plot(tally.thresholds, np.where(percent > 0, percent, np.nan), "o-", color=colour, ms=3, label=label)
    axes.axvline(events.threshold, color="0.3", linestyle=":", label=f"Threshold, {events.threshold:.3g}")
    axes.set(
        xlim=(max(min(tally.thresholds[-1], 0.5), 1e-9) / 1.3, 1), ylim=(0.05, 100), yscale="log", title="Trade-off"
    )
    axes.set(ylabel="Share (%)", xlabel="Greatest p_cosmic kept")
    axes.yaxis.set_major_formatter("{x:g}")
    _log_x(axes)
    axes.legend(fontsize="small", frameon=False, loc="upper right")


def _log_x(axes: Axes) -> None:
    axes.set_xscale("log")
    steps = (1, 2, 5) if np.divide(*axes.get_xlim()) > 1e-3 else (1,)
    axes.xaxis.set(major_locator=LogLocator(subs=steps), major_formatter="{x:g}", minor_formatter=NullFormatter())


def draw_efficiency_by_energy(axes: Axes, tally: Tally) -> None:
    events = tally.events
    edges = np.append(events.data["energy_low"], events.data["energy_high"][-1])
    axes.stairs(100 * events.by_energy.values, edges, baseline=None, color="#0b4f8a", linewidth=1.5)
    axes.set(xlim=edges[[0, -1]], ylim=(np.nanmin(100 * events.by_energy.values, initial=100) - 3, 100.5))
    axes.set(xlabel="Energy (keV)", ylabel="Valid X-rays kept (%)", title="X-ray efficiency")
    _log_x(axes)


PANELS: dict[str, Callable[[Axes, Tally], None]] = {
    "image_all": partial(draw_image, selection="all"),
    "image_before": partial(draw_image, selection="valid"),
    "image_after": partial(draw_image, selection="kept"),
    "efficiency": draw_efficiency,
    "spectrum": draw_spectrum,
    "light_curve": draw_light_curve,
    "trade_off": draw_trade_off,
    "efficiency_by_energy": draw_efficiency_by_energy,
}
