import json

import numpy as np
import pytest
import xarray as xr
from astropy.io import fits
from astropy.table import Table
from safetensors.numpy import load_file

import toy
import xsurvey
from command import succeeds
from xsurvey.spectra.instrument import regrid
from xsurvey.spectra.instrument.grid import LogGrid
from xsurvey.spectra.instrument.synthetic import gaussian_response, write_response
from xsurvey.spectra.networks import guess
from xsurvey.spectra.networks.network import NetworkFile
from xsurvey.spectra.training import checkpoint
from xsurvey.store.weights import write_weights
from xsurvey_kernels.spectra.baseline import Gridded

STEPS = 400
WIDE = gaussian_response(np.linspace(2, 9, 3501), np.full(3500, 0.006), np.linspace(400, 120, 3500), "WIDE")
FREE = ["kT", "abundance", "redshift", "norm"]


class Stopped(Exception):
    pass


@pytest.fixture(scope="module")
def prior(toy_rmf):
    return {"rmf": toy_rmf, "nh": toy.NH, "ranges": {"kT": (3, 6)}}


@pytest.fixture(scope="module")
def network(prior, tmp_path_factory):
    path = tmp_path_factory.mktemp("trained") / "net.safetensors"
    xsurvey.train_network(path, exposure=(1e4, 1e5), width=64, depth=2, steps=STEPS, **prior)
    return path


@pytest.fixture(scope="module")
def spectra(prior, tmp_path_factory):
    path = tmp_path_factory.mktemp("known") / "known.pha"
    xsurvey.simulate_spectra(path, exposure=1e5, shape=400, seed=7, **prior)
    return path


@pytest.fixture(scope="module")
def wide_rmf(tmp_path_factory):
    path = tmp_path_factory.mktemp("wide") / "wide.rsp"
    write_response(path, WIDE)
    return path


def gridded(rates, exposure):
    grid = LogGrid.covering(2, 9, 5e-4)
    onto_grid = regrid.overlaps(WIDE.channel_bins, grid)
    area = onto_grid @ (WIDE.matrix @ np.diff(np.log(WIDE.energy_bins))[:, 0]) * exposure
    counts = np.random.default_rng(0).poisson(rates * exposure)
    return grid, Gridded(counts @ onto_grid.T, np.tile(area, (len(rates), 1)))


def test_evaluate_agrees_with_maps_and_the_floor_with_fits(fit, network, spectra, toy_rmf, tmp_path):
    printed = succeeds(
        "spectra", "evaluate", spectra, "--network", network, "--rmf", toy_rmf, "-o", "a.png", cwd=tmp_path
    )
    (scores,) = json.loads((tmp_path / "a.json").read_text())["scores"]
    assert "known.pha: 400 spectra" in printed
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")

    truth = fits.getdata(spectra, "TRUTH")
    trained, generic = fit(spectra, network=network), fit(spectra)
    np.testing.assert_allclose(trained["cstat"], generic["cstat"], atol=0.5)

    def measure(values, name):
        return np.diff(np.percentile(values / truth[name], [16, 84])).item() / 2

    for name in FREE:
        assert scores[name]["delta68"] == pytest.approx(measure(trained[f"{name}_guess"], name), rel=0.01)
        assert scores[name]["floor"] == pytest.approx(measure(trained[name], name), rel=0.2)
        assert scores[name]["delta68"] < min(2.5 * scores[name]["floor"], measure(generic[f"{name}_guess"], name))
        assert 0.58 < scores[name]["coverage"] < 0.85


def test_the_shipped_network_knows_its_errors(wide_rmf):
    long, short = xsurvey.evaluate_network(rmf=wide_rmf, nh=0, exposures=[1e5, 1e3], count=500, abund="aspl")["scores"]
    for name in FREE:
        assert short[name]["floor"] == pytest.approx(10 * long[name]["floor"], rel=1e-3)
        assert 0.55 < long[name]["coverage"] < 0.85
    assert long["kT"]["delta68"] < 2 * long["kT"]["floor"]


def test_a_network_knows_its_limits(fit, network, spectra, toy_rmf, tmp_path):
    for options, cause in [
        ({"nh": 0.3}, "--nh 0.1"),
        ({"abund": "aspl"}, "--abund angr"),
        ({"band": (5, 8)}, "--band 4 8"),
    ]:
        with pytest.raises(xsurvey.XsurveyError, match=f"net.safetensors: was trained for {cause}"):
            fit(spectra, network=network, **options)
        with pytest.raises(xsurvey.XsurveyError, match=f"net.safetensors: was trained for {cause}"):
            xsurvey.evaluate_network(network=network, rmf=toy_rmf, **options)
    with fits.open(toy_rmf) as hdus:
        hdus[1].data["MATRIX"][:100] *= 0.5
        hdus.writeto(tmp_path / "other.rsp")
    with pytest.raises(xsurvey.XsurveyError, match=r"the response toy\.rsp"):
        fit(spectra, network=network, rmf=tmp_path / "other.rsp")
    (tmp_path / "cut").write_bytes(network.read_bytes()[:-100])
    with pytest.raises(xsurvey.XsurveyError, match="not a whole xsurvey network"):
        fit(spectra, network=tmp_path / "cut")


