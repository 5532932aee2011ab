"""Event files that were filtered in energy or position before they were mapped."""

import numpy as np
import pytest
from astropy.io import fits

import observed
import toy
from observed import good_times, write_imaged
from xsurvey import XsurveyError
from xsurvey.spectra.sky.stored import stored_sources

pytestmark = pytest.mark.filterwarnings("ignore::xsurvey.errors.XsurveyWarning")


def only(events, kept):
    return {name: values[kept] for name, values in events.items()}


@pytest.mark.parametrize(
    ("subspace", "channels"),
    [
        ({"DSTYP1": "PI", "DSVAL1": "500:999,1200:"}, np.r_[500:1000, 1200:2000]),
        ({"DSTYP1": "PI", "DSVAL1": "(499:1500)"}, np.r_[500:1500]),
        ({"DSTYP1": "energy", "DSVAL1": "5000:6001"}, np.r_[500:1000]),
    ],
)
def test_filtered_channels_are_left_out_of_the_fit(binned, tmp_path, events, subspace, channels):
    maps, _ = binned(write_imaged(tmp_path / "a.evt", only(events, np.isin(events["PI"], channels)), **subspace))
    (source,) = stored_sources(tmp_path / "0.zarr")
    _, exposure = source.stack.read(source.stack.region, np.arange(toy.CHANNELS))
    np.testing.assert_array_equal(np.flatnonzero(exposure[0]), channels)
    (warning,) = maps.attrs["warnings"]
    assert "holds all events only within 5-" in warning


def test_a_band_outside_the_filter_is_refused(binned, tmp_path, events):
    path = write_imaged(tmp_path / "a.evt", only(events, events["PI"] < 500), DSTYP1="PI", DSVAL1=":499")
    assert not binned(path, band=(4, 5))[0].attrs.get("warnings")
    with pytest.raises(XsurveyError, match="filtered in energy"):
        binned(path, band=(6, 8))


def test_a_filter_that_left_no_record_is_noticed(binned, tmp_path, events):
    path = write_imaged(tmp_path / "a.evt", only(events, events["PI"] < 1500))
    (warning,) = binned(path)[0].attrs["warnings"]
    assert "none above 7 keV" in warning
    assert not binned(path, band=(4, 7))[0].attrs.get("warnings")


def region_table(pair, shapes, x, y, sizes):
    columns = [fits.Column("SHAPE", "16A", array=shapes), fits.Column("COMPONENT", "I", array=np.ones(len(shapes)))]
    columns += [fits.Column(name, "D", array=values) for name, values in zip(pair, (x, y), strict=True)]
    return fits.BinTableHDU.from_columns([*columns, fits.Column("R", "2D", array=sizes)], name="REG00101")


@pytest.mark.parametrize(
    "subspace",
    [
        {"DSTYP1": "sky(x,y)", "DSVAL1": "Box(8.5,8.5,16,16)&!Box(8.5,8.5,6,6)"},
        {"DSTYP1": "POS(X,Y)", "DSVAL1": "TABLE", "DSREF1": ":REG00101"},
    ],
)
def test_a_hole_in_faint_data_has_no_area(binned, tmp_path, rng, subspace):
    counts = np.ones((16, 16), int)
    counts[5:11, 5:11] = 0
    tables = [good_times([(0, 1000)]), region_table("XY", ["BOX", "!BOX"], [8.5] * 2, [8.5] * 2, [(16, 16), (6, 6)])]
    events = observed.photons(counts, rng)
    maps, bins = binned(write_imaged(tmp_path / "a.evt", events, gti=tables, **subspace))
    assert (bins["pixels"], maps.attrs.get("warnings", [])) == (220, [])
    maps, bins = binned(write_imaged(tmp_path / "b.evt", events, DSTYP1="det", DSVAL1="Circle(1,1,5)"))
    assert bins["pixels"] == 256
    assert "region in DETX and DETY" in maps.attrs["warnings"][0]


@pytest.mark.parametrize(
    "subspace",
    [
        {"DSTYP1": "PIXEL", "DSVAL1": "0:4,7:7,9:11,13:13,15:15,17:35"},
        {"DSTYP1": "POS(DETX,DETY)", "DSREF1": ":REG00101"},
    ],
)
def test_a_faint_calorimeters_filtered_pixels_have_no_area(binned, tmp_path, rng, subspace):
    counts = np.full((6, 6), 3)
    counts[0] = 0
    tables = [good_times([(0, 1000)]), region_table(("DETX", "DETY"), ["BOX"], [3.5], [4], [(6, 5)])]
    path = observed.write_resolve(tmp_path / "a.evt", observed.resolve_events(counts, rng), gti=tables, **subspace)
    assert binned(path)[1]["pixels"] == 29  # pixel 27 is screened


def test_a_hole_in_a_faint_cube_has_no_area(binned, tmp_path):
    cube = np.zeros((toy.CHANNELS, 8, 8), "i2")
    cube[500] = 1
    cube[:, 3:5, 3:5] = 0
    header = {"EXPOSURE": 1.0, "LTM1_1": 0.5, "LTM2_2": 0.5, "LTV1": 0.25, "LTV2": 0.25, "DSTYP1": "sky"}
    fits.writeto(tmp_path / "a.fits", cube, fits.Header(header | {"DSVAL1": "Field()&!Box(8.5,8.5,4,4)"}))
    assert binned(tmp_path / "a.fits", min_counts=60)[1]["pixels"] == 60
