"""How a model's components are drawn, the same in pages and figures."""

from typing import NamedTuple

import numpy as np

from xsurvey.results.grouping import Grouped

# From Okabe and Ito's and Tol's colour-blind-safe sets. Only the model and the background are solid lines.
COLOURS = ("#0072b2", "#e69f00", "#aa4499", "#56b4e9", "#777777")
DASHES = ((6, 1.5), (2.5, 1.2), (6, 1.2, 1.2, 1.2), (1, 1))  # in line widths
STYLES = len(COLOURS) * len(DASHES)  # all distinct, since the two lengths are coprime
FAINTEST = 1e-4  # of the model's lowest level: far below the axes, and zeros take no room in a page
STRAY_SHARE = 0.01  # of a component's counts, which may have the other sign unremarked


class Line(NamedTuple):
    number: int
    label: str
    colour: str
    dashes: tuple[float, ...]


def component_lines(spectrum: Grouped) -> dict[Line, np.ndarray]:
    """The magnitude of each one's counts, since a log axis has no place for a sign; the label gives that."""
    lines, faintest = {}, FAINTEST * np.min(spectrum.model / spectrum.width) * spectrum.width
    for number, label, counts in spectrum.components:
        sizes = np.where(np.abs(counts) > faintest, np.abs(counts), 0)
        if not sizes.any():
            continue
        if (share := sizes[counts < 0].sum() / sizes.sum()) > STRAY_SHARE:
            label += " (negative)" if share > 1 - STRAY_SHARE else " (partly negative)"
        lines[Line(number, label, COLOURS[number % len(COLOURS)], DASHES[number % len(DASHES)])] = sizes
    return lines
