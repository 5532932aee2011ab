"""Figures of any part of a Dataset."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from astropy import units as u
from astropy.io import fits

import toy
import xsurvey


@pytest.fixture(autouse=True)
def no_figure_stays_open():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def maps(cube, toy_rmf):
    return xsurvey.map_spectra(cube.with_name("cube.fits"), cube, rmf=toy_rmf, nh=toy.NH)


def shown(selection, *name):
    return np.ma.filled(xsurvey.plot_map(selection, *name).images[0].get_array(), np.nan)


@pytest.mark.parametrize("store", ["cube", "binned"])
def test_a_mask_leaves_holes(request, store):
    maps = xr.open_zarr(request.getfixturevalue(store)).compute()
    trusted = maps.where((maps["status"] == 0) & (maps["kT"] > 3.9))
    for selection in (trusted, trusted[["kT"]], trusted["kT"], trusted.transpose()):
        np.testing.assert_array_equal(shown(selection), trusted["kT"])
    assert xsurvey.plot_map(trusted).wcs.has_celestial


def test_a_part_keeps_its_place_on_the_sky(maps, sky, cube):
    part = maps.isel(y=[3, 1], x=slice(2, 5))
    np.testing.assert_array_equal(shown(part), maps["kT"].where(xr.DataArray([0, 1, 0, 1], dims="y"))[1:, 2:5])
    assert xsurvey.plot_map(part).wcs.pixel_to_world(0, 0).separation(sky.pixel_to_world(2, 1)).arcsec < 1e-3
    for unplaced in (xr.open_zarr(cube).isel(x=slice(2, 5)), xr.open_zarr(cube).isel(x=slice(None, None, -1))):
        assert not hasattr(xsurvey.plot_map(unplaced), "wcs")
    coarse = maps[["kT"]].coarsen(x=2, y=2).mean()
    np.testing.assert_array_equal(shown(coarse), coarse["kT"])


def test_a_row_and_a_pixel_are_lists(maps):
    np.testing.assert_array_equal(xsurvey.plot_map(maps.isel(y=2)).lines[0].get_ydata(), maps["kT"][2])
    assert xsurvey.plot_map(maps.isel(y=2, x=1)).lines[0].get_ydata() == [maps["kT"][2, 1]]


def test_bins_keep_their_numbers(maps, tmp_path):
    hot = maps.where(maps["kT"] > maps["kT"][2].max())
    assert xsurvey.plot_bin(maps.isel(y=2, x=1))[0].get_legend().get_title().get_text() == "Bin 13"
    assert xsurvey.plot_bin(hot, 23)[0].get_legend().get_title().get_text() == "Bin 23"
    with pytest.raises(xsurvey.XsurveyError, match="does not hold bin 1;"):
        xsurvey.plot_bin(hot, 1)
    assert xsurvey.write_figure(hot, tmp_path / "hot.png") == []


def test_a_masked_status_is_not_drawn_as_empty(maps):
    kept = maps.where(maps["kT"] > 3.9)
    for selection in (kept, kept["status"]):
        np.testing.assert_array_equal(shown(selection, "status"), kept["status"])


def test_a_part_keeps_its_pixel_numbers(maps, sky):
    for axes in (plt.figure().add_subplot(), plt.figure().add_subplot(projection=sky)):
        xsurvey.plot_map(maps["kT"][1:3, 2:], ax=axes)
        assert axes.images[0].get_extent() == [*axes.get_xlim(), *axes.get_ylim()] == [1.5, 5.5, 0.5, 2.5]
    assert xsurvey.plot_map(maps[["kT"]].isel(y=slice(1, 3)).assign_attrs(wcs=None)).get_ylim() == (0.5, 2.5)
    assert xsurvey.plot_map(maps["kT"][2, 3:5]).lines[0].get_xdata().tolist() == [3, 4]


def test_arithmetic_does_not_inherit_a_unit(maps):
    def label(selection, *name):
        return xsurvey.plot_map(selection, *name).child_axes[0].get_ylabel()

    ratio = maps["kT"] / maps["kT_err"]
    assert "keV" not in label(ratio) + label(maps.assign(ratio=ratio), "ratio") + label(np.log10(maps["kT"]))
    assert "keV" in label(maps["kT"].where(ratio > ratio.median())[1:].T)
    assert "(MK)" in label((11.6 * maps["kT"]).assign_attrs(maps["kT"].attrs, units="MK"))


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_saved_fits_of_an_array(cube, toy_rmf, tmp_path):
    counts = np.moveaxis(fits.getdata(cube.with_name("cube.fits")), 0, -1)
    found = xsurvey.fit_spectra(counts, rmf=toy_rmf, nh=toy.NH, exposure=toy.EXPOSURE)
    found.to_zarr(path := tmp_path / "fits.zarr")
    found.drop_attrs(deep=False).to_netcdf(tmp_path / "fits.nc")
    with xr.open_dataset(tmp_path / "fits.nc") as netcdf:
        for saved in (path, xr.open_zarr(path), netcdf):
            np.testing.assert_array_equal(shown(saved), found["kT"])
    assert xsurvey.write_figure(found.isel(y=0, x=0), tmp_path / "one.png") == []
    with pytest.raises(xsurvey.XsurveyError, match="result of fit_spectra"):
        xsurvey.plot_bin(path)


def test_arguments_are_checked(maps):
    with pytest.raises(xsurvey.XsurveyError, match=r"bin: cannot be \(1, 2\).*isel"):
        xsurvey.plot_bin(maps, (1, 2))
    with pytest.raises(xsurvey.XsurveyError, match="type ndarray"):
        xsurvey.plot_map(maps["kT"].values)
    assert xsurvey.plot_bin(maps, np.int64(1), band=[6e3, 7e3] * u.eV)[0].get_xlim() == pytest.approx((6, 7), abs=0.01)


def test_some_events(events):
    data = xr.open_zarr(events, chunks=None)
    left = xsurvey.plot_events(data.isel(event=data["x"].values < 256), "image_all").images[0].get_array()
    assert np.nansum(left[:, : left.shape[1] // 2]) > 0 == np.nansum(np.ma.filled(left, 0)[:, left.shape[1] // 2 :])
