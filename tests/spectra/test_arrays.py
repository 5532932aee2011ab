"""`fit_spectra`, and what a new option's value may cost."""

import inspect

import dask.array
import numpy as np
import pytest
import xarray as xr

import toy
import xsurvey
from command import threaded_client
from xsurvey import Status
from xsurvey.options import declared
from xsurvey.spectra.instrument import folding
from xsurvey.spectra.options import MapOptions
from xsurvey_kernels.spectra.inference.minimiser import minimise
from xsurvey_kernels.spectra.search.batch import prepare
from xsurvey_kernels.spectra.search.scan import scan


@pytest.fixture(scope="module")
def fitted(toy_rmf):
    return lambda counts, **options: xsurvey.fit_spectra(
        counts, **{"rmf": toy_rmf, "nh": toy.NH, "exposure": toy.EXPOSURE} | options
    )


@pytest.fixture(scope="module")
def cube(fold):
    return np.random.default_rng(0).poisson(fold([[3 + n / 4, *toy.PLASMA[1:]] for n in range(12)])).reshape(3, 4, -1)


def test_an_array_gets_the_fits_that_its_file_would(fitted, counts, plain_fit):
    found = fitted(counts[None])
    for name in plain_fit.keys() - {"input", "row"}:
        np.testing.assert_array_equal(found[name], plain_fit[name])
        assert (found[name].dtype, found[name].long_name) == (plain_fit[name].dtype, plain_fit[name].long_name)
    assert fitted(counts)["kT"].item() == found["kT"].item()


def test_labels_are_kept_and_read(fitted, cube):
    energies = xr.Variable("energy", toy.EDGES[1:] * 1000 - 1, {"units": "eV"})
    array = xr.DataArray(cube, {"obs": list("abc"), "energy": energies}, ("obs", "ring", "energy"))
    data = array.transpose("energy", ...)[::-1].to_dataset(name="counts").assign_attrs(exposure=toy.EXPOSURE)
    np.testing.assert_allclose(fitted(data, exposure=None)["kT"].sel(obs="b"), fitted(cube)["kT"][1], rtol=1e-5)


def test_each_spectrum_may_have_its_own_exposure_and_faults(fitted, counts):
    rows = np.ma.masked_array([counts] * 4, np.arange(4 * len(counts)) == 5)
    found = fitted(rows, exposure=toy.EXPOSURE * np.array([1, 1, 2, 0]))
    assert found["status"].values.tolist() == [Status.BAD_DATA, 0, 0, Status.EMPTY]
    assert found["norm"][1] == pytest.approx(2 * found["norm"][2].item(), rel=1e-4)


def test_a_dask_array_is_fitted_lazily_on_the_users_client(fitted, cube):
    never = dask.array.zeros((4, toy.CHANNELS)).map_blocks(lambda block: 1 / 0, meta=np.zeros((0, 0)))
    assert fitted(never)["kT"].chunks == ((4,),)
    lazy = fitted(dask.array.from_array(cube, (2, 2, 700)))
    assert lazy["kT"].chunks == ((2, 1), (2, 2))
    with threaded_client(2):
        xr.testing.assert_allclose(lazy.compute(), fitted(cube), rtol=1e-4)


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (lambda cube: cube[..., :-1], {}, "1,999 channels"),
        (lambda cube: "a.pha", {}, "give files to map_spectra"),
        (lambda cube: cube, {"exposure": None}, "give `exposure`"),
        (lambda cube: cube, {"exposure": -1}, "not a positive"),
        (lambda cube: cube, {"exposure": [1, 2]}, "one for each spectrum"),
        (lambda cube: cube, {"rmf": None}, "rmf"),
        (lambda cube: xr.DataArray(cube, attrs={"units": "count/s"}), {}, "raw counts"),
    ],
)
def test_mistakes_are_named(fitted, cube, change, options, cause):
    with pytest.raises(xsurvey.XsurveyError, match=cause):
        fitted(change(cube), **options)


def test_map_spectra_points_an_array_to_fit_spectra(fit, cube):
    with pytest.raises(xsurvey.XsurveyError, match="fit_spectra"):
        fit(cube)


def test_new_columns_ranges_and_redshifts_neither_tile_nor_compile(fitted, fold, monkeypatch):
    faint = np.random.default_rng(0).poisson(fold(toy.PLASMA, 300))  # which also needs the thorough scan
    fitted(faint, exposure=300)
    programs = [len(program.loaded) for program in (prepare, scan, minimise)]
    monkeypatch.setattr(folding, "tiled", None)
    ranges = {"kT": (0.1, 50), "abundance": (0.2, 2), "redshift": (0.02, 0.04), "velocity": (100, 900)}
    for options in ({"nh": 7}, {"z0": 0.8}, {"ranges": ranges}):
        found = fitted(faint, exposure=300, **options)
    assert 0.02 <= found["redshift"] <= 0.04
    assert [len(program.loaded) for program in (prepare, scan, minimise)] == programs


def test_every_option_is_a_real_keyword_and_identifies_the_store(plain_fit):
    assert declared(MapOptions).keys() <= inspect.signature(xsurvey.map_spectra).parameters.keys()
    assert "min_counts\n    Adaptive bins" in xsurvey.map_spectra.__doc__
    assert {"errors", "fit", "exposure", "source_area", "screen"} <= plain_fit.attrs["settings"].keys()
    with pytest.raises(TypeError, match="bnad"):
        xsurvey.map_spectra("a.pha", "a.zarr", bnad=(1, 2))
