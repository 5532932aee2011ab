import numpy as np
import pytest
from astropy.io import fits
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

import toy
import xsurvey
from xsurvey import Status
from xsurvey.spectra.data.measured import MIN_COUNTS_TO_SPLIT, groups_of

ENERGY = (toy.EDGES[1:] + toy.EDGES[:-1]) / 2
SHAPE = 1 + 0.1 * (8 - ENERGY) + 6 * np.exp(-0.5 * ((ENERGY - 7.47) / 0.01) ** 2)  # with a nickel line
FAINT = [4.0, 0.6, 0.03, 300.0, 0.02]
LINES = {"redshift": 0.03, "velocity": 300}


def w_statistic(counts, measured, source, scale):
    """As in XSPEC's manual, where `scale` is the source's counts for each one measured."""
    linear = (counts + measured) * scale - (1 + scale) * source
    level = (linear + np.sqrt(linear**2 + 4 * scale * (1 + scale) * measured * source)) / (2 * scale * (1 + scale))
    return toy.cstat(counts, source + scale * level) + toy.cstat(measured, level)


def test_a_bright_background_gives_the_w_statistic(fit, fold, tmp_path):
    rng = np.random.default_rng(0)
    counts, measured = rng.poisson(fold(FAINT) + 5 * SHAPE), rng.poisson(60 * SHAPE)
    toy.write_pha(tmp_path / "b.pha", {"COUNTS": measured}, EXPOSURE=3 * toy.EXPOSURE, BACKSCAL=2.0)
    spectrum = toy.write_pha(tmp_path / "s.pha", {"COUNTS": counts}, BACKFILE="b.pha", BACKSCAL=0.5)
    maps = fit(spectrum, freeze={"kT": 4, **LINES}).isel(spectrum=0)

    bare, solar = fold([[4, 0, 0.03, 300, 1], [4, 1, 0.03, 300, 1]])
    best = optimize.minimize(
        lambda x: w_statistic(counts, measured, x[1] * (bare + x[0] * (solar - bare)), 1 / 12),
        [0.6, 0.02],
        method="Nelder-Mead",
        tol=1e-7,
    )
    np.testing.assert_allclose([maps["abundance"], maps["norm"]], best.x, rtol=2e-3)
    assert maps["cstat"].item() == pytest.approx(best.fun, abs=0.1)
    assert maps["status"] == 0
    assert fit(spectrum, ignore_background=True)["kT"] > 5


@pytest.mark.parametrize("scale", [0.25, 4])
def test_a_sparse_background_biases_nothing(fit, fold, tmp_path, scale):
    """Well under a count a channel, where the W-statistic is off by many sigma."""
    rng, under = np.random.default_rng(1), 0.2 * scale * SHAPE * (4 if scale < 1 else 1)
    toy.write_pha(tmp_path / "b.pha", {"COUNTS": rng.poisson(under / scale, (250, toy.CHANNELS))}, BACKSCAL=1 / scale)
    counts = rng.poisson(fold(FAINT) + under, (250, toy.CHANNELS))
    maps = fit(toy.write_pha(tmp_path / "s.pha", {"COUNTS": counts}), background=tmp_path / "b.pha")
    pulls = toy.pulls(maps, FAINT)[maps["status"].values == 0]
    assert len(pulls) > 225
    np.testing.assert_allclose(np.median(pulls, axis=0), 0, atol=0.3)
    np.testing.assert_allclose(pulls.std(axis=0), 1, atol=0.17)


@given(st.integers(1, 300), st.floats(0.01, 100), st.integers(0, 100))
def test_groups_are_runs_that_cannot_be_halved(channels, mean, seed):
    counts = np.random.default_rng(seed).poisson(mean, channels)
    groups = groups_of(counts)
    assert groups[0] == 0
    assert set(np.diff(groups)) <= {0, 1}
    assert np.all((np.bincount(groups, counts) < MIN_COUNTS_TO_SPLIT) | (np.bincount(groups) == 1))


