import json

import numpy as np
import pytest

import toy
import xsurvey
from xsurvey.spectra import atomic
from xsurvey.spectra.atomic import atomdb


@pytest.mark.parametrize("abund", ["angr", "lpgs"])
@pytest.mark.parametrize(("name", "exposure"), [("hitomi", 1e6), ("xifu", 1e5)])
def test_folded_model(shared, instruments, name, exposure, abund):
    reference = np.load(shared / "xspec/folded.npz")
    theirs = reference[f"{name}_{abund}_counts"].astype(float)
    ours = xsurvey.expected_counts(
        reference[f"{name}_{abund}_params"], exposure=exposure, abund=abund, **instruments[name]
    )
    assert np.all(np.abs(ours - theirs).sum(axis=1) < 1e-3 * theirs.sum(axis=1))
    np.testing.assert_allclose(ours.sum(axis=1), theirs.sum(axis=1), rtol=2e-4)


@pytest.mark.parametrize("abund", ["angr", "lpgs"])
def test_perseus(shared, instruments, fit, abund):
    sherpa = json.loads((shared / "xspec/perseus_fit.json").read_text())[abund]
    spectrum = shared / "hitomi/ah100040040sxs_src_grp.pha.gz"
    maps = fit(spectrum, **{**instruments["hitomi"], "arf": None}, band=(1.8, 9), abund=abund).isel(spectrum=0)
    for name in toy.NAMES:
        assert abs(maps[name] - sherpa["value"][name]) < 0.05 * sherpa["error"][name]
        assert maps[f"{name}_err"].item() == pytest.approx(sherpa["error"][name], rel=0.05)
    assert maps["cstat"].item() == pytest.approx(sherpa["cstat"], abs=0.2)
    assert maps["dof"] == sherpa["channels"] - 5


def test_fits_recover_xspec_parameters(shared, instruments, fit, tmp_path):
    reference, rng = np.load(shared / "xspec/folded.npz"), np.random.default_rng(1)
    truth, counts = (reference[f"hitomi_lpgs_{part}"].repeat(60, axis=0) for part in ("params", "counts"))
    spectra = toy.write_pha(tmp_path / "xspec.pha", {"COUNTS": rng.poisson(counts)}, EXPOSURE=1e6)
    pulls = toy.pulls(fit(spectra, **instruments["hitomi"], band=(1.8, 9), abund="lpgs"), truth)
    np.testing.assert_allclose(pulls.std(axis=0), 1, atol=0.15)
    np.testing.assert_allclose(np.median(pulls, axis=0), 0, atol=0.3)


def test_shipped_table_is_the_converters_output(shared):
    converted = atomdb.convert(atomdb.AtomdbFiles.find(shared / "atomdb"))
    np.testing.assert_equal(atomdb.load(atomic.FOLDER / "apec.npz"), converted)


def test_real_awkward_files(shared, instruments, fit):
    ccd = fit(shared / "ogip/s0_mar24_bin.pha", rmf=None, freeze={"velocity": 0}, band=(0.5, 8))
    assert np.isfinite(ccd["kT"]).all()
    assert ccd["status"].item() & xsurvey.Status.BACKGROUND_IGNORED

    ccd_response = {"rmf": shared / "ogip/s0_mar24.rmf", "arf": shared / "ogip/s0_mar24.arf"}
    refusals = {
        "xrbg_xspec.pi": "net",
        "P0112880201R1S004SRSPEC1003.FTZ": "net",
        "3c120_pha2.gz": "8,192 channels",
        "source_rate.pi": "1,024 channels",
        "chandra_test.fits": "not the 512",
    }
    for name, cause in refusals.items():
        with pytest.raises(xsurvey.XsurveyError, match=f"{name}.*{cause}"):
            fit(shared / "ogip" / name, **ccd_response)
