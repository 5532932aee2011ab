"""No option is dropped or ignored in silence."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import ogip_set
import toy
import xsurvey
from command import refusal, succeeds
from xsurvey import Status
from xsurvey.spectra.band import Band
from xsurvey.spectra.models.building import fit_model


@pytest.mark.parametrize(
    "arguments",
    [
        "spectra map a.pha -o a.zarr --nh 1 --nh=2",
        "spectra map a.pha --nh 1 -o a.zarr --output b.zarr",
        "spectra map a.pha --nh 1 -o a.zarr --screen --no-screen",
        "spectra train --seed 1 --seed 2",
        "frames filter a.fits -o a.zarr --gain 5 --gain 9",
        "plot a.zarr -o a.png --band 1 2 --band 3 4",
    ],
)
def test_an_option_of_one_value_cannot_be_given_twice(arguments):
    assert "is given 2 times" in refusal(*arguments.split())


@given(st.lists(st.tuples(st.integers(1, 20), st.integers(1, 5)), min_size=1, max_size=5))
def test_a_band_is_the_union_of_its_ranges(ranges):
    band, edges = Band.checked([(low, low + width) for low, width in ranges]), np.arange(30)
    inside = [any(low <= edge < low + width for low, width in ranges) for edge in edges]
    assert band.overlaps(np.column_stack([edges, edges + 1])).tolist() == inside
    assert Band.of_record(band.record()) == band


def test_a_second_band_is_added_to_the_first(fold, toy_rmf, tmp_path):
    counts = fold(toy.PLASMA)
    counts[500:1000] = 1e5  # 5-6 keV
    spectrum = toy.write_pha(tmp_path / "a.pha", {"COUNTS": counts})
    store, bands = tmp_path / "a.zarr", ["--band", 6, 8, "--band", 4, 5]
    assert "4-5 and 6-8 keV" in succeeds(
        "spectra", "map", spectrum, "--rmf", toy_rmf, "--nh", toy.NH, *bands, "-o", store
    )
    maps = xr.open_zarr(store)
    np.testing.assert_allclose(toy.pulls(maps, toy.PLASMA), 0, atol=0.05)
    assert (maps["status"].values[0], maps["dof"].values[0]) == (0, 1500 - 5)
    xsurvey.export_store(store, tmp_path / "bin.pha", bin=0)
    assert "ignore 1:501-1000" in (tmp_path / "bin.xcm").read_text()


@given(st.floats(-0.3, 4))
def test_the_default_redshifts_hold_z0(z0):
    low, high = fit_model({"nh": 0.1, "z0": z0}).settings()["ranges"]["redshift"]
    assert low < z0 - 0.005 < z0 + 0.05 < high
    if 0 <= z0 < 0.35:
        assert (low, high) == (-0.01, 0.5)
    assert fit_model({"nh": 0.1, "z0": z0, "ranges": {"redshift": (0, 0.1)}}).settings()["ranges"]["redshift"] == [
        0,
        0.1,
    ]


def test_velocity_is_held_where_the_response_cannot_resolve_it(tmp_path, plain_fit):
    source = ogip_set.write(tmp_path, ogip_set.clean())
    held = ogip_set.read(source, free=())
    assert held.model.settings()["freeze"] == {"velocity": 0}
    assert "velocity is held at 0" in held.warnings[0]
    for options in ({"free": "velocity"}, {"ranges": {"velocity": (0, 9000)}}, {"freeze": {"velocity": 300}}):
        chosen = ogip_set.read(source, **{"free": ()} | options)
        assert chosen.model["velocity"].high > 0
        assert not chosen.warnings
    assert "velocity" in plain_fit.attrs["settings"]["ranges"]


def test_a_quick_look_keeps_to_frozen_values_and_ranges(fit, counts, tmp_path):
    spectrum = toy.write_pha(tmp_path / "a.pha", {"COUNTS": counts})
    maps = fit(spectrum, fit=False, freeze={"redshift": 0.03, "velocity": 200}, ranges={"kT": (7, 9)}).isel(spectrum=0)
    assert [maps[name].item() for name in ("redshift", "redshift_err", "velocity", "kT", "kT_low")] == [
        0.03,
        0,
        200,
        7,
        7,
    ]
    assert Status.AT_BOUND | Status.POOR_FIT in Status(maps["status"].item())  # the plasma is at 4 keV
    assert fit(spectrum, fit=False, freeze={"redshift": 0.03, "velocity": 200})["status"].item() == 0
    assert fit(spectrum, fit=False, freeze={"redshift": 0.3}, free="Fe")["status"].item() & Status.POOR_FIT