def test_a_line_in_a_sparse_background_gets_a_level_of_its_own():
    counts = np.random.default_rng(2).poisson(np.where(np.abs(np.arange(2000) - 1234) < 3, 2.5, 0.1))
    groups = groups_of(counts)
    assert 2 <= np.sum(groups == groups[1234]) <= 8


def test_backgrounds_as_missions_write_them(fit, fold, tmp_path):
    rng = np.random.default_rng(3)
    counts, measured = rng.poisson(fold(FAINT) + SHAPE), rng.poisson(SHAPE)

    def fitted(name, source, background=None, **keywords):
        if background:
            toy.write_pha(tmp_path / f"{name}_b.pha", background, **keywords)
        spectrum = toy.write_pha(
            tmp_path / f"{name}.pha", source, BACKFILE=f"{name}{'_b' * bool(background)}.pha", DETCHANS=toy.CHANNELS
        )
        if not background:
            with pytest.raises(xsurvey.XsurveyError, match="its own background"):
                fit(spectrum)
            hdu = fits.open(tmp_path / "plain_b.pha")[1]
            fits.append(spectrum, hdu.data, fits.Header({**hdu.header, "HDUCLAS2": "BKG"}))
        maps = fit(spectrum, band=(4.5, 8))
        return toy.table(maps), toy.table(maps, "_err")

    source, some = {"COUNTS": counts}, np.arange(100, toy.CHANNELS)
    plain = fitted("plain", source, {"COUNTS": measured})
    gehrels, scaled = (
        1 + np.sqrt(measured + 0.75),
        {"RATE": measured / toy.EXPOSURE, "STAT_ERR": measured**0.5 / toy.EXPOSURE},
    )
    for same in (
        fitted("gehrels", source, {"COUNTS": measured, "STAT_ERR": gehrels}, POISSERR=False),
        fitted("scaled", source, scaled, POISSERR=False, EXPOSURE=1e7),
        fitted(
            "part", *({"CHANNEL": some, "COUNTS": each[some]} for each in (counts, measured)), DETCHANS=toy.CHANNELS
        ),
        fitted("within", source),
    ):
        np.testing.assert_allclose(same, plain, rtol=2e-3)


def test_a_template_is_folded_without_the_area(fit, fold, tmp_path):
    template = tmp_path / "nxb é.csv"
    template.write_text("\ufeffEnergy,rate\r\n3,0.02\r\n9,0.008\r\n", newline="")
    under = np.interp(ENERGY, [3, 9], [0.02, 0.008]) * 0.002 * toy.EXPOSURE * 0.5
    spectrum = toy.write_pha(tmp_path / "s.pha", {"COUNTS": fold(FAINT) + 1.5 * under})
    options = {"background_template": template, "band": (4.1, 7.9), "source_area": 0.5}
    free = fit(spectrum, **options, free="background_scale").isel(spectrum=0)
    assert free["background_scale"].item() == pytest.approx(1.5, abs=0.05 * free["background_scale_err"].item())
    assert np.abs(toy.pulls(free, FAINT)).max() < 0.1
    assert np.abs(toy.pulls(fit(spectrum, **options, freeze={"background_scale": 1.5}), FAINT)).max() < 0.1

    template.write_text("3000 0.02\n9000 0.008\n")
    with pytest.raises(xsurvey.XsurveyError, match="check that it is in keV"):
        fit(spectrum, **options)


def test_backgrounds_that_cannot_be_used(fit, counts, tmp_path):
    spectrum = toy.write_pha(tmp_path / "s.pha", {"COUNTS": counts}, BACKFILE="lost.pha")
    assert fit(spectrum)["status"].item() == Status.BACKGROUND_IGNORED
    short = toy.write_pha(tmp_path / "short.pha", {"COUNTS": counts[:100]})
    for options, cause in [
        ({"background": short}, "short.pha: has 100 channels"),
        ({"background": short, "ignore_background": True}, "only one of"),
        (
            {"background": toy.write_pha(tmp_path / "b.pha", {"COUNTS": counts}), "background_area": 2},
            "does not say how large",
        ),
        ({"background_template": short}, "give it as --background"),
    ]:
        with pytest.raises(xsurvey.XsurveyError, match=cause):
            fit(spectrum, **options)
