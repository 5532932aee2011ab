"""A small CCD's spectrum, RMF, ARF and background, written without xsurvey's help; and what it reads of them."""

import shutil
from contextlib import closing
from types import SimpleNamespace

import numpy as np
from astropy.io import fits

import toy
from xsurvey.errors import collected_warnings
from xsurvey.spectra.fitting import loading
from xsurvey.spectra.instrument.channels import read_channels
from xsurvey.spectra.ogip.response import read_response
from xsurvey.spectra.pipeline import maps_job
from xsurvey.store.workspace import Workspace

CHANNELS = 64
CHANNEL_EDGES, ENERGY_EDGES = np.linspace(0.3, 9.9, CHANNELS + 1), np.linspace(0.2, 10.2, 101)
BAND = (1.0, 8.0)
LABELS = {"TELESCOP": "TOY", "INSTRUME": "CCD1", "CHANTYPE": "PI"}


def centres(edges):
    return (edges[1:] + edges[:-1]) / 2


def table(name, columns, units=(), **keywords):
    made = [toy.column(key, values, unit=dict(units).get(key)) for key, values in columns.items()]
    hdu = fits.BinTableHDU.from_columns(made, name=name)
    hdu.header.update({key: value for key, value in (LABELS | keywords).items() if value is not None})
    return hdu


def area_at(energy):
    return 500 - 40 * energy


def arf(edges=ENERGY_EDGES):
    columns = {"ENERG_LO": edges[:-1], "ENERG_HI": edges[1:], "SPECRESP": area_at(centres(edges))}
    return [table("SPECRESP", columns, {"ENERG_LO": "keV", "ENERG_HI": "keV", "SPECRESP": "cm**2"})]


def rmf(first=1, efficiency=1.0, width=9):
    """No line reaches the first channel or the last."""
    energy = centres(ENERGY_EDGES)
    starts = (np.searchsorted(CHANNEL_EDGES, energy) - 1 - width // 2).clip(1, CHANNELS - width - 1)
    spread = np.exp(-0.5 * ((centres(CHANNEL_EDGES)[starts[:, None] + np.arange(width)] - energy[:, None]) / 0.15) ** 2)
    columns = {"ENERG_LO": ENERGY_EDGES[:-1], "ENERG_HI": ENERGY_EDGES[1:], "N_GRP": np.ones(len(energy), int)}
    columns |= {"F_CHAN": starts + first, "N_CHAN": 0 * starts + width}
    columns["MATRIX"] = efficiency * spread / np.sqrt(2 * np.pi)
    bounds = {"CHANNEL": np.arange(CHANNELS) + first, "E_MIN": CHANNEL_EDGES[:-1], "E_MAX": CHANNEL_EDGES[1:]}
    units = dict.fromkeys(("ENERG_LO", "ENERG_HI", "E_MIN", "E_MAX"), "keV")
    return [table("MATRIX", columns, units, TLMIN4=first, DETCHANS=CHANNELS), table("EBOUNDS", bounds, units)]


def spectrum(counts, columns=(), **keywords):
    channels = np.broadcast_to(np.arange(CHANNELS) + 1, np.shape(counts))
    usual = {"EXPOSURE": 1e4, "POISSERR": True, "DETCHANS": CHANNELS, "AREASCAL": 1.0, "BACKSCAL": 0.25, "TLMIN1": 1}
    columns = {"CHANNEL": channels, "COUNTS": counts, **dict(columns)}
    return [table("SPECTRUM", columns, {"COUNTS": "count"}, **usual | keywords)]


SOURCE, BACKGROUND = np.random.default_rng(0).poisson([[300], [60]], (2, CHANNELS))
LINKS = {"RESPFILE": "a.rmf", "ANCRFILE": "a.arf", "BACKFILE": "b.pha"}


def clean():
    """The extensions of each file, by its name."""
    background = spectrum(BACKGROUND, BACKSCAL=2.0, EXPOSURE=2e4)
    return {"a.pha": spectrum(SOURCE, **LINKS), "b.pha": background, "a.rmf": rmf(), "a.arf": arf()}


def write(folder, files):
    for name, hdus in files.items():
        fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto(folder / name, overwrite=True, output_verify="ignore")
    return folder / "a.pha"


def read(source, **options):
    """All that a fit of the last spectra would be given, and the warnings, with nothing compiled."""
    job = maps_job(source, source.with_name("out.zarr"), **{"nh": 0.1, "band": BAND, "free": "velocity"} | options)
    shutil.rmtree(job.output, ignore_errors=True)
    with collected_warnings() as warnings, closing(Workspace(job.output, job.kind, overwrite=False)) as workspace:
        (task,) = next(job.stages(workspace)).tasks
        config, piece = task.argument.config, task.argument.pieces[-1]
        files = piece.source.response.parts[0][0]
        channels, response = read_channels(files), read_response(files)
        chosen = channels.in_band(config.band.envelope)
        block = loading.read_block(
            config, loading.ReadRequest(piece.source, piece.box, np.r_[piece.box]), channels, chosen
        )
    rows = {name: values for name, values in block._asdict().items() if values is not None}
    used = np.broadcast_to(rows["exposure"] != 0, rows["counts"].shape)
    photons = np.diff(response.energy_bins)[:, 0] * (20 - response.energy_bins.mean(axis=1))
    return SimpleNamespace(
        model=config.model,
        counts=np.where(used, rows["counts"], 0),
        exposure=used * rows["exposure"],
        under=used * rows.get("level", 0) * rows.get("scale", 1),
        folded=(response.matrix @ photons)[chosen],
        energy=channels.bins[chosen],
        warnings=warnings,
    )


def is_same(one, other):
    return all(
        np.shape(getattr(one, name)) == np.shape(getattr(other, name))
        and np.allclose(getattr(one, name), getattr(other, name), rtol=1e-4, atol=0)
        for name in ("counts", "exposure", "under", "folded", "energy")
    )
