import numpy as np
import pytest
from scipy import optimize

import toy
import xsurvey
from xsurvey import Status
from xsurvey.spectra.instrument.synthetic import gaussian_response, write_response


@pytest.mark.parametrize("exposure", [3e3, 3e5])
def test_global_minimum_and_honest_errors(fit, fold, tmp_path, exposure):
    rng = np.random.default_rng(2)
    truth = rng.uniform([2, 0.2, -0.005, 150, 0.1], [15, 1.5, 0.45, 900, 1], (250, 5))
    expected = fold(truth, exposure)
    counts = rng.poisson(expected)
    maps = fit(toy.write_pha(tmp_path / "prior.pha", {"COUNTS": counts}, EXPOSURE=exposure))
    assert np.all(maps["cstat"] < toy.cstat(counts, expected) + 1)
    np.testing.assert_allclose(maps["cstat"], toy.cstat(counts, fold(toy.table(maps), exposure)), atol=0.5)
    pulls = toy.pulls(maps, truth)[maps["status"].values == 0]
    assert len(pulls) > (240 if exposure > 1e5 else 150)
    np.testing.assert_allclose(np.diff(np.percentile(pulls, [16, 84], axis=0), axis=0) / 2, 1, atol=0.2)
    assert np.abs(pulls[:, 2]).max() < 6


def test_minimum_on_a_temperature_node(fit, fold, tmp_path):
    """cstat has a kink there, on which Newton steps alone would bounce for ever."""
    truth = [4.318923, 0.6, 0.03, 200, 1]
    counts = np.random.default_rng(3).poisson(fold([truth] * 200, 1e6))
    maps = fit(toy.write_pha(tmp_path / "node.pha", {"COUNTS": counts}, EXPOSURE=1e6))
    assert not maps["status"].any()
    assert np.all(maps["cstat"] < toy.cstat(counts, fold(truth, 1e6)) + 0.05)


def test_frozen_parameters_and_ranges(fit, fold, counts, tmp_path):
    spectrum = toy.write_pha(tmp_path / "one.pha", {"COUNTS": counts})
    maps = fit(spectrum, freeze={"KT": 4, "redshift": 0.03, "velocity": 200}).isel(spectrum=0)
    assert (maps["kT"], maps["redshift"], maps["velocity"], maps["kT_err"]) == (4, 0.03, 200, 0)
    assert (maps["dof"], maps["status"]) == (toy.CHANNELS - 2, 0)

    bare, solar = fold([[4, 0, 0.03, 200, 1], [4, 1, 0.03, 200, 1]])
    best = optimize.minimize(
        lambda x: toy.cstat(counts, x[1] * (bare + x[0] * (solar - bare))), [0.6, 0.1], method="Nelder-Mead", tol=1e-7
    )
    np.testing.assert_allclose([maps["abundance"], maps["norm"]], best.x, rtol=5e-4)

    limited = fit(spectrum, ranges={"abundance": (0.1, 0.5)}).isel(spectrum=0)
    assert limited["abundance"] == 0.5
    assert Status.AT_BOUND | Status.UNCONSTRAINED in Status(limited["status"].item())


@pytest.mark.parametrize("frozen", [{"redshift": 0.03}, {"kT": 4}, {"kT": 3, "norm": 0.05, "velocity": 200}])
def test_frozen_parameters_stay_however_faint_the_spectrum(fit, fold, tmp_path, frozen):
    counts = np.random.default_rng(7).poisson(fold(toy.PLASMA, 2000), (64, toy.CHANNELS))
    spectra = toy.write_pha(tmp_path / "faint.pha", {"COUNTS": counts}, EXPOSURE=2000)
    maps = fit(spectra, freeze=frozen, components=2 if "norm" in frozen else 1)
    for name, value in frozen.items():
        assert (maps[name] == value).all()


def test_bad_spectra_are_flagged_and_spare_the_rest(fit, fold, counts, plain_fit, tmp_path):
    rng, energy = np.random.default_rng(4), toy.EDGES[1:]
    cases = [
        (counts, Status(0)),
        (0 * counts, Status.EMPTY),
        (np.where(energy > 7.99, np.nan, counts), Status.BAD_DATA),
        (counts - 1000, Status.BAD_DATA),
        (counts * 0.37, Status.BAD_DATA),
        (np.arange(toy.CHANNELS) == 700, Status.UNCONSTRAINED),
        (rng.poisson(fold([12, 0.01, 0.2, 200, 1e-3])), Status.AMBIGUOUS_REDSHIFT),
        (rng.poisson(counts + 300 * np.exp(-(((energy - 5) / 0.02) ** 2))), Status.POOR_FIT),
        (rng.poisson(energy**3), Status.POOR_FIT),
        (np.where(energy == 6, 2e9, 0), Status.POOR_FIT),
    ]
    maps = fit(toy.write_pha(tmp_path / "mixed.pha", {"COUNTS": np.array([case[0] for case in cases])}, POISSERR=None))
    for status, (_, flag) in zip(maps["status"].values, cases, strict=True):
        assert flag in Status(int(status))
    assert maps["status"][0] == 0
    assert np.isnan(maps["kT"][1:4]).all()
    np.testing.assert_allclose(toy.table(maps)[0], toy.table(plain_fit)[0], rtol=1e-6)


def test_a_ccd_needs_no_training(fit, tmp_path):
    edges = np.linspace(0.3, 10, 971)
    area = 400 * np.exp(-((0.6 / edges[1:]) ** 2)) / (1 + (edges[1:] / 4) ** 3)
    write_response(tmp_path / "ccd.rsp", gaussian_response(edges, 0.06 * np.sqrt(edges[1:]), area, "CCD"))
    rng = np.random.default_rng(5)
    truth = rng.uniform([0.5, 0.3, 0.01, 200, 0.003], [8, 1, 0.4, 200, 0.01], (200, 5))
    counts = rng.poisson(xsurvey.expected_counts(truth, rmf=tmp_path / "ccd.rsp", nh=toy.NH, exposure=toy.EXPOSURE))
    maps = fit(
        toy.write_pha(tmp_path / "ccd.pha", {"COUNTS": counts}), rmf=tmp_path / "ccd.rsp", freeze={"velocity": 200}
    )
    assert np.median(np.abs(maps["kT_guess"] / truth[:, 0] - 1)) < 0.1
    assert (maps["status"] == 0).mean() > 0.95
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(toy.pulls(maps, truth)[:, [0, 1, 2, 4]].std(axis=0), 1, atol=0.2)


def test_a_narrow_band_does_not_match_the_wrong_lines(fit, fold, tmp_path):
    rng = np.random.default_rng(6)
    truth = rng.uniform([1, 0.3, 0, 100, 0.3], [3, 1, 0.5, 300, 1], (250, 5))
    expected = fold(truth, 1e7)
    counts, band = rng.poisson(expected), slice(1000, 1500)
    maps = fit(toy.write_pha(tmp_path / "narrow.pha", {"COUNTS": counts}, EXPOSURE=1e7), band=(6, 7))
    trusted = maps["status"].values == 0
    assert trusted.sum() > 100
    assert np.all((maps["cstat"] < toy.cstat(counts[:, band], expected[:, band]) + 4)[trusted])
    assert np.abs(toy.pulls(maps, truth)[trusted, 0]).max() < 5
