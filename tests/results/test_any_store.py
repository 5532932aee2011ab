"""Whatever a run writes, under whatever name and however large, can be shown and exported."""

import itertools
import json
import os
import shutil
import subprocess
from contextlib import suppress

import numpy as np
import pytest
import xarray as xr
from astropy.io import fits
from astropy.table import Table
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

import toy
import xsurvey
from command import COMMAND, succeeds
from xsurvey import XsurveyError
from xsurvey.results import map_export, maps
from xsurvey.spectra.models.building import fit_model
from xsurvey.spectra.models.spec import ModelSpec
from xsurvey.spectra.review.fitted_store import stored_config
from xsurvey.store import zarr_store
from xsurvey.store.provenance import InputFile

VALUES = {"kT": 3, "kT_2": 1, "abundance": 0.5, "redshift": 0.02, "velocity": 100, "norm": 0.1, "nh": 0.2}
VALUES |= {"Fe": 0.7, "Si": 1.2, "photon_index": 2, "nucleus_nh": 1, "line_sigma": 0.1, "background_scale": 1}


def edited(store, target, **attributes):
    shutil.copytree(store, target)
    root = json.loads((target / "zarr.json").read_text())
    root["attributes"] |= attributes
    (target / "zarr.json").write_text(json.dumps(root))
    return target


@settings(max_examples=150)
@given(
    st.dictionaries(st.sampled_from(list(VALUES)), st.sampled_from(["freeze", "free", "range", "point"]), max_size=4),
    st.sampled_from([2, "auto"]),
    st.booleans(),
)
@example({"nh": "point"}, 2, False)
def test_every_model_is_rebuilt_from_its_record(tmp_path_factory, asked, components, separate_redshifts):
    widths, model = {"range": 2, "point": 1}, None
    with suppress(XsurveyError):
        model = fit_model({
            "nh": 0.1, "components": components, "separate_redshifts": separate_redshifts, "background_template": "t",
            "freeze": {name: VALUES[name] for name, how in asked.items() if how == "freeze"},
            "ranges": {key: (VALUES[key], VALUES[key] * widths[how]) for key, how in asked.items() if how in widths},
            "free": [name for name, how in asked.items() if how == "free"], "nucleus": "always", "z0": 0.02,
        })  # fmt: skip
    assume(model)
    assert ModelSpec.of_record(json.loads(json.dumps(model.record()))) == model

    settings = json.loads(json.dumps(model.settings()))
    settings |= {"band": [4, 8], "background": "template", "ignore_background": False}
    settings |= {"components": components, "nucleus": "always", "z0": 0.02}
    (template := tmp_path_factory.getbasetemp() / "template.txt").write_text("0.1 1\n20 1\n")
    as_in_0_2 = stored_config({"settings": settings, "backgrounds": [InputFile.at(template).record()]})
    assert as_in_0_2.model.settings() == model.settings()


@pytest.mark.parametrize(
    ("shape", "level", "options"),
    [
        ((1, 1), 1, {"ranges": {"nh": (0.2, 0.2)}}),
        ((1, 3), 1, {"freeze": dict(zip(toy.NAMES, toy.PLASMA, strict=True))}),
        ((2, 2), 0, {}),
        ((3, 1), 1, {"fit": False}),
    ],
    ids=["a range of no width", "nothing free", "no counts", "no fit"],
)
def test_stores_at_the_edges(tmp_path, toy_rmf, shape, level, options):
    mean = level * xsurvey.expected_counts([toy.PLASMA], rmf=toy_rmf, nh=toy.NH, exposure=toy.EXPOSURE)[0]
    counts = np.random.default_rng(0).poisson(mean, (*shape, toy.CHANNELS)).astype("i4")
    fits.writeto(tmp_path / "cube.fits", counts, fits.Header({"EXPOSURE": toy.EXPOSURE}))
    store = xsurvey.map_spectra(tmp_path / "cube.fits", tmp_path / "maps.zarr", rmf=toy_rmf, nh=toy.NH, **options)
    assert xsurvey.write_report(store, tmp_path / "report.html") == []
    xsurvey.write_figure(store, tmp_path / "maps.svg")
    xsurvey.write_figure(store, tmp_path / "bin.svg", bin=0)
    for name, number in (("maps.fits", None), ("maps.ecsv", None), ("bin.pha", 0)):
        xsurvey.export_store(store, tmp_path / name, bin=number)
    np.testing.assert_array_equal(fits.getdata(tmp_path / "maps.fits", "KT"), store["kT"])
    np.testing.assert_array_equal(fits.getdata(tmp_path / "bin.pha")["COUNTS"], counts[0, 0])


AWKWARD = ["\n", "\r", "\udcff", "\u2028", "\x85", "'", '"', "#", " ", ",", "\\", "&", "é", "::", "\t", "a" * 30, ": "]


