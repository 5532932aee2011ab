import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from astropy import units
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS
from scipy import sparse

import toy
import xsurvey
from command import refusal, succeeds
from xsurvey import XsurveyError, export_store
from xsurvey.results.xspec_script import script
from xsurvey.spectra.instrument.channels import describe
from xsurvey.spectra.instrument.ogip_files import whole_response
from xsurvey.spectra.models.xspec import XspecModel, XspecParameter
from xsurvey.spectra.ogip.response import ResponseFiles, read_response
from xsurvey.store import event_store


def opened(store, group=None):
    return xr.open_zarr(store, group=group, chunks=None)


@pytest.mark.parametrize("name", ["maps.fits", "MAPS.FITS.GZ"])
def test_maps_keep_their_values_sky_and_units(cube, sky, tmp_path, verified, name):
    export_store(cube, tmp_path / name)
    maps = opened(cube)
    with fits.open(verified(tmp_path / name)) as hdus:
        assert [hdu.name for hdu in hdus[1:3]] == ["KT", "KT_ERR"]
        for variable in maps:
            np.testing.assert_array_equal(hdus[variable].data, maps[variable])
        assert units.Unit(hdus["VELOCITY_ERR"].header["BUNIT"], format="fits") == units.km / units.s
        place = sky.pixel_to_world_values(4, 2)
        np.testing.assert_allclose(WCS(hdus["NORM"].header).pixel_to_world_values(4, 2), place, rtol=0, atol=1e-9)
        row = hdus["BINS"].data[16]
        assert (row["KT"], row["RA"], row["DEC"]) == pytest.approx(
            (maps["kT"].values[2, 4], *map(float, place)), abs=1e-9
        )


def test_tables_have_a_row_for_each_bin_or_spectrum(binned, listed, tmp_path, verified):
    export_store(binned, tmp_path / "bins.ecsv")
    table = Table.read(tmp_path / "bins.ecsv")
    assert (list(table["bin"]), list(table["x"][:2]), table["kT_err"].unit) == ([3, 10, 40], [0.5, 2.5], "keV")
    np.testing.assert_array_equal(table["kT"], opened(binned)["kT"][1, ::2])
    for name in ("list.ecsv", "list.fits"):
        export_store(listed, tmp_path / name)
    assert set(Table.read(tmp_path / "list.ecsv")["file"]) == {listed.with_suffix(".pha").name}
    np.testing.assert_array_equal(
        fits.getdata(verified(tmp_path / "list.fits"), "BINS")["NORM"], opened(listed)["norm"]
    )


def assert_fits_again(store, number, folder, verified):
    """From nothing but the exported files."""
    for path in export_store(store, folder / "bin.pha", bin=number):
        if path.suffix != ".xcm" and b"xsurvey export" in path.read_bytes():
            verified(path)
    ours = opened(store, "bins").swap_dims(spectrum="bin") if (store / "bins").exists() else opened(store)
    ours = ours.sel(bin=number) if "bin" in ours.dims else ours.stack(all=ours["kT"].dims).isel(all=number)
    again = xsurvey.map_spectra(folder / "bin.pha", folder / "again.zarr", nh=toy.NH)
    assert np.abs(toy.pulls(again, toy.table(ours))).max() < 0.05
    assert again["counts"] == ours["counts"]
    lines = (folder / "bin.xcm").read_text().splitlines()
    values = [float(line.split()[0]) for line in lines[lines.index("model TBabs*bapec") + 1 :]]
    np.testing.assert_allclose(values, [toy.NH, *toy.table(ours)], rtol=1e-7)


def test_a_pixel_and_a_bin_fit_again_as_they_did(cube, binned, tmp_path, verified):
    assert_fits_again(cube, 16, tmp_path / "pixel", verified)
    np.testing.assert_array_equal(
        fits.getdata(tmp_path / "pixel/bin.pha")["COUNTS"], fits.getdata(cube.with_name("cube.fits"))[:, 2, 4]
    )
    assert_fits_again(binned, 40, tmp_path / "bin", verified)


