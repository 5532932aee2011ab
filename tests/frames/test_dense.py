import gzip

import numpy as np
import pytest
import xarray as xr
from astropy.io import fits

from frames import brute_force
from frames.brute_force import as_rows
from xsurvey.errors import XsurveyError
from xsurvey.frames.inputs import dense
from xsurvey.frames.pipeline import filter_frames

GAIN, SHAPE = 4.0, (40, 48, 70)
RANDOM = np.random.default_rng(5)
SIGNAL = RANDOM.uniform(0.4, 7, SHAPE) * (RANDOM.random(SHAPE) < 0.004)
PEDESTAL = RANDOM.normal(900, 40, SHAPE[1:])
EXPECTED = brute_force.find_events(SIGNAL)


def read_out(signal=SIGNAL, pedestal=PEDESTAL, seed=0):
    """With 8 eV of noise, and a bias that drifts from frame to frame."""
    random = np.random.default_rng(seed)
    drift = random.normal(0, 15, (len(signal), 1, 1))
    return np.rint(signal * 1000 / GAIN + pedestal + drift + random.normal(0, 2, signal.shape)).astype("u2")


def write(path, frames, **keywords):
    fits.writeto(path, frames, fits.Header(keywords))
    return path


def run(inputs, folder, **settings):
    return filter_frames(inputs, folder / "events.zarr", **{"gain": GAIN, "method": "grade", **settings})


def assert_events(events, expected=EXPECTED):
    np.testing.assert_allclose(as_rows(events), expected, atol=0.07)


def as_cube(folder, frames):
    return write(folder / "cube.fits", frames)


def as_gzip(folder, frames):
    (folder / "cube.fits.gz").write_bytes(gzip.compress(as_cube(folder, frames).read_bytes()))
    return folder / "cube.fits.gz"


def as_files(folder, frames):
    return [write(folder / f"{number}.fits", frame) for number, frame in enumerate(frames)]


def as_extensions(folder, frames):
    fits.HDUList([fits.PrimaryHDU(), *map(fits.ImageHDU, frames)]).writeto(folder / "many.fits")
    return folder / "many.fits"


def as_fpack(folder, frames):
    fits.CompImageHDU(frames).writeto(folder / "cube.fits.fz")
    return folder / "cube.fits.fz"


def as_zarr(folder, frames):
    cube = xr.Dataset({"frames": (("frame", "y", "x"), frames)}).transpose("x", "frame", "y")
    cube.to_zarr(folder / "cube.zarr", encoding={"frames": {"chunks": (35, 7, 48)}}, consolidated=False)
    return folder / "cube.zarr"


@pytest.mark.parametrize("form", [as_cube, as_gzip, as_files, as_extensions, as_fpack, as_zarr])
def test_every_form_gives_the_true_events(tmp_path, form):
    events = run(form(tmp_path, read_out()), tmp_path)
    assert_events(events)
    assert events.attrs["read_noise_kev"] == pytest.approx(0.008, rel=0.15)


def test_frames_keep_their_numbers_across_tasks(tmp_path, monkeypatch, client):
    monkeypatch.setattr(dense, "TASK_PIXELS", 7 * PEDESTAL.size)
    frames = read_out()
    assert_events(
        run([write(tmp_path / "a.fits", frames[:17]), write(tmp_path / "b.fits", frames[17:])], tmp_path, client=client)
    )


def test_one_frame_takes_its_pedestal_from_darks(tmp_path):
    dark = write(tmp_path / "dark.fits", read_out(np.zeros(SHAPE), seed=1))
    assert_events(run(write(tmp_path / "one.fits", read_out()[0]), tmp_path, dark=dark), EXPECTED[EXPECTED[:, 0] == 0])


def test_one_frame_shows_its_own_amplifiers(tmp_path):
    signal = np.zeros((1, 300, 300))
    signal[0, [20, 149, 150, 280], [150, 30, 200, 149]] = 2
    pedestal = np.kron([[500, 900], [700, 300]], np.ones((150, 150)))
    assert_events(
        run(write(tmp_path / "one.fits", read_out(signal, pedestal)), tmp_path), brute_force.find_events(signal)
    )