@settings(max_examples=12)
@given(st.lists(st.sampled_from(AWKWARD), min_size=1, max_size=7).map("".join))
@example("".join(AWKWARD))
@example("a" * 66 + "'" * 5 + "&")
@example("n" * 245)
def test_any_file_name(listed, verified, tmp_path_factory, name):
    folder = tmp_path_factory.mktemp("names")
    store = edited(listed, folder / name, inputs=[{"path": f"/data/{name}", "fingerprint": "sha256:0"}])
    for suffix in (".ecsv", ".fits.gz"):
        xsurvey.export_store(store, folder / (name + suffix))
        (folder / (name + suffix)).rename(folder / f"plain{suffix}")
    table = Table.read(folder / "plain.ecsv")
    np.testing.assert_array_equal(table["kT"], xr.open_zarr(listed)["kT"])
    if name.isprintable() and name == name.strip():
        assert set(table["file"]) == {name}
    with fits.open(verified(folder / "plain.fits.gz")) as hdus:
        written = hdus["BINS"].data["FILE"][0], hdus[0].header["STORE"]
    assert {text.encode().decode("unicode_escape").strip() for text in written} == {name.strip()}


def test_a_name_that_is_not_text_can_be_printed(cube, tmp_path):
    strict = os.environ | {"PYTHONIOENCODING": "utf-8:strict"}
    assert "\\udcff.ecsv" in succeeds("export", cube, "-o", tmp_path / "\udcff.ecsv", env=strict)


@pytest.mark.parametrize("store", ["cube", "binned", "listed"])
def test_a_map_too_large_to_load_gives_the_same_exports(request, store, tmp_path, monkeypatch, verified):
    store = request.getfixturevalue(store)
    for suffix in (".fits", ".ecsv"):
        xsurvey.export_store(store, tmp_path / f"whole{suffix}")
    for module in (maps, zarr_store):
        monkeypatch.setattr(module, "MAX_LOADED_BYTES", 500)
    for name in ("FITS_BLOCK_ROWS", "ECSV_BLOCK_ROWS"):
        monkeypatch.setattr(map_export, name, 2 if "cube" not in request.node.name else 5)
    for suffix in (".fits", ".ecsv"):
        xsurvey.export_store(store, tmp_path / f"parts{suffix}")
    assert (tmp_path / "parts.ecsv").read_text() == (tmp_path / "whole.ecsv").read_text()
    with fits.open(tmp_path / "whole.fits") as whole, fits.open(verified(tmp_path / "parts.fits")) as parts:
        for one, other in zip(whole[1:], parts[1:], strict=True):
            assert (one.data.dtype, one.data.tobytes()) == (other.data.dtype, other.data.tobytes())
    notes = itertools.chain(
        xsurvey.write_figure(store, tmp_path / "kT.png", show="kT"), xsurvey.write_report(store, tmp_path / "a.html")
    )
    assert sum("one row and column in" in note for note in notes) == (0 if "listed" in request.node.name else 2)


@pytest.mark.parametrize("store", ["cube", "events"])
def test_the_report_shows_warnings_as_text(request, store, browser, tmp_path):
    warnings = ["a.pha: is doubtful; check it", "<img src=x onerror=alert(1)> </ul> {{7*7}}"]
    store = edited(request.getfixturevalue(store), tmp_path / "doubtful.zarr", warnings=warnings)
    xsurvey.write_report(store, tmp_path / "report.html")
    browser.open(tmp_path / "report.html")
    assert browser.text("#warnings ul").splitlines() == warnings
    assert browser.faults() == []


@pytest.mark.parametrize("command", ["report -o a.html", "plot -o a.pdf", "export -o a.fits.gz", "export -o a.ecsv"])
def test_no_room_gets_one_line_and_leaves_nothing(cube, tmp_path, command):
    limited = ["sh", "-c", 'ulimit -f 2 && exec "$@"', "sh", *COMMAND, *command.split(), cube]
    result = subprocess.run(limited, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1), result.stderr
    assert "cannot be written" in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")
@pytest.mark.parametrize("store", ["cube", "binned", "listed"])
def test_variables_that_a_user_has_added_stop_nothing(request, store, tmp_path, verified):
    store = shutil.copytree(request.getfixturevalue(store), tmp_path / "added.zarr")
    kt = xr.open_zarr(store, chunks=None)["kT"].drop_encoding().drop_attrs()
    added = {"entropy": 2 * kt, "is_hot": kt > 4, "label": xr.where(kt > 4, "hot", "cool").astype(object)}
    xr.Dataset(added).to_zarr(store, mode="a", consolidated=True)
    assert xsurvey.write_report(store, tmp_path / "report.html") == []
    xsurvey.write_figure(store, tmp_path / "entropy.png", show="entropy")
    for suffix in (".fits", ".ecsv"):
        xsurvey.export_store(store, tmp_path / f"maps{suffix}")
    with fits.open(verified(tmp_path / "maps.fits")) as hdus:
        exported = hdus["ENTROPY"].data if kt.ndim == 2 else hdus["BINS"].data["ENTROPY"]
        np.testing.assert_array_equal(exported, 2 * kt.values)