def test_backgrounds_bad_channels_and_awkward_paths_go_along(listed, tmp_path, verified):
    assert_fits_again(listed, 1, tmp_path, verified)
    spectrum, header = fits.getdata(tmp_path / "bin.pha", header=True)
    np.testing.assert_array_equal(np.flatnonzero(spectrum["QUALITY"]), range(300, 400))
    assert (header["RESPFILE"], header["BACKFILE"]) == ("bin.rmf", "bin_bkg.pha")


def test_a_response_with_escape_peaks_and_two_grids_reads_back(tmp_path, verified):
    core, random = toy.response(), np.random.default_rng(0)
    tail = sparse.csc_array(random.random((toy.CHANNELS, 20)) * (random.random((toy.CHANNELS, 20)) < 0.7), dtype="f4")
    coarse = np.column_stack([toy.EDGES[:-1:100], toy.EDGES[100::100]])
    both = replace(core, energy_bins=np.vstack([core.energy_bins, coarse]), matrix=sparse.hstack([core.matrix, tail]))
    factors = random.uniform(1, 2, len(both.energy_bins))
    hdus = whole_response(describe(core, tmp_path), both, factors)
    fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto(tmp_path / "bin.rsp")
    read = read_response(ResponseFiles.at(verified(tmp_path / "bin.rsp"), None))
    assert len(hdus) == 3
    np.testing.assert_allclose(read.energy_bins, both.energy_bins, rtol=1e-6)
    assert abs(read.matrix - both.matrix * factors).max() < 1e-4


def test_the_script_ignores_freezes_and_ties_as_the_fit_did():
    parameters = [
        XspecParameter("TBabs", "nH", None, 0.1, None),
        XspecParameter("bapec", "Redshift", "redshift", 0.03, (-0.01, 0.5)),
        XspecParameter("bapec", "Redshift", "redshift", 0.03, None, "p2"),
    ]
    settings, is_fitted = {"abund": "lpgs", "atomdb": "AtomDB 3.0.9"}, np.array([0, 0, 1, 1, 0, 1, 0], bool)
    lines = script("a.pha", is_fitted, settings, XspecModel("M", parameters), {"redshift_err": 2e-5}).splitlines()
    assert {"statistic cstat", "abund lpgs", "xset APECROOT 3.0.9", "data 1:1 a.pha"} <= set(lines)
    assert [line[7:] for line in lines if line.startswith("ignore")] == ["bad", "1:1-2", "1:5-5", "1:7-7"]
    assert lines[-4:] == ["model M", "0.1 -1 0 0 10 10", "0.03 2e-06 -0.01 -0.01 0.5 0.5", "= p2"]


