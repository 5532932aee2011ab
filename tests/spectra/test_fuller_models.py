"""A nucleus, free elements and absorption, several plasmas, intervals, and a response for each spectrum."""

from pathlib import Path

import numpy as np
import pytest
from scipy import optimize, special

import toy
import xsurvey
from command import threaded_client
from xsurvey import Status
from xsurvey.spectra.atomic.absorption import optical_depth
from xsurvey.spectra.instrument.synthetic import gaussian_response, write_response
from xsurvey.spectra.models.building import fit_model
from xsurvey.spectra.review.fitted_store import FittedStore
from xsurvey_kernels.spectra.inference.minimiser import minimise


def pulls(maps, truth):
    return np.array([(maps[name].values - value) / maps[f"{name}_err"].values for name, value in truth.items()])


def nucleus(index, norm, line_norm, z0):
    powerlaw = norm * np.diff(toy.EDGES ** (1 - index)) / (1 - index)
    line = line_norm * np.diff(special.ndtr((toy.EDGES * (1 + z0) - 6.4) / 0.01)) / (1 + z0)
    response = toy.response()
    return response.matrix @ ((powerlaw + line) * np.exp(-toy.NH * optical_depth(response.energy_bins, "angr")))


def test_a_nucleus_is_kept_where_it_shines(fit, fold, tmp_path):
    truth = {
        **dict(zip(toy.NAMES, toy.PLASMA, strict=True)),
        "photon_index": 1.7,
        "powerlaw_norm": 0.02,
        "line_norm": 1e-4,
    }
    shines = np.arange(240) % 2 == 0
    mean = fold(toy.PLASMA, 3e6) + shines[:, None] * 3e6 * nucleus(1.7, 0.02, 1e-4, 0.03)
    spectra = toy.write_pha(tmp_path / "a.pha", {"COUNTS": np.random.default_rng(0).poisson(mean)}, EXPOSURE=3e6)
    maps = fit(spectra, nucleus="auto", z0=0.03)
    assert (maps["powerlaw_norm"][shines] > 0).all()
    assert (maps["powerlaw_norm"][~shines] == 0).mean() > 0.96
    for found in (pulls(maps, truth)[:, shines], toy.pulls(maps, toy.PLASMA)[~shines].T):
        np.testing.assert_allclose(np.nanstd(found, axis=1), 1, atol=0.25)
        np.testing.assert_allclose(np.nanmedian(found, axis=1), 0, atol=0.35)
    row = int(np.argmin(maps["powerlaw_norm"].values))
    assert FittedStore(Path(maps.encoding["source"])).xspec_model(row).expression == "TBabs*bapec"
    np.testing.assert_allclose(maps["bulk_velocity"], 299792.458 * (maps["redshift"] - 0.03) / 1.03)


def test_a_strong_neutral_line_is_not_taken_for_the_plasmas(fit, fold, tmp_path):
    mean = fold([6, 0.5, 0.0, 200, 0.02]) + toy.EXPOSURE * nucleus(1.7, 2e-3, 3e-4, 0)
    spectra = toy.write_pha(tmp_path / "a.pha", {"COUNTS": np.random.default_rng(4).poisson(mean, (8, toy.CHANNELS))})
    assert all(Status.AMBIGUOUS_REDSHIFT in Status(int(status)) for status in fit(spectra, z0=0)["status"])
    assert np.abs(fit(spectra, z0=0, nucleus="auto")["bulk_velocity"]).max() < 200


def test_free_absorption_and_elements(fit, toy_rmf, tmp_path):
    mean = xsurvey.expected_counts(toy.PLASMA, rmf=toy_rmf, nh=20, exposure=1e7)
    maps = fit(toy.write_pha(tmp_path / "a.pha", {"COUNTS": mean}, EXPOSURE=1e7), free=["nH", "ni,FE"])
    truth = {**dict(zip(toy.NAMES, toy.PLASMA, strict=True)), "nh": 20, "Ni": 0.6, "Fe": 0.6}
    assert np.abs(pulls(maps, truth)).max() < 0.3
    assert maps["Fe"] == maps["abundance"]
    assert maps["dof"] == toy.CHANNELS - 7


def test_each_spectrum_gets_the_plasmas_it_needs(fit, fold, toy_rmf, tmp_path):
    rng, is_double = np.random.default_rng(1), np.arange(60) % 2 == 0
    cool, hot = [2.5, 0.6, 0.03, 200, 1], [7.5, 0.6, 0.03, 200, 0.5]
    counts = rng.poisson(fold(cool, 1e6) + is_double[:, None] * fold(hot, 1e6))
    spectra = toy.write_pha(tmp_path / "a.pha", {"COUNTS": counts}, EXPOSURE=1e6)
    maps = xsurvey.map_spectra(spectra, tmp_path / "m.zarr", rmf=toy_rmf, nh=toy.NH, components="auto")
    assert (maps["n_components"] == 1 + is_double).mean() > 0.93
    assert np.array_equal(np.isfinite(maps["kT_2"]), maps["n_components"] > 1)
    found = pulls(maps, {"kT": 2.5, "norm": 1, "kT_2": 7.5, "norm_2": 0.5})[:, is_double & (maps["n_components"] == 2)]
    assert 0.6 < found.std() < 1.4

    folded = xsurvey.expected_counts(maps.where(np.arange(60) > 0 * maps["kT"]), rmf=toy_rmf, exposure=1e6)
    np.testing.assert_allclose(toy.cstat(counts, folded)[1:], maps["cstat"][1:], atol=0.5)
    assert np.isnan(folded[0]).all()
    with pytest.raises(xsurvey.XsurveyError, match="kT_2: is not fitted in this model"):
        xsurvey.expected_counts(maps, rmf=toy_rmf, nh=toy.NH, exposure=1e6)

    review = FittedStore(tmp_path / "m.zarr")
    for row, spectrum in zip((5, 2), review.spectra([5, 2]), strict=True):
        assert toy.cstat(spectrum.counts, spectrum.model) == pytest.approx(maps["cstat"][row].item(), abs=0.2)
    assert [review.xspec_model(row).expression for row in (5, 2)] == ["TBabs*bapec", "TBabs*(bapec + bapec)"]


