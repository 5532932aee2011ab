"""`fit_spectra`, and what a new option's value may cost."""

import inspect
from dataclasses import replace

import dask.array
import numpy as np
import pytest
import xarray as xr
from astropy import units as u

import toy
import xsurvey
from command import threaded_client
from xsurvey import Status
from xsurvey.options import declared
from xsurvey.spectra.instrument import folding
from xsurvey.spectra.instrument.synthetic import write_response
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


def test_exposures_are_matched_by_their_labels(fitted, cube):
    array = xr.DataArray(cube, {"obs": list("abc")}, ("obs", "ring", "channel"))
    exposure = toy.EXPOSURE * xr.DataArray(np.arange(1.0, 13).reshape(3, 4), {"obs": list("abc")}, ("obs", "ring"))
    turned = (exposure[::-1].T / 1000).assign_attrs(units="ks")
    xr.testing.assert_allclose(fitted(array, exposure=turned), fitted(array, exposure=exposure.values))
    with pytest.raises(xsurvey.XsurveyError, match="coordinate obs"):
        fitted(array, exposure=exposure.assign_coords(obs=list("abd")))


def test_quantities_are_converted(fitted, counts):
    plain = fitted(counts, band=(5, 7), z0=0.03)
    options = {"nh": toy.NH * 1e22 / u.cm**2, "band": (5000 * u.eV, 7 * u.keV), "z0": 3 * u.percent}
    for exposure in (toy.EXPOSURE / 1000 * u.ks, xr.DataArray(toy.EXPOSURE / 1000 * u.ks)):
        xr.testing.assert_allclose(fitted(counts * u.ct, exposure=exposure, **options), plain)


def test_expected_counts_takes_one_exposure_in_any_unit(toy_rmf, fold):
    options = {"rmf": toy_rmf, "nh": toy.NH}
    np.testing.assert_allclose(xsurvey.expected_counts(toy.PLASMA, exposure=2 * u.ks, **options), fold(toy.PLASMA, 2e3))
    with pytest.raises(xsurvey.XsurveyError, match=r"exposure: .* as number"):
        xsurvey.expected_counts([toy.PLASMA] * 2, exposure=np.array([1e3, 2e3]), **options)


@pytest.mark.filterwarnings("ignore:.*F_CHAN counts from")
def test_channel_numbers_never_shift_a_spectrum_silently(fitted, counts, tmp_path):
    response = toy.response()
    write_response(rmf := tmp_path / "from1.rsp", replace(response, channel_numbers=response.channel_numbers + 1))
    from_0 = xr.DataArray(counts, {"channel": np.arange(toy.CHANNELS)})
    from_1 = from_0.assign_coords(channel=from_0["channel"] + 1)

    def redshift(array, **options):
        return fitted(array, band=(5, 7), **options)["redshift"].item()

    right = pytest.approx(redshift(counts), abs=1e-7)
    part, head = slice(400, 1600), from_0[:1600].assign_attrs(detchans=toy.CHANNELS)
    for determined in (from_0, head, from_1[400:], from_1[part].rename(channel="pi")):
        assert redshift(determined, rmf=rmf) == right
    with pytest.raises(xsurvey.XsurveyError, match="400-1599 may count from 0 or 1"):
        redshift(from_0[part], rmf=rmf)
    with pytest.warns(xsurvey.XsurveyWarning, match="from 0, which is assumed"):
        assert redshift(from_0[part]) == right
    with pytest.warns(xsurvey.XsurveyWarning, match="matched in order"):
        assert redshift(from_0.rename(channel="pi"), rmf=rmf) == right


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
        (lambda cube: cube, {"rmf": None}, "give its file as `rmf`"),
        (lambda cube: cube, {"band": (1, 2)}, "choose a `band`"),
        (lambda cube: cube.T, {}, "axis 0 .* transpose .* `dim`"),
        (lambda cube: cube * u.ct / u.s, {}, "raw counts"),
        (lambda cube: cube, {"exposure": 3 * u.keV}, "exposure: cannot take the unit 'keV'"),
        (lambda cube: cube, {"freeze": {"velocity": 2e5 * u.m / u.s}}, "freeze: cannot take the unit"),
        (lambda cube: cube, {"ranges": {"kT": [1e3, 9e3] * u.eV}}, "ranges: cannot take the unit"),
        (lambda cube: cube, {"freeze": ["velocity"]}, "freeze: .* as {name: number}"),
        (lambda cube: cube, {"nh": "0.1"}, "nh: .* as number"),
        (lambda cube: cube, {"fit": "no"}, "fit: .* True or False"),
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
