"""Effective areas that differ smoothly from one that is already folded, and so need no folding of their own."""

from functools import lru_cache

import numpy as np

from xsurvey.spectra.instrument.grid import LogGrid
from xsurvey.spectra.ogip import disagreement
from xsurvey.spectra.ogip.arf import area_below, read_arf
from xsurvey.spectra.ogip.response import Parts, ResponseFiles
from xsurvey.spectra.ogip.rmf import Response

ROUGHEST = 1e-3  # rms change from one cell to the next beyond a steady slope; 1e7 counts would just show it
WIDEST_RATIO = 30.0  # the folding's tiles leave out what is negligible with its own area


_folded_arf = lru_cache(maxsize=1)(read_arf)  # every bin is compared with it


def relative_area(parts: Parts, folded: ResponseFiles, grid: LogGrid) -> np.ndarray | None:
    """The mean of the parts' ARFs over `folded`'s in each cell, or None if that would not be exact enough."""
    if folded.arf is None or any(files.rmf != folded.rmf or files.arf is None for files, _ in parts):
        return None
    reference = _folded_arf(folded.arf)
    bins, area = reference.bins, reference.area
    mean = np.zeros_like(area)
    for files, share in parts:
        own = read_arf(files.arf)  # type: ignore[arg-type]
        if own.flaws or disagreement(own.labels, reference.labels) or not own.has_bins(bins):
            return None
        mean += share * own.area
    wanted, held = (np.diff(area_below(bins, values, grid.edges)) for values in (mean, area))
    seen = held > 1e-9 * held.max()
    if not wanted[seen].sum() > (1 - 1e-6) * wanted.sum():
        return None
    ratio = np.interp(np.arange(grid.size), np.flatnonzero(seen), wanted[seen] / held[seen])
    roughness = np.sqrt((np.diff(ratio, 2) / np.maximum(ratio[1:-1], 1e-30)) ** 2 @ wanted[1:-1] / wanted.sum())
    useful = ratio[wanted > 1e-3 * wanted.max()]
    return ratio if roughness < ROUGHEST and useful.max() < WIDEST_RATIO * useful.min() else None


def at_cells(energies: np.ndarray, factors: np.ndarray, grid: LogGrid) -> np.ndarray:
    """(spectrum, cell) from (spectrum, energy), linearly."""
    position = np.interp(grid.centres, energies, np.arange(len(energies)))
    lower = np.minimum(position.astype(int), len(energies) - 2)
    factors, share = factors.astype(np.float32), (position - lower).astype(np.float32)
    return factors[:, lower] * (1 - share) + factors[:, lower + 1] * share


def true_area(files: ResponseFiles | Parts, response: Response) -> tuple[np.ndarray, np.ndarray]:
    """Energy bins, and the area that XSPEC keeps in place under a gain: the ARF's, or else the whole response's."""
    if arf := (files if isinstance(files, ResponseFiles) else files[0][0]).arf:
        return _folded_arf(arf).bins, _folded_arf(arf).area
    return response.energy_bins, response.totals()