def test_frames_in_kev_are_taken_as_they_are(tmp_path):
    frames = brute_force.random_frames(6, (5, 30, 30), 0.3)
    events = run(write(tmp_path / "kev.fits", frames, BUNIT="keV"), tmp_path, gain=None)
    np.testing.assert_array_equal(as_rows(events), brute_force.find_events(frames))


def test_hot_pixels_go_and_a_point_source_stays(tmp_path):
    random, signal = np.random.default_rng(7), np.zeros((400, 48, 70))
    signal[range(400), *np.rint(random.normal(20, 0.8, (2, 400))).astype(int)] = 3
    hot = signal.copy()
    hot[:, 30, 50] += random.random(400) < 0.2
    hot[:, 5, 60] += 8
    events = run(write(tmp_path / "cube.fits", read_out(hot)), tmp_path)
    assert_events(events, brute_force.find_events(signal))
    assert events.attrs["hot_pixels"] == [[50, 30]]


def test_blank_saturated_and_nan_frames_are_left_out_of_the_exposure(tmp_path):
    frames = read_out().astype("f4")
    frames[0], frames[3], frames[9], frames[11, 0, 0], frames[12, 0, 0] = 0, 65535, np.nan, np.nan, np.inf
    events = run(write(tmp_path / "cube.fits", frames), tmp_path)
    assert_events(events, EXPECTED[~np.isin(EXPECTED[:, 0], [0, 3, 9])])
    assert (events.attrs["dropped_frames"], events.attrs["n_nan_pixels"]) == ([0, 3, 9], 2)
    assert events.attrs["exposure"] == pytest.approx(37 * 0.005)


def test_a_saturated_pixel_is_no_xray(tmp_path):
    frames = read_out(np.zeros(SHAPE))
    frames[4, 9, 9] = 65535
    assert run(write(tmp_path / "cube.fits", frames), tmp_path, gain=0.1).valid.values.tolist() == [False]


@pytest.mark.parametrize(
    ("frames", "settings", "cause"),
    [
        (read_out(), {"gain": None}, "give --gain"),
        (read_out(), {"event_threshold": 0.01}, "cannot tell X-rays from noise"),
        (np.full(SHAPE, 65535, "u2"), {}, "saturated"),
        (np.full(SHAPE, np.nan), {}, "NaN"),
        (np.zeros((2, 2, 8, 8)), {}, "4 axes"),
    ],
)
def test_unusable_frames_are_refused(tmp_path, frames, settings, cause):
    with pytest.raises(XsurveyError, match=cause):
        run(write(tmp_path / "cube.fits", frames), tmp_path, **settings)


def test_darks_must_match(tmp_path):
    with pytest.raises(XsurveyError, match="its shape is"):
        run(as_cube(tmp_path, read_out()), tmp_path, dark=write(tmp_path / "dark.fits", np.zeros((8, 8))))


def test_the_real_dark_frame(tmp_path, shared):
    path = shared / "ccd/ESIS1_00099.fit.gz"
    events, frame = run(path, tmp_path, gain=10, method="context"), fits.getdata(path).astype(float)
    assert events.attrs["read_noise_kev"] == pytest.approx(0.025, rel=0.15)
    above = frame - np.repeat([np.median(half, axis=0) for half in np.split(frame, 2)], 520, axis=0)
    bright = brute_force.find_events(above[None] / 100, event=0.5)
    assert len(bright) > 20 and events.sizes["event"] < 3 * len(bright)
    nearest = np.hypot(bright[:, 1:2] - events.x.values, bright[:, 2:3] - events.y.values).min(axis=1)
    assert nearest.max() <= 1.5


def test_single_images_give_their_own_exposure_time(tmp_path):
    paths = [write(tmp_path / f"{number}.fits", frame, EXPTIME=2.5) for number, frame in enumerate(read_out()[:6])]
    events = run(paths, tmp_path)
    assert (events.exposure, events.frame_time_assumed) == (15, False)
    np.testing.assert_array_equal(events.time, 2.5 * events.frame)


def test_a_gain_in_kev_is_refused(tmp_path):
    fits.writeto(tmp_path / "a.fits", np.random.default_rng(0).normal(1000, 3, (20, 64, 64)).round().astype("i2"))
    with pytest.raises(XsurveyError, match="give --gain in eV per ADU"):
        filter_frames(tmp_path / "a.fits", tmp_path / "a.zarr", gain=0.005)
