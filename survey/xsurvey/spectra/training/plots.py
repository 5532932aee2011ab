"""A network's estimates against the truth."""

import numpy as np
from matplotlib.figure import Figure

from xsurvey.spectra.training.scores import OUTLIER, Outcome, delta68
from xsurvey_kernels.spectra.models.parameters import NAMES

MAX_POINTS = 5000
UNITS = {"kT": " (keV)", "velocity": " (km/s)"}


def plot_predictions(outcomes: list[Outcome], names: list[str]) -> Figure:
    """As Figure 2 of Ichinohe et al. 2018: estimates above, relative misses below. The sharpest lie on top."""
    figure = Figure(figsize=(3.6 * len(names) + 0.4, 6), layout="constrained")
    columns = figure.subplots(2, len(names), sharex="col", squeeze=False, height_ratios=[3, 2]).T
    for (above, below), name in zip(columns, names, strict=True):
        for place, outcome in enumerate(outcomes):
            truth, values = outcome.truth[:, NAMES.index(name)], outcome.values[:, NAMES.index(name)]
            measure = delta68(values, truth)
            truth, values = truth[:MAX_POINTS], values[:MAX_POINTS]
            style = {"s": 4, "linewidths": 0, "color": f"C{place}", "zorder": 2 - min(measure, 1), "rasterized": True}
            above.scatter(truth, values, label=f"{outcome.label}: {100 * measure:.2g}%", **style)
            below.scatter(truth, 100 * (values / np.where(truth, truth, np.nan) - 1), **style)
        scale = "log" if name == "norm" else "linear"
        above.set(xscale=scale, yscale=scale, ylabel=f"Estimated {name}{UNITS.get(name, '')}")
        above.plot(*[above.get_xlim()] * 2, color="k", linewidth=0.5, scalex=False, scaley=False)
        for text in above.legend(title="68% measure", markerscale=3, loc="upper left", fontsize=9).get_texts():
            text.set_parse_math(False)  # a file's name may hold a $
        below.axhline(0, color="k", linewidth=0.5)
        below.set(xlabel=f"True {name}{UNITS.get(name, '')}", ylabel="Miss (%)", ylim=np.array([-150, 150]) * OUTLIER)
    return figure
