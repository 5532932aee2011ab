"""The model's parameters, and the coordinates in which the fit moves them.

The first five are ln kT, abundance, ln(1 + z), ln(v^2 + v0^2) and ln norm. The model is nearly linear
in each, and unlike v itself the width coordinate has a slope at v = 0. The floor v0 is about the
narrowest line that the instrument can show. Further plasmas repeat these; all else is its own coordinate.
"""

from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

ArrayT = TypeVar("ArrayT", bound=Any)

NAMES = ("kT", "abundance", "redshift", "velocity", "norm")
KT, ABUNDANCE, REDSHIFT, VELOCITY, NORM = range(len(NAMES))
ELEMENTS = {
    "He": 2, "C": 6, "N": 7, "O": 8, "Ne": 10, "Mg": 12, "Al": 13,
    "Si": 14, "S": 16, "Ar": 18, "Ca": 20, "Fe": 26, "Ni": 28,
}  # fmt: skip
NUCLEUS = ("photon_index", "powerlaw_norm", "line_norm", "nucleus_nh")
AMPLITUDES = ("powerlaw_norm", "line_norm", "background_scale")
ABSENT = -80.0  # ln norm of a plasma that is left out
LIGHT_KM_S = 299792.458


def kind_of(name: str) -> str:
    """`kT_2` is a `kT`."""
    return name[:-2] if name[-1].isdigit() else name


@dataclass(frozen=True)
class Layout:
    """Which coordinate is which. `NAMES` come first, and elements in the order of the table's components."""

    names: tuple[str, ...] = NAMES

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def __getitem__(self, name: str) -> int:
        return self.names.index(name)

    def of_kind(self, *kinds: str) -> np.ndarray:
        return np.flatnonzero([kind_of(name) in kinds for name in self.names])

    @property
    def plasmas(self) -> np.ndarray:
        """(plasma, own coordinate): where each plasma finds `NAMES` and then the elements. Most are shared."""
        own = [*NAMES, *(name for name in self.names if name in ELEMENTS)]
        numbers = range(1, len(self.of_kind("kT")) + 1)
        return np.array([[self[f"{name}_{n}" if f"{name}_{n}" in self else name] for name in own] for n in numbers])

    @property
    def absent(self) -> np.ndarray:
        """The coordinates that leave components out."""
        marks = {"norm": ABSENT, "powerlaw_norm": 0, "line_norm": 0}
        return np.array([marks.get(kind_of(name), np.nan) for name in self.names], np.float32)

    @property
    def has_one_norm(self) -> bool:
        return len(self.of_kind("norm", *AMPLITUDES)) == 1


def to_coordinates(values: ArrayT, velocity_floor: Any, names: tuple[str, ...] = NAMES) -> ArrayT:
    xp = values.__array_namespace__()
    rules = {"kT": xp.log, "norm": xp.log, "redshift": xp.log1p, "velocity": lambda v: xp.log(v**2 + velocity_floor**2)}
    return xp.stack(_by_kind(rules, xp.moveaxis(values, -1, 0), names), axis=-1)


def to_values(coordinates: np.ndarray, velocity_floor: float, names: tuple[str, ...] = NAMES) -> np.ndarray:
    def velocity(width: np.ndarray) -> np.ndarray:
        return np.sqrt(np.maximum(np.exp(width) - velocity_floor**2, 0))

    rules = {"kT": np.exp, "norm": np.exp, "redshift": np.expm1, "velocity": velocity}
    return np.stack(_by_kind(rules, np.moveaxis(coordinates, -1, 0), names), axis=-1)


def line_width(at: ArrayT) -> ArrayT:
    """In ln E, with the floor."""
    return at.__array_namespace__().exp(at[..., VELOCITY] / 2) / LIGHT_KM_S


def _by_kind(rules: dict[str, Any], columns: Any, names: tuple[str, ...], otherwise: Any = lambda x: x) -> list:
    return [rules.get(kind_of(name), otherwise)(column) for name, column in zip(names, columns, strict=True)]


def coordinate_covariance(curvature: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Zero for a frozen coordinate, and huge for one that the data do not constrain."""
    both = free[..., None] & free[..., None, :]
    matrix = np.where(both, np.nan_to_num(curvature.astype(float), posinf=0, neginf=0), 0)
    scale = (np.abs(np.einsum("bii->bi", matrix)) + 1e-4) ** -0.5
    scales = scale[:, :, None] * scale[:, None]
    unit = np.where(np.eye(free.shape[-1], dtype=bool), 1 + 1e-9, matrix * scales)
    inverse = np.linalg.inv(unit)
    # Rounding leaves a flat direction with a curvature of either sign. Eigenvectors cope, but take five times as long.
    variances = np.einsum("bii->bi", inverse)
    flat = ~((variances > 0.99) & (variances < 1e5)).all(axis=1)
    strengths, directions = np.linalg.eigh(unit[flat])
    inverse[flat] = directions / np.maximum(strengths, 1e-9)[:, None] @ directions.swapaxes(1, 2)
    return inverse * scales * both


def coordinate_errors(curvature: np.ndarray, free: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("bii->bi", coordinate_covariance(curvature, free)))


def to_errors(
    values: np.ndarray, coordinate_errors: np.ndarray, velocity_floor: float, names: tuple[str, ...] = NAMES
) -> np.ndarray:
    rules = {"kT": abs, "norm": abs, "redshift": lambda z: 1 + z, "velocity": lambda v: v**2 + velocity_floor**2}
    errors = coordinate_errors * np.stack(_by_kind(rules, np.moveaxis(values, -1, 0), names, np.ones_like), axis=-1)
    # So far this is the error of v^2. Divided by 2v it would diverge at 0, where its root takes over.
    squared = errors[..., VELOCITY]
    errors[..., VELOCITY] = squared / np.maximum(np.maximum(2 * values[..., VELOCITY], np.sqrt(squared)), 1e-30)
    return errors
