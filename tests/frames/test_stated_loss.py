"""What a store says of its filter, against the simulated truth."""

import numpy as np
import pytest
from matplotlib.figure import Figure

from frames.test_methods import observe, rejected
from xsurvey import XsurveyError, filter_frames, plot_events, simulate_frames, train_filter
from xsurvey.errors import collected_warnings
from xsurvey.frames.detector.pixels import Layout, Pixels
from xsurvey.frames.detector.scene import Scene
from xsurvey.frames.detector.settings import Thresholds
from xsurvey.frames.filtering.plan import Bands
from xsurvey.frames.filtering.rejection import estimate_rejection
from xsurvey.frames.filtering.time_bins import change_times
from xsurvey.frames.filters.own_charge import cluster_owners

FE55 = {"energies": (5.895, 5.895), "diffusion": 0.1, "noise": 3}


def stated_at(events, x, y):
    return 1 - events.efficiency_by_position.sel(x_cell=x, y_cell=y, method="ffill").item()


@pytest.mark.parametrize("method", ["context", "sac"])
def test_a_transfer_trail_is_no_company(tmp_path, client, method):
    events = observe(tmp_path, client, {**FE55, "xray_rate": 10, "cti": 1e-4}, 2000, method=method)
    assert rejected(events, events.xray) == pytest.approx(0.02, abs=0.005)
    last_rows = 1 - events.efficiency_by_position.sel(y_cell=448).mean().item()
    assert rejected(events, events.xray & (events.y >= 448)) == pytest.approx(last_rows, abs=0.01)
    assert last_rows < 0.04


def test_a_trail_that_noise_has_broken_is_still_the_events_own():
    columns = {100: [(50, 5.0), (51, 0.2), (52, 0.09), (55, 0.12)], 200: [(50, 5.0), (51, 0.2), (52, 4.0)]}
    columns[105] = [(55, 0.12)]  # out of line
    y, x, energy = np.array(sorted((y, x, kev) for x, lit in columns.items() for y, kev in lit)).T
    pixels = Pixels(np.zeros(len(x), int), x.astype(int), y.astype(int), energy.astype("f4"))
    scene = Scene(pixels, Layout(512, 512), Thresholds())
    owners = cluster_owners(scene)[scene.label]
    assert set(owners[x == 100]) == {0} and set(owners[x == 200]) == {-1} and owners[x == 105] > 0


