"""Models from XSPEC's files, from objects and from options: how they are read, and that they mean the same."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import xsurvey
from xsurvey import Free, Model, XsurveyError
from xsurvey.results.xspec_script import script
from xsurvey.spectra.band import Band
from xsurvey.spectra.models.building import fit_model
from xsurvey.spectra.models.spec import ModelSpec
from xsurvey.spectra.models.xspec import model_for, xspec_numbers

SAVED = """method leven 10 0.01
abund lpgs
xsect vern
cosmo 70 0 0.73
xset delta 0.01
systematic 0
model  TBabs(zgauss + bvapec + gaussian)
          0.138         -1          0          0     100000      1e+06
            6.4      -0.05          0          0      1e+06      1e+06
          0.005      -0.05          0          0         10         20
           0.03       0.01     -0.999     -0.999         10         10
          1e-05       0.01          0          0      1e+20      1e+24
              4       0.01     0.0808     0.0808     68.447     68.447
""" + 6 * "1 -0.01 0 0 1000 1000\n" + 2 * "= p18\n" + 3 * "0.9 0.01 0 0 2 3\n" + """0.6 0.01 0 0 1000 1000
= p18*1.5
= p4
            200         10          0          0      10000      10000
            0.1       0.01          0          0      1e+20      1e+24
