"""Atomic data as XSPEC uses it: abundance tables, and APEC emission by element."""

import json
from collections.abc import Collection, Iterator
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from xsurvey.runtime.cache import cached_on_disk
from xsurvey.spectra.atomic.atomdb import KEV_ANGSTROM, AtomdbFiles, convert, load

FOLDER = Path(__file__).parent / "data"
EMBEDDED_RELEASE = "AtomDB 3.0.9"

SYMBOLS = "H He Li Be B C N O F Ne Na Mg Al Si P S Cl Ar K Ca Sc Ti V Cr Mn Fe Co Ni Cu Zn"
ELEMENTS = {symbol: number for number, symbol in enumerate(SYMBOLS.split(), start=1)}
# bapec's abundance scales C, N, O, Ne, Mg, Al, Si, S, Ar, Ca, Fe and Ni; trace elements stay solar.
SCALED_ELEMENTS = (6, 7, 8, 10, 12, 13, 14, 16, 18, 20, 26, 28)
IRON = 26
AMU_KEV = 931494.1
ATOMIC_WEIGHTS = dict(enumerate((
    1.00794, 4.002602, 6.941, 9.012182, 10.811, 12.0107, 14.0067, 15.9994, 18.998403, 20.1797,
    22.98977, 24.305, 26.981538, 28.0855, 30.973761, 32.065, 35.453, 39.948, 39.0983, 40.078,
    44.95591, 47.867, 50.9415, 51.9961, 54.938049, 55.845, 58.9332, 58.6934, 63.546, 65.38,
), start=1))  # fmt: skip
NORM_UNIT = 1e14


@cache
def abundance_tables() -> dict[str, list[float]]:
    return json.loads((FOLDER / "abundances.json").read_text())


def relative_abundances(table: str) -> np.ndarray:
    """Indexed by atomic number, against the `angr` table that AtomDB is computed for."""
    return np.append(0, np.divide(abundance_tables()[table], abundance_tables()["angr"]))


_converted = cached_on_disk(convert)


class Apec:
    """Emission at each temperature node, in photons/cm^2/s for norm 1 and `angr` abundances."""

    def __init__(self, table: dict[str, np.ndarray]) -> None:
        self._table = table
        self.temperatures = table["temperatures"]

    def lines(self, node: int, without: Collection[int] = ()) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Each element with its lines' energies and fluxes, but for these transitions."""
        elements, transitions, energy, flux = self._lines(node)
        kept = ~np.isin(transitions, list(without))
        for element in np.unique(elements):
            yield int(element), energy[kept & (elements == element)], flux[kept & (elements == element)]

    def line(self, node: int, transition: int) -> tuple[np.ndarray, np.ndarray]:
        """Its energy and flux; both empty where it is too weak to be listed."""
        _, transitions, energy, flux = self._lines(node)
        return energy[transitions == transition], flux[transitions == transition]

    def _lines(self, node: int) -> tuple[np.ndarray, ...]:
        table = self._table
        stop = table["line_count"][: node + 1].sum()
        part = slice(stop - table["line_count"][node], stop)
        transitions = table["transitions"][table["line_transition"][part]]
        energy = KEV_ANGSTROM / table["line_wavelength"][part].astype(float)
        return (
            table["line_element"][part],
            transitions,
            energy,
            NORM_UNIT * table["line_emissivity"][part].astype(float),
        )

    def has(self, transition: int) -> bool:
        return transition in self._table["transitions"]

    def continua(self, node: int) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Elements with the knots of piecewise-linear curves, per keV."""
        table = self._table
        stops = np.cumsum(table["curve_length"])
        for curve in np.flatnonzero(table["curve_node"] == node):
            part = slice(stops[curve] - table["curve_length"][curve], stops[curve])
            flux = NORM_UNIT * table["curve_emissivity"][part].astype(float)
            yield int(table["curve_element"][curve]), table["curve_energy"][part].astype(float), flux


@lru_cache(maxsize=1)
def load_apec(files: AtomdbFiles | None) -> Apec:
    return Apec(load(FOLDER / "apec.npz") if files is None else _converted(files))


@cache
@cached_on_disk
def has_transition(files: AtomdbFiles | None, code: int) -> bool:
    return load_apec(files).has(code)


@cache
@cached_on_disk
def temperatures(files: AtomdbFiles | None) -> np.ndarray:
    return load_apec(files).temperatures
