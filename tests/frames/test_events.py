import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.special import ndtr

from frames import brute_force
from xsurvey.frames.detector.events import BATCH, find_events
from xsurvey.frames.detector.nearby import Points, nearest_distance
from xsurvey.frames.detector.pixels import Layout, Pixels
from xsurvey.frames.detector.scene import Scene
from xsurvey.frames.detector.settings import Thresholds
from xsurvey_kernels.frames.grading import GRADES, classify


def sparse(frames):
    return Pixels(**brute_force.pixel_list(np.where(frames > Thresholds.split, frames, 0)))


def found(frames, gap=0):
    return brute_force.as_rows(find_events(sparse(frames), Layout(*frames.shape[1:], gap), Thresholds())[0])


def test_all_256_codes_have_their_asca_grade():
    lit = np.array([code & brute_force.BITS > 0 for code in range(256)])
    grades, _ = classify(lit.reshape(256, 9).astype("f4"))
    assert grades.tolist() == [brute_force.asca_grade(island) for island in lit]
    assert np.bincount(GRADES).tolist() == [1, 15, 8, 4, 4, 32, 16, 176]


@pytest.mark.parametrize(("corner", "pattern"), [(0.5, 9), (1.0, -1), (1.5, -1)])
def test_a_quadruple_needs_a_weak_corner(corner, pattern):
    assert classify(np.array([[0, 0, 0, 0, 3, 1, 0, 2, corner]], "f4"))[1].item() == pattern


@given(st.integers(0, 999), st.integers(1, 20), st.integers(1, 20), st.sampled_from([0, 0.03, 0.3, 1]))
def test_reconstruction_equals_brute_force(seed, height, width, share):
    frames = brute_force.random_frames(seed, (4, height, width), share)
    np.testing.assert_array_equal(found(frames), brute_force.find_events(frames))


def test_islands_are_whole_across_batches():
    frames = brute_force.random_frames(1, (2, 150, 900), 0.7)
    assert len(sparse(frames).x) > 2 * BATCH
    np.testing.assert_array_equal(found(frames), brute_force.find_events(frames))


def test_quadrants_have_borders_of_their_own():
    frames = brute_force.random_frames(2, (6, 16, 24), 0.2)
    expected = np.concatenate([
        brute_force.find_events(frames[:, y : y + 8, x : x + 12]) + np.array([0, x, y, 0, 0, 0, 0])
        for y in (0, 8) for x in (0, 12)
    ])  # fmt: skip
    assert sorted(map(tuple, found(frames, gap=3))) == sorted(map(tuple, expected))


@given(st.integers(0, 999))
def test_clusters_are_connected_groups(seed):
    frames = brute_force.random_frames(seed, (1, 30, 30), 0.3)
    labels, count = ndimage.label(frames[0] > Thresholds.split, np.ones((3, 3)))
    clusters = Scene(sparse(frames), Layout(30, 30), Thresholds()).clusters
    np.testing.assert_allclose(clusters.energy, ndimage.sum_labels(frames[0], labels, range(1, count + 1)))


def test_a_track_has_its_length_and_direction():
    frames = np.zeros((1, 40, 40), "f4")
    frames[0, range(5, 25), range(30, 10, -1)] = 30
    track = Scene(sparse(frames), Layout(40, 40), Thresholds()).clusters
    measured = [track.length[0], track.width[0], np.tan(track.angle[0])]
    np.testing.assert_allclose(measured, [20 * 2**0.5, 0, -1], atol=0.05)


@given(st.integers(0, 999), st.sampled_from([0, 10, 100, 400]))
def test_nearest_distance_equals_brute_force_in_quiet_and_crowded_frames(seed, count):
    random = np.random.default_rng(seed)
    points, others = (
        Points(np.sort(random.choice(4, size, p=[0.5, 0.02, 0.46, 0.02])), *random.integers(99, size=(2, size)))
        for size in (30, count)
    )
    distances = np.hypot(points.x[:, None] - others.x, points.y[:, None] - others.y)
    expected = np.where(points.frame[:, None] == others.frame, distances, np.inf).min(axis=1, initial=np.inf)
    np.testing.assert_allclose(nearest_distance(points, others), expected, rtol=1e-6)


def clouds(seed, count, sigma, energy=5.9):
    """One Gaussian charge cloud in each 15x15 frame, with 12 eV of noise."""
    random = np.random.default_rng(seed)
    along_x, along_y = np.diff(ndtr((np.arange(16) - random.uniform(6, 9, (2, count, 1))) / sigma))
    return (energy * along_y[:, :, None] * along_x[:, None, :] + random.normal(0, 0.012, (count, 15, 15))).astype("f4")


@pytest.mark.parametrize("sigma", [0.1, 0.45, 0.7])
def test_5x5_islands_hold_wide_charge_clouds(sigma):
    frames = clouds(0, 500, sigma)
    scene = Scene(sparse(frames), Layout(15, 15), Thresholds(island=5))
    events, lit = scene.events, np.where(frames > Thresholds.split, frames, 0)
    sums = ndimage.correlate(lit, np.ones((1, 5, 5)), mode="constant")
    np.testing.assert_allclose(events.energy, sums[events.frame, events.y, events.x], rtol=1e-5)
    assert events.valid.sum() >= 495
    assert np.median(events.energy) == pytest.approx(5.9, rel=0.04)


def test_5x5_islands_reject_pairs_tracks_and_the_border():
    frames = np.zeros((4, 15, 15), "f4")
    frames[0, 7, [6, 8]] = 3, 2
    frames[1, [6, 7], [6, 7]] = 3, 1
    frames[2, 7, 4:11] = 1, 1.1, 1.2, 1.3, 1.2, 1.1, 1
    frames[3, 1, 7] = 3
    events = find_events(sparse(frames), Layout(15, 15), Thresholds(island=5))[0]
    assert events.pattern.tolist() == [-1] * 5
    assert not events.valid.any()