= p2/(1 + p4)*1.1
= p3
= 0.12*p5
bayes off
"""  # fmt: skip


@pytest.fixture
def saved(tmp_path):
    def model(text=SAVED, **options):
        (tmp_path / "mine.xcm").write_bytes(text.encode())
        return fit_model({"model": tmp_path / "mine.xcm", **options})

    return model


def free_names(model):
    return [name for name, is_free in zip(model.names, model.free, strict=True) if is_free]


def test_a_file_gives_values_limits_ties_and_abundances(saved):
    model = saved()
    assert model.abund == "lpgs"
    numbers = {name: xspec_numbers(model)[name] for name in free_names(model)}
    assert numbers == {
        "kT": 6, "abundance": 18, "redshift": 4, "velocity": 21, "norm": 22, "line_norm": 5,
        "S": 15, "Ar": 16, "Ca": 17,
    }  # fmt: skip
    assert dict(model.aliases) == {"Fe": "abundance", "line_redshift": "redshift"}
    assert (model["S"][1:4], model["kT"].high, model.constants["nh"]) == ((0, 3, 0.9), 68.447, 0.138)
    assert model["redshift"][1:4] == (-0.01, 0.5, 0.03)
    values = dict(zip(model.names, model.tied(model.start), strict=True))
    assert [values[name] for name in ("Ni", "line_energy_2", "line_norm_2")] == pytest.approx(
        [0.9, 7.04 / 1.03, 1.2e-6]
    )
    assert ModelSpec.of_record(json.loads(json.dumps(model.record()))) == model


@pytest.mark.parametrize(
    "retyped",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff# notes\n\n" + text.replace("  ", "\t").rstrip(),
        lambda text: "cd /gone\nstatistic cstat\ndata 1:1 a.pha\nresponse 1:1 a.rmf\nignore bad\n" + text,
        lambda text: text.replace("model  ", "model 1:mine ").replace("= p18", "= mine:p18"),
        lambda text: text.replace("= p18*1.5", "= 18*1.5").replace("= 0.12*p5", "= 1.2e-1*5"),
        lambda text: text.replace("= p4\n", "0 -1 0 0 1 1\n") + "newpar 20 = p4\n",
    ],
)
def test_other_ways_to_save_it_give_the_same_model(saved, retyped):
    assert saved(retyped(SAVED)) == saved()


def test_options_come_after_the_file(saved):
    model = saved(freeze={"p21": 150, "abundance": 0.5}, free="zgauss.LineE", ties={"ca": "Ar"}, nh=1, abund="wilm")
    assert free_names(model) == ["kT", "redshift", "norm", "S", "Ar", "line_energy", "line_norm"]
    assert (model["Ni"].start, model["velocity"].start, model.constants["nh"], model.abund) == (0.75, 150, 1, "wilm")


def test_the_exported_script_holds_the_same_model(saved):
    model = saved(remove_lines="w", free="gain_offset")
    values = dict(zip(model.names, model.tied(model.start), strict=True))
    text = script("a.pha", [True], model.settings(), model_for(model, values), {})
    again = saved(text)
    assert 'xset APECREMOVELINES "Fe XXV 7 1"' in text
    assert (again.expression, again.links, free_names(again)) == (model.expression, model.links, free_names(model))
    assert again.tied(again.start) == pytest.approx(model.tied(model.start))
    assert again.constants == model.constants


def test_objects_expressions_and_files_agree(saved):
    text = "model TBabs*(bapec + zpowerlw)\n0.1 -1\n4 1\n0.5 -1\n0.03 1\n0 -1\n0.1 1\n1.7 1\n= p4\n= p6/100\n"
    plasma = Model("bapec", kT=Free(4), Abundanc=0.5, redshift=Free(0.03), velocity=0, norm=Free(0.1))
    nucleus = Model("zpowerlw", PhoIndex=Free(1.7), Redshift=plasma["redshift"], norm=plasma["norm"] / 100)
    built = fit_model({"model": Model("TBabs", nH=0.1) * (plasma + nucleus)})
    typed = fit_model({
        "model": "tbabs(bapec + zpowerlw)", "nh": 0.1, "freeze": {"abundance": 0.5, "velocity": 0},
        "start": {"kT": 4, "redshift": 0.03, "norm": 0.1, "p7": 1.7},
        "ties": {"powerlaw_redshift": "redshift", "powerlaw_norm": "norm/100"},
    })  # fmt: skip
    assert built == typed
    assert (saved(text).links, list(saved(text).start)) == (built.links, list(built.start))


def test_each_plasma_may_have_its_own_width_and_abundances():
    model = fit_model({"nh": 0.1, "components": 2, "free": "Si,velocity_2,abundance_2"})
    first, second = (model.bindings_of(term) for term in model.parameter_map.plasma_terms)
    assert [second[name].name for name in ("Si", "Fe", "velocity")] == ["Si", "abundance_2", "velocity_2"]
    assert first["Fe"].name == "abundance"


def test_ranges_follow_z0_and_the_sources_of_a_tie(saved):
    assert saved(z0=0.8)["redshift"][1:3] == (-0.01, 0.98)
    assert saved("model zgauss\n6.4 -1\n0 -1\n0.02 1 -0.999 -0.999 10 10\n1 1\n")["line_redshift"][1:3] == (-0.01, 0.5)
    model = fit_model({"model": "bapec + zgauss", "z0": 0.6, "ties": {"line_redshift": "redshift - 0.001"}})
    assert model["line_redshift"][1:3] == pytest.approx([end - 0.001 for end in model["redshift"][1:3]])


def test_nh_sets_the_column_that_others_are_tied_to(saved):
    model = saved("model TBabs*powerlaw + TBabs*bbody\n= p4\n2 1\n1 1\n0.1 -1\n1 1\n1 1\n", nh=0.7)
    assert model.constants == {"nh": 0.7}


def test_a_line_may_be_negative_on_a_frozen_continuum(saved):
    model = saved("model powerlaw + gaussian\n2 -1\n0.01 -1\n6.4 -1\n0.01 -1\n-5e-6 1 -1 -1 1 1\n")
    assert model.bounds[:, model.names.index("line_norm")].tolist() == [-1, 1]


def test_short_names_and_empty_abundances_are_not_mistaken():
    model = fit_model({"model": Model("po", PhoIndex=2) + Model("gauss") + Model("gaussian", LineE=7)})
    assert model.settings()["freeze"] == {"photon_index": 2, "line_energy_2": 7}
    assert not fit_model({"model": "apec + apec", "freeze": {"Fe_2": 0}}).parameter_map.has_like_plasmas


def test_a_trace_element_makes_it_bvvapec():
    model = fit_model({"nh": 0.1, "free": "Cr"})
    assert (model.settings()["model"], xspec_numbers(model)["Cr"]) == ("TBabs*bvvapec", 26)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("bvapec", "vnei", "vnei is not a component"),
        ("systematic 0", "exec rm -r x", "line 6: xsurvey has nothing like `exec rm -r x`"),
        ("systematic 0", "mdefine mine E**a", "mdefine"),
        ("systematic 0", "xset APECNOLINES yes", "APECNOLINES"),
        ("systematic 0", "xset APECROOT 3.1.3", "--atomdb"),
        ("systematic 0", "xset APECREMOVELINES Fe XXV 1 7", "upper first"),
        ("bayes off", "bayes on", "bayes on"),
        ("abund lpgs", "abund file mine.txt", "no built-in table"),
        ("abund lpgs", "abund odd", "unknown table"),
        ("xsect vern\ncosmo 70 0 0.73\nxset delta 0.01\nsystematic 0\nmodel  TBabs", "xsect bcmc\nmodel phabs", "bcmc"),
        ("= p3\n", "", "24 parameters for a model of 25"),
        ("= p3\n", "= p3\n" * 26, "several data groups"),
        ("= p3\n", "= p26\n", "p26: unknown parameter"),
        ("= p3\n", "= p24\n", "circle"),
        ("= p3\n", "= [exec ls]\n", "the tie"),
        ("= p3\n", "= other:p3\n", "ties two models"),
        ("= p3\n", "= p3/0\n", "gives inf"),
        ("0.138         -1", "0,138         -1", "not a value, a step and four limits"),
        ("bayes off", "model 2:nxb powerlaw\n1 1\n1 1", "--background-model"),
        (SAVED, "data 1:1 a.pha", "holds no `model`"),
    ],
)
def test_what_we_lack_is_refused_by_name(saved, old, new, cause):
    with pytest.raises(XsurveyError, match=f"mine.xcm.*{cause}"):
        saved(SAVED.replace(old, new))


@given(st.data())
def test_a_damaged_file_gives_a_model_or_one_error(tmp_path_factory, data):
    start = data.draw(st.integers(0, len(SAVED)))
    text = (
        SAVED[:start]
        + data.draw(st.text("0159e.-=p*( \n{}:", max_size=3))
        + SAVED[start + data.draw(st.integers(0, 9)) :]
    )
    (path := tmp_path_factory.getbasetemp() / "damaged.xcm").write_text(text)
    try:
        model = fit_model({"model": path})
    except XsurveyError as error:
        assert "\n" not in str(error)
    else:
        assert ((model.bounds[0] <= model.start) & (model.start <= model.bounds[1])).all()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model": "TBabs*apec", "free": "velocity"}, "such as bapec"),
        ({"model": "TBabs*(gaussian + gaussian)", "freeze": {"Sigma": 0}}, "line_sigma or line_sigma_2"),
        ({"model": "TBabs*powerlaw", "remove_lines": "w"}, "has no plasma"),
        ({"remove_lines": "Fe 7 1"}, "as in 'Fe XXV 7 1'"),
        ({"remove_lines": "w", "free_lines": "Fe XXV 7 1"}, "both"),
        ({"freeze": {"kT": 3}, "ties": {"kT": "abundance"}}, "both --freeze and --tie"),
        ({"model": "TBabs*apec*gsmooth"}, "acts on what follows"),
        ({"model": "(gsmooth*apec)*TBabs"}, "end its product with the source"),
        ({"start": {"Cr": 0.3}}, "it is not fitted"),
        ({"model": "TBabs*bapec", "freeze": {"nh": 0.5}}, "frozen already"),
        ({"model": "missing.xcm"}, "check the path"),
    ],
)
def test_options_that_make_no_sense(options, cause):
    with pytest.raises(XsurveyError, match=cause):
        fit_model({"nh": 0.1, **options})


def test_energies_are_ignored():
    assert Band.checked((2, 9)).without([(0, 3), (6.5, 6.6)]).ranges == ((3, 6.5), (6.6, 9))
    with pytest.raises(XsurveyError, match="leaves nothing"):
        Band.checked((2, 9)).without((0, float("inf")))


def test_a_run_file_finds_its_model_beside_it(tmp_path, toy_rmf):
    (tmp_path / "line.xcm").write_text("model powerlaw\n1.5 0.01\n0.01 0.01\n")
    xsurvey.simulate_spectra(tmp_path / "a.pha", rmf=toy_rmf, exposure=1e6, model=tmp_path / "line.xcm")
    run = '[[observation]]\nname = "a"\n[observation.spectra]\ninputs = "a.pha"\nmodel = "line.xcm"\n'
    (tmp_path / "run.toml").write_text(run)
    (summary,) = xsurvey.run_survey(tmp_path / "run.toml").values()
    assert summary["trustworthy"] == 1