@pytest.mark.parametrize("method", ["context", "sac"])
def test_a_piled_up_source_has_the_loss_of_its_cell_and_makes_no_tracks(tmp_path, client, method):
    events = observe(tmp_path, client, {**FE55, "xray_rate": 3, "sources": [(290, 220, 3)]}, 4000, method=method)
    in_cell = (events.x // 64 == 4) & (events.y // 64 == 3)
    assert rejected(events, events.xray & in_cell) == pytest.approx(stated_at(events, 290, 220), abs=0.015)
    assert rejected(events, events.xray) == pytest.approx(0.02, abs=0.005)
    simulate_frames(tmp_path / "closed.zarr", 4000, xray_rate=0, diffusion=0.1, noise=3)
    closed = filter_frames(tmp_path / "closed.zarr", tmp_path / "closed-events.zarr", method="grade", client=client)
    assert events.n_tracks == pytest.approx(closed.n_tracks, rel=0.06)


def test_a_flare_is_in_the_efficiency_and_not_in_the_corrected_light_curve(tmp_path, client):
    events = observe(tmp_path, client, {**FE55, "xray_rate": 10, "flares": [(1600, 2000, 20)]}, 4000, max_loss=0.05)
    stated = 1 - events.efficiency_by_time.sel(time_bin=events.time, method="ffill").values
    errors = events.efficiency_by_time_error.sel(time_bin=events.time, method="ffill").values
    in_flare = ((events.frame >= 1600) & (events.frame < 2000)).values
    assert rejected(events, events.xray & in_flare) > 0.25
    for spell in (events.xray.values & in_flare, events.xray.values & ~in_flare):
        loss = stated[spell].mean()
        sigma = np.hypot(np.median(errors[spell]), np.sqrt(loss * (1 - loss) / spell.sum()))
        assert rejected(events, spell) == pytest.approx(loss, abs=min(3 * sigma, 0.04))
    curves = plot_events(tmp_path / "events.zarr", "light_curve", Figure().add_subplot()).patches
    (valid, edges, _), (kept, *_), (corrected, *_) = (curves[number].get_data() for number in (1, 2, 4))
    inside = (edges[:-1] > 8) & (edges[1:] < 10)
    assert kept[inside].mean() < 0.8 * valid[inside].mean()
    assert corrected[inside].mean() == pytest.approx(valid[inside].mean(), rel=0.04)


def test_time_bins_follow_a_brief_change_and_nothing_else():
    random, time = np.random.default_rng(0), np.arange(60_000) // 3
    steady = change_times(time, random.random((len(time), 1)) < 0.05)
    assert len(steady) <= 8
    brief = change_times(time, random.random((len(time), 1)) < np.where(abs(time - 7100) < 100, 0.4, 0.05)[:, None])
    assert abs(brief - 7000).min() < 15 and abs(brief - 7200).min() < 15


@pytest.fixture(scope="module")
def closed(tmp_path_factory, client):
    frames = tmp_path_factory.mktemp("closed") / "frames.zarr"
    simulate_frames(frames, 50_000, xray_rate=0, seed=7)
    filter_frames(frames, frames.with_name("closed.zarr"), client=client)
    return frames.with_name("closed.zarr")


@pytest.mark.parametrize(("xray_rate", "is_measured"), [(0.03, True), (0.5, True), (0.5, False)])
def test_the_background_removed_is_known_at_every_threshold(tmp_path, client, closed, xray_rate, is_measured):
    events = observe(tmp_path, client, {"xray_rate": xray_rate}, 50_000, background=closed if is_measured else None)
    true = (events.p_cosmic.values[events.background.values, None] > events.loss_threshold.values).mean(axis=0)
    stated, error = events.loss_background_removed.values, events.loss_background_removed_error.values
    assert (abs(stated - true) <= 2 * error).all() and (np.diff(stated) >= 0).all()
    assert events.background_removed_error < (0.05 if is_measured else 0.15)
    gain = (1 - rejected(events, events.xray)) ** 2 / (1 - rejected(events, events.background))
    assert events.exposure_gain == pytest.approx(gain, abs=2 * events.exposure_gain_error + 0.02)
    if is_measured:
        assert events.particle_share == pytest.approx(events.background.values.sum() / events.n_valid, rel=0.15)


def test_events_that_contradict_the_tracks_get_a_warning():
    bands = Bands([0.05, 1.0], [0.98, 0.02], [1e-6, 1e-7], [0.0, 3.5])  # thresholds, X-rays, variances, log ratios
    for from_tracks, expected in ((700, 0), (20, 1)):
        with collected_warnings() as warnings:
            estimate_rejection(bands, np.array([9500, 500]), background=(from_tracks, 0.4), closed=None)
        assert len(warnings) == expected


def test_closed_frames_must_be_other_frames_filtered_alike(tmp_path, closed):
    frames = closed.with_name("frames.zarr")
    for settings, cause in (
        ({"background": closed}, "own frames"),
        ({"background": closed, "band": (1, 10)}, "filter the two alike"),
        ({"background": frames}, "is not a finished event store"),
    ):
        with pytest.raises(XsurveyError, match=cause):
            filter_frames(frames, tmp_path / "events.zarr", **settings)


@pytest.mark.parametrize("method", ["context", "cascade"])
@pytest.mark.filterwarnings("ignore:.*does worse")
def test_closed_frames_train_weights_that_are_tested_on_held_out_ones(tmp_path, closed, method):
    weights = tmp_path / "weights.safetensors"
    test = train_filter(closed.with_name("frames.zarr"), weights, method=method, steps=3)["held_out"]
    assert 120 < test["events"] < 300 and test["removed"][0] > 3 * test["loss"]
    assert test["gain"][0] == pytest.approx(test["removed"][0] - test["removed_by_built_in"][0])
    simulate_frames(tmp_path / "few.fits", 100, xray_rate=0)
    with pytest.raises(XsurveyError, match="take more frames"):
        train_filter(tmp_path / "few.fits", tmp_path / "other.safetensors")
