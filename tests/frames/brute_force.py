"""Event finding the slow, obvious way, and input files as other programs write them."""

import numpy as np
import xarray as xr
from astropy.io import fits

BITS = np.array([[1, 2, 4], [8, 0, 16], [32, 64, 128]])
SIXTE_CODES = [0, 64, 16, 2, 8, 80, 18, 10, 72, 208, 22, 11, 104]
COLUMNS = ("frame", "x", "y", "energy", "grade", "pattern", "valid")


def asca_grade(lit):
    """From the shapes that define the grades, not from a table of codes."""
    sides = [(y, x) for y, x in ((0, 1), (2, 1), (1, 0), (1, 2)) if lit[y, x]]
    corners = [(y, x) for y in (0, 2) for x in (0, 2) if lit[y, x]]
    touches = [sum(abs(y - row) + abs(x - column) == 1 for row, column in sides) for y, x in corners]
    if not sides:
        return 1 if corners else 0
    if len(sides) == 1:
        if any(touches):
            return 5 if sum(touches) == 1 else 7
        return {(1, 0): 3, (1, 2): 4}.get(sides[0], 2)
    is_bent = len(sides) == 2 and sides[0][0] != sides[1][0] and sides[0][1] != sides[1][1]
    return 6 if is_bent and 1 not in touches else 7


def find_events(frames, event=0.1, split=0.05, mip=15.0, band=(0.2, 15.0)):
    """Rows of COLUMNS, from dense frames in keV."""
    rows = []
    for number, frame in enumerate(np.asarray(frames, np.float32)):
        image = np.pad(np.where(frame > np.float32(split), frame, 0), 1)
        for y, x in np.argwhere(frame > np.float32(event)):
            island = image[y : y + 3, x : x + 3]
            if island.argmax() != 4:
                continue
            code = int(BITS[island > 0].sum())
            pattern = SIXTE_CODES.index(code) if code in SIXTE_CODES else -1
            if pattern >= 9:
                ((row, column),) = [(row, column) for row in (0, 2) for column in (0, 2) if island[row, column]]
                pattern = pattern if island[row, column] < min(island[1, column], island[row, 1]) else -1
            if y in (0, len(frame) - 1) or x in (0, frame.shape[1] - 1):
                pattern = -1
            energy = island.sum()
            valid = pattern >= 0 and band[0] <= energy <= band[1] and island.max() <= mip
            rows.append((number, x, y, energy, asca_grade(island > 0), pattern, valid))
    return np.array(rows, float).reshape(-1, len(COLUMNS))


def as_rows(events):
    return np.column_stack([np.asarray(getattr(events, name), float) for name in COLUMNS])


def random_frames(seed, shape, share):
    """Coarse energies, so that neighbours are often equal."""
    random = np.random.default_rng(seed)
    levels = np.array([1 / 32, 1 / 16, 1 / 8, 0.5, 2, 6.5, 40], np.float32)
    return random.choice(levels, shape) * (random.random(shape) < share)


def pixel_list(frames):
    frame, y, x = np.nonzero(frames)
    return {"frame": frame, "x": x, "y": y, "energy": frames[frame, y, x]}


def write_sixte(path, pixels, **keywords):
    formats = {"time": ("TIME", "D"), "frame": ("FRAME", "K"), "x": ("RAWX", "I"), "y": ("RAWY", "I")}
    formats["energy"] = ("SIGNAL", "E")
    table = fits.BinTableHDU.from_columns([fits.Column(*formats[name], array=pixels[name]) for name in pixels])
    table.header.update({"EXTNAME": "EVENTS", "EVTYPE": "PIXEL", **keywords})
    table.writeto(path)
    return path


def write_zarr_list(path, pixels, **attributes):
    dataset = xr.Dataset({name: ("row", values) for name, values in pixels.items()}, attrs=attributes)
    dataset.to_zarr(path, consolidated=False)
    return path
