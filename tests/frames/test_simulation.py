import json

import numpy as np
import pytest
import xarray as xr
from astropy.io import fits

from frames.brute_force import as_rows
from xsurvey.errors import XsurveyError
from xsurvey.frames.pipeline import filter_frames
from xsurvey.frames.simulation.exposure import Conditions, expose
from xsurvey.frames.simulation.geant4.mass_model import BUILT_IN, Sensor, built_in_models, read_mass_model
from xsurvey.frames.simulation.geant4.particles import geant4_environment, simulate_particles
from xsurvey.frames.simulation.geant4.protons import draw_protons, enclosing_sphere, pixel_deposits
from xsurvey.frames.simulation.library import DEMO_LIBRARY, read_library
from xsurvey.frames.simulation.simulate import simulate_frames
from xsurvey.frames.training.evaluate import evaluate_filters
from xsurvey.frames.training.train import train_filter

OPEN = (BUILT_IN / "open.toml").read_text()


@pytest.fixture
def geant4():
    try:
        geant4_environment()
    except XsurveyError as error:
        pytest.skip(str(error))


def test_fits_and_zarr_hold_the_same_frames_at_the_rates_asked(tmp_path):
    for name in ("frames.fits", "frames.zarr"):
        simulate_frames(tmp_path / name, 5000, xray_rate=2, sources=[(100, 400, 0.5)], seed=3)
    with fits.open(tmp_path / "frames.fits") as hdus:
        hdus.verify("exception")
        pixels, photons = (np.array(hdus[name].data) for name in ("EVENTS", "PHOTONS"))
    np.testing.assert_array_equal(pixels["SIGNAL"], xr.open_zarr(tmp_path / "frames.zarr", consolidated=False).energy)
    assert len(photons) == pytest.approx(12_500, rel=0.03)
    assert np.sum(np.hypot(photons["X"] - 100, photons["Y"] - 400) < 7) == pytest.approx(2500, rel=0.06)
    assert np.median(photons["ENERGY"]) == pytest.approx(3**0.5, rel=0.05)
    assert len(set(pixels["FRAME"][pixels["COSMIC"] == 1])) == pytest.approx(5000 * (1 - np.exp(-1)), rel=0.03)
    with pytest.raises(XsurveyError, match="already exists"):
        simulate_frames(tmp_path / "frames.fits", 10)
    for name in ("frames.fits", "frames.zarr"):
        simulate_frames(tmp_path / name, 10, overwrite=True)


def test_diffusion_splits_charge_and_keeps_it():
    library, random = read_library(None), np.random.default_rng(0)
    pixels, _, photons = expose(library, Conditions(particle_rate=0, diffusion=0.1), 5000, random, 0)
    assert pixels.energy.sum() == pytest.approx(photons.energy.sum(), rel=0.003)
    assert len(pixels.x) > 1.5 * len(photons.x)


@pytest.mark.parametrize("name", ["cube.fits", "cube.zarr"])
def test_dense_frames_give_back_their_photons(tmp_path, name):
    simulate_frames(tmp_path / name, 12, particle_rate=0, xray_rate=5, gain=3, noise=2, seed=1)
    events = as_rows(filter_frames(tmp_path / name, tmp_path / "events.zarr", gain=3, method="grade"))
    if name.endswith("fits"):
        truth = [fits.getdata(tmp_path / name, "TRUTH")[column] for column in ("FRAME", "RAWX", "RAWY", "SIGNAL")]
    else:
        truth = [
            xr.open_zarr(tmp_path / name, consolidated=False)[f"truth_{column}"]
            for column in ("frame", "x", "y", "energy")
        ]
    np.testing.assert_allclose(events[:, :4], np.transpose(truth), atol=0.04)


def test_the_plane_has_one_entry_a_frame_in_each_quadrant():
    plane, quadrant = read_library(None, plane=True), read_library(None)
    lit = [
        len(expose(library, Conditions(xray_rate=0), 20_000, np.random.default_rng(0), 0).pixels.x)
        for library in (plane, quadrant)
    ]
    assert lit[0] == pytest.approx(4 * lit[1], rel=0.04)


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"x": [512]}, "outside a quadrant"), ({"energy_kev": [np.nan]}, "NaN"), ({"y": [1, 2]}, "length")],
)
def test_faulty_libraries_are_refused(tmp_path, change, cause):
    np.savez(tmp_path / "library.npz", **{"primary": [0], "x": [1], "y": [1], "energy_kev": [1.0], **change})
    with pytest.raises(XsurveyError, match=cause):
        read_library(tmp_path / "library.npz")


