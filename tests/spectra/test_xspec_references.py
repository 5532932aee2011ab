"""Every kind of model against spectra from XSPEC, with no outside data."""

from pathlib import Path

import numpy as np
import pytest

import toy
import xsurvey
from spectra.xspec_cases import CASES, EDGES, FORMS, NH
from xsurvey.spectra.instrument.synthetic import gaussian_response, write_response

EXPOSURE = 1e5
RESPONSE = gaussian_response(EDGES, np.full(len(EDGES) - 1, 0.012), np.linspace(200, 400, len(EDGES) - 1), "WIDE")


def xspec_counts(case):
    return EXPOSURE * (RESPONSE.matrix @ np.load(Path(__file__).with_name("xspec_photons.npz"))[case])


@pytest.fixture(scope="module")
def wide_rmf(tmp_path_factory):
    write_response(path := tmp_path_factory.mktemp("wide") / "wide.rsp", RESPONSE)
    return path


@pytest.mark.parametrize("case", CASES)
def test_a_fit_finds_the_values_that_xspec_was_given(fit, wide_rmf, tmp_path, case):
    options, truth = CASES[case]
    spectrum = toy.write_pha(tmp_path / "a.pha", {"COUNTS": xspec_counts(case)}, EXPOSURE=EXPOSURE)
    maps = fit(spectrum, rmf=wide_rmf, nh=NH, **options).isel(spectrum=0)
    free = truth.keys() - options.get("freeze", {}).keys()
    pulls = {name: float((maps[name] - truth[name]) / maps[f"{name}_err"]) for name in free}
    assert pulls == pytest.approx(dict.fromkeys(free, 0), abs=0.3)
    assert maps["cstat"] < 1
    assert maps["dof"] == len(EDGES) - 1 - len(free)


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_plasma_is_xspecs(wide_rmf, form):
    elements = {} if form == "gadem" else {"abundance": 1}
    model = xsurvey.Model(form, norm=1, **elements, **FORMS[form])
    lines = "w" if form == [*FORMS][-1] else ()
    counts = xsurvey.expected_counts({}, model=model, remove_lines=lines, rmf=wide_rmf, exposure=EXPOSURE)
    # Silicon's lines fall where one of this response's bins is two cells, the worst case for lines of no width.
    assert np.abs(counts - xspec_counts(form)).sum() < (2e-3 if form == "vapec" else 1e-3) * counts.sum()


def test_a_quick_look_is_near_them(fit, wide_rmf, tmp_path):
    counts = np.random.default_rng(0).poisson(xspec_counts("one plasma"))
    spectrum = toy.write_pha(tmp_path / "a.pha", {"COUNTS": counts}, EXPOSURE=EXPOSURE)
    maps = fit(spectrum, rmf=wide_rmf, nh=NH, fit=False).isel(spectrum=0)
    assert "cstat" not in maps
    for name in ("kT", "abundance", "redshift", "norm"):
        assert maps[name].item() == pytest.approx(CASES["one plasma"][1][name], rel=0.2)
        assert maps[f"{name}_low"] < maps[name] < maps[f"{name}_high"]
