"""Runs the compiled minimiser and scan on any subset of a batch, and keeps the candidates that they give."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import Array

from xsurvey_kernels.programs import Program
from xsurvey_kernels.spectra.inference.minimiser import Minima, minimise
from xsurvey_kernels.spectra.likelihood.dataset import Dataset, ExpectedCounts
from xsurvey_kernels.spectra.likelihood.objective import Objective
from xsurvey_kernels.spectra.models.parameter_map import ParameterMap, Term
from xsurvey_kernels.spectra.search.batch import Batch, Rebinning, prepare
from xsurvey_kernels.spectra.search.scan import Patterns, Peaks, scan

T = TypeVar("T")

ACCELERATOR_LANES = 1024
COARSE_TOLERANCE, EXACT_TOLERANCE = 0.05, 0.005  # in cstat


class Candidates(NamedTuple):
    """Local minima, any number for each spectrum."""

    rows: np.ndarray  # their spectra's, in the batch
    minima: Minima

    def take(self, chosen: np.ndarray | slice) -> "Candidates":
        return jax.tree.map(lambda array: array[chosen], self)

    def copy(self) -> "Candidates":
        return jax.tree.map(np.copy, self)

    def replaced(self, chosen: np.ndarray, others: "Candidates") -> "Candidates":
        merged = self.copy()
        for old, new in zip(jax.tree.leaves(merged), jax.tree.leaves(others), strict=True):
            old[chosen] = new
        return merged

    def best_per_spectrum(self) -> "Candidates":
        """By rising row."""
        order = np.lexsort((self.minima.cstat, self.rows))
        return self.take(order[np.unique(self.rows[order], return_index=True)[1]])

    def delta_cstat(self) -> np.ndarray:
        """How far each lies above its spectrum's best."""
        best = self.best_per_spectrum()
        return np.nan_to_num(self.minima.cstat - best.minima.cstat[np.searchsorted(best.rows, self.rows)])


@dataclass(frozen=True)
class SearchSpace:
    """All that spectra with one instrument and one model share. Points are in coordinates."""

    exact: Objective  # on the channels themselves
    coarse: Objective  # on bins of about a resolution element
    rebinning: Rebinning
    patterns: Patterns | None  # of the first plasma
    bounds: np.ndarray  # (2, n)
    start: np.ndarray  # for the coordinates that networks do not guess
    given: np.ndarray | None  # the user's own starting point
    other_starts: list[tuple[int, float]]  # a coordinate, and another value to start it from
    expected_shift: float | None  # at the source's own redshift
    # Exact fits start this far in redshift from a coarse one: sigmas, plus a shift. More than one is for
    # responses with energy bins wider than the lines, where XSPEC's model, and so ours, moves in steps.
    restarts: np.ndarray  # (restart, 2)
    log_energies: np.ndarray  # of the coarse bins, which are evenly spaced in it

    @property
    def parameter_map(self) -> ParameterMap:
        return self.exact.parameter_map

    def load(self, data: Dataset) -> "Search":
        return Search(self, prepare(self.exact, self.start, self.rebinning, data, code=self.parameter_map.code))


@dataclass(frozen=True)
class Search:
    space: SearchSpace
    batch: Batch

    @property
    def parameter_map(self) -> ParameterMap:
        return self.space.parameter_map

    def fit(
        self,
        rows: np.ndarray,
        starts: np.ndarray,
        held: np.ndarray,
        *,
        exact: bool,
        tolerance: float | None = None,
        within: np.ndarray | None = None,
    ) -> Candidates:
        """Only a `held` norm that leaves its component out may lie beyond the bounds, which `within` may narrow."""
        space, starts = self.space, starts.astype(np.float32)
        objective, data = (space.exact, self.batch.exact) if exact else (space.coarse, self.batch.coarse)
        starts = np.where(held & (starts == self.parameter_map.absent), starts, starts.clip(*space.bounds))
        bounds = np.where(held[..., None, :], starts[:, None], space.bounds if within is None else within)
        limit = np.float32(tolerance or (EXACT_TOLERANCE if exact else COARSE_TOLERANCE))
        parts = [
            minimise(objective, data, *part, limit, lanes=self._lanes(), code=self.parameter_map.code)
            for part in _padded(len(self.batch.total), rows, starts, bounds)
        ]
        return Candidates(rows, join(*jax.device_get(parts))).take(slice(len(rows)))

    def refit(self, found: Candidates, *, exact: bool, tolerance: float | None = None) -> Candidates:
        return self.fit(found.rows, found.minima.coords, ~found.minima.free, exact=exact, tolerance=tolerance)

    def coarse_counts(self, rows: np.ndarray, coords: np.ndarray, hidden: Iterable[Term] = ()) -> ExpectedCounts:
        """Those expected at each point, without the light of the `hidden` terms."""
        shown = np.ones(len(self.parameter_map.expression.terms), np.float32)
        shown[[term.number for term in hidden]] = 0
        parts = [
            _expected_counts(self.space.coarse, self.batch.coarse, *part, shown, code=self.parameter_map.code)
            for part in _padded(min(self._lanes() * 8, len(self.batch.total)), rows, coords.astype(np.float32))
        ]
        return jax.tree.map(lambda array: array[: len(rows)], join(*jax.device_get(parts)))

    def scan(self, rows: np.ndarray, near: np.ndarray, *, thorough: bool) -> Peaks:
        """`near` has the five main coordinates of a plasma for each row."""
        size = min(self._lanes() * 4, len(self.batch.total))
        parts = [
            scan(self.space.patterns, self.batch.gridded, *part, thorough=thorough)
            for part in _padded(max(min(size // 4, 128) if thorough else size, 1), rows, near.astype(np.float32))
        ]
        return Peaks(*(array[: len(rows)] for array in join(*jax.device_get(parts))))

    def _lanes(self) -> int:
        """Spectra per pass: few enough to stay in a CPU's cache, or just enough to fill an accelerator."""
        table_rows = sum(len(term.slots) - 3 for term in self.parameter_map.plasma_terms)
        on_cpu = 16 if table_rows <= 2 else 8 if table_rows <= 6 else 4
        return min(len(self.batch.total), on_cpu if jax.default_backend() == "cpu" else ACCELERATOR_LANES)


@Program
def _expected_counts(objective: Objective, data: Dataset, rows: Array, coords: Array, shown: Array) -> ExpectedCounts:
    objective = objective._replace(source=replace(objective.source, shown=shown))
    return objective.expected_counts(jax.tree.map(lambda array: array[rows], data), coords)


def _padded(size: int, rows: np.ndarray, *others: np.ndarray) -> zip:
    """At least one part, all of one size, since each new shape would be compiled anew."""
    parts = max(-(-len(rows) // size), 1)
    spare = parts * size - len(rows)
    padded = (np.concatenate([array, np.zeros((spare, *array.shape[1:]), array.dtype)]) for array in others)
    rows = np.append(rows, np.full(spare, -1)).astype(np.int32)
    return zip(*(np.split(array, parts) for array in (rows, *padded)), strict=True)


def join(*trees: T) -> T:
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *trees)
