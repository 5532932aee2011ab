"""A wrong model must not pass as trustworthy, and a right one must."""

import numpy as np
import pytest

import toy
import xsurvey
from xsurvey import Status
from xsurvey.cli.main import app
from xsurvey.spectra.band import Band
from xsurvey.spectra.fitting.misfits import find_misfits, misfits_of
from xsurvey.spectra.fitting.pooling import ResidualPool

ENERGY = (toy.EDGES[1:] + toy.EDGES[:-1]) / 2
AREA = np.linspace(300, 150, toy.CHANNELS)
SPECTRA = 40


def gaussian(centre, sigma):
    return np.exp(-0.5 * ((ENERGY - centre) / sigma) ** 2)


def nucleus(counts, redshift=0.01, equivalent_width=0.3):
    """A power law with a neutral iron line."""
    centre, sigma = 6.4 / (1 + redshift), 0.025
    line = equivalent_width * centre**-1.8 * gaussian(centre, sigma) / (sigma * np.sqrt(2 * np.pi))
    return scaled(AREA * (ENERGY**-1.8 + line), counts)


def scaled(expected, counts):
    return expected * counts / expected.sum()


def drawn(expected, spectra=SPECTRA):
    return np.random.default_rng(0).poisson(expected, (spectra, toy.CHANNELS))


def share(maps, flag):
    return float((maps["status"] & flag.value > 0).mean())


@pytest.fixture(scope="module")
def fit_counts(toy_rmf):
    def run(counts, **options):
        return xsurvey.fit_spectra(counts, **{"rmf": toy_rmf, "nh": toy.NH, "exposure": toy.EXPOSURE, **options})

    return run


@pytest.mark.parametrize("options", [{}, {"fit": False}, {"free": ["nh"]}, {"start": {"kT": 4}}], ids=str)
def test_a_nucleus_is_flagged_and_a_plasma_is_not(fit_counts, fold, options):
    assert share(fit_counts(drawn(nucleus(800)), **options), Status.IMPOSTOR) >= 0.95
    assert share(fit_counts(drawn(scaled(fold(toy.PLASMA), 800)), **options), Status.IMPOSTOR) == 0


def test_neutral_iron_beside_a_plasma_is_not_taken_for_fe_xxv(fit_counts, fold):
    plasma = scaled(fold([7.0, 0.7, 0.0, 300.0, 0.1]), 400)
    maps = fit_counts(drawn(plasma + scaled(gaussian(6.4, 0.02), 90)))
    misled = maps.isel(spectrum=maps["redshift"].values > 0.03)
    assert misled.sizes["spectrum"] > SPECTRA / 2
    assert share(misled, Status.IMPOSTOR) >= 0.95


def test_a_known_redshift_settles_what_is_only_a_doubt(fit_counts, fold):
    faint = drawn(scaled(fold([8.0, 0.4, 0.06, 400.0, 0.1]), 150))
    assert share(fit_counts(faint), Status.IMPOSTOR) > 0.2
    for known in ({"z0": 0.06}, {"freeze": {"redshift": 0.06}}):
        assert share(fit_counts(faint, **known), Status.IMPOSTOR) == 0
    assert share(fit_counts(drawn(nucleus(800)), freeze={"redshift": 0.01}), Status.IMPOSTOR) == 1


def test_a_quick_look_flags_a_spectrum_that_its_estimate_misses(fit_counts, fold):
    plasma = fold(toy.PLASMA)
    assert share(fit_counts(drawn(plasma), fit=False), Status.POOR_FIT) == 0
    with_line = plasma + scaled(gaussian(5.0, 0.02), 0.05 * plasma.sum())
    assert share(fit_counts(drawn(with_line), fit=False), Status.POOR_FIT) == 1


def test_a_systematic_share_forgives_small_faults_but_not_one_large_one(fit_counts, fold):
    bright = scaled(fold(toy.PLASMA), 1e8)
    counts = np.random.default_rng(0).poisson(
        bright * np.stack([1 + 0.01 * np.sin(30 * ENERGY), 1 + 0.25 * gaussian(5.0, 0.004)])
    )
    strict, lenient = fit_counts(counts), fit_counts(counts, systematic=0.02)
    assert strict["status"].values.tolist() == [Status.POOR_FIT] * 2
    assert lenient["status"].values.tolist() == [0, Status.POOR_FIT]
    np.testing.assert_array_equal(toy.table(lenient), toy.table(strict))


def test_a_map_names_a_fault_that_no_spectrum_shows(toy_rmf, fold, tmp_path, capsys):
    faulty = scaled(fold(toy.PLASMA), 3000) * np.where(np.abs(ENERGY - 5.0) < 0.03, 0.8, 1)
    spectra = toy.write_pha(tmp_path / "faulty.pha", {"COUNTS": drawn(faulty, 300)})
    store = tmp_path / "maps.zarr"
    with pytest.warns(xsurvey.XsurveyWarning, match=r"300 spectra reject the model.* keV: the data lie \d+% below"):
        maps = xsurvey.map_spectra(spectra, store, rmf=toy_rmf, nh=toy.NH, workers=1)
    assert share(maps, Status.POOR_FIT) == 0
    (misfit,) = misfits_of(maps.attrs["misfits"])
    np.testing.assert_allclose(misfit[:3], [4.97, 5.03, -0.2], atol=0.025)

    words = ["spectra", "map", spectra, "--rmf", toy_rmf, "--nh", toy.NH, "--workers", 1, "-o", store]
    assert not app(list(map(str, words)), standalone_mode=False)
    assert str(misfit) in capsys.readouterr().out


@pytest.mark.parametrize("counts", [40, 3000, 1e8])
def test_a_true_model_is_not_rejected(fit, fold, tmp_path, counts):
    spectra = toy.write_pha(tmp_path / "true.pha", {"COUNTS": drawn(scaled(fold(toy.PLASMA), counts), 250)})
    assert misfits_of(fit(spectra).attrs["misfits"]) == []


def test_the_noise_of_a_shared_background_is_no_misfit(fit, fold, tmp_path):
    level = np.full(toy.CHANNELS, 5.0)
    background = toy.write_pha(tmp_path / "background.pha", {"COUNTS": np.random.default_rng(1).poisson(level)})
    spectra = toy.write_pha(tmp_path / "on.pha", {"COUNTS": drawn(scaled(fold(toy.PLASMA), 5000) + level, 250)})
    maps = fit(spectra, background=background)
    assert misfits_of(maps.attrs["misfits"]) == []
    assert share(maps, Status.IMPOSTOR) == 0


def test_pooled_residuals_allow_the_systematic_share():
    pool, expected = ResidualPool(Band.checked((4, 8))), np.full(toy.CHANNELS, 1e7)
    sums = expected * (1 + 0.01 * gaussian(6.0, 0.05)), expected, 0 * expected
    bins = np.column_stack([toy.EDGES[:-1], toy.EDGES[1:]])
    pool.add_channels(bins, sums, totals=expected.sum(keepdims=True), is_loose=np.array([False]))
    restored = ResidualPool(pool.band)
    restored.add_record(pool.record())
    worst = find_misfits(restored, systematic=0)[0]
    assert 5.9 < worst.low < 6.0 < worst.high < 6.1
    assert 0.007 < worst.excess < 0.01
    assert find_misfits(restored, systematic=0.01) == []
    assert find_misfits(ResidualPool(pool.band), systematic=0) == []
