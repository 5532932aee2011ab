"""Pictures of parameter maps."""

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from xsurvey_kernels.spectra.models.parameters import LIGHT_KM_S

PANELS = {
    "kT": ("kT (keV)", "inferno"),
    "abundance": ("Abundance (solar)", "viridis"),
    "redshift": ("Bulk velocity (km/s)", "RdBu_r"),
    "velocity": ("Line broadening (km/s)", "cividis"),
    "norm": ("log$_{10}$ norm per pixel", "magma"),
}


def plot_against_truth(maps: xr.Dataset, truth: xr.Dataset, redshift: float) -> Figure:
    """True maps above fitted ones, on shared scales. Flagged pixels are grey."""
    figure = Figure(figsize=(15, 6.6), layout="constrained")
    columns = figure.subplots(2, len(PANELS)).T
    for axes, (name, (title, colours)) in zip(columns, PANELS.items(), strict=True):
        images = np.array([truth[name], maps[name].where(maps["status"] == 0)])
        if name == "redshift":
            images = LIGHT_KM_S * (images - redshift) / (1 + redshift)
        if name == "norm":
            images = np.log10(images)
        scale = Normalize(images[0].min(), images[0].max())
        for panel, image in zip(axes, images, strict=True):
            shown = panel.imshow(image, colormaps[colours].with_extremes(bad="0.6"), scale, origin="lower")
            panel.set(xticks=[], yticks=[])
        figure.colorbar(shown, ax=axes, location="bottom", label=title, shrink=0.9, pad=0.02)
    for panel, label in zip(columns[0], ("Truth", "Fitted"), strict=True):
        panel.set_ylabel(label, fontsize=14)
    return figure
