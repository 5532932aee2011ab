"""Background templates: the forms that people save, and how they are scaled."""

from dataclasses import replace

import numpy as np
import pytest
from astropy import units
from astropy.table import Table

import ogip_set
from ogip_set import LINKS, SOURCE, rmf, spectrum
from xsurvey import XsurveyError
from xsurvey.spectra import pipeline
from xsurvey.spectra.data.background import Backgrounds
from xsurvey.spectra.fitting.plan import plan_chunks

KNOTS = [0.1, 5, 11], [0.03, 0.02, 0.002]
PLAIN = "0.1 0.03\n5 0.02\n11 0.002\n"
FORMS = {
    "spaces": PLAIN,
    "commas": "\ufeffEnergy,rate\r\n0.1,0.03\r\n5,0.02\r\n11,2e-3\r\n",
    "semicolons and empty cells": "energy;rate;;\n0.1;0.03;;\n;;;\n5;0.02;;\n11;0.002;;\n;;;\n",
    "decimal commas": "energy;rate\n0,1;0,03\n5;0,02\n11;2,0E-03\n",
    "tabs under a title": "Night Earth, 2024\n\nE\tNXB\n0.1\t0.03\n5\t0.02\n11\t0.002\n",
    "quoted": '"energy","rate"\n"0.1","0.03"\n"5","0.02"\n"11","0.002"\n',
    "a commented header with units": "# Energy (eV)  Rate [cts/s/keV/deg^2]\n100 108\n5000 72 # knee\n11000 7.2\n",
    "errors and notes": "note,rate,rate_err,energy_keV\nlow,0.03,0.1,0.1\n,0.02,0.1,5\nhigh,0.002,0.1,11\n",
    "commas and spaces": "energy, rate\n0.1, 0.03\n5, 0.02\n11, 0.002\n",
    "a first row without a rate": "E (keV),rate (ct/s/keV/deg2)\n0.05,\n0.1,108\n5,72\n11,7.2\n",
    "a row of units": "energy,rate\neV,counts/s/keV/deg\u00b2\n100,108\n5000,72\n11000,7.2\n",
    "units as titles": "# keV counts/(s*keV*deg^2)\n0.1 108\n5 72\n11 7.2\n",
    "an empty last column": "energy,rate (ct/s/keV/deg2),notes\n0.1,108,\n5,72,\n11,7.2,\n",
    "titles of several words": "# Energy (keV) Night Earth rate (ct/s/keV/deg2)\n0.1 108\n5 72\n11 7.2\n",
    "row numbers": ",energy,rate\n0,0.1,0.03\n1,5,0.02\n2,11,0.002\n",
    "falling": "11 0.002\n5 0.02\n0.1 0.03\n",
    "a gap above the band": PLAIN + "12 nan\n13 -1\n",
}


@pytest.fixture
def under(tmp_path):
    def run(content, files=(), name="t.txt", **options):
        if content is not None:
            (tmp_path / name).write_text(content, newline="")
        source = ogip_set.write(tmp_path, ogip_set.clean() | dict(files))
        found = ogip_set.read(source, **{"background_template": tmp_path / name, "source_area": 2.0} | options)
        found.share = found.under[0] / (np.interp(found.energy.mean(axis=1), *KNOTS) * 0.15 * 1e4)
        return found

    return run


@pytest.mark.parametrize("form", FORMS)
def test_text_forms(under, form):
    np.testing.assert_allclose(under(FORMS[form]).share, 2, rtol=0.01)


