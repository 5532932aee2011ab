import subprocess
import sys

import numpy as np
import pytest
from astropy.io import fits

from frames.camera import MN_KA, digitised, iron55, line_shape, transferred, write
from xsurvey import XsurveyError, XsurveyWarning, calibrate_camera, filter_frames

SHAPE = (150, 128, 128)
GAINS = np.array([[5.0, 5.15], [4.85, 5.3]])


def measured(report, name):
    return np.array([amplifier[name] for amplifier in report["amplifiers"]])


def filtered(folder, **settings):
    return filter_frames(folder / "f.fits", folder / "e.zarr", method="grade", overwrite=True, **settings).load()


@pytest.mark.parametrize(("offsets", "row_noise"), [([[900, 1100], [1000, 950]], 20), (1000, 0)])
def test_uneven_gains_and_row_noise_leave_a_narrow_line(tmp_path, offsets, row_noise):
    write(tmp_path / "f.fits", digitised(iron55(SHAPE, 30), GAINS, offsets, noise=5, row_noise=row_noise))
    report = calibrate_camera(tmp_path / "f.fits", tmp_path / "camera.toml", line=MN_KA)
    # Each gain also makes up for the charge that falls below the split threshold.
    excess = measured(report, "gain") / GAINS.ravel()
    assert np.ptp(excess) < 0.003 and 1 < excess.mean() < 1.01
    np.testing.assert_allclose(measured(report, "noise"), 5, rtol=0.08)
    assert not measured(report, "cti").any()
    centre, width = line_shape(filtered(tmp_path, camera=tmp_path / "camera.toml"))
    assert centre == pytest.approx(MN_KA, abs=0.02) and width < 175
    assert line_shape(filtered(tmp_path, gain=5, amplifiers="1x1", common_mode=False))[1] > 300


def test_with_few_events_a_step_in_gain_does_not_pass_for_transfer_inefficiency(tmp_path):
    frames = digitised(iron55((250, 64, 64), 4), GAINS, row_noise=20)
    report = calibrate_camera(write(tmp_path / "f.fits", frames), tmp_path / "camera.toml", line=MN_KA)
    assert measured(report, "gain") == pytest.approx(GAINS.ravel(), rel=0.012) and not measured(report, "cti").any()
    with pytest.warns(XsurveyWarning, match="too few events"):
        calibrate_camera(write(tmp_path / "f.fits", frames[:120]), tmp_path / "few.toml", line=MN_KA)


@pytest.mark.parametrize("direction", [1, -1])
def test_transfer_inefficiency_is_measured_and_undone(tmp_path, direction):
    signal = iron55(SHAPE, 20)
    write(tmp_path / "f.fits", digitised(signal)[:, ::direction])
    clean = filtered(tmp_path, gain=5)
    write(tmp_path / "f.fits", digitised(transferred(signal, 5e-4))[:, ::direction])
    report = calibrate_camera(tmp_path / "f.fits", tmp_path / "camera.toml", line=MN_KA)
    assert measured(report, "cti") == pytest.approx([5e-4], rel=0.06)
    events = filtered(tmp_path, camera=tmp_path / "camera.toml")
    assert line_shape(events)[0] == pytest.approx(MN_KA, abs=0.02)
    assert line_shape(events)[1] < 1.08 * line_shape(clean)[1]
    assert (events.pattern == 0).sum() == pytest.approx((clean.pattern == 0).sum().item(), rel=0.04)


def test_wide_clouds_are_calibrated_on_5x5_islands(tmp_path):
    write(tmp_path / "f.fits", digitised(iron55(SHAPE, 10, sigma=0.5)))
    assert calibrate_camera(tmp_path / "f.fits", tmp_path / "camera.toml", line=MN_KA)["island"] == 5
    events = filtered(tmp_path, camera=tmp_path / "camera.toml", island=5)
    assert line_shape(events)[0] == pytest.approx(MN_KA, abs=0.02)
    assert events.n_valid > 0.9 * events.n_events


def test_amplifiers_in_extensions_keep_their_own_gains(tmp_path):
    frames = digitised(iron55(SHAPE, 20), [[5, 5.5]])
    halves = {"[1:64,1:128]": frames[..., :64], "[128:65,1:128]": frames[..., :63:-1]}
    hdus = [fits.ImageHDU(half, fits.Header({"DETSEC": place})) for place, half in halves.items()]
    fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto(tmp_path / "f.fits")
    calibrate_camera(tmp_path / "f.fits", tmp_path / "camera.toml", line=MN_KA)
    events = filtered(tmp_path, camera=tmp_path / "camera.toml")
    assert [item["gain"] for item in events.amplifiers] == pytest.approx([5, 5.5], rel=0.005)


def test_frames_without_a_line_are_refused(tmp_path):
    random = np.random.default_rng(0)
    write(tmp_path / "f.fits", digitised(random.uniform(0.3, 9, SHAPE) * (random.random(SHAPE) < 0.001)))
    with pytest.raises(XsurveyError, match="shows no line"):
        calibrate_camera(tmp_path / "f.fits", tmp_path / "camera.toml", line=MN_KA)
    assert not (tmp_path / "camera.toml").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("shape = [8, 8]", "is for frames of 8x8"),
        ('[[amplifier]]\ndatasec = "[1:99,1:32]"\ngain = 5', "lies outside"),
        (
            '[[amplifier]]\ndatasec = "[1:20,1:32]"\ngain = 5\n[[amplifier]]\ndatasec = "[9:32,1:32]"\ngain = 5',
            "overlap",
        ),
        ("[[amplifier]]\ngian = 5", "did you mean gain"),
    ],
)
def test_mistakes_in_a_camera_file_are_named(tmp_path, text, cause):
    write(tmp_path / "f.fits", digitised(np.zeros((3, 32, 32))))
    (tmp_path / "camera.toml").write_text(text)
    with pytest.raises(XsurveyError, match=cause):
        filtered(tmp_path, camera=tmp_path / "camera.toml")


def test_the_command_finds_the_line_in_real_frames(tmp_path, shared):
    frames = sorted((shared / "ccd").glob("ESIS3*"))
    command = [sys.executable, "-m", "xsurvey", "frames", "calibrate", *frames, "--line", "5.895", "-o", "camera.toml"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert [float(row.split()[1]) for row in printed.splitlines() if row[0] == "["] == pytest.approx([625] * 4, abs=20)
    assert (tmp_path / "camera.png").stat().st_size > 10_000
