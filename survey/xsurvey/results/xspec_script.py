"""An XSPEC script that loads an exported spectrum with the settings and best fit that it had here."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from xsurvey.results.fits_output import CREATOR
from xsurvey.spectra.models.expression import WITH_FILE
from xsurvey.spectra.models.xspec import XspecModel, XspecParameter

# What XSPEC and its Tcl interpreter read as a file's name and nothing more.
PLAIN_NAME = re.compile(r"[A-Za-z0-9_./][A-Za-z0-9_./+-]*")
LARGEST = 1e24  # XSPEC's own limit on norms


def script(
    spectrum: str, is_fitted: np.ndarray, settings: Mapping[str, Any], model: XspecModel, fit: Mapping[str, float]
) -> str:
    """`is_fitted` is for each row of the spectrum; `fit` is the bin's row of the store."""
    lines = [f"# Written by {CREATOR}. Run it from this folder."]
    if np.isfinite(fit.get("cstat", np.nan)):
        lines.append(f"# xsurvey found a C-statistic of {fit['cstat']:.2f} for {fit['dof']:.0f} degrees of freedom.")
    lines += [
        "statistic cstat",
        f"abund {settings['abund']}",
        "xsect vern",
        _atomdb(settings["atomdb"]),
        "xset delta 0",
        *(f"xset {setting}" for setting in model.settings),
    ]
    lines += [f"data 1:1 {spectrum}", "ignore bad"]
    # XSPEC counts channels from 1, whatever the file calls them.
    edges = np.flatnonzero(np.diff(np.concatenate([[True], is_fitted, [True]]))).reshape(-1, 2)
    lines += [f"ignore 1:{start + 1}-{stop}" for start, stop in edges]
    lines.append("setplot energy")
    if np.isfinite([parameter.value for parameter in model.parameters]).all():
        lines += _model(model, fit)
    else:
        lines.append("# This spectrum has no fit.")
    return "\n".join(lines) + "\n"


def _model(model: XspecModel, fit: Mapping[str, float]) -> list[str]:
    """A tie to a later parameter can be made only once the model stands."""
    lines, later = [f"model {WITH_FILE.sub(_plain_table, model.expression)}"], []
    for number, parameter in enumerate(model.parameters, 1):
        if any(int(other) > number for other in re.findall(r"\bp(\d+)", parameter.tie or "")):
            later.append(f"newpar {number} = {parameter.tie}")
            parameter = parameter._replace(tie=None)
        lines.append(_parameter(parameter, fit))
    if model.gain:
        later += ["rmodel 1:1 gain", *(_parameter(parameter._replace(tie=None), fit) for parameter in model.gain)]
    return lines + later


def _plain_table(table: re.Match[str]) -> str:
    return table[0] if PLAIN_NAME.fullmatch(table[2]) else f"{table[1]}{{PATH_OF_THE_TABLE}}"


def _atomdb(setting: Any) -> str:
    root = setting.split()[-1] if isinstance(setting, str) else setting["line"]["path"].rpartition("_line.fits")[0]
    if PLAIN_NAME.fullmatch(root):
        return f"xset APECROOT {root}"
    return "# Set APECROOT to the AtomDB release that the store's settings name."


def _parameter(parameter: XspecParameter, fit: Mapping[str, float]) -> str:
    """The value, the step for derivatives (negative if it is frozen), and the hard and soft limits."""
    if parameter.tie:
        return f"= {parameter.tie}"
    value = parameter.value
    if parameter.name == "switch":
        return f"{value:g}"
    if parameter.range is None:
        low, high, step = min(value, 0), max(100 * value, 1), -1.0
    else:
        # XSPEC's usual 1% of a redshift is many sigma with a calorimeter.
        error = fit.get(f"{parameter.ours}_err", np.nan)
        low, high = max(min(parameter.range[0], value), -LARGEST), min(max(parameter.range[1], value), LARGEST)
        step = error / 10 if 0 < error < np.inf else abs(value) / 100 or min(high - low, 1e3) / 1e3
    return f"{value:.9g} {step:.3g} {low:.9g} {low:.9g} {high:.9g} {high:.9g}"
