"""A component that a user defines goes wherever a built-in one does."""

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from astropy.io import fits

import toy
import xsurvey
from command import refusal


class Blackbody(xsurvey.Additive):
    xspec = "hearth"
    hearth_kT = xsurvey.Parameter("kT", start=1, range=(0.2, 5), unit="keV", role=xsurvey.Role.TEMPERATURE)

    def flux(self, tables, kt):
        return 8.0525 * tables.energy**3 / kt**4 / jnp.expm1(tables.energy / kt)


MODEL = {"model": "TBabs*(bapec + hearth)", "nh": toy.NH}
TRUTH = dict(zip(toy.NAMES, toy.PLASMA, strict=True)) | {"hearth_kT": 2.5, "hearth_norm": 2e-3}


@pytest.fixture(scope="module")
def store(toy_rmf, tmp_path_factory):
    """Fitted by workers, which cannot import this file."""
    folder = tmp_path_factory.mktemp("hearth")
    elsewhere = {"cluster": "local-cpu", "workers": 1}
    xsurvey.simulate_spectra(folder / "a.pha", rmf=toy_rmf, exposure=1e7, shape=300, freeze=TRUTH, **MODEL, **elsewhere)
    xsurvey.map_spectra(folder / "a.pha", folder / "maps.zarr", workers=1, **MODEL)
    return folder / "maps.zarr"


def test_it_is_folded_as_written(toy_rmf):
    values, energy = {"hearth_kT": 2.5, "hearth_norm": 2e-3}, toy.EDGES[1:] - 0.001
    by_hand = toy.response().matrix @ (2e-3 * 8.0525 * energy**2 / 2.5**4 / np.expm1(energy / 2.5) * 0.002)
    np.testing.assert_allclose(
        xsurvey.expected_counts(values, model="hearth", rmf=toy_rmf, exposure=1), by_hand, rtol=1e-3
    )


def test_it_is_simulated_fitted_and_stored(store):
    maps, truth = xr.open_zarr(store), fits.getdata(store.with_name("a.pha"), "TRUTH")
    assert (maps["status"] == 0).mean() > 0.95
    pulls = np.array([(maps[name] - truth[name]) / maps[f"{name}_err"] for name in TRUTH])
    np.testing.assert_allclose(pulls.std(axis=1), 1, atol=0.2)
    np.testing.assert_allclose(np.median(pulls, axis=1), 0, atol=0.3)
    assert maps["hearth_kT"].units == "keV"


def test_it_is_plotted_and_exported(store, tmp_path):
    assert xsurvey.plot_map(store, "hearth_kT").get_ylabel() == "Hearth kT (keV)"
    residuals = xsurvey.plot_bin(store, 7)[1].lines[0].get_ydata()
    plt.close("all")
    assert np.std(residuals) == pytest.approx(1, abs=0.15)
    xsurvey.export_store(store, tmp_path / "bin.pha", bin=7)
    assert "model TBabs*(bapec + hearth)" in (tmp_path / "bin.xcm").read_text()


def test_its_spectra_need_its_code(store, tmp_path, monkeypatch):
    assert "hearth is not a component" in refusal("plot", store, "--bin", 0, "-o", tmp_path / "a.png")
    monkeypatch.setattr(Blackbody, "flux", lambda self, tables, kt: tables.energy / kt)
    with pytest.raises(xsurvey.XsurveyError, match="hearth: has changed"):
        xsurvey.plot_bin(store, 0)
    with pytest.raises(xsurvey.XsurveyError, match="from a different run"):
        xsurvey.map_spectra(store.with_name("a.pha"), store, **MODEL)


def test_a_model_needs_no_plasma(toy_rmf):
    model, truth = (
        {"model": "hearth + powerlaw", "rmf": toy_rmf, "exposure": 1e7},
        {"hearth_kT": 0.7, "hearth_norm": 0.05},
    )
    truth |= {"photon_index": 1.2, "powerlaw_norm": 0.02}
    maps = xsurvey.fit_spectra(xsurvey.expected_counts(truth, **model).round(), **model)
    assert maps["status"] == 0
    assert max(abs(maps[name] - value) / maps[f"{name}_err"] for name, value in truth.items()) < 0.2


def test_a_declared_norm_may_come_first_and_be_held(toy_rmf):
    class Diffuse(xsurvey.Additive):
        xspec = "diffuse"
        diffuse_norm = xsurvey.Parameter("norm", start=0.01, range=(0, 1), role=xsurvey.Role.NORM, is_held=True)
        slope = xsurvey.Parameter("PhoIndex", start=2, range=(0, 3), is_held=True)

        def flux(self, tables, slope):
            return tables.energy ** (1 - slope)

    plasma, shared = dict(zip(toy.NAMES, toy.PLASMA, strict=True)), {"rmf": toy_rmf, "exposure": 1e7}
    counts = xsurvey.expected_counts(
        plasma | {"photon_index": 2, "powerlaw_norm": 0.01}, model="bapec + powerlaw", **shared
    )
    maps = xsurvey.fit_spectra(counts.round(), model="bapec + diffuse", **shared)
    assert np.abs(toy.pulls(maps, toy.PLASMA)).max() < 0.2


def test_a_change_to_what_flux_reads_is_noticed(toy_rmf):
    widths, found = [0.01], []

    class Line(xsurvey.Additive):
        xspec = "line"

        def flux(self, tables):
            return jnp.exp(-0.5 * ((tables.energy - 6) / widths[-1]) ** 2) / widths[-1]

    for width in (0.01, 0.05):
        widths.append(width)
        found.append(xsurvey.expected_counts({"line_norm": 1}, model="line", rmf=toy_rmf, exposure=1).max())
    assert found[0] == pytest.approx(5 * found[1], rel=0.05)


def test_a_built_in_name_is_not_taken_over():
    with pytest.raises(xsurvey.XsurveyError, match="is a component already"):
        type("Mine", (xsurvey.Additive,), {"xspec": "PowerLaw"})