def test_evaluate_refuses_what_it_cannot_score(network, counts, toy_rmf, tmp_path):
    def refused(cause, *arguments, **options):
        with pytest.raises(xsurvey.XsurveyError, match=cause):
            xsurvey.evaluate_network(*arguments, **{"network": network, "rmf": toy_rmf, **options})

    spectrum = toy.write_pha(tmp_path / "a.pha", {"COUNTS": counts})
    refused("a.pha: does not state its parameters", spectrum)
    table = fits.BinTableHDU(Table(np.array([toy.PLASMA] * 2), names=toy.NAMES), name="TRUTH")
    fits.append(spectrum, table.data, table.header)
    refused("a.pha: its TRUTH is not 1 rows", spectrum)
    refused("--exposure and --count are for simulated", spectrum, count=100)
    refused("give --nh", network=None)
    refused("does not say what to write", output=tmp_path / "a.txt")
    (tmp_path / "a.json").write_text("mine")
    refused("a.json: is not an xsurvey output", output=tmp_path / "a.png", overwrite=True)


def test_training_resumes_to_the_same_weights(prior, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "SAVE_SECONDS", 0)
    options = {"exposure": (1e4, 1e5), "architecture": "mlp", "width": 8, "depth": 1, "steps": 12, **prior}
    whole, broken, reports = tmp_path / "whole", tmp_path / "broken", []

    def stop(done, total):
        if done >= 2:
            raise Stopped

    with pytest.raises(Stopped):
        xsurvey.train_network(broken, progress=stop, **options)
    assert [path.name for path in tmp_path.iterdir()] == ["broken.checkpoint"]
    with pytest.raises(xsurvey.XsurveyError, match="differs in seed"):
        xsurvey.train_network(broken, seed=1, **options)
    xsurvey.train_network(broken, progress=lambda done, total: reports.append(done), **options)
    xsurvey.train_network(whole, **options)
    assert 2 <= reports[0] < reports[-1] == 12
    np.testing.assert_equal(load_file(broken), load_file(whole))
    assert sorted(tmp_path.iterdir()) == [broken, whole]


def test_weights_of_format_1_give_values_without_errors(tmp_path):
    grid, centre = LogGrid(0.008, 160, 128), np.float32([np.log(4), 0.5, np.log(1.03), 11, 0])
    shapes = {"first": (256, 4), "layers.0.linear": (4, 4), "last": (4, 5)}
    arrays = {f"{name}.kernel": np.zeros(shape, "f4") for name, shape in shapes.items()}
    arrays |= {f"{name}.bias": np.zeros(shape[1], "f4") for name, shape in shapes.items()}
    arrays |= {f"layers.0.norm.{name}": np.ones(4, "f4") for name in ("scale", "bias")}
    record = {"format_version": 1, "mlp": {"width": 4, "depth": 1}, "grid": vars(grid), "estimates": FREE}
    record |= {"settings": {"abund": "angr"}, "band": None}
    write_weights(tmp_path / "old", arrays | {"centre": centre, "spread": np.ones(5, "f4")}, "spectra", record)
    values, errors = guess.estimates(NetworkFile.at(tmp_path / "old"), *gridded(np.ones((2, 3500)), 1), "angr")
    np.testing.assert_allclose(values[:, :3], [[4, 0.5, 0.03]] * 2, rtol=1e-5)
    assert np.isnan(errors).all()


def test_the_classifier_is_sure_only_where_the_counts_allow(wide_rmf):
    rng = np.random.default_rng(8)
    cooler = rng.uniform([1.5, 0.3, 0, 100, 0.2], [4, 1.2, 0.1, 400, 0.5], (64, 5))
    parts = [cooler, cooler * [2.2, 1, 1, 1, 1]]
    one, other = xsurvey.expected_counts(parts, rmf=wide_rmf, nh=0, exposure=1, abund="wilm")

    def odds_of_one(rates, exposure):
        odds = guess.component_odds(*gridded(rates, exposure))
        np.testing.assert_allclose(odds.sum(axis=1), 1)
        return odds[:, 0]

    assert np.mean(odds_of_one(one, 3e6) > 0.5) > 0.9
    assert np.mean(odds_of_one(one + other, 3e6) < 0.1) > 0.9
    assert 0.2 < np.median(odds_of_one(one + other, 10)) < 0.5


def test_the_papers_network_alone_and_in_a_sweep(tmp_path):
    edges = np.linspace(6.0, 7.0, 501)
    write_response(tmp_path / "a.rsp", gaussian_response(edges, np.full(500, 0.02), np.full(500, 2000.0), "IRON"))
    prior = {"rmf": tmp_path / "a.rsp", "nh": 0, "band": (6.4, 6.8), "freeze": {"kT": 4, "redshift": 0, "abundance": 1}}
    xsurvey.train_network(tmp_path / "net", exposure=(1e6, 1e6), architecture="paper", width=8, steps=10, **prior)
    assert load_file(tmp_path / "net")["layers.0.kernel"].shape == (400, 8)
    report = xsurvey.evaluate_network(network=tmp_path / "net", exposures=[1e6, 1e4], count=250, **prior)
    for scores in report["scores"]:
        assert scores["norm"]["delta68"] < 0.15
        assert scores["norm"]["coverage"] is None

    options = ["--rmf", "a.rsp", "--nh", 0, "--band", 6.4, 6.8, "--freeze", "kT=4", "--freeze", "redshift=0"]
    options += ["--width", 16, "--depth", 1, "--depth", 3, "--trials", 4, "--together", 2, "--epochs", 10]
    printed = succeeds("spectra", "sweep", *options, "--workers", 1, "-o", "sweep.zarr", cwd=tmp_path)
    sweep = xr.open_zarr(tmp_path / "sweep.zarr").load().sel(width=16)
    assert len(np.unique(sweep["loss"])) == 8
    best = sweep.isel(trial=sweep["loss"].argmin("trial"))
    assert best["norm"].sel(depth=3) < best["norm"].sel(depth=1)
    assert f"{best['norm'].sel(depth=3).item():.2%}" in printed.splitlines()[-1]
