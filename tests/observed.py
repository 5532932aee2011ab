"""Event files of the toy calorimeter, written without xsurvey's help."""

from dataclasses import replace

import numpy as np
import xarray as xr
from astropy.io import fits
from astropy.wcs import WCS

import toy
from xsurvey.runtime.execution import Execution
from xsurvey.runtime.runner import run_job
from xsurvey.spectra.instrument.synthetic import gaussian_response, write_response
from xsurvey.spectra.pipeline import maps_job

SECONDS = 1000.0
RESOLVE = np.array([
    [23, 24, 26, 34, 32, 30], [21, 22, 25, 33, 31, 29], [19, 20, 18, 35, 28, 27],
    [9, 10, 17, 0, 2, 1], [11, 13, 15, 7, 4, 3], [12, 14, 16, 8, 6, 5],
])[::-1]  # fmt: skip


def sky_wcs(centre=(150.0, 30.0), pixel=(8.5, 8.5), arcsec=2.0, roll=0.0):
    wcs = WCS(naxis=2)
    wcs.wcs.ctype, wcs.wcs.crval, wcs.wcs.crpix = ("RA---TAN", "DEC--TAN"), centre, pixel
    cos, sin = np.cos(np.radians(roll)), np.sin(np.radians(roll))
    wcs.wcs.cdelt, wcs.wcs.pc = (-arcsec / 3600, arcsec / 3600), [[cos, -sin], [sin, cos]]
    return wcs


def good_times(intervals, name="GTI", **keywords):
    starts, stops = np.reshape(intervals, (-1, 2)).T
    columns = [fits.Column("START", "D", array=starts), fits.Column("STOP", "D", array=stops)]
    return fits.BinTableHDU.from_columns(columns, fits.Header(keywords), name=name)


def write_events(path, columns, gti=((0, SECONDS),), **keywords):
    """A keyword of a column goes by its name, as TLMIN_X. `gti` is intervals, or whole extensions."""
    codes = {"i": "J", "f": "D", "b": "16X"}
    made = [fits.Column(name, codes[np.asarray(values).dtype.kind], array=values) for name, values in columns.items()]
    hdu = fits.BinTableHDU.from_columns(made, name="EVENTS")
    for key, value in keywords.items():
        prefix, _, name = key.partition("_")
        hdu.header[f"{prefix}{list(columns).index(name) + 1}" if name in columns else key] = value
    tables = gti if isinstance(gti, list) else [good_times(gti)]
    fits.HDUList([fits.PrimaryHDU(), hdu, *tables]).writeto(path)
    return path


def write_flat_response(path, edges, **labels):
    widths = np.diff(edges)
    response = gaussian_response(edges, widths, np.full(len(widths), 100), "FLAT")
    write_response(path, replace(response, labels=response.labels | labels))
    return path


def photons(counts, rng):
    """Places, from 1, of the counts of an image, each anywhere in its pixel; then times and channels."""
    y, x = np.repeat(np.indices(counts.shape).reshape(2, -1), counts.ravel(), axis=1)
    places = {name: axis + rng.uniform(0.51, 1.49, len(x)) for name, axis in (("X", x), ("Y", y))}
    return places | {"TIME": rng.uniform(0, SECONDS, len(x)), "PI": rng.integers(0, toy.CHANNELS, len(x))}


def write_imaged(path, columns, side=16, centre=(150.0, 30.0), **keywords):
    grid = {"TLMIN_PI": 0, "TLMAX_PI": toy.CHANNELS - 1}
    for axis, kind, value, sign in zip("XY", ("RA---TAN", "DEC--TAN"), centre, (-1, 1), strict=True):
        own = {"TLMIN": 0.5, "TLMAX": side + 0.5, "TCTYP": kind, "TCRVL": value, "TCRPX": 8.5, "TCDLT": sign / 1800}
        grid |= {f"{key}_{axis}": setting for key, setting in own.items()}
    return write_events(path, columns, **grid | {"RA_PNT": centre[0], "DEC_PNT": centre[1]} | keywords)


def resolve_events(counts, rng, shift=0.0):
    """For `write_resolve`; `counts` is by DETY and DETX, and the detector is turned by 30 degrees."""
    events = photons(counts, rng)
    x, y = events["X"], events["Y"]
    on_sky = (x - 3.5 + shift + 1j * (y - 3.5)) * 15 * np.exp(1j * np.pi / 6) + 100 * (1 + 1j)
    pixels = RESOLVE[y.round().astype(int) - 1, x.round().astype(int) - 1]
    return events | {"X": on_sky.real, "Y": on_sky.imag, "PIXEL": pixels, "ITYPE": np.zeros(len(x), int)}


def write_resolve(path, columns, **keywords):
    return write_imaged(path, columns, 200, **{"TELESCOP": "XRISM", "INSTRUME": "RESOLVE"} | keywords)


def bin_only(inputs, output, **options):
    """Runs the stages before the fit in this process, and gives the map and the bins."""
    job = maps_job(inputs, output, **{"nh": toy.NH, **options})

    def stages(workspace):
        whole, results = job.stages(workspace), None
        while (stage := whole.send(results)).name != "fit":
            results = [task().result for task in stage.tasks]
        yield from ()
        return {}

    run_job(replace(job, stages=stages), Execution())
    return tuple(xr.open_zarr(output, group=group, chunks=None) for group in (None, "bins"))
