"""Photoelectric optical depths in each (low, high) row of energies, for a column of 1e22 cm^-2."""

import numpy as np

from xsurvey.spectra.atomic import FOLDER


def optical_depth(edges: np.ndarray, table: str, grains: bool = True) -> np.ndarray:
    """Of TBabs or, without grains, of zTBabs. Dust grains shield their atoms after a bin's ends are averaged."""
    with np.load(FOLDER / "tbabs.npz") as tables:
        (energy, *depths), shielding = tables[table], np.log(tables[f"{table}_shielding"], dtype=float)
    gas, dust = (_mean_at_ends(edges, energy, depth) for depth in depths)
    return gas + dust * (np.exp(np.interp(np.log(dust), *shielding)) if grains else 1)


def phabs_depth(edges: np.ndarray, table: str) -> np.ndarray:
    """With the cross-sections of Verner et al. (1996), XSPEC's `xsect vern`."""
    with np.load(FOLDER / "phabs.npz") as tables:
        return _mean_at_ends(edges, *tables[table])


def _mean_at_ends(edges: np.ndarray, energy: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """As in XSPEC, whose float32 energies decide the side of an absorption edge that lies exactly on a bin's end."""
    ends, knots, values = (np.log(each, dtype=float) for each in (edges.astype(np.float32), energy, depth))
    return np.exp(np.interp(ends, knots, values)).mean(axis=1)
