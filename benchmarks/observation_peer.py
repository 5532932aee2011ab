"""XSPEC's side of observation.py and components.py. Runs in the peers' environment."""

import json
import sys
from functools import partial
from pathlib import Path

import numpy as np
from astropy.io import fits
from model_cases import Z0
from model_peer import oracle, photons
from peer import INSTRUMENTS

SIDE, PIXEL_DEGREES, EXPOSURE = 48, 5 / 3600, 1e5


def template(energy):
    """Counts/s/keV/arcmin^2: particles, with a copper line."""
    return 0.01 + 0.2 * np.exp(-0.5 * ((energy - 8.04) / 0.01) ** 2)


def events(folder):
    """A cluster whose temperature rises outward, with a velocity step, vignetting, a background and a nucleus."""
    setup, folder, rng = INSTRUMENTS["xifu"], Path(folder), np.random.default_rng(7)
    response, memory = oracle.Response(setup["rmf"], setup["arf"]), {}
    y, x = np.mgrid[:SIDE, :SIDE] - (SIDE - 1) / 2
    radius = np.hypot(x, y)
    truth = {
        "kT": np.round(3 + 2 * radius / radius.max(), 2),
        "abundance": np.full_like(x, 0.6),
        "redshift": Z0 + np.where(x > 0, 300, -300) / 299792.458 * (1 + Z0),
        "velocity": np.full_like(x, 200),
        "norm": 8e-6 / (1 + (radius / 20) ** 2),
    }
    vignetting, nucleus = 1 - 0.4 * (radius / radius.max()) ** 2, 3e-5 * (radius < 1)
    area = fits.getdata(setup["arf"], "SPECRESP")["SPECRESP"]
    middles = (response.edges[1:] + response.edges[:-1]) / 2
    background = response.matrix @ (template(middles) * np.diff(response.edges) / area) * (60 * PIXEL_DEGREES) ** 2
    rows = []
    for place in sorted(np.ndindex(SIDE, SIDE), key=lambda place: (truth["kT"][place], truth["redshift"][place])):
        values = {name: image[place] for name, image in truth.items()}
        values |= {"photon_index": 1.8, "powerlaw_norm": nucleus[place], "line_norm": 0.01 * nucleus[place]}
        rates = (
            vignetting[place] * (response.matrix @ photons(response.edges, values, setup["nh"], memory)) + background
        )
        channels = response.channel.repeat(rng.poisson(EXPOSURE * rates))
        rows.append(np.column_stack([np.tile(np.add(place[::-1], 1), (len(channels), 1)), channels]))
    rows = rng.permutation(np.concatenate(rows))

    on_sky = partial(fits.Column, format="E", coord_ref_point=(SIDE + 1) / 2, coord_unit="deg")
    table = fits.BinTableHDU.from_columns([
        on_sky("X", array=rows[:, 0], coord_type="RA---TAN", coord_ref_value=50, coord_inc=-PIXEL_DEGREES),
        on_sky("Y", array=rows[:, 1], coord_type="DEC--TAN", coord_ref_value=41, coord_inc=PIXEL_DEGREES),
        fits.Column("PI", "J", array=rows[:, 2]),
    ], name="EVENTS")  # fmt: skip
    table.header.update(EXPOSURE=EXPOSURE, TLMIN1=0.5, TLMAX1=SIDE + 0.5, TLMIN2=0.5, TLMAX2=SIDE + 0.5)
    table.writeto(folder / "events.fits", overwrite=True)
    fits.writeto(folder / "vignetting.fits", vignetting, overwrite=True)
    energy = np.arange(0.05, 12.01, 0.002)
    np.savetxt(folder / "template.txt", np.column_stack([energy, template(energy)]))
    np.savez(folder / "truth.npz", vignetting=vignetting, powerlaw_norm=nucleus, **truth)


def plasmas(folder, instrument, count):
    """Counts/s of spectra that have, in turn, one plasma and two."""
    setup, rng = INSTRUMENTS[instrument], np.random.default_rng(11)
    response, rates = oracle.Response(setup["rmf"], setup["arf"]), []
    for row in range(count):
        norm, share, ratio = setup["faintness"] * 10 ** rng.uniform(-1, 0), rng.uniform(0.3, 0.7), rng.uniform(1.8, 2.5)
        values = {"abundance": rng.uniform(0.1, 1.5), "redshift": rng.uniform(0, 0.1), "velocity": 160}
        values |= {"kT": rng.uniform(1, 10), "norm": norm}
        if row % 2:
            cool = rng.uniform(1, 10 / ratio)
            values |= {"kT": cool, "norm": norm * share, "kT_2": cool * ratio, "norm_2": norm * (1 - share)}
        rates.append(response.matrix @ photons(response.edges, values, setup["nh"], {}))
    np.save(Path(folder) / f"{instrument}_plasmas.npy", np.float32(rates))


def draw(folder, instrument, exposure):
    setup, rates = INSTRUMENTS[instrument], np.load(Path(folder) / f"{instrument}_plasmas.npy")
    counts = np.random.default_rng(int(exposure)).poisson(rates * exposure)
    oracle.Response(setup["rmf"], setup["arf"]).write_pha(Path(folder) / "spectra.pha", counts, exposure)


if __name__ == "__main__":
    {"events": events, "plasmas": plasmas, "draw": draw}[sys.argv[1]](*json.loads(sys.argv[2]))
