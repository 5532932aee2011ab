"""The shipped networks and the calibration, on a library that nothing was trained on."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from frames.brute_force import write_zarr_list
from xsurvey.frames import demo
from xsurvey.frames.detector.pixels import Pixels, join, merged
from xsurvey.frames.detector.scene import Rates, Scene
from xsurvey.frames.detector.settings import Thresholds
from xsurvey.frames.filters.cascade import regions_of_interest
from xsurvey.frames.filters.methods import Method, scorer
from xsurvey.frames.pipeline import filter_frames
from xsurvey.frames.simulation.exposure import Conditions, expose
from xsurvey.frames.simulation.library import read_library
from xsurvey.frames.simulation.simulate import simulate_frames
from xsurvey.frames.training.evaluate import evaluate_filters
from xsurvey.runtime.execution import Execution

SOURCE = {"sources": [(300, 200, 1.0)]}


def with_truth(events, simulated):
    def keys(table):
        return (table.frame.values.astype(int) * 2048 + table.y.values) * 2048 + table.x.values

    truth = xr.open_zarr(simulated, consolidated=False)
    cosmic = truth.cosmic.values[np.searchsorted(keys(truth), keys(events))] > 0
    return events.assign(xray=events.valid & ~cosmic, background=events.valid & cosmic).load()


def observe(folder, client, conditions, frames=30_000, **settings):
    simulate_frames(folder / "frames.zarr", frames, **conditions)
    events = filter_frames(folder / "frames.zarr", folder / "events.zarr", client=client, **settings)
    return with_truth(events, folder / "frames.zarr")


def rejected(events, among):
    return 1 - events.keep.values[np.asarray(among)].mean()


@pytest.mark.parametrize(
    ("conditions", "settings"),
    [
        ({}, {}),
        ({}, {"max_loss": 0.05, "method": "sac"}),
        ({}, {"max_loss": 0.05, "method": "cascade"}),
        ({}, {"method": "cascade", "mode": "aggressive"}),
        ({"particle_rate": 0.2}, {}),
        ({"particle_rate": 4, "diffusion": 0.1, "noise": 3}, {}),
        ({"plane": True, "frames": 8000}, {}),
        ({**SOURCE, "xray_rate": 0, "diffusion": 0.1}, {}),
        ({**SOURCE, "xray_rate": 0}, {"method": "cascade"}),
    ],
)
def test_max_loss_holds_and_buys_background(tmp_path, client, conditions, settings):
    events = observe(tmp_path, client, conditions, conditions.pop("frames", 30_000), **settings)
    wanted = settings.get("max_loss", 0.02)
    assert rejected(events, events.xray) == pytest.approx(wanted, abs=0.005)
    assert rejected(events, events.background) > 3 * wanted


def test_a_source_in_a_field_loses_what_the_field_does_and_the_store_knows_it(tmp_path, client):
    events = observe(tmp_path, client, SOURCE, 60_000)
    near = np.hypot(events.x - 300, events.y - 200) < 10
    assert rejected(events, events.xray & near) == pytest.approx(rejected(events, events.xray & ~near), abs=0.01)
    at_source = events.efficiency_by_position.sel(x_cell=300, y_cell=200, method="ffill")
    assert at_source == pytest.approx(1 - rejected(events, events.xray & near), abs=0.004)
    assert np.ptp(events.efficiency_by_energy.sel(energy_bin=slice(0.3, 10)).values) < 0.01
    other = events.p_cosmic.values[events.xray.values] <= events.loss_threshold.sel(loss=0.1).item()
    assert other.mean() == pytest.approx(0.9, abs=0.007)
    assert 0.5 < events.p_cosmic.values[events.valid.values].sum() / events.background.sum() < 2


def test_frames_that_were_never_taken_do_not_pass_for_empty_ones(tmp_path):
    pixels, origin, _ = expose(read_library(None), Conditions(), 30_000, np.random.default_rng(0), 0.05)
    columns = {**pixels._asdict(), "frame": pixels.frame * 10, "cosmic": origin >= 0}
    path = write_zarr_list(tmp_path / "frames.zarr", columns)
    events = with_truth(filter_frames(path, tmp_path / "events.zarr"), path)
    assert rejected(events, events.xray) == pytest.approx(0.02, abs=0.005)


def test_context_is_blind_to_the_events_own_energy_and_pattern():
    library, frame = read_library(None), np.arange(300)
    others = expose(library, Conditions(), 300, np.random.default_rng(1), 0.05).pixels
    rates, scores = Rates.of(Scene(others, library.layout, Thresholds()), 300), []
    for island in ({200: 0.3}, {200: 9.0}, {200: 3.0, 201: 2.0}):
        own = [Pixels(frame, frame * 0 + x, frame * 0 + 99, np.full(300, kev, "f4")) for x, kev in island.items()]
        scene = Scene(merged(join([others, *own]), library.layout)[0], library.layout, Thresholds())
        events = np.flatnonzero((scene.events.x == 200) & (scene.events.y == 99))
        scores.append(scorer(Method.checked("context"))(scene, rates, events))
    assert np.ptp(scores[0]) > 1
    np.testing.assert_allclose(scores[1:], [scores[0]] * 2, atol=1e-5)


@given(st.integers(0, 999), st.sampled_from([5, 200, 700]))
def test_suppression_equals_brute_force(seed, count):
    random = np.random.default_rng(seed)
    frame, (x, y) = np.sort(random.integers(1 + count // 50, size=count)), random.integers(90, size=(2, count))
    classes = random.dirichlet([1, 1, 1], count)
    expected = np.full(count, -1)
    for best in np.argsort(-classes.max(axis=1)):
        if expected[best] < 0:
            shared = np.maximum(64 - abs(x - x[best]), 0) * np.maximum(64 - abs(y - y[best]), 0)
            rivals = (frame == frame[best]) & (classes.argmax(axis=1) == classes[best].argmax())
            expected[rivals & (expected < 0) & (shared / (2 * 64**2 - shared) > 0.5)] = best
    np.testing.assert_array_equal(regions_of_interest(frame, x, y, classes), expected)


@pytest.mark.parametrize(("library", "context", "cascade"), [("wfi_like", 0.135, 0.116), ("close_plate", 0.3, 0.3)])
def test_the_networks_beat_self_anticoincidence_on_other_peoples_libraries(shared, client, library, context, cascade):
    report = evaluate_filters(shared / f"particles/{library}.npz", frames=60_000, client=client)
    removed = {label: result["removed"][0] for label, result in report["methods"].items()}
    assert removed["context"] > max(context, removed["sac"]) and removed["grade"] == 0
    assert removed["cascade (conservative)"] > max(cascade, removed["sac"])


def test_the_demo(tmp_path):
    summary = demo.run(tmp_path, Execution(), overwrite=False)
    assert (tmp_path / demo.PICTURE).read_bytes().startswith(b"\x89PNG")
    assert xr.open_zarr(tmp_path / demo.EVENTS).sizes["event"] == summary["n_events"]
    assert summary["true_background_removed"] > 5 * summary["true_xray_loss"]
