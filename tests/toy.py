"""A small calorimeter, quick to fit, and OGIP files written without xsurvey's help."""

import numpy as np
from astropy.io import fits

from xsurvey.spectra.instrument.synthetic import gaussian_response

EDGES = np.linspace(4.0, 8.0, 2001)
CHANNELS = len(EDGES) - 1
NAMES = ["kT", "abundance", "redshift", "velocity", "norm"]
PLASMA = [4.0, 0.6, 0.03, 200.0, 0.1]
NH, EXPOSURE = 0.1, 2e5


def response():
    return gaussian_response(EDGES, np.full(CHANNELS, 0.006), np.linspace(300, 150, CHANNELS), "TOY")


def column(name, values, **options):
    values = np.asarray(values)
    code = {"i": "J", "f": "E", "U": "40A"}[values.dtype.kind]
    return fits.Column(name, f"{values.shape[1]}{code}" if values.ndim == 2 else code, array=values, **options)


def write_pha(path, columns, **keywords):
    """Type I or II, as the columns' shapes say. A keyword of None is left out."""
    data = next(values for name, values in columns.items() if name.upper() in ("COUNTS", "RATE"))
    if "CHANNEL" not in map(str.upper, columns):
        columns = {"CHANNEL": np.broadcast_to(np.arange(np.shape(data)[-1]), np.shape(data)), **columns}
    hdu = fits.BinTableHDU.from_columns([column(*item) for item in columns.items()], name="SPECTRUM")
    keywords = {"EXPOSURE": EXPOSURE, "POISSERR": True, **keywords}
    hdu.header.update({key: value for key, value in keywords.items() if value is not None})
    hdu.writeto(path)
    return path


def write_arf(path, area, edges=EDGES):
    columns = {"ENERG_LO": edges[:-1], "ENERG_HI": edges[1:], "SPECRESP": area}
    fits.BinTableHDU.from_columns([column(*item) for item in columns.items()], name="SPECRESP").writeto(path)


def table(maps, suffix=""):
    return np.stack([maps[name + suffix].values for name in NAMES], axis=-1)


def pulls(maps, truth):
    """Where there is only a limit, in units of the interval on the truth's side."""
    values, errors = table(maps), table(maps, "_err")
    toward = np.where(values < truth, table(maps, "_high"), table(maps, "_low"))
    return (values - truth) / np.where(np.isnan(errors), np.abs(toward - values) + 1e-30, errors)


def cstat(counts, expected):
    return 2 * np.sum(expected - counts + counts * np.log(np.where(counts > 0, counts, 1) / expected), axis=-1)
