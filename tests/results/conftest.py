import shutil
import subprocess

import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS

import toy
import xsurvey
from browser import chromium

HOSTILE = "é <img src=x onerror=alert(1)> <script>'\"$\\frac$ {{7*7}} <!--"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not shutil.which("chromium"):
        pytest.skip("Chromium is not installed")
    with chromium(tmp_path_factory.mktemp("profile")) as browser:
        yield browser


@pytest.fixture(scope="session")
def verified():
    if not shutil.which("fitsverify"):
        pytest.skip("fitsverify is not installed")

    def verify(path):
        verdict = subprocess.run(["fitsverify", path.name], cwd=path.parent, capture_output=True, text=True)
        assert "0 warning(s) and 0 error(s)" in verdict.stdout, verdict.stdout + verdict.stderr
        return path

    return verify


@pytest.fixture(scope="session")
def sky():
    centre = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 150.0, "CRVAL2": 30.0, "CRPIX1": 3, "CRPIX2": 2}
    return WCS({**centre, "CDELT1": -1e-3, "CDELT2": 1e-3, "CROTA2": 20.0})


@pytest.fixture(scope="session")
def cube(sky, toy_rmf, tmp_path_factory):
    """Four rows of six pixels on a turned sky, hotter with each; one is empty and one has a false line."""
    folder = tmp_path_factory.mktemp("cube")
    rows = [[3 + number / 8, *toy.PLASMA[1:]] for number in range(24)]
    counts = np.random.default_rng(0).poisson(
        xsurvey.expected_counts(rows, rmf=toy_rmf, nh=toy.NH, exposure=toy.EXPOSURE)
    )
    counts[5], counts[7, 500:510] = 0, counts[7, 500:510] * 3
    header = sky.to_header()
    header["EXPOSURE"] = toy.EXPOSURE
    fits.writeto(folder / "cube.fits", counts.T.reshape(-1, 4, 6).astype("i4"), header)
    xsurvey.map_spectra(folder / "cube.fits", folder / "maps.zarr", rmf=toy_rmf, nh=toy.NH)
    return folder / "maps.zarr"


@pytest.fixture(scope="session")
def binned(cube, toy_rmf):
    """The same in bins 3, 10 and 40, of two columns each, with the top row in none."""
    numbers = np.tile([3, 3, 10, 10, 40, 40], (4, 1))
    numbers[3] = -1
    fits.writeto(bin_map := cube.with_name("bins.fits"), numbers)
    store = cube.with_name("binned.zarr")
    xsurvey.map_spectra(cube.with_name("cube.fits"), store, rmf=toy_rmf, nh=toy.NH, bin_map=bin_map)
    return store


@pytest.fixture(scope="session")
def listed(cube, toy_rmf):
    """Three spectra with a background and bad channels, under names that are markup."""
    (folder := cube.with_name("données 1")).mkdir()
    background = np.random.default_rng(1).poisson(np.full(toy.CHANNELS, 400))
    toy.write_pha(folder / "sky.pha", {"COUNTS": background}, BACKSCAL=40.0)
    counts = fits.getdata(cube.with_name("cube.fits"))[:, 0, :3].T
    counts = counts + np.random.default_rng(2).poisson(10, counts.shape)
    quality = np.broadcast_to(5 * (np.arange(toy.CHANNELS) // 100 == 3), counts.shape)
    spectra = toy.write_pha(folder / f"{HOSTILE}.pha", {"COUNTS": counts, "QUALITY": quality}, BACKFILE="sky.pha")
    rmf = shutil.copy(toy_rmf, folder / "toy.rsp")
    xsurvey.map_spectra(spectra, store := folder / f"{HOSTILE}.zarr", rmf=rmf, nh=toy.NH)
    return store


@pytest.fixture(scope="session")
def events(tmp_path_factory):
    """With a source, and its own clock, which jumps by 100 s half way."""
    raw = tmp_path_factory.mktemp("events") / f"{HOSTILE}.fits"
    xsurvey.simulate_frames(raw, 4000, sources=[(100, 400, 0.3)])
    with fits.open(raw, "update") as hdus:
        hdus["EVENTS"].data["TIME"] += np.where(hdus["EVENTS"].data["FRAME"] < 2000, 1e8, 1e8 + 100)
        hdus["EVENTS"].header.update(TELESCOP="Athena", MJDREF=55000.0)
    xsurvey.filter_frames(raw, raw.with_name("events.zarr"))
    return raw.with_name("events.zarr")
