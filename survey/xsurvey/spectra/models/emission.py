"""Tabulates APEC on a grid in ln E, at every temperature node and a ladder of line widths."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.options import Span
from xsurvey.runtime.cache import cached_on_disk
from xsurvey.spectra import atomic
from xsurvey.spectra.atomic.atomdb import AtomdbFiles
from xsurvey.spectra.atomic.transitions import Transition
from xsurvey.spectra.instrument.grid import LogGrid
from xsurvey.spectra.instrument.sampling import Sampling
from xsurvey_kernels.spectra.models.parameters import LIGHT_KM_S
from xsurvey_kernels.spectra.models.splines import CUBIC, QUINTIC

if TYPE_CHECKING:
    from xsurvey_kernels.spectra.models.plasma import PlasmaTable

OVERSAMPLING = 2
# In cycles per cell. A smooth cut keeps the ringing of narrow lines out of a faint, distant continuum.
CUTOFF, CUTOFF_WIDTH = 0.43, 0.03
RINGING_CELLS = 64
UNRESOLVED_BIN = 1.2  # cells
MAX_TABLE_BYTES = 1000 * 1024**2


@dataclass(frozen=True)
class TableSpec:
    """Everything that an emission table depends on."""

    atomdb: AtomdbFiles | None
    abund: str
    observed: LogGrid
    sampling: Sampling
    kt: Span
    shifts: tuple[int, int]  # the least and greatest ln(1 + z), in whole cells
    velocity: Span
    groups: tuple[tuple[int, ...], ...] = (atomic.SCALED_ELEMENTS,)  # of atomic numbers, each a component
    held_elements: tuple[tuple[int, float], ...] = ()  # with their abundances, if not solar
    free_lines: tuple[Transition, ...] = ()  # each a component too
    held_lines: tuple[tuple[Transition, float], ...] = ()  # with their strengths
    is_thermal: bool = True  # whether lines have their thermal widths
    # XSPEC puts a line of no width wholly in one of the response's bins. At one redshift these are their edges at rest.
    rest_edges: bytes | None = None

    @property
    def components(self) -> int:
        return 1 + len(self.groups) + len(self.free_lines)

    def component(self, element: int) -> int:
        return next((number for number, group in enumerate(self.groups, 1) if element in group), 0)

    def merged(self) -> "TableSpec":
        """With one component for all that is not held."""
        return replace(self, groups=(tuple(sorted(chain(*self.groups))),), free_lines=())

    @property
    def rest(self) -> LogGrid:
        return self.observed.widened(len(QUINTIC) - self.shifts[0], len(QUINTIC) + self.shifts[1])

    @property
    def widths(self) -> np.ndarray:
        """Nodes of the width coordinate, with one to spare at each end."""
        _, step, floor = self.sampling
        low, high = (math.log(v**2 + floor**2) for v in self.velocity)
        return low + step * np.arange(-1, max(math.ceil((high - low) / step), 1) + 2)

    @property
    def nodes(self) -> range:
        temperatures = atomic.temperatures(self.atomdb)
        first = np.clip(np.searchsorted(temperatures, self.kt[0], "right") - 1, 0, len(temperatures) - 2)
        return range(first, np.clip(np.searchsorted(temperatures, self.kt[1]), first + 1, len(temperatures) - 1) + 1)

    @property
    def nbytes(self) -> int:
        return 4 * len(self.nodes) * len(self.widths) * self.components * self.rest.size


@lru_cache(maxsize=4)
def on_device(spec: TableSpec) -> "PlasmaTable":
    """Plasmas with equal tables share one copy."""
    import jax

    from xsurvey_kernels.spectra.models.plasma import PlasmaTable

    temperatures, emission = tabulate(spec)
    scalars = np.array([spec.widths[0], spec.sampling.width_step, spec.observed.step], np.float32)
    zero_shift = np.int32(spec.observed.first - spec.rest.first)
    of_lines = [spec.component(line.element) for line in spec.free_lines]
    parents = np.array([0] * (1 + len(spec.groups)) + of_lines, np.int32) if of_lines else None
    return jax.device_put(PlasmaTable._make([emission, temperatures.astype(np.float32), *scalars, zero_shift, parents]))


@cached_on_disk
def tabulate(spec: TableSpec) -> tuple[np.ndarray, np.ndarray]:
    """Temperatures, and the (kT, width, component, cell) array that `PlasmaTable` describes."""
    if spec.nbytes > MAX_TABLE_BYTES:
        raise XsurveyError(
            f"the model table would take {spec.nbytes / 1024**2:.0f} MB, over the limit of {MAX_TABLE_BYTES >> 20}; "
            "narrow --band or the --range of kT, velocity or redshift, or free fewer elements"
        )
    from scipy import fft, special

    apec, rest = atomic.load_apec(spec.atomdb), spec.rest
    variances = (np.exp(spec.widths) - spec.sampling.velocity_floor**2) / (LIGHT_KM_S * rest.step) ** 2
    margin = RINGING_CELLS + math.ceil(8 * math.sqrt(variances[-1]))
    size = fft.next_fast_len(rest.size + 2 * margin, real=True)
    fine = LogGrid(rest.step / OVERSAMPLING, (rest.first - margin) * OVERSAMPLING, size * OVERSAMPLING)
    frequency = np.arange(size) / size

    # Undo in advance the smoothing by the kernel's shift spline and by the folding's.
    cut = special.ndtr((CUTOFF - frequency) / CUTOFF_WIDTH) * (frequency < 0.7)
    sharpen = cut / np.sinc(frequency) ** (len(QUINTIC) + len(CUBIC)) / rest.step
    doppler = _gaussian(frequency, variances[:, None, None], rest.step)
    # The skew goes as the square of the whole variance, so thermal and turbulent widths have a cross term.
    joint_skew = -1j * (2 * np.pi * frequency) ** 3 * rest.step * variances[:, None, None] * doppler
    abundances = atomic.relative_abundances(spec.abund)
    for element, abundance in spec.held_elements:
        abundances[element] *= abundance
    nodes = spec.nodes
    table = np.empty((len(nodes), len(variances), spec.components, rest.size), np.float32)
    for row, node in zip(table, nodes, strict=True):
        (lines, times_variance), continuum = _transforms(spec, apec, node, abundances, fine, frequency)
        transform = (lines * doppler + times_variance * joint_skew + continuum) * sharpen
        transform[..., 1:] += transform[..., :0:-1].conj()  # what lies past the Nyquist frequency aliases
        row[...] = fft.irfft(transform[..., : size // 2 + 1], size)[..., margin : margin + rest.size]
    return apec.temperatures[nodes], table


def _gaussian(frequency: np.ndarray, variance: np.ndarray | float, step: float) -> np.ndarray:
    """The transform of a line that is Gaussian in E, and therefore slightly skewed in ln E."""
    spread = (2 * np.pi * frequency) ** 2 * variance
    return np.exp(-spread / 2 + 1j * np.pi * frequency * variance * step * (1 - spread))


def _transforms(
    spec: TableSpec, apec: atomic.Apec, node: int, abundances: np.ndarray, fine: LogGrid, frequency: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """By component: thermally broadened lines, also times their variance; and the unbroadened continuum."""
    from scipy import fft

    step = fine.step * OVERSAMPLING
    lines = np.zeros((2, spec.components, len(frequency)), complex)
    for component, element, energy, flux in _lines(spec, apec, node):
        if spec.rest_edges:
            energy, flux = _in_bins(np.frombuffer(spec.rest_edges), energy, flux, step)
        deposit = _deposit(fine.position(energy), abundances[element] * flux, fine.size)
        # XSPEC broadens each node's lines at the node's own temperature.
        variance = (
            spec.is_thermal * apec.temperatures[node] / (atomic.ATOMIC_WEIGHTS[element] * atomic.AMU_KEV) / step**2
        )
        broadened = fft.rfft(deposit)[: len(frequency)] * _gaussian(frequency, variance, step)
        lines[:, component] += [broadened, variance * broadened]

    edges, curves = fine.edges, list(apec.continua(node))
    knots = np.unique(np.concatenate([edges, *(energy for _, energy, _ in curves)]).clip(edges[0], edges[-1]))
    density = np.zeros((spec.components, len(knots)))
    for element, energy, flux in curves:
        density[spec.component(element)] += abundances[element] * np.interp(knots, energy, flux, 0, 0)
    areas = (density[:, 1:] + density[:, :-1]) / 2 * np.diff(knots)
    continuum = fft.rfft(np.add.reduceat(areas, np.searchsorted(knots, edges[:-1]), axis=1))

    box = np.sinc(frequency / OVERSAMPLING)
    return lines / box ** len(QUINTIC), continuum[:, : len(frequency)] / box


def _lines(spec: TableSpec, apec: atomic.Apec, node: int) -> Iterator[tuple[int, int, np.ndarray, np.ndarray]]:
    """Component, element, energies and fluxes."""
    named = [line.code for line in (*spec.free_lines, *dict(spec.held_lines))]
    for element, energy, flux in apec.lines(node, without=named):
        yield spec.component(element), element, energy, flux
    for line, strength in spec.held_lines:
        energy, flux = apec.line(node, line.code)
        yield spec.component(line.element), line.element, energy, strength * flux
    for component, line in enumerate(spec.free_lines, 1 + len(spec.groups)):
        yield component, line.element, *apec.line(node, line.code)


def _in_bins(edges: np.ndarray, energy: np.ndarray, flux: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
    """Lines moved to the centres of their bins. Where cells cannot resolve a bin, its own width is undone too."""
    inside = (energy > edges[0]) & (energy < edges[-1])
    place, flux = np.searchsorted(edges, energy[inside]), flux[inside]
    centre, width = (edges[place] + edges[place - 1]) / 2, edges[place] - edges[place - 1]
    side = flux * (width < UNRESOLVED_BIN * step * centre) / 24
    return np.concatenate([centre, centre - width, centre + width]), np.concatenate([flux + 2 * side, -side, -side])


def _deposit(position: np.ndarray, flux: np.ndarray, size: int) -> np.ndarray:
    inside = (position >= 2) & (position < size - 3)
    cell, fraction = np.divmod(position[inside], 1)
    shares = np.vander(fraction, len(QUINTIC), increasing=True) @ QUINTIC
    cells = cell.astype(int)[:, None] + np.arange(-2, 4)
    return np.bincount(cells.ravel(), (flux[inside, None] * shares).ravel(), size)
