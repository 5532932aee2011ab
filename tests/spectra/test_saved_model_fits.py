"""Fits of users' models find the truth from starts that are far from it."""

import numpy as np
import pytest
from astropy.io import fits
from scipy import special

import toy
import xsurvey
from xsurvey import Free, Model
from xsurvey.spectra.models.building import fit_model
from xsurvey.spectra.models.xspec import model_for

PLASMA = dict(zip(toy.NAMES, toy.PLASMA, strict=True))
SPECTRA = 200


def drawn(mean):
    return np.random.default_rng(14).poisson(np.broadcast_to(mean, (SPECTRA, toy.CHANNELS)))


def assert_recovers(maps, truth):
    pulls = np.array([(maps[name] - value) / maps[f"{name}_err"] for name, value in truth.items()])
    assert np.abs(pulls).max() < 6
    np.testing.assert_allclose(pulls.std(axis=1), 1, atol=0.2)
    np.testing.assert_allclose(np.median(pulls, axis=1), 0, atol=0.3)


def folded(photons_below):
    return toy.response().matrix @ np.diff(photons_below(toy.EDGES))


def test_lines_are_found_wherever_they_lie(toy_rmf):
    centre = np.linspace(4.5, 7, SPECTRA)

    def photons_below(edges, centre):
        return (
            0.02 * np.log(edges)
            + 1e-4 * special.ndtr((edges - centre) / 0.01)
            + 3e-5 * special.ndtr((edges - 1.1 * centre) / 0.01)
        )

    counts = drawn([toy.EXPOSURE * folded(lambda edges: photons_below(edges, each)) for each in centre])  # noqa: B023
    line = Model("gaussian", LineE=Free(6.4))
    twin = Model("gaussian", LineE=1.1 * line["LineE"], Sigma=line["Sigma"], norm=0.3 * line["norm"])
    maps = xsurvey.fit_spectra(counts, model=Model("powerlaw") + line + twin, rmf=toy_rmf, exposure=toy.EXPOSURE)
    assert_recovers(maps, {
        "photon_index": 1, "line_energy": centre, "line_sigma": 0.01, "line_norm": 1e-4, "line_energy_2": 1.1 * centre,
    })  # fmt: skip
    assert maps["line_energy"].xspec_parameter == 3


def test_a_line_whose_norm_is_tied_still_moves(toy_rmf):
    truth = {"photon_index": 1.8, "powerlaw_norm": 0.02, "line_norm": 1e-4, "line_energy": 5, "line_energy_2": 6.43}
    shared = {"model": "powerlaw + gaussian + gaussian", "rmf": toy_rmf, "exposure": toy.EXPOSURE}
    shared |= {"ties": {"line_norm_2": "0.5*line_norm"}, "freeze": {"line_sigma": 0.01, "line_sigma_2": 0.01}}
    counts = drawn(xsurvey.expected_counts(truth, **shared))
    assert_recovers(xsurvey.fit_spectra(counts, start={"line_energy": 5.1}, **shared), truth)


def test_a_strange_line_does_not_mislead_the_redshift_scan(toy_rmf):
    truth = PLASMA | {"line_energy": np.linspace(4.5, 6.1, SPECTRA), "line_norm": 1e-3}
    shared = {"model": "bapec + gaussian", "freeze": {"line_sigma": 0.005}, "rmf": toy_rmf, "exposure": 1e6}
    assert_recovers(xsurvey.fit_spectra(drawn(xsurvey.expected_counts(truth, **shared)), **shared), truth)


def test_neutral_iron_is_not_taken_for_the_plasmas(toy_rmf):
    truth = PLASMA | {"line_norm": 3e-4}
    shared = {"model": "bapec + zfeklor", "ties": {"line_redshift": "redshift"}, "rmf": toy_rmf, "exposure": 1e6}
    shared["ranges"] = {"redshift": (0, 0.1)}
    assert_recovers(xsurvey.fit_spectra(drawn(xsurvey.expected_counts(truth, **shared)), **shared), truth)


def test_a_gain_is_fitted_as_xspec_shifts_the_response_and_keeps_the_area(toy_rmf):
    energy, response = (toy.EDGES[1:] + toy.EDGES[:-1]) / 2, toy.response()
    area, edges = response.matrix.sum(axis=0), toy.EDGES - 0.012
    photons = np.diff(0.05 * np.log(edges) + 2e-4 * special.ndtr((edges - 6.4) / 0.01))
    counts = drawn(1e6 * response.matrix @ (photons * np.interp(energy - 0.012, energy, area) / area))
    maps = xsurvey.fit_spectra(
        counts, model="powerlaw + gaussian", freeze={"line_energy": 6.4}, free="gain_offset", rmf=toy_rmf,
        exposure=1e6, band=(4.2, 7.8),
    )  # fmt: skip
    assert_recovers(maps, {"gain_offset": 0.012, "powerlaw_norm": 0.05, "photon_index": 1, "line_norm": 2e-4})


def test_a_redshift_is_found_without_a_plasma(toy_rmf):
    redshift, shared = np.linspace(0, 0.3, SPECTRA), {"rmf": toy_rmf, "exposure": toy.EXPOSURE}
    truth = {"photon_index": 1.8, "powerlaw_norm": 0.02, "line_norm": 5e-5, "line_redshift": redshift}
    shared |= {"model": "powerlaw + zfeklor", "free": "line_redshift"}
    assert_recovers(xsurvey.fit_spectra(drawn(xsurvey.expected_counts(truth, **shared)), **shared), truth)