@pytest.mark.parametrize(
    ("max_loss", "name", "used"), [(None, "a.fits", 0.02), (0.1, "a.evt.gz", 0.1), (0.07, "a.evt", 0.05)]
)
def test_kept_events_go_with_their_good_times_and_efficiency(
    events, tmp_path, verified, monkeypatch, max_loss, name, used
):
    store = opened(events).load()
    monkeypatch.setattr(event_store, "MIN_BLOCK", 5000)
    store["p_cosmic"].encoding["chunks"] = (1000,)
    (note,) = export_store(store, tmp_path / name, max_loss=max_loss).values()
    assert ("so that for 0.05 is used" in note) == (max_loss == 0.07)
    keep = store.valid & (store.p_cosmic <= store.loss_threshold.sel(loss=used))
    with fits.open(verified(tmp_path / name)) as hdus:
        table, header = hdus["EVENTS"].data, hdus["EVENTS"].header
        for column in ("time", "frame", "energy", "grade", "pattern", "p_cosmic"):
            np.testing.assert_array_equal(table[column], store[column][keep])
        np.testing.assert_array_equal([table["RAWX"], table["Y"]], [store.x[keep], store.y[keep] + 1])
        assert (header["TELESCOP"], header["MJDREF"], header["EXPOSURE"]) == (
            "Athena",
            55000,
            pytest.approx(20, abs=0.03),
        )
        np.testing.assert_allclose(np.array(hdus["GTI"].data.tolist()) - 1e8, [[0, 10], [110, 120]], atol=0.02)
        assert header["XRAYEFF"] == pytest.approx(1 - used, abs=0.001)
        cell = store.loss_efficiency_by_position.sel(loss=used, y_cell=384, x_cell=64)
        assert hdus["EFFICIENCY"].data[400, 100] == np.float32(cell)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_the_earliest_event_stores_get_good_times_from_their_frames(tmp_path, verified):
    frames = np.random.default_rng(0).normal(900, 2, (10, 40, 40)).astype("u2")
    frames[:, 9, 9], frames[4] = 900 + 300 * (np.arange(10) % 5 == 2), 0
    fits.writeto(tmp_path / "cube.fits", frames)
    now = xsurvey.filter_frames(tmp_path / "cube.fits", tmp_path / "now.zarr", gain=4, frame_time=2, method="grade")
    earliest = now.load().drop_vars(["gti_start", "gti_stop"]).drop_encoding()
    del earliest.attrs["observation"], earliest.attrs["frame_time_assumed"]
    earliest.to_zarr(tmp_path / "earliest.zarr")
    for name in ("now", "earliest"):
        export_store(tmp_path / f"{name}.zarr", tmp_path / f"{name}.fits")
        assert fits.getdata(verified(tmp_path / f"{name}.fits"), "GTI").tolist() == [[0, 8], [10, 20]]


def test_nothing_is_replaced_unasked_or_left_half_written(cube, tmp_path):
    assert "a table of 24 fits" in succeeds("export", cube, "-o", tmp_path / "maps.fits.gz")
    assert "already exists" in refusal("export", cube, "-o", tmp_path / "maps.fits.gz")
    export_store(cube, tmp_path / "maps.fits.gz", overwrite=True)
    with pytest.raises(XsurveyError, match="so it stays"):
        export_store(cube, cube.with_name("cube.fits"), overwrite=True)
    (tmp_path / "bin.xcm").write_text("my own script")
    with pytest.raises(XsurveyError, match="so it stays"):
        export_store(cube, tmp_path / "bin.pha", bin=0, overwrite=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bin.xcm", "maps.fits.gz"]


@pytest.mark.parametrize(
    ("store", "name", "options", "cause"),
    [
        ("binned", "a.pha", {"bin": 4}, "has no bin 4; its 3 bins run from 3 to 40"),
        ("cube", "a.pha", {"bin": -1}, "has no bin -1"),
        ("cube", "a.pha", {}, "say which with --bin"),
        ("cube", "my bin.pha", {"bin": 0}, "XSPEC cannot read such a name"),
        ("cube", "a.txt", {}, "end it in .fits"),
        ("cube", "a.fits", {"max_loss": 0.1}, "--max-loss is for events"),
        ("events", "a.fits", {"bin": 0}, "--bin is for maps"),
        ("events", "a.fits", {"max_loss": 5}, "from 0 to 0.5"),
    ],
)
def test_mistakes_are_named(request, tmp_path, store, name, options, cause):
    with pytest.raises(XsurveyError, match=cause):
        export_store(request.getfixturevalue(store), tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_only_whole_stores_are_read(cube, tmp_path):
    def refused(store, cause):
        with pytest.raises(XsurveyError, match=cause):
            export_store(store, tmp_path / "maps.fits")

    refused(cube.with_name("cube.fits"), "not a store of results")
    refused(opened(cube).isel(x=slice(2, None)), "only a part")
    store = shutil.copytree(cube, tmp_path / "maps.zarr")
    root = json.loads((store / "zarr.json").read_text())
    root["attributes"]["xsurvey_format"] += 1
    (store / "zarr.json").write_text(json.dumps(root))
    refused(store, "a later xsurvey")
    (store / "kT/c.0.0").unlink()
    refused(store, "kT/c.0.0 is damaged or lost")
    (store / "zarr.json").unlink()
    refused(store, "is not finished")
