"""A camera with the faults of real ones, written apart from the product's own simulator."""

import numpy as np
from astropy.io import fits
from scipy.special import ndtr

MN_KA, MN_KB, FANO_KEV = 5.895, 6.49, 4.2e-4


def lattice(shape, seed=0, each=4, energy=5.9):
    """Single-pixel X-rays that never touch each other or the border, in keV."""
    random, signal = np.random.default_rng(seed), np.zeros(shape)
    y, x = np.mgrid[2 : shape[1] - 2 : 3, 2 : shape[2] - 2 : 3].reshape(2, -1)
    for frame in signal:
        chosen = random.choice(len(y), each, replace=False)
        frame[y[chosen], x[chosen]] = energy
    return signal


def iron55(shape, each, sigma=0.12, seed=0, spot=None):
    """Charge clouds of Mn K X-rays, in keV: evenly spread, or round a `spot` of (y, x, sigma)."""
    random, signal = np.random.default_rng(seed), np.zeros(shape, "f4")
    frame = np.repeat(np.arange(shape[0]), random.poisson(each, shape[0]))
    energy = np.where(random.random(len(frame)) < 0.88, MN_KA, MN_KB)
    energy = random.normal(energy, np.sqrt(FANO_KEV * energy))
    y, x = (
        random.normal(spot[axis], spot[2], len(frame)) if spot else random.uniform(2, side - 2, len(frame))
        for axis, side in enumerate(shape[1:])
    )
    rows, columns = (np.floor(at)[:, None].astype(int) + np.arange(-2, 4) for at in (y, x))
    along_y, along_x = np.diff(ndtr((rows - y[:, None]) / sigma)), np.diff(ndtr((columns - x[:, None]) / sigma))
    charge = energy[:, None, None] * along_y[:, :, None] * along_x[:, None, :]
    np.add.at(signal, (frame[:, None, None], rows[:, :5, None], columns[:, None, :5]), charge)
    return signal


def transferred(signal, cti):
    """Clocked out towards row 0, leaving trails."""
    lost = signal * (1 - (1 - cti) ** np.arange(signal.shape[1], dtype="f4"))[:, None]
    read = signal - lost
    for behind, share in enumerate((0.5, 0.25, 0.12, 0.06), start=1):
        read[:, behind:] += share * lost[:, :-behind]
    return read


def tiled(values, shape):
    """One value for each of a grid of amplifiers, as an image."""
    values = np.atleast_2d(values)
    return np.kron(values, np.ones((shape[-2] // values.shape[0], shape[-1] // values.shape[1]), "f4"))


def digitised(signal, gains=5.0, offsets=1000, noise=3.0, row_noise=0.0, seed=1):
    """ADU. Each column of amplifiers has row noise of its own."""
    random, columns = np.random.default_rng(seed), np.atleast_2d(gains).shape[1]
    rows = random.normal(0, row_noise, (*signal.shape[:2], columns)).repeat(signal.shape[2] // columns, axis=2)
    adu = 1000 * signal / tiled(gains, signal.shape) + tiled(offsets, signal.shape) + rows
    return np.clip(np.rint(adu + noise * random.standard_normal(signal.shape, "f4")), 0, 65535).astype("u2")


def write(path, frames, **keywords):
    fits.writeto(path, frames, fits.Header(keywords), overwrite=True)
    return path


def line_shape(events):
    """The centre in keV and the FWHM in eV of Mn K-alpha, among all valid events."""
    energy = events.energy.values[events.valid.values]
    low, centre, high = np.quantile(energy[(energy > 5.3) & (energy < 6.25)], [0.25, 0.5, 0.75])
    return centre, 2355 * (high - low) / 1.349


def assert_xrays(events, signal, atol=0.09):
    """The valid events are these single pixels, and no others."""
    valid = events.isel(event=events.valid.values)
    np.testing.assert_array_equal([valid.frame, valid.y, valid.x], np.nonzero(signal))
    np.testing.assert_allclose(valid.energy, signal[signal > 0], atol=atol)