@pytest.mark.parametrize("name", ["t.ecsv", "t.fits"])
def test_units_of_columns(under, tmp_path, name):
    rate = np.array(KNOTS[1]) / 3600 * units.Unit("ct / (s keV arcsec2)")
    Table({"E": np.array(KNOTS[0]) * 1e3 * units.eV, "bkg": rate}).write(tmp_path / name)
    np.testing.assert_allclose(under(None, name=name).share, 2, rtol=0.01)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no row of numbers"),
        ("energy,rate\n", "no row of numbers"),
        ("0.1 0.03\n5 O.02\n11 0.002\n", "line 2, 'O.02'"),
        ("E;rate\n1,000;1\n9,000;1\n", "decimals or thousands"),
        ("0 0.03\n12000 0.02\n", "check that it is in keV"),
        ("0.1 0.03\n4 0.02\n5 nan\n6 0.02\n11 0.002\n", "missing or negative values at 4-6 keV"),
        ("e_lo,e_hi,rate\n0.1,5,\n5,11,\n11,12,\n", "no rates"),
        ("energy,nxb,sky\n0.1,1,1\n11,1,1\n", "names do not tell"),
        ("energy,rate (ct/s/keV)\n0.1,1\n11,1\n", "cannot be converted"),
    ],
)
def test_refusals(under, content, cause):
    with pytest.raises(XsurveyError, match=rf"t\.txt.*{cause}"):
        under(content)


def test_the_efficiency_of_the_rmf_does_not_scale_it(under):
    falling = np.linspace(0.6, 0.2, 100)[:, None]
    halves = [rmf(efficiency=0.3)[0], *rmf(efficiency=0.2)]
    for matrices in (rmf(efficiency=falling), halves):
        np.testing.assert_allclose(under(PLAIN, {"a.rmf": matrices}).share, 2, rtol=0.01)


def of_mission(telescope, instrument, back_scale):
    return {"a.pha": spectrum(SOURCE, **LINKS, TELESCOP=telescope, INSTRUME=instrument, BACKSCAL=back_scale)}


@pytest.mark.parametrize(
    ("telescope", "instrument", "back_scale", "area"),
    [
        ("XRISM", "RESOLVE", 36 / 64, 9),
        ("XMM", "EMOS1", np.pi * 1200**2, np.pi),  # 60" in pixels of 0.05"
        ("CHANDRA", "ACIS", np.pi * (60 / 0.492) ** 2 / 8192**2, np.pi),
        ("eROSITA", "TM1", np.pi / 3600, np.pi),
    ],
)
def test_a_missions_backscal_gives_the_area(under, telescope, instrument, back_scale, area):
    found = under(PLAIN, of_mission(telescope, instrument, back_scale), source_area=None)
    np.testing.assert_allclose(found.share, area, rtol=0.04)


@pytest.mark.parametrize("mission", [("XRISM", "RESOLVE", 1.0), ("XMM", "EPN", 1.0), ("SUZAKU", "XIS0", 0.01)])
def test_a_backscal_that_gives_no_area_needs_the_option(under, mission):
    with pytest.raises(XsurveyError, match="--source-area"):
        under(PLAIN, of_mission(*mission), source_area=None)
    np.testing.assert_allclose(under(PLAIN, of_mission(*mission), source_area=9).share, 9, rtol=0.01)


def test_a_store_that_records_no_template_unit_keeps_the_scaling_of_its_fit(under, monkeypatch):
    files = of_mission("XRISM", "RESOLVE", 1.0) | {"a.rmf": rmf(efficiency=0.6)}
    for left_out, share in ({"source_area", "template_unit"}, 0.6), (set(), 9):

        def reopened(config, *others, left_out=left_out):
            settings = {"source_area": 9, **config.backgrounds.choices()}
            settings = {name: value for name, value in settings.items() if name not in left_out}
            stored = Backgrounds.of_record(settings, [config.backgrounds.template.record()])
            return plan_chunks(replace(config, backgrounds=stored), *others)

        monkeypatch.setattr(pipeline, "plan_chunks", reopened)
        np.testing.assert_allclose(under(PLAIN, files, source_area=9).share, share, rtol=0.01)


def test_an_unknown_missions_backscal_is_taken_for_the_area_with_a_warning(under):
    found = under(PLAIN, source_area=None)
    np.testing.assert_allclose(found.share, 0.25, rtol=0.01)
    assert "--source-area" in found.warnings[0]
