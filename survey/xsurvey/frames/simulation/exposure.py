"""Simulated frames: particles from a library and X-rays, diffused and read out, with their truth."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from xsurvey.errors import XsurveyError
from xsurvey.frames.detector.pixels import Layout, Pixels, join, merged, take
from xsurvey.frames.detector.settings import check_range
from xsurvey.frames.simulation.library import Library

XRAY = -1
KEV_AN_ELECTRON = 3.65e-3
MAX_A_FRAME = 10_000
TRAIL_ROWS, RELEASE_ROWS = 12, 1.5  # how far trapped charge is followed, and its e-folding distance


class Source(NamedTuple):
    x: float
    y: float
    rate: float  # photons a frame


class Flare(NamedTuple):
    first: int  # frame
    stop: int
    factor: float  # on the particle rate


@dataclass(frozen=True)
class Conditions:
    """The defaults are those of Wilkins et al. (2022). Rates are for one quadrant in one frame."""

    particle_rate: float = 1.0
    xray_rate: float = 1.0
    energies: tuple[float, float] = (0.3, 10.0)  # log-uniform, keV
    sources: tuple[Source, ...] = ()
    psf: float = 1.5  # Gaussian sigma, pixels
    diffusion: float = 0.0  # Gaussian sigma of a charge cloud, pixels
    noise: float = 0.0  # electrons
    cti: float = 0.0  # the share of a charge that each transfer towards row 0 leaves behind
    flares: tuple[Flare, ...] = ()

    def checked(self, layout: Layout) -> "Conditions":
        check_range("--particle-rate", self.particle_rate, 0, MAX_A_FRAME)
        check_range("--xray-rate", self.xray_rate, 0, MAX_A_FRAME)
        check_range("--energies", self.energies[0], 0.01)
        check_range("--energies", self.energies[1], self.energies[0])
        check_range("--psf", self.psf, 0)
        check_range("--diffusion", self.diffusion, 0, 0.5)
        check_range("--noise", self.noise, 0, 1000)
        check_range("--cti", self.cti, 0, 0.01)
        for first, stop, factor in self.flares:
            check_range("--flare", first, 0, stop)
            check_range("--flare factor", factor, 0, MAX_A_FRAME / max(self.particle_rate, 1))
        for x, y, rate in self.sources:
            check_range("--source rate", rate, 0, MAX_A_FRAME)
            if not (0 <= x < layout.width and 0 <= y < layout.height):
                raise XsurveyError(f"--source {x:g},{y:g}: is off the {layout.height}x{layout.width} frame; move it")
        return self

    def pixels_a_frame(self, library: Library) -> float:
        peak_rate = self.particle_rate * max([1, *(flare.factor for flare in self.flares)])
        particles = peak_rate * library.for_one_a_quadrant * len(library.x) / len(library)
        xrays = self.xray_rate * (4 if library.layout.gap else 1) + sum(source.rate for source in self.sources)
        return (1 + particles + xrays) * (TRAIL_ROWS if self.cti else 1)

    def particle_rates(self, frames: np.ndarray) -> np.ndarray:
        rates = np.full(len(frames), float(self.particle_rate))
        for first, stop, factor in self.flares:
            rates[(frames >= first) & (frames < stop)] = self.particle_rate * factor
        return rates


class Exposure(NamedTuple):
    pixels: Pixels
    # What left most of each pixel's charge: XRAY, or a particle's number. A planted one's number is its frame.
    origin: np.ndarray
    photons: Pixels


def expose(
    library: Library,
    conditions: Conditions,
    frames: int,
    random: np.random.Generator,
    threshold: float,
    planted: np.ndarray | None = None,
    first_frame: int = 0,
) -> Exposure:
    """`planted` names one more particle for each frame: the way to oversample the rare ones that matter."""
    layout = library.layout
    rates = conditions.particle_rates(first_frame + np.arange(frames))
    in_frame = _arrivals(rates * library.for_one_a_quadrant, frames, random)
    particles = random.integers(len(library), size=len(in_frame))
    if planted is not None:
        particles, in_frame = np.concatenate([planted, particles]), np.concatenate([np.arange(frames), in_frame])
    (tracks, origin), photons = library.place(particles, in_frame), _photons(conditions, layout, frames, random)
    charges, origin = join([tracks, photons]), np.concatenate([origin, np.full(len(photons.x), XRAY)])
    if conditions.diffusion:
        charges, parent = _diffused(charges, layout, conditions.diffusion, random)
        origin = origin[parent]
    if conditions.cti:
        charges, parent = _trailed(charges, layout, conditions.cti)
        origin = origin[parent]
    pixels, row = merged(charges, layout)
    largest = np.zeros(len(pixels.x), np.float32)
    np.maximum.at(largest, row, charges.energy)
    leads, main_origin = charges.energy == largest[row], np.empty(len(pixels.x), int)
    main_origin[row[leads]] = origin[leads]
    if conditions.noise:
        pixels.energy[:] += random.normal(0, conditions.noise * KEV_AN_ELECTRON, len(pixels.x))
    lit = pixels.energy > threshold
    return Exposure(take(pixels, lit), main_origin[lit], photons)


def _arrivals(rate: float | np.ndarray, frames: int, random: np.random.Generator) -> np.ndarray:
    return np.repeat(np.arange(frames), random.poisson(rate, frames))


def _photons(conditions: Conditions, layout: Layout, frames: int, random: np.random.Generator) -> Pixels:
    frame = _arrivals(conditions.xray_rate * (4 if layout.gap else 1), frames, random)
    parts = [(frame, random.integers(layout.width, size=len(frame)), random.integers(layout.height, size=len(frame)))]
    for source in conditions.sources:
        frame = _arrivals(source.rate, frames, random)
        x, y = (np.rint(random.normal(centre, conditions.psf, len(frame))).astype(int) for centre in source[:2])
        parts.append((frame, x, y))
    frame, x, y = map(np.concatenate, zip(*parts, strict=True))
    low, high = np.log(conditions.energies)
    energy = np.exp(random.uniform(low, high, len(frame))).astype(np.float32)
    inside = np.flatnonzero((x >= 0) & (x < layout.width) & (y >= 0) & (y < layout.height))
    return take(Pixels(frame, x, y, energy), inside[np.argsort(frame[inside], kind="stable")])


def _diffused(charges: Pixels, layout: Layout, sigma: float, random: np.random.Generator) -> tuple[Pixels, np.ndarray]:
    """Each charge as a Gaussian cloud at a random spot in its pixel; and the charge that each piece is from."""
    spot = random.random((2, len(charges.x), 1))
    lower, upper = ndtr(-spot / sigma), ndtr((spot - 1) / sigma)
    along_x, along_y = np.concatenate([lower, 1 - lower - upper, upper], axis=2).astype(np.float32)
    shares = charges.energy[:, None, None] * along_y[:, :, None] * along_x[:, None, :]
    parent, row, column = np.nonzero(shares > KEV_AN_ELECTRON / 2)
    source = take(charges, parent)
    pieces = Pixels(source.frame, source.x + column - 1, source.y + row - 1, shares[parent, row, column])
    height, width = (side // 2 if layout.gap else side for side in layout.shape)
    same_sensor = (pieces.x // width == source.x // width) & (pieces.y // height == source.y // height)
    return take(pieces, same_sensor), parent[same_sensor]


def _trailed(charges: Pixels, layout: Layout, cti: float) -> tuple[Pixels, np.ndarray]:
    """Each charge less what traps hold back, which they release into the next rows; and each piece's charge."""
    height = layout.height // 2 if layout.gap else layout.height
    transfers = charges.y % height
    held = -np.expm1(transfers * np.log1p(-cti))
    release = -np.diff(np.exp(-np.arange(TRAIL_ROWS + 1) / RELEASE_ROWS))
    shares = charges.energy[:, None] * np.column_stack([1 - held, np.outer(held, release)]).astype(np.float32)
    on_sensor = transfers[:, None] + np.arange(TRAIL_ROWS + 1) < height
    parent, behind = np.nonzero((shares > KEV_AN_ELECTRON / 2) & on_sensor)
    source = take(charges, parent)
    return source._replace(y=source.y + behind, energy=shares[parent, behind]), parent
