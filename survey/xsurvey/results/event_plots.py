"""An event store before and after filtering."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import AsinhNorm, Normalize
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from xsurvey.results.events import Events
from xsurvey.results.scales import NO_DATA, add_colour_bar
from xsurvey.results.tally import Tally

LINES: dict[str, dict[str, Any]] = {
    "all": {"label": "All events", "color": "0.65"},
    "valid": {"label": "Before filtering (valid)", "color": "#e69f00", "linewidth": 2.6},
    "kept": {"label": "After filtering (kept)", "color": "#0b4f8a"},
    "rejected": {"label": "Rejected", "color": "#c8322f"},
}
CORRECTED = {"label": "Kept, corrected for the X-ray loss", "color": "#3f9b5f"}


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
    percent = 100 * events.measured("efficiency_by_position")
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
    edges = _time_axis(axes, tally.events, tally.time_edges)
    for selection, style in {**LINES, "corrected": CORRECTED}.items():
        axes.stairs(tally.light_curve(selection), edges, baseline=None, **style)
    axes.set(ylabel="Counts s$^{-1}$", title="Light curve", ylim=(0, 1.35 * axes.get_ylim()[1]))
    axes.legend(fontsize="small", frameon=False, ncols=2, loc="upper center")


def draw_efficiency_by_time(axes: Axes, tally: Tally) -> None:
    edges, efficiency = tally.events.by_time
    _draw_shares(axes, _time_axis(axes, tally.events, edges), efficiency)


def _time_axis(axes: Axes, events: Events, edges: np.ndarray) -> np.ndarray:
    """Returns the edges on it."""
    start = events.good_times[0, 0] if len(events.good_times) else 0
    axes.set_xlabel(f"Time since {start:,.3f} s" if start else "Time (s)")
    axes.set_xlim(edges[0] - start, max(edges[-1], edges[0] + events.attrs["frame_time"]) - start)
    return edges - start


def draw_trade_off(axes: Axes, tally: Tally) -> None:
    events, data = tally.events, tally.events.data
    lost = 100 * (1 - data["loss_efficiency"].values)
    if "loss_background_removed" in data:
        removed, error = (100 * data[f"loss_background_removed{end}"].values for end in ("", "_error"))
        axes.fill_between(lost, removed - error, removed + error, color="#3f9b5f", alpha=0.25, linewidth=0)
        axes.plot(lost, removed, "o-", color="#3f9b5f", ms=3, label="Particle background removed")
    rejected = 100 * tally.rejected_by_threshold / max(tally.count("valid"), 1)
    axes.plot(lost, rejected, "o-", color="#c8322f", ms=3, label="Valid events rejected")
    axes.axvline(100 * events.xray_loss, color="0.3", linestyle=":", label=f"Threshold, {events.threshold:.3g}")
    axes.set(xlim=(0.2, 55), ylim=(0, 100), xlabel="True X-rays lost (%)", ylabel="Share (%)", title="Trade-off")
    _log_x(axes)
    axes.legend(fontsize="small", frameon=False, loc="upper left")


def _log_x(axes: Axes) -> None:
    axes.set_xscale("log")
    steps = (1, 2, 5) if np.divide(*axes.get_xlim()) > 1e-3 else (1,)
    axes.xaxis.set(major_locator=LogLocator(subs=steps), major_formatter="{x:g}", minor_formatter=NullFormatter())


def draw_efficiency_by_energy(axes: Axes, tally: Tally) -> None:
    events = tally.events
    edges = np.append(events.data["energy_low"], events.data["energy_high"][-1])
    _draw_shares(axes, edges, events.measured("efficiency_by_energy"))
    axes.set(xlim=edges[[0, -1]], xlabel="Energy (keV)")
    _log_x(axes)


def _draw_shares(axes: Axes, edges: np.ndarray, efficiency: np.ndarray) -> None:
    axes.stairs(100 * efficiency, edges, baseline=None, color="#0b4f8a", linewidth=1.5)
    axes.set_ylim(np.nanmin(100 * efficiency, initial=100) - 3, 100.5)
    axes.set(ylabel="Valid X-rays kept (%)", title="X-ray efficiency")


PANELS: dict[str, Callable[[Axes, Tally], None]] = {
    "image_all": partial(draw_image, selection="all"),
    "image_before": partial(draw_image, selection="valid"),
    "image_after": partial(draw_image, selection="kept"),
    "efficiency": draw_efficiency,
    "spectrum": draw_spectrum,
    "light_curve": draw_light_curve,
    "trade_off": draw_trade_off,
    "efficiency_by_energy": draw_efficiency_by_energy,
    "efficiency_by_time": draw_efficiency_by_time,
}
