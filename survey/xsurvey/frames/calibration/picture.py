"""The spectrum that each amplifier was calibrated on."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from xsurvey.frames.calibration.response import Response


def plot_spectra(responses: Sequence[Response], energy: float, island: int) -> Figure:
    columns = int(np.ceil(np.sqrt(len(responses))))
    rows = -(-len(responses) // columns)
    figure = Figure(figsize=(max(5.5 * min(columns, 3), 3 * columns), 1 + 2.8 * rows), layout="constrained")
    for number, (amplifier, line, heights, all_heights, _) in enumerate(responses, start=1):
        axes, peak = figure.add_subplot(rows, columns, number), np.exp(line.centre)
        sigma = line.sigma * peak
        edges = np.arange(0, 1.35 * peak, step := max(sigma / (2 if line.counts > 500 else 1), peak / 500))
        axes.hist(all_heights, edges.tolist(), color="0.8", label=f"all events, {island}x{island} sums")
        if island == 3:
            axes.hist(heights, edges.tolist(), histtype="step", color="C0", label="single pixels")
        pulls = np.linspace(-3.5, 3.5, 71)
        model = line.counts * step / sigma * np.exp(-(pulls**2) / 2) / np.sqrt(2 * np.pi)
        axes.plot(peak + sigma * pulls, model, "C3", linewidth=1, label=f"{energy:g} keV")
        axes.set(yscale="log", ylim=(0.7, None), xlim=(0, edges[-1]), xlabel="Pulse height (ADU)", ylabel="Events")
        axes.set_title(f"{amplifier.detector}: {peak:.1f} ADU, FWHM {2355 * line.sigma * energy:.0f} eV", fontsize=10)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    return figure
