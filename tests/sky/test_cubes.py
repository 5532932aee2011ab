import numpy as np
import pytest
import xarray as xr
from astropy.io import fits

import observed
import toy
from xsurvey import XsurveyError
from xsurvey.spectra.band import Band
from xsurvey.spectra.data.inputs import read_inputs
from xsurvey.spectra.instrument.responses import Responses
from xsurvey.store.provenance import InputFile

pytestmark = pytest.mark.filterwarnings("ignore::xsurvey.errors.XsurveyWarning")

COUNTS = np.random.default_rng(0).poisson(2, (toy.CHANNELS, 3, 4)).astype("i2")
MIDDLES = toy.EDGES[:-1] + 0.001
ALL, PART, REVERSED = slice(None), slice(400, 1600), slice(None, None, -1)


def axis(kind, first, step, unit=None, version=""):
    cards = {"CTYPE3": kind, "CRVAL3": first, "CDELT3": step, "CRPIX3": 1, "CUNIT3": unit}
    return {key + version: value for key, value in cards.items() if value is not None}


def write_cube(path, counts=COUNTS, **keywords):
    fits.writeto(path, counts, fits.Header({"EXPOSURE": 100.0} | keywords))
    return path


@pytest.fixture
def check(binned, toy_rmf, tmp_path):
    """That the counts of 5-7 keV are right, pixel by pixel and in a bin."""

    def run(path):
        responses = Responses(toy_rmf, None)
        (source,) = read_inputs([InputFile.at(path)], responses, None, tmp_path)
        channels = responses.channels[source.response.reference]
        columns = source.stack.columns(channels, channels.in_band(Band.checked((5, 7))))
        counts, exposure = source.stack.read(source.stack.region, columns)
        np.testing.assert_array_equal(counts.T, COUNTS[500:1500].reshape(1000, -1))
        np.testing.assert_allclose(exposure, 100)
        maps, bins = binned(path, min_counts=20000, band=(5, 7))
        np.testing.assert_array_equal(bins["spectra"][0, 500:1500], COUNTS[500:1500].sum(axis=(1, 2)))
        np.testing.assert_array_equal(maps["pixel_counts"], COUNTS[500:1500].sum(axis=0))

    return run


@pytest.mark.parametrize(
    ("planes", "keywords"),
    [
        (ALL, axis("ENERGY", 4.0, 0.002, "keV") | {"BUNIT": "count / bin", "EXPOSURE": "100"}),
        (ALL, axis("ENERGY", "4001", "2") | {"BUNIT": "ct pix-1"}),
        (ALL, axis("CHANNEL", 1, 1, "channel")),
        (REVERSED, axis("ENER", 7999, -2, "eV")),
        (REVERSED, axis("PI", 1999, -1)),
        (PART, axis("ENERGY", 4.801, 0.002, "keV")),
        (PART, axis("pi", 400, 1, version="P")),
    ],
)
def test_a_fits_cubes_spectral_axis(check, tmp_path, planes, keywords):
    check(write_cube(tmp_path / "a.fits", COUNTS[planes], **keywords))


def test_an_ebounds_table(check, tmp_path):
    path = write_cube(tmp_path / "a.fits", COUNTS[REVERSED])
    ends = {"E_MIN": toy.EDGES[-2::-1], "E_MAX": toy.EDGES[:0:-1]}
    table = fits.BinTableHDU.from_columns([toy.column(name, 1000 * ends[name], unit="eV") for name in ends])
    fits.append(path, table.data, table.header)
    fits.setval(path, "EXTNAME", value="EBOUNDS", ext=1)
    check(path)


@pytest.mark.parametrize(
    ("name", "values", "planes"),
    [("energy", MIDDLES, PART), ("energy", MIDDLES, REVERSED), ("pi", np.arange(2000), PART)],
)
def test_a_zarr_cubes_coordinate(check, tmp_path, name, values, planes):
    cube = xr.DataArray(COUNTS[planes], {name: values[planes]}, (name, "row", "column"), "counts", {"exposure": "100"})
    cube.transpose("row", name, "column").to_zarr(tmp_path / "a.zarr", consolidated=False)
    check(tmp_path / "a.zarr")


@pytest.mark.parametrize(
    ("planes", "keywords", "cause"),
    [
        (ALL, axis("ENERGY", 2.0, 0.004, "keV"), "planes, at 2 to 9.996 keV, are not"),
        (ALL, axis("ENERGY", 4.001, 0.002, "eV"), "are not the 2,000 channels"),
        (ALL, axis("PI", 35, 1), "channels, from 35, are not"),
        (slice(1024), axis("PI", 1, 1), "1,024 channels, from 1, are not"),
        (PART, axis("PI", 400, 1), "--band inside its own 4.8-7.2 keV"),
        (ALL, {"DSTYP1": "energy", "DSVAL1": "5000:7000"}, "--band inside its own 5-7 keV"),
        (ALL, {"BUNIT": "count/s"}, "raw counts"),
        (ALL, {"HDUCLAS2": "NET"}, "raw counts"),
        (ALL, {"AREASCAL": 0}, "not positive"),
        (ALL, {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN"}, "lack CRVAL1"),
    ],
)
def test_refusals(binned, tmp_path, planes, keywords, cause):
    with pytest.raises(XsurveyError, match=cause):
        binned(write_cube(tmp_path / "a.fits", COUNTS[planes], **keywords), min_counts=100)


def test_sky_axes_are_not_taken_for_channels(binned, tmp_path):
    rmf = observed.write_flat_response(tmp_path / "a.rsp", np.linspace(4, 8, 17))
    path = write_cube(tmp_path / "a.fits", np.indices((16, 16, 16), "i2")[0], **observed.sky_wcs().to_header())
    np.testing.assert_array_equal(binned(path, rmf=rmf, min_counts=30000)[1]["spectra"][0], 256 * np.arange(16))
