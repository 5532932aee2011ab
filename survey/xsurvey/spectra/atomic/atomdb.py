"""Converts an AtomDB release's line and continuum files to flat arrays."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.store.fitsfile import open_fits
from xsurvey.store.provenance import InputFile

KEV_ANGSTROM = 12.39841974  # XSPEC's value
LOWEST_ENERGY = 0.04
HIGHEST_ENERGY = 99.0
LOWEST_KT = 0.06
MAX_LEVEL = 10**6
# Weak lines are many, so their rounding errors of 1e-4 average away; the table is a third smaller.
WEAK_LINE_BITS = 12
WEAK_LINE = 1e-18


@dataclass(frozen=True)
class AtomdbFiles:
    line: InputFile
    coco: InputFile

    @classmethod
    def find(cls, path: Path) -> "AtomdbFiles":
        """The release in a folder, or the one that a line file belongs to."""
        found = [path] if path.is_file() else sorted(path.glob("*_line.fits*"))
        lines = {file.resolve(): file for file in found if "nei" not in file.name}
        if not lines:
            raise XsurveyError(f"{path}: holds no *_line.fits; give the folder of an AtomDB release")
        if len(lines) > 1:
            names = ", ".join(file.name for file in lines.values())
            raise XsurveyError(f"{path}: holds several releases ({names}); give the line file of one")
        (line,) = lines.values()
        coco = line.with_name(line.name.replace("_line.fits", "_coco.fits"))
        return cls(InputFile.at(line), InputFile.at(coco))


def convert(files: AtomdbFiles) -> dict[str, np.ndarray]:
    """Emissivities at Anders & Grevesse abundances, in photons cm^3/s (per keV for the continuum).

    Lines are listed node by node, `line_count` at each temperature; `line_transition` is each one's place among
    the `transitions`, which `transition_code` numbers. The continuum is a set of
    piecewise-linear curves of `curve_length` points each; pseudo-continua are curves too.
    """
    with open_fits(files.line.path) as line, open_fits(files.coco.path) as coco:
        try:
            temperatures = np.array(line[1].data["kT"], float)
            if not np.allclose(temperatures, coco[1].data["kT"]) or np.any(np.diff(temperatures) <= 0):
                raise ValueError("the two files do not share one rising temperature grid")
            nodes = np.flatnonzero(temperatures >= LOWEST_KT)
            lines = [_lines(line[node + 2].data) for node in nodes]
            curves = [(i, *curve) for i, node in enumerate(nodes) for curve in _curves(coco[node + 2].data)]
        except (KeyError, IndexError, ValueError) as error:
            raise XsurveyError(
                f"{files.line.path}: not an equilibrium APEC table ({error}); "
                "use a release's apec_v*_line.fits and apec_v*_coco.fits"
            ) from error
    element, wavelength, emissivity, codes = map(np.concatenate, zip(*lines, strict=True))
    transitions, firsts, places = np.unique(codes, return_index=True, return_inverse=True)
    order = np.lexsort((wavelength[firsts], element[firsts]))  # as within a node, so that the places compress
    curve_node, curve_element, energies, values = zip(*curves, strict=True)
    return {
        "temperatures": temperatures[nodes],
        "line_count": np.array([len(node[0]) for node in lines]),
        "line_element": element.astype(np.uint8),
        "line_wavelength": wavelength.astype(np.float32),
        "line_emissivity": np.where(emissivity < WEAK_LINE, _rounded(emissivity), emissivity).astype(np.float32),
        "line_transition": np.argsort(order)[places].astype(np.int32),
        "transitions": transitions[order],
        "curve_node": np.array(curve_node),
        "curve_element": np.array(curve_element),
        "curve_length": np.array([len(energy) for energy in energies]),
        "curve_energy": np.concatenate(energies).astype(np.float32),
        "curve_emissivity": np.concatenate(values),
    }


def transition_code(element: Any, ion: Any, upper: Any, lower: Any) -> Any:
    return ((element * 100 + ion) * MAX_LEVEL + upper) * MAX_LEVEL + lower


def save(path: Path, table: dict[str, np.ndarray]) -> None:
    """Four-byte numbers go in as byte planes of their differences, which compress to half the size."""
    packed: dict[str, Any] = dict(table)
    for name, values in table.items():
        if values.itemsize == 4:
            steps = np.diff(values.view("<i4"), prepend=np.int32(0))
            packed[name] = np.ascontiguousarray(steps.view(np.uint8).reshape(-1, 4).T)
    np.savez_compressed(path, **packed)


def load(path: Path) -> dict[str, np.ndarray]:
    with np.load(path) as file:
        table = dict(file)
    for name, planes in table.items():
        if planes.ndim == 2:
            values = np.ascontiguousarray(planes.T).view("<i4").cumsum(dtype="<i4")
            table[name] = values if name == "line_transition" else values.view("<f4")
    return table


def _lines(table: Any) -> tuple[np.ndarray, ...]:
    element, wavelength, emissivity = table["Element"], table["Lambda"], table["Epsilon"]
    codes = transition_code(*(table[name].astype(np.int64) for name in ("Element", "Ion", "UpperLev", "LowerLev")))
    kept = np.flatnonzero((wavelength > 0) & (wavelength < KEV_ANGSTROM / LOWEST_ENERGY) & (emissivity > 0))
    kept = kept[np.lexsort((wavelength[kept], element[kept]))]
    return element[kept], wavelength[kept], emissivity[kept], codes[kept]


def _curves(table: Any) -> list[tuple[int, np.ndarray, np.ndarray]]:
    if np.any(table["rmJ"]):
        raise ValueError("its continuum is per ion")
    curves = []
    for row in table:
        for length, energy, value in (("N_Cont", "E_Cont", "Continuum"), ("N_Pseudo", "E_Pseudo", "Pseudo")):
            energies, values = row[energy][: row[length]], row[value][: row[length]]
            first = max(int(np.searchsorted(energies, LOWEST_ENERGY)) - 1, 0)
            if np.any(values[first:]):
                kept = _rounded(values[first:]) if value == "Pseudo" else np.array(values[first:], np.float32)
                curves.append((int(row["Z"]), np.array(energies[first:]), kept))
    return curves


def _rounded(values: np.ndarray) -> np.ndarray:
    mantissa, exponent = np.frexp(values.astype(float))
    return np.ldexp(np.round(np.ldexp(mantissa, WEAK_LINE_BITS)), exponent - WEAK_LINE_BITS).astype(np.float32)