def test_a_table_with_two_minima_is_flagged_and_its_lower_one_found(toy_rmf, tmp_path):
    energy, indices = (toy.EDGES[1:] + toy.EDGES[:-1]) / 2, np.array([1.0, 2.0, 3.0, 2.0, 0.0])
    nodes = {
        "NAME": ["bend"],
        "METHOD": [0],
        "INITIAL": [0.1],
        "DELTA": [0.1],
        "NUMBVALS": [5],
        "VALUE": [np.arange(5.0)],
    }
    nodes |= {"MINIMUM": [0.0], "BOTTOM": [0.0], "TOP": [4.0], "MAXIMUM": [4.0]}
    tables = {
        "PARAMETERS": nodes,
        "ENERGIES": {"ENERG_LO": toy.EDGES[:-1], "ENERG_HI": toy.EDGES[1:]},
        "SPECTRA": {"PARAMVAL": np.arange(5.0), "INTPSPEC": 0.002 * (energy / 6) ** -indices[:, None]},
    }
    hdus = [
        fits.BinTableHDU.from_columns([toy.column(*item) for item in each.items()], name=name)
        for name, each in tables.items()
    ]
    hdus[0].header.update(NINTPARM=1, NADDPARM=0)
    primary = fits.PrimaryHDU(header=fits.Header({"MODLNAME": "zigzag", "ADDMODEL": True, "REDSHIFT": False}))
    fits.HDUList([primary, *hdus]).writeto(tmp_path / "zigzag.mod")
    shared = {"model": f"atable{{{tmp_path}/zigzag.mod}}", "rmf": toy_rmf, "exposure": toy.EXPOSURE}
    counts = xsurvey.expected_counts({"zigzag_bend": [1.5, 3.8], "zigzag_norm": 0.002}, **shared)
    maps = xsurvey.fit_spectra(np.random.default_rng(0).poisson(counts), **shared)
    assert maps["status"].values.tolist() == [xsurvey.Status.UNCONSTRAINED, 0]
    assert maps["zigzag_bend"][1] == pytest.approx(3.8, abs=0.05)


def test_a_files_values_are_only_one_start(toy_rmf, tmp_path):
    (file := tmp_path / "far.xcm").write_text(
        "model bapec + apec\n9 1\n2 1\n0.2 1\n900 1\n50 1\n1.5 -1\n= p2\n= p3\n0 -1\n"
    )
    counts = drawn(xsurvey.expected_counts(PLASMA, model="bapec", rmf=toy_rmf, exposure=5 * toy.EXPOSURE))
    assert_recovers(xsurvey.fit_spectra(counts, model=file, rmf=toy_rmf, exposure=5 * toy.EXPOSURE), PLASMA)


def test_a_lines_strength_runs_from_removed_to_whole(toy_rmf):
    shared = {"rmf": toy_rmf, "nh": toy.NH, "exposure": 5 * toy.EXPOSURE}
    whole, removed = (xsurvey.expected_counts(PLASMA, remove_lines=lines, **shared) for lines in ((), "w"))
    assert toy.EDGES[np.argmax(whole - removed)] == pytest.approx(6.7004 / 1.03, abs=0.003)
    maps = xsurvey.fit_spectra(drawn(0.3 * removed + 0.7 * whole), free_lines="Fe XXV 7 1", **shared)
    assert_recovers(maps, PLASMA | {"w_strength": 0.7})

    model = fit_model({"nh": toy.NH, "free_lines": "w"})
    exported = model_for(model, PLASMA | {"w_strength": 0.7})
    assert exported.expression == "TBabs*(bapec + gaussian)"
    line = dict(
        zip(("line_energy", "line_sigma", "line_norm"), [each.value for each in exported.parameters[-3:]], strict=True)
    )
    put_back = xsurvey.expected_counts(line, model="TBabs*gaussian", **shared)
    assert np.abs(put_back - 0.7 * (whole - removed)).sum() < 3e-3 * put_back.sum()


@pytest.mark.parametrize("is_diagonal", [False, True])
def test_a_background_model_is_folded_without_the_area(tmp_path, is_diagonal):
    from xsurvey.spectra.instrument.synthetic import gaussian_response, write_response

    widths, area = np.full(toy.CHANNELS, 0.006), np.linspace(300, 150, toy.CHANNELS)
    write_response(tmp_path / "a.rsp", gaussian_response(toy.EDGES, widths, area, "TOY"))
    (tmp_path / "nxb.mo").write_text(
        "model 2:nxb constant(powerlaw + gaussian)\n1 1\n1 -1\n0.1 -1\n7.47 -1\n0.004 1\n= nxb:p3/4\n"
    )
    level = np.diff(0.1 * np.log(toy.EDGES) + 0.025 * special.ndtr((toy.EDGES - 7.47) / 0.005))
    level = level if is_diagonal else gaussian_response(toy.EDGES, widths, np.ones_like(area), "TOY").matrix @ level
    shared = {"rmf": tmp_path / "a.rsp", "nh": toy.NH, "exposure": 5 * toy.EXPOSURE, "band": (4.1, 7.9)}
    source = xsurvey.expected_counts(PLASMA, **{key: shared[key] for key in ("rmf", "nh", "exposure")})
    maps = xsurvey.fit_spectra(
        drawn(source + 0.6 * level * shared["exposure"]), background_model=tmp_path / "nxb.mo",
        diagonal_background=is_diagonal, background_area=4, source_area=2, **shared,
    )  # fmt: skip
    assert_recovers(maps, PLASMA | {"background_factor": 1.2, "background_line_sigma": 0.005})
