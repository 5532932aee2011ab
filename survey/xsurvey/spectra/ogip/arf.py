"""OGIP effective areas (ARFs), on their own energies or on those of an RMF."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from xsurvey.spectra import ogip
from xsurvey.spectra.band import Flaw
from xsurvey.store.fitsfile import open_fits
from xsurvey.store.provenance import InputFile

MAX_AREA = 1e15  # cm^2; more is a fill value
ROUNDING = 1e-4  # of the peak: a negative area this small is 0


class Arf(NamedTuple):
    path: Path
    bins: np.ndarray  # (energy, 2) keV, rising
    area: np.ndarray  # cm^2; bad values are replaced by their neighbours'
    labels: dict[str, str]
    flaws: list[Flaw]

    def has_bins(self, bins: np.ndarray) -> bool:
        """Whether these rising bins are its own."""
        return bins.shape == self.bins.shape and bool(_coincide(bins, self.bins).all())

    def on(self, grids: list[np.ndarray], rmf: Path) -> tuple[np.ndarray, list[Flaw]]:
        """The mean area in each bin of the RMF's matrices, side by side, and where that is not exact."""
        ranks = [np.argsort(np.argsort(grid[:, 0])) for grid in grids]
        is_own = [self.has_bins(np.sort(grid, axis=0)) for grid in grids]
        areas = [
            self.area[rank] if own else self._mean_in(grid)
            for grid, rank, own in zip(grids, ranks, is_own, strict=True)
        ]
        return np.concatenate(areas), [] if any(is_own) else self._mismatches(max(grids, key=len), rmf)

    def _mean_in(self, bins: np.ndarray) -> np.ndarray:
        inside = bins.clip(self.bins.min(), self.bins.max())
        widths, nearest = np.diff(inside)[:, 0], np.interp(inside[:, 0], self.bins.mean(axis=1), self.area)
        return np.divide(np.diff(area_below(self.bins, self.area, inside))[:, 0], widths, nearest, where=widths > 0)

    def _mismatches(self, bins: np.ndarray, rmf: Path) -> list[Flaw]:
        edges = np.unique(self.bins)
        nearest = edges[np.rint(np.interp(bins, edges, np.arange(len(edges)))).astype(int)]
        is_apart = ~_coincide(bins, nearest).all(axis=1)
        covered = np.diff(area_below(self.bins, np.ones(len(self.bins)), bins))[:, 0]
        return [
            Flaw(
                f"{self.path}: has no area at {{where}}, where {rmf.name} has energy bins; "
                "use the ARF made for that RMF, or narrow --band",
                bins[covered < 0.01 * np.diff(bins)[:, 0]],
                is_fatal=True,
            ),
            Flaw(
                f"{self.path}: its energy bins are not those of {rmf.name} at {{where}}, and were averaged onto them; "
                "check that it was made for that RMF",
                bins[is_apart],
            ),
        ]


def _coincide(edges: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.isclose(edges, others, rtol=1e-4, atol=1e-5)


def read_arf(file: InputFile) -> Arf:
    with open_fits(file.path) as hdus, ogip.reading(file.path, "ARF"):
        found = ogip.tables(hdus, "SPECRESP")
        if len(found) != 1:
            raise ValueError(f"it needs one SPECRESP extension, and has {len(found)}")
        bins, area = ogip.energy_bins(found[0], "ENERG_LO", "ENERG_HI"), ogip.column_in(found[0], "SPECRESP", "cm2")
        if area.ndim > 1 and len(area) > 1:
            raise ValueError(f"it is of type II, with {len(area)} areas, of which one must be saved as a file")
        order = np.lexsort(bins.T[::-1])
        bins, area, labels = bins[order], area.reshape(len(bins))[order], ogip.labels(found[0].header)
        if np.any(bins[1:, 0] < bins[:-1].mean(axis=1) * (1 - 1e-6)):
            raise ValueError("its energy bins overlap")
        good = (area < MAX_AREA) & (area >= -ROUNDING * np.max(area, where=area < MAX_AREA, initial=0))
        if not area[good].any():
            raise ValueError("its area is nowhere positive")
    area = np.where(good, area.clip(0), np.interp(bins[:, 0], bins[good, 0], area[good].clip(0)))
    message = (
        f"{file.path}: its area is NaN, negative or absurd at {{where}}; make it again, or leave that out of --band"
    )
    return Arf(file.path, bins, area, labels, [] if good.all() else [Flaw(message, bins[~good], is_fatal=True)])


def area_below(bins: np.ndarray, area: np.ndarray, energies: np.ndarray) -> np.ndarray:
    """The integral of the area up to each energy."""
    totals = np.append(0, np.cumsum(area * np.diff(bins)[:, 0]))
    return np.interp(energies, np.maximum.accumulate(bins.ravel()), totals.repeat(2)[1:-1])
