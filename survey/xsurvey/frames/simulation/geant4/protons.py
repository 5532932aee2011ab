"""Galactic cosmic-ray protons going into a mass model, and the pixels that their steps in the sensor light."""

import numpy as np

from xsurvey.frames.simulation.geant4.mass_model import Box, MassModel, Protons, Sensor

PROTON_GEV = 0.938272
PIECES_A_PIXEL = 16
FAINTEST_KEV = 0.05


def _spectrum(protons: Protons) -> tuple[np.ndarray, np.ndarray]:
    """Kinetic energies in GeV, and the intensity below each, per mm^2 s sr.

    The interstellar spectrum of Burger et al. (2000) under force-field modulation, after Usoskin et al. (2005).
    """
    energy = np.geomspace(protons.min_gev, protons.max_gev, 2000)
    outside = energy + protons.modulation_mv / 1000
    rigidity = np.sqrt(outside * (outside + 2 * PROTON_GEV))
    interstellar = 1.9e-2 * rigidity**-2.78 / (1 + 0.4866 * rigidity**-2.51)
    intensity = interstellar * energy * (energy + 2 * PROTON_GEV) / rigidity**2
    return energy, np.concatenate([[0], np.cumsum(np.diff(energy) * (intensity[1:] + intensity[:-1]) / 2)])


def enclosing_sphere(boxes: list[Box]) -> tuple[np.ndarray, float]:
    low, high = np.array([box.low for box in boxes]), np.array([box.high for box in boxes])
    centre = (low.min(0) + high.max(0)) / 2
    return centre, float(np.linalg.norm(np.maximum(centre - low, high - centre), axis=1).max())


def protons_a_second(model: MassModel) -> float:
    """That enter the enclosing sphere."""
    return float(4 * np.pi**2 * enclosing_sphere(model.boxes())[1] ** 2 * _spectrum(model.protons)[1][-1])


def draw_protons(model: MassModel, count: int, random: np.random.Generator) -> np.ndarray:
    """Rows of position, direction and energy. The flux inside the enclosing sphere is isotropic."""
    centre, radius = enclosing_sphere(model.boxes())
    direction = _unit(random.normal(size=(count, 3)))
    across = _unit(np.cross(direction, random.normal(size=(count, 3))))
    impact = np.sqrt(random.random((count, 1)))
    position = centre + radius * (impact * across - np.sqrt(1 - impact**2) * direction)
    energy, below = _spectrum(model.protons)
    return np.column_stack([position, direction, np.interp(random.random(count) * below[-1], below, energy)])


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def pixel_deposits(steps: np.ndarray, sensor: Sensor) -> dict[str, np.ndarray]:
    """Sum steps (proton, start x, y, end x, y in mm, keV) into pixels, each spread along its length."""
    pitch, start, travel = sensor.pixel_um / 1000, steps[:, 1:3], steps[:, 3:5] - steps[:, 1:3]
    pieces = 1 + (np.hypot(*travel.T) / pitch * PIECES_A_PIXEL).astype(int)
    step = np.repeat(np.arange(len(steps)), pieces)
    along = (np.arange(len(step)) - (np.cumsum(pieces) - pieces)[step] + 0.5) / pieces[step]
    position = start[step] + along[:, None] * travel[step]
    upper = position > 0
    pixel = np.floor((position - np.where(upper, sensor.gap_mm / 2, -sensor.half_width_mm)) / pitch).astype(int)
    live = ((pixel >= 0) & (pixel < sensor.pixels)).all(1)
    shape = (int(steps[:, 0].max(initial=0)) + 1, 4, sensor.pixels, sensor.pixels)
    index = (steps[step, 0].astype(int), upper @ [1, 2], pixel[:, 1], pixel[:, 0])
    keys, inverse = np.unique(np.ravel_multi_index([axis[live] for axis in index], shape), return_inverse=True)
    energy = np.bincount(inverse, (steps[:, 5] / pieces)[step][live])
    thrown, quadrant, y, x = np.unravel_index(keys[energy >= FAINTEST_KEV], shape)
    return {"thrown": thrown, "quadrant": quadrant, "x": x, "y": y, "energy": energy[energy >= FAINTEST_KEV]}
