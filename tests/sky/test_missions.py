from dataclasses import replace

import numpy as np
import pytest
from astropy.io import fits

import observed
import toy
from observed import write_events, write_flat_response, write_imaged
from xsurvey import XsurveyError, XsurveyWarning
from xsurvey.spectra.instrument.synthetic import gaussian_response, write_response

pytestmark = pytest.mark.filterwarnings("ignore::xsurvey.errors.XsurveyWarning")

PN = {"TELESCOP": "XMM", "INSTRUME": "EPN"}
SUZAKU = {"TELESCOP": "SUZAKU", "INSTRUME": "XIS0"}


def spectrum(result):
    return result[1]["spectra"].sum("spectrum").values


def warnings_of(result):
    return " ".join(result[0].attrs.get("warnings", []))


def pn_response(path, edges):
    """With EBOUNDS that bow away from SAS's channels, as real ones do."""
    plain = gaussian_response(edges, np.full(len(edges) - 1, 0.1), np.full(len(edges) - 1, 100), "FLAT")
    bowed = edges + 0.035 * np.sin(np.pi * edges / edges[-1])
    write_response(path, replace(plain, channel_bins=np.column_stack([bowed[:-1], bowed[1:]]), labels=PN))
    return path


@pytest.mark.parametrize(("step", "keywords"), [(5, PN | {"TUNIT_PI": "CHAN"}), (15, PN), (5, {"TUNIT_PI": "eV"})])
def test_epic_channels_are_even_steps_of_pi(binned, tmp_path, events, rng, step, keywords):
    events["PI"] = rng.integers(0, 6500, 2560)
    path = write_imaged(tmp_path / "a.evt", events, TLMAX_PI=32767, **keywords)
    result = binned(path, rmf=pn_response(tmp_path / "r.rsp", np.arange(0, 6001, step) / 1000))
    np.testing.assert_array_equal(spectrum(result), np.bincount(events["PI"] // step)[: 6000 // step])


def test_a_pn_response_with_uneven_channels_is_refused(binned, tmp_path, events):
    path = write_imaged(tmp_path / "a.evt", events, TLMAX_PI=32767, **PN)
    with pytest.raises(XsurveyError, match="as rmfgen made it"):
        binned(path, rmf=pn_response(tmp_path / "r.rsp", np.r_[0:3000:10, 3000:6001:15] / 1000))


@pytest.mark.parametrize(
    ("column", "per_kev", "keywords"),
    [
        ("PI", 1000, {"TELESCOP": "eROSITA"}),
        ("PI", 1000, {"TUNIT_PI": "eV"}),
        ("PI", 1, {"TELESCOP": "eROSITA", "TUNIT_PI": "keV"}),
        ("ENERGY", 1000, {"TUNIT_ENERGY": "EV"}),
        ("SIGNAL", 1, {"CREATOR": "SIXTE"}),
    ],
)
def test_energies_go_by_ebounds(binned, tmp_path, events, rng, column, per_kev, keywords):
    channels, _ = rng.integers(0, toy.CHANNELS, 2560), events.pop("PI")
    energies = (toy.EDGES[channels] + rng.uniform(1e-4, 19e-4, 2560)) * np.where(np.arange(2560) % 10, 1, -1)
    result = binned(write_events(tmp_path / "a.evt", events | {column: energies * per_kev}, **keywords))
    np.testing.assert_array_equal(spectrum(result), np.bincount(channels[energies > 0], minlength=toy.CHANNELS))


@pytest.mark.parametrize(
    ("keywords", "column", "response"),
    [
        ({"CREATOR": "SIXTE"}, "PHA", "raw.rsp"),
        ({"PHA2PI": "none"}, "PHA", "raw.rsp"),
        ({"EVTYPE": "PATTERN", "TELESCOP": "eROSITA", "PHA2PI": ""}, "PHA", "raw.rsp"),
        ({"EVTYPE": "PATTERN", "PHA2PI": "p2p.fits"}, "PI", "corrected.rsp"),
        ({"PHA_BINS": 2000, "CHANTYPE": "PHA", **PN}, "PHA", "raw.rsp"),  # SOXS
    ],
)
def test_simulators_name_their_column_and_response(binned, tmp_path, toy_rmf, events, keywords, column, response):
    (tmp_path / response).write_bytes(toy_rmf.read_bytes())
    events["PHA"] = events["PI"] // 2 + 500
    path = write_imaged(tmp_path / "a.evt", events, RESPFILE="raw.rsp", PIRMF="corrected.rsp", **keywords)
    result = binned(path, rmf=None)
    np.testing.assert_array_equal(spectrum(result), np.bincount(events[column], minlength=toy.CHANNELS))
    assert np.isnan(result[1]["back_scale"]).all()


def test_corrected_events_that_name_only_the_raw_response_are_warned_of(binned, tmp_path, toy_rmf, events):
    path = write_imaged(tmp_path / "a.evt", events, PHA2PI="p2p.fits", RESPFILE=toy_rmf.name)
    (tmp_path / toy_rmf.name).write_bytes(toy_rmf.read_bytes())
    with pytest.warns(XsurveyWarning, match="names no PIRMF"):
        binned(path, rmf=None)


def test_a_template_needs_the_area_of_events_without_sky_coordinates(binned, tmp_path, events):
    path = write_events(tmp_path / "a.evt", events)
    (template := tmp_path / "t.txt").write_text("0.05 1\n50 1\n")
    with pytest.raises(XsurveyError, match="--source-area"):
        binned(path, background_template=template)
    assert binned(path, background_template=template, source_area=0.1)[1]["pixels"].sum() == 256


def test_a_real_missions_pha_is_not_taken_for_pi(binned, tmp_path, events):
    events["PHA"] = events.pop("PI")
    with pytest.raises(XsurveyError, match="calibrated"):
        binned(write_events(tmp_path / "a.evt", events, **SUZAKU))


@pytest.mark.parametrize(
    ("telescope", "instrument", "count", "width", "zero"),
    [
        ("SUZAKU", "XIS1", 4096, 0.00365, 0),
        ("XRISM", "XTEND", 4096, 0.006, 0),
        ("SWIFT", "XRT", 1024, 0.01, 0),
        ("NuSTAR", "FPMA", 4096, 0.04, 1.6),
    ],
)
def test_a_rebinned_response_takes_whole_pi_channels(
    binned, tmp_path, events, rng, telescope, instrument, count, width, zero
):
    events["PI"] = rng.integers(0, 800, 2560)
    path = write_imaged(tmp_path / "a.evt", events, TELESCOP=telescope, INSTRUME=instrument, TLMAX_PI=count - 1)
    result = binned(path, rmf=write_flat_response(tmp_path / "r.rsp", zero + width * np.arange(0, 801, 4)))
    np.testing.assert_array_equal(spectrum(result), np.bincount(events["PI"] // 4, minlength=200))
    with pytest.raises(XsurveyError, match="channels are not the 200"):
        binned(path, rmf=write_flat_response(tmp_path / "s.rsp", zero + 1.1 * width * np.arange(0, 801, 4)))


def test_another_instruments_response(binned, tmp_path, events, rng):
    events["PI"] = rng.integers(0, 1024, 2560)
    path = write_imaged(tmp_path / "a.evt", events, TELESCOP="SWIFT", INSTRUME="XRT", TLMAX_PI=1023)
    acis = 0.0146 * np.arange(1025)
    with pytest.raises(XsurveyError, match=r"Swift XRT, but .* Chandra ACIS"):
        binned(path, rmf=write_flat_response(tmp_path / "a.rsp", acis, TELESCOP="CHANDRA", INSTRUME="ACIS"))
    assert "differ by -32%" in warnings_of(binned(path, rmf=write_flat_response(tmp_path / "b.rsp", acis)))
    path = write_imaged(tmp_path / "b.evt", events, TELESCOP="XMM", INSTRUME="EMOS1", TLMAX_PI=15000)
    other = write_flat_response(tmp_path / "c.rsp", 0.015 * np.arange(69), TELESCOP="XMM", INSTRUME="EMOS2")
    assert "EMOS1, EMOS2" in warnings_of(binned(path, rmf=other))


def test_a_grid_of_twentieths_of_an_arcsecond_gets_pixels_of_four(binned, tmp_path, events):
    events |= {axis: (events[axis] - 0.5) * 80 + 0.5 for axis in "XY"}
    steps = {"TCDLT_X": -0.05, "TCDLT_Y": 0.05, "TCRVL_X": 3600.0, "TCUNI_X": "arcsec", "TCUNI_Y": "arcsec"}
    maps, bins = binned(write_imaged(tmp_path / "a.evt", events, side=1280, TELESCOP="eROSITA", **steps))
    np.testing.assert_array_equal(maps["pixel_counts"], np.full((16, 16), 10))
    np.testing.assert_allclose([bins["back_scale"] * 3600, bins["sky_area"]], (64 / 60) ** 2)  # BACKSCAL is in deg^2


@pytest.mark.parametrize(
    ("mission", "background", "expected"),
    [
        ({"TELESCOP": "CHANDRA", "INSTRUME": "ACIS", "TLMIN_X": 4000.5, "TLMAX_X": 4016.5}, {}, 256 / 8192**2),
        (PN, {}, 256),
        (SUZAKU, {"DSTYP1": "POS(X,Y)", "DSVAL1": "TABLE"}, 256 / 1536**2),
        (SUZAKU, {"DSTYP1": "POS(DETX,DETY)", "DSVAL1": "TABLE"}, 256 / 1024**2),
        (SUZAKU, {}, "whether its region was drawn"),
        (PN, PN | {"BACKSCAL": 1.0}, "BACKSCAL is 1"),
    ],
)
def test_the_unit_of_backscal(binned, tmp_path, events, mission, background, expected):
    events["X"] += mission.get("TLMIN_X", 0.5) - 0.5
    path = write_imaged(tmp_path / "a.evt", events, side=1536, **mission)
    pha = toy.write_pha(tmp_path / "b.pha", {"COUNTS": np.ones(toy.CHANNELS, int)}, **{"BACKSCAL": 0.1} | background)
    if isinstance(expected, str):
        with pytest.raises(XsurveyError, match=expected):
            binned(path, background=pha)
        binned(path, background=pha, background_area=1.0)
    else:
        np.testing.assert_allclose(binned(path, background=pha)[1]["back_scale"].sum(), expected)


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [({"BACKSCAL": 1.0}, "whole array"), ({"BACKSCAL": 0.001, "DSTYP1": "POS(X,Y)", "DSVAL1": "TABLE"}, "on the sky")],
)
def test_a_calorimeters_background_must_count_pixels(binned, resolve, tmp_path, keywords, cause):
    pha = toy.write_pha(tmp_path / "b.pha", {"COUNTS": np.ones(toy.CHANNELS, int)}, **keywords)
    with pytest.raises(XsurveyError, match=cause):
        binned(resolve, background=pha)


def test_status_as_an_array_of_flags(binned, tmp_path, rng):
    events = observed.resolve_events(np.full((6, 6), 10), rng)
    flags = (np.arange(16) == 3) & (np.arange(360) % 2 == 0)[:, None]
    with fits.open(observed.write_resolve(tmp_path / "a.evt", events)) as hdus:
        columns = hdus[1].columns + fits.Column("STATUS", "16L", array=flags)
        hdus[1] = fits.BinTableHDU.from_columns(columns, hdus[1].header)
        hdus.writeto(tmp_path / "b.evt")
    kept = ~flags[:, 3] & (events["PI"] >= 600) & ~np.isin(events["PIXEL"], (12, 27))
    assert binned(tmp_path / "b.evt")[0].attrs["events"]["kept"] == kept.sum()


def test_modes_that_are_not_one_pointings_image(binned, tmp_path, events):
    scan = write_imaged(tmp_path / "a.evt", events, TELESCOP="eROSITA", OBS_MODE="SURVEY")
    with pytest.raises(XsurveyError, match="SURVEY mode"):
        binned(scan)
    fits.writeto(tmp_path / "shares.fits", np.full((16, 16), 0.01))
    np.testing.assert_allclose(binned(scan, vignetting=tmp_path / "shares.fits")[1]["throughput"], 2.56)
    assert "one axis" in warnings_of(binned(write_imaged(tmp_path / "b.evt", events, DATAMODE="WINDOWED")))
