"""Undoes charge-transfer inefficiency: what a pixel lost on its way to the readout, and the trail that this left."""

from collections.abc import Sequence

import numpy as np

from xsurvey.frames.detector.amplifiers import Amplifier, assembled_shape
from xsurvey.frames.detector.islands import energies_at, rows_around
from xsurvey.frames.detector.pixels import Layout, Pixels, take


def surviving_share(amplifier: Amplifier, y: np.ndarray) -> np.ndarray:
    return (1 - amplifier.cti) ** amplifier.transfers(y)


def without_cti(pixels: Pixels, amplifiers: Sequence[Amplifier]) -> Pixels:
    """`pixels` must be sorted."""
    energy, layout = pixels.energy.copy(), Layout(*assembled_shape(amplifiers))
    for amplifier in amplifiers:
        if not amplifier.cti:
            continue
        inside = amplifier.detector.holds(pixels.y, pixels.x)
        own = take(pixels, inside)
        ahead = np.arange(1, len(amplifier.trail) + 1) * (1 if amplifier.reads_at_top else -1)
        leaders, share = rows_around(own, layout, own, (0 * ahead, ahead)), surviving_share(amplifier, own.y)
        charge = own.energy / share
        for _ in range(2):  # the second time, a trail is not taken for charge that leaves a trail of its own
            left_behind = energies_at(own._replace(energy=charge * (1 - share)), leaders)
            charge = (own.energy - left_behind @ np.array(amplifier.trail)) / share
        energy[inside] = charge
    return pixels._replace(energy=energy)
