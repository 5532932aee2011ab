"""Grids uniform in ln E."""

import math
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class LogGrid:
    """Cells centred on ln(E / keV) = step * (first, first + 1, ...)."""

    step: float
    first: int
    size: int

    @classmethod
    def covering(cls, low: float, high: float, step: float, multiple: int = 1) -> "LogGrid":
        first = math.floor(math.log(low) / step + 0.5)
        size = math.floor(math.log(high) / step + 0.5) + 1 - first
        return cls(step, first, size + -size % multiple)

    def widened(self, below: int, above: int) -> "LogGrid":
        return LogGrid(self.step, self.first - below, self.size + below + above)

    def position(self, energy: np.ndarray) -> np.ndarray:
        """In cells from the first centre."""
        return np.log(energy) / self.step - self.first

    def nearest(self, energy: np.ndarray) -> np.ndarray:
        return self.position(energy).round().clip(0, self.size - 1)

    def log_centres(self, cells_per_bin: int) -> np.ndarray:
        """ln E of each run of this many cells."""
        return np.log(self.centres).reshape(-1, cells_per_bin).mean(axis=1)

    @property
    def centres(self) -> np.ndarray:
        return np.exp(self.step * (self.first + np.arange(self.size)))

    @property
    def edges(self) -> np.ndarray:
        return np.exp(self.step * (self.first - 0.5 + np.arange(self.size + 1)))

    @property
    def bins(self) -> np.ndarray:
        edges = self.edges
        return np.column_stack([edges[:-1], edges[1:]])
