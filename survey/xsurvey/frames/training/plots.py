"""Figures: the methods' trade-offs, and one frame with its verdicts."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from xsurvey.frames.detector.pixels import Layout, Pixels

CLASS_COLOURS = {"X-rays only": "tab:green", "cosmic rays only": "tab:red", "both": "tab:orange"}
METHOD_COLOURS = {
    "context": "C0",
    "cascade (conservative)": "C1",
    "cascade (aggressive)": "C3",
    "sac": "C2",
    "grade": "C7",
}
VERDICTS = {"kept": ("o", "tab:green"), "rejected as cosmic": ("s", "tab:red"), "invalid": ("x", "0.45")}


def plot_evaluation(report: dict[str, Any]) -> Figure:
    """Draws what `evaluate_filters` returns."""
    figure = Figure(figsize=(13, 4.3), layout="constrained")
    trade_off, removal, loss = figure.subplots(1, 3)
    edges = np.array(report["energy_edges"])
    for position, (label, result) in enumerate(report["methods"].items()):
        percent = {name: 100 * np.array(values, float).T for name, values in result.items()}
        style: dict[str, Any] = {"color": METHOD_COLOURS[label], "marker": "o", "markersize": 3, "linewidth": 1.2}
        (lost, lost_error), (removed, removed_error) = percent["lost_curve"], percent["removed_curve"]
        trade_off.errorbar(lost, removed, removed_error, lost_error, label=label, **style)
        energy = np.sqrt(edges[1:] * edges[:-1]) * 1.025 ** (position - 2)  # so that error bars do not hide each other
        removal.errorbar(energy, *percent["removed_by_energy"], **style)
        loss.errorbar(energy, *percent["lost_by_energy"], **style)
    trade_off.axline((0, 0), slope=1, color="0.6", linestyle=":", label="chance")
    trade_off.set(xlabel="X-rays lost (%)", ylabel="Background removed (%)", xlim=(0, None), ylim=(0, None))
    trade_off.legend()
    for axes, name in ((removal, "Background removed"), (loss, "X-rays lost")):
        axes.set(xscale="log", xlabel="Energy (keV)", ylabel=f"{name} (%)", title=f"At {report['loss']:.0%} X-ray loss")
        axes.set_xticks([0.3, 1, 3, 10], ["0.3", "1", "3", "10"])
        axes.set_ylim(bottom=0)
    conditions = report["conditions"]
    figure.suptitle(
        f"{Path(report['library']['path']).name}: valid {'single-pixel ' * conditions['singles']}events, "
        f"{'whole plane' if conditions['plane'] else 'one quadrant'}",
        parse_math=False,
    )
    return figure


class Window(NamedTuple):
    x: int  # of its centre
    y: int
    side: int
    kind: int


def plot_frame(
    pixels: Pixels,
    layout: Layout,
    events: dict[str, np.ndarray],
    windows: list[Window],
    closeup: Window,
    cosmic: np.ndarray,
) -> Figure:
    """`events` are the frame's rows of a store, with `truth`. `cosmic` is the U-Net's output for `closeup`."""
    figure = Figure(figsize=(15, 5.4), layout="constrained")
    whole, near, mask = figure.subplots(1, 3)
    scale = LogNorm(0.1, 300)
    whole.scatter(pixels.x, pixels.y, 6, pixels.energy, marker="s", norm=scale, linewidths=0)
    whole.set(xlim=(0, layout.width), ylim=(0, layout.height), aspect="equal", xlabel="x", ylabel="y")
    whole.set_title(f"Frame {events['frame'][0]}: windows and verdicts")
    for x, y, side, kind in windows:
        colour = list(CLASS_COLOURS.values())[kind]
        whole.add_patch(Rectangle((x - side / 2 - 0.5, y - side / 2 - 0.5), side, side, fill=False, color=colour))
    keys = [Line2D([], [], color=colour, label=f"window: {name}") for name, colour in CLASS_COLOURS.items()]
    keys += [
        Line2D([], [], marker=marker, color=colour, fillstyle="none", linestyle="", label=f"event: {name}")
        for name, (marker, colour) in VERDICTS.items()
    ]
    figure.legend(handles=keys, loc="outside lower center", ncols=6, frameon=False)

    image = np.full(layout.shape, np.nan)
    image[pixels.y, pixels.x] = pixels.energy
    left, bottom = closeup.x - closeup.side / 2 - 0.5, closeup.y - closeup.side / 2 - 0.5
    extent = (left, left + closeup.side, bottom, bottom + closeup.side)
    figure.colorbar(near.imshow(image, origin="lower", norm=scale, interpolation="nearest"), label="keV", shrink=0.8)
    figure.colorbar(
        mask.imshow(cosmic, origin="lower", extent=extent, vmin=0, vmax=1, cmap="Reds"), label="probability", shrink=0.8
    )
    for axes, title in ((near, "One 64x64 window"), (mask, "The U-Net's cosmic-ray probability there")):
        axes.set(xlim=extent[:2], ylim=extent[2:], title=title, xlabel="x")
    for axes in (whole, near):
        _mark_verdicts(axes, events, tracks=axes is near)
    return figure


def _mark_verdicts(axes: Axes, events: dict[str, np.ndarray], tracks: bool) -> None:
    verdicts = np.where(events["keep"], 0, np.where(events["valid"], 1, 2))
    for x, y, verdict, p_cosmic, truth in zip(
        events["x"], events["y"], verdicts, events["p_cosmic"], events["truth"], strict=True
    ):
        marker, colour = list(VERDICTS.values())[verdict]
        if verdict < 2 or tracks:
            axes.plot(
                x,
                y,
                marker,
                color=colour,
                fillstyle="none",
                markersize=11 if verdict < 2 else 4,
                scalex=False,
                scaley=False,
            )
        if verdict < 2:
            axes.annotate(
                f"p = {p_cosmic:.2f}\ntruly {truth}",
                (x, y),
                (0, -10),
                textcoords="offset points",
                fontsize=8,
                ha="center",
                va="top",
            )