@pytest.mark.parametrize("method", ["context", "cascade"])
def test_trained_weights_filter_but_are_not_evaluated_on_their_own_library(tmp_path, method):
    weights = tmp_path / "weights.safetensors"
    losses = train_filter([DEMO_LIBRARY], weights, method=method, steps=30)["losses"]
    # Below the loss of even odds on each class.
    assert losses.get("ContextNetwork", 0) < 0.45 and losses.get("WindowClassifier", 0) < np.log(4)
    simulate_frames(tmp_path / "frames.fits", 100)
    events = filter_frames(tmp_path / "frames.fits", tmp_path / "events.zarr", method=method, network=weights)
    assert len(np.unique(events.p_cosmic)) > 10
    with pytest.raises(XsurveyError, match="was trained on it"):
        evaluate_filters(DEMO_LIBRARY, networks=[weights])


def test_evaluate_writes_a_picture_and_its_numbers(tmp_path):
    report = evaluate_filters(DEMO_LIBRARY, tmp_path / "curves.png", methods=["sac", "context"], frames=20_000)
    assert json.loads((tmp_path / "curves.json").read_text())["methods"] == report["methods"]
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert report["methods"]["context"]["lost"][0] == pytest.approx(0.05, abs=0.001)
    # Reusing a proton adds no knowledge of how many are like it.
    share, error = report["methods"]["sac"]["removed"]
    assert error == pytest.approx(np.sqrt(share * (1 - share) / report["protons"]), rel=0.25)


def test_mass_models_load_as_people_save_them(tmp_path):
    assert all(read_mass_model(name).boxes()[0].name == "sensor" for name in built_in_models())
    (tmp_path / "é.toml").write_text(OPEN.replace("floor_mm", "Floor_MM"), encoding="utf-8-sig", newline="\r\n")
    assert read_mass_model(tmp_path / "é.toml") == read_mass_model("Open")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("floor_mm", "flor_mm", "cavity.flor_mm"),
        ("hole_mm = 136", "", "overlap"),
        ("= 130", "= -1", "pixel_um"),
        ("= 22", "22", "line"),
    ],
)
def test_faulty_mass_models_are_named(tmp_path, old, new, cause):
    (tmp_path / "model.toml").write_text(OPEN.replace(old, new))
    with pytest.raises(XsurveyError, match=cause):
        read_mass_model(tmp_path / "model.toml")


def test_protons_are_isotropic_and_uniform_inside_the_sphere():
    model = read_mass_model("open")
    protons, (centre, radius) = draw_protons(model, 100_000, np.random.default_rng(0)), enclosing_sphere(model.boxes())
    start, direction = protons[:, :3] - centre, protons[:, 3:6]
    misses = np.linalg.norm(np.cross(start - [radius / 3, 0, 0], direction), axis=1)
    assert np.mean(misses < radius / 2) == pytest.approx(0.25, abs=0.005)
    assert np.mean(direction[:, 2] ** 2) == pytest.approx(1 / 3, abs=0.005)


def test_a_step_is_shared_among_the_pixels_that_it_crosses():
    lit = pixel_deposits(np.array([[7, 0.5, -0.6, 0.76, -0.6, 100.0]]), Sensor())
    assert [lit[name].tolist() for name in ("thrown", "quadrant", "x", "y")] == [[7, 7], [1, 1], [0, 1], [511, 511]]
    np.testing.assert_allclose(lit["energy"], 50, atol=2)


def test_geant4_makes_a_library_of_minimum_ionising_tracks(geant4, tmp_path):
    made = simulate_particles("compact", tmp_path / "library.npz", protons=21_000, workers=2)
    library = read_library(tmp_path / "library.npz")
    # About three particles a second in each square centimetre, leaving 0.3-0.4 keV in each micron.
    assert 2 < made["entries_a_second"] / 44.3 < 4
    assert 150 < np.median(np.add.reduceat(library.energy, library.starts[:-1])) < 400


def test_geant4_names_an_unknown_material(geant4, tmp_path):
    (tmp_path / "model.toml").write_text(OPEN.replace('"Mo"', '"cheese"'))
    with pytest.raises(XsurveyError, match="no material 'cheese'"):
        simulate_particles(tmp_path / "model.toml", tmp_path / "library.npz", protons=10)