def test_profile_intervals_match_brute_force(fit, fold, tmp_path):
    counts = np.random.default_rng(2).poisson(fold(toy.PLASMA, 600))
    spectrum = toy.write_pha(tmp_path / "a.pha", {"COUNTS": counts}, EXPOSURE=600)
    maps = fit(spectrum, errors="profile", freeze={"kT": 4, "redshift": 0.03, "velocity": 200}).isel(spectrum=0)
    bare, solar = fold([[4, 0, 0.03, 200, 1], [4, 1, 0.03, 200, 1]], 600)

    def rise(abundance):
        shape = bare + abundance * (solar - bare)
        return toy.cstat(counts, shape * counts.sum() / shape.sum()) - maps["cstat"].item() - 1

    best = maps["abundance"].item()
    ends = np.array([optimize.brentq(rise, best, end) for end in (0, 5)])
    assert ends[1] - best > 1.1 * (best - ends[0])
    np.testing.assert_allclose(np.array([maps["abundance_low"], maps["abundance_high"]]) - best, ends - best, rtol=0.02)


def test_an_unresolved_line_width_gets_a_limit(fit, fold, tmp_path):
    counts = np.random.default_rng(3).poisson(fold([4, 0.6, 0.03, 0, 0.1]), (100, toy.CHANNELS))
    maps = fit(toy.write_pha(tmp_path / "a.pha", {"COUNTS": counts}))
    limit = np.isnan(maps["velocity_err"]).values
    assert 0.73 < limit.mean() < 0.93  # 84% lie under 1 sigma
    assert np.array_equal(limit, maps["status"] == Status.AT_BOUND)
    assert np.array_equal(limit, maps["velocity_low"] == 0)

    row = np.flatnonzero(limit)[0]
    one = toy.write_pha(tmp_path / "one.pha", {"COUNTS": counts[row]})
    at_limit = fit(one, freeze={"velocity": maps["velocity_high"][row].item()})
    assert (at_limit["cstat"] - maps["cstat"][row]).item() == pytest.approx(1, abs=0.1)


def test_each_spectrum_has_its_own_response_without_recompiling(fit, tmp_path):
    energy, spectra = toy.EDGES[1:], []
    for number, fwhm in enumerate([6, 6, 6, 5.3, 6.4, 6.9]):
        rmf, arf = tmp_path / f"{fwhm}.rmf", tmp_path / f"{number}.arf"
        if not rmf.exists():
            write_response(rmf, gaussian_response(toy.EDGES, np.full(toy.CHANNELS, fwhm / 1e3), energy**0, "TOY"))
        toy.write_arf(arf, 300 * (energy / 4) ** (-0.3 * number) * (1 - 0.5 * (energy > 6.5) * (number == 2)))
        mean = xsurvey.expected_counts(toy.PLASMA, rmf=rmf, arf=arf, nh=toy.NH, exposure=1e7)
        spectra.append(
            toy.write_pha(
                tmp_path / f"{number}.pha", {"COUNTS": mean}, EXPOSURE=1e7, RESPFILE=rmf.name, ANCRFILE=arf.name
            )
        )
    before = len(minimise.loaded)
    with threaded_client(1) as client:
        maps = fit(spectra, rmf=None, client=client)
    assert np.abs(toy.pulls(maps, toy.PLASMA)).max() < 0.15
    # Coarse and exact: for the first RMF, for it with relative areas, and for all the others.
    assert len(minimise.loaded) - before <= 6


def test_every_tbabs_is_held_at_the_given_column():
    model = fit_model({"model": "TBabs*powerlaw + TBabs*bapec", "nh": 2})
    assert (model.constants["nh"], model.constants["nh_2"]) == (2, 2)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"free": "Si,Xx"}, "--free Xx: unknown"),
        ({"free": "Si", "freeze": {"si": 1}}, "both --freeze and --free"),
        ({"freeze": {"kT_2": 3}}, "add --components 2"),
        ({"freeze": {"photon_index": 2}}, "add --nucleus"),
        ({"nucleus": "always"}, "--z0"),
        ({"components": 4}, "1, 2, 3 or auto"),
        ({"model": "TBabs*mekal"}, "mekal is not a component"),
        ({"model": "TBabs + bapec"}, "add only sources"),
        ({"model": "bapec*powerlaw"}, "add only sources"),
        ({"model": "TBabs"}, "emits nothing"),
        ({"model": "TBabs*(bapec"}, "not an expression"),
        ({"model": "__import__('os')"}, "not a component"),
        ({"model": "powerlaw"}, "has no TBabs"),
        ({"model": "TBabs*bapec", "components": 2}, "leave out --components"),
        ({"model": "TBabs*gadem", "free": "switch"}, "cannot be fitted"),
        ({"separate_redshifts": True}, "needs several plasmas"),
    ],
)
def test_models_that_make_no_sense(options, cause):
    with pytest.raises(xsurvey.XsurveyError, match=cause):
        fit_model({"nh": 0.1, **options})
