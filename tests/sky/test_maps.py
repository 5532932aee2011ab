"""From events to maps, whole."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from astropy.io import fits

import observed
import toy
import xsurvey
from command import succeeds
from xsurvey.spectra.instrument.synthetic import write_response
from xsurvey.spectra.sky import counting

Y, X = np.indices((16, 16))
LIT = np.hypot(X - 7.5, Y - 7.5) < 8
VIGNETTING = 1 - np.hypot(X - 7.5, Y - 7.5) / 20
KT, NORM = np.where(X < 8, 3.0, 6.0), 1.0


@pytest.fixture(scope="module")
def field(toy_rmf, tmp_path_factory):
    """A disc of even norm with a step in temperature, seen through vignetting."""
    folder, rng = tmp_path_factory.mktemp("field"), np.random.default_rng(1)
    rows = [[kt, 0.6, 0.03, 200, NORM] for kt in (3, 6)]
    spectra = xsurvey.expected_counts(rows, rmf=toy_rmf, nh=toy.NH, exposure=observed.SECONDS)
    cube = rng.poisson(spectra[X // 8] * (LIT * VIGNETTING)[..., None])
    events = observed.photons(cube.sum(axis=2), rng)
    events["PI"] = np.repeat(np.indices(cube.shape)[2], cube.ravel())
    fits.writeto(folder / "vignetting.fits", VIGNETTING)
    fits.writeto(folder / "bins.fits", X // 4 + 4 * (Y // 4))
    inputs = observed.write_imaged(folder / "a.evt", events, RESPFILE=str(toy_rmf))
    options = {"nh": toy.NH, "vignetting": folder / "vignetting.fits", "bin_map": folder / "bins.fits"}
    return folder, options, xsurvey.map_spectra(inputs, folder / "maps.zarr", **options)


def test_maps_recover_the_truth(field):
    _, _, maps = field
    assert (maps["kT"].dims, maps.attrs["norm_per"]) == (("y", "x"), "pixel")
    np.testing.assert_array_equal(maps["status"].values == xsurvey.Status.EMPTY, ~LIT)
    assert np.isnan(maps["kT"].values[~LIT]).all()
    assert (maps["bin"].values[~LIT] == -1).all()
    for name, truth in (("kT", KT), ("norm", NORM)):
        pulls = ((maps[name] - truth) / maps[f"{name}_err"]).values[LIT]
        assert np.abs(pulls).max() < 3.5
        assert np.median((maps[f"{name}_err"] / maps[name]).values[LIT]) < 0.1


def test_each_bin_is_fitted_with_its_own_response_and_exposure(field, tmp_path):
    folder, options, maps = field
    plain = toy.response()
    write_response(tmp_path / "double.rsp", replace(plain, matrix=2 * plain.matrix))
    (tmp_path / "a.csv").write_text(f"bin,rmf,exposure\n0-7,double.rsp,\n8-15,,{observed.SECONDS / 4}\n")
    scaled = xsurvey.map_spectra(folder / "a.evt", tmp_path / "a.zarr", responses=tmp_path / "a.csv", **options)
    np.testing.assert_allclose(scaled["norm"], maps["norm"] * np.where(Y < 8, 0.5, 4), rtol=0.005)


def test_a_tables_backgrounds_come_before_the_options(field, tmp_path):
    folder, options, maps = field
    toy.write_pha(tmp_path / "none.pha", {"COUNTS": np.zeros(toy.CHANNELS, int)}, EXPOSURE=1e9)
    toy.write_pha(tmp_path / "bright.pha", {"COUNTS": np.full(toy.CHANNELS, 40000)}, EXPOSURE=1e6)
    (table := tmp_path / "a.csv").write_text("bin,background\n0-7,none.pha\n8-15,\n")
    options = {**options, "responses": table, "background": tmp_path / "bright.pha"}
    change = (xsurvey.map_spectra(folder / "a.evt", tmp_path / "a.zarr", **options)["kT"] / maps["kT"]).values
    np.testing.assert_allclose(change[LIT & (Y < 8)], 1, atol=0.002)
    assert change[LIT & (Y >= 8)].max() < 0.99


def test_the_command_on_several_workers_and_tasks(field, tmp_path, monkeypatch):
    folder, options, maps = field
    monkeypatch.setattr(counting, "ROWS_PER_TASK", maps.attrs["events"]["read"] // 2 - 7)
    xr.testing.assert_allclose(xsurvey.map_spectra(folder / "a.evt", tmp_path / "a.zarr", workers=2, **options), maps)
    flags = [part for name, value in options.items() for part in (f"--{name.replace('_', '-')}", value)]
    output = succeeds("spectra", "map", folder / "a.evt", "-o", folder / "maps.zarr", *flags)
    assert f"{maps.attrs['events']['kept']:,} kept" in output


@pytest.mark.parametrize("file", ["bins/spectra/c.0.0", "bins/zarr.json", "bin/c.0.0"])
def test_damage_is_found_and_mended(field, tmp_path, file):
    folder, options, maps = field
    store = shutil.copytree(folder / "maps.zarr", tmp_path / "maps.zarr")
    (store / file).write_bytes(b"spoilt")
    assert xsurvey.store_status(store, verify=True).damaged == [file]
    xr.testing.assert_identical(xsurvey.map_spectra(folder / "a.evt", store, **options), maps)
    assert xsurvey.store_status(store, verify=True).state == "finished"
    xr.testing.assert_identical(*(xr.open_zarr(path, group="bins") for path in (store, folder / "maps.zarr")))


def test_other_bins_need_overwrite_unless_none_were_made(field, tmp_path):
    events, store = field[0] / "a.evt", tmp_path / "maps.zarr"
    with pytest.raises(xsurvey.XsurveyError, match="lower --min-counts"):
        xsurvey.map_spectra(events, store, nh=toy.NH, min_counts=10**9)
    first = xsurvey.map_spectra(events, store, nh=toy.NH, min_counts=20_000)
    with pytest.raises(xsurvey.XsurveyError, match="min_counts was 20000, now 40000"):
        xsurvey.map_spectra(events, store, nh=toy.NH, min_counts=40_000)
    second = xsurvey.map_spectra(events, store, nh=toy.NH, min_counts=40_000, overwrite=True)
    assert xr.open_zarr(store, group="bins").sizes["spectrum"] == second["bin"].max() + 1 <= first["bin"].max()


def test_a_run_file_takes_lists_of_pixels(resolve, toy_rmf, tmp_path):
    (tmp_path / "survey.toml").write_text(
        f'[[observation]]\nname = "a"\n[observation.spectra]\ninputs = "{resolve.name}"\nnh = 0.1\n'
        f'rmf = "{toy_rmf}"\nregions = [[0, 17], [1, 2, 3]]\ndrop_pixels = [3]\n'
    )
    assert xsurvey.run_survey(tmp_path / "survey.toml")["a/spectra"]["pixels"] == 4


@pytest.mark.filterwarnings("ignore::xsurvey.errors.XsurveyWarning")
def test_an_energy_filter_is_as_good_as_a_band(field, tmp_path):
    folder, options, _ = field
    with fits.open(folder / "a.evt") as hdus:
        hdus[1].data = hdus[1].data[hdus[1].data["PI"] >= 500]
        hdus[1].header.update(DSTYP1="PI", DSVAL1="500:1999")
        hdus.writeto(tmp_path / "a.evt")
    filtered = xsurvey.map_spectra(tmp_path / "a.evt", tmp_path / "a.zarr", **options)
    banded = xsurvey.map_spectra(folder / "a.evt", tmp_path / "b.zarr", band=(5, 8), **options)
    for name in ("kT", "norm"):
        assert np.abs((filtered[name] - banded[name]) / banded[f"{name}_err"]).max() < 0.05
