import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS

from frames.camera import assert_xrays, digitised, iron55, lattice, line_shape, write
from xsurvey import XsurveyError, XsurveyWarning, filter_frames
from xsurvey.frames.inputs import samples

pytestmark = pytest.mark.filterwarnings("error::xsurvey.XsurveyWarning")

SHAPE = (20, 64, 64)
XRAYS = lattice(SHAPE)
FRAMES = digitised(XRAYS)
PATTERN = np.random.default_rng(2).integers(0, 200, SHAPE[1:]).astype("u2")
SKY = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 150.0, "CRVAL2": 2.0, "CRPIX1": 20.0, "CRPIX2": 30.0}
SKY |= {"CDELT1": -0.001, "CDELT2": 0.001}


@pytest.fixture
def run(tmp_path):
    def filtered(inputs, **settings):
        inputs = write(tmp_path / "frames.fits", inputs) if isinstance(inputs, np.ndarray) else inputs
        settings = {"gain": 5.0, "method": "grade", "overwrite": True, **settings}
        return filter_frames(inputs, tmp_path / "events.zarr", **settings).load()

    return filtered


def write_hdus(path, *hdus):
    fits.HDUList(list(hdus)).writeto(path)
    return path


@pytest.mark.parametrize(
    ("part", "step"),
    [(np.s_[15:, 32:, 32:], 25), (np.s_[:10, :, 16:32], -40), (np.s_[7, :32, 32:], 60), (np.s_[8, 32:], -25)],
)
def test_a_step_in_one_amplifier_makes_no_events(run, part, step):
    frames = FRAMES.astype("i2")
    frames[part] += step
    assert_xrays(run(frames), XRAYS)


def test_a_step_in_no_amplifiers_shape_is_warned_of(run):
    frames = FRAMES.copy()
    frames[17:, :20, :24] += 25
    with pytest.warns(XsurveyWarning, match="3 frames, from frame 17"):
        run(frames)


def test_much_masking_is_warned_of(run):
    frames = FRAMES.copy()
    frames[12:, :, 24:] += 25
    with pytest.warns(XsurveyWarning, match="no steady pedestal"):
        run(frames)


def noisier(frames, part, noise, seed=2):
    frames = frames.astype("f4")
    frames[part] += np.random.default_rng(seed).normal(0, noise, frames[part].shape)
    return frames


def test_an_amplifier_that_is_only_noisier_sets_the_thresholds(run):
    events = run(noisier(FRAMES, np.s_[:, :32, 32:], 12))
    assert_xrays(events, XRAYS, atol=0.25)
    assert events.read_noise_kev == pytest.approx(0.062, rel=0.1)


def test_a_noisy_patch_makes_no_events(run):
    with pytest.warns(XsurveyWarning, match="are noisy"):
        events = run(noisier(FRAMES, np.s_[:, 9:14, 9:14], 60))
    assert events.n_masked_pixels <= 25
    assert_xrays(events, XRAYS * ~events.masked.values)


@pytest.mark.parametrize("pattern", [0, 1])
def test_energies_round_zero_may_have_a_pattern_and_noisy_columns(run, tmp_path, pattern):
    frames = 5 * (noisier(FRAMES, np.s_[:, :, 30], 60) - 1000 + pattern * (PATTERN - 100.0))
    events = run(write(tmp_path / "ev.fits", frames, BUNIT="eV"), gain=None)
    assert_xrays(events, XRAYS)
    assert events.n_masked_pixels == 64


@pytest.mark.parametrize(("keywords", "per_adu"), [({}, 5), ({"BUNIT": "keV"}, 0.005)])
def test_darks_are_put_in_the_frames_units(run, tmp_path, keywords, per_adu):
    dark = write(tmp_path / "dark.fits", per_adu * (1000.0 + PATTERN), **keywords)
    assert_xrays(run(write(tmp_path / "ev.fits", 5.0 * (FRAMES + PATTERN), BUNIT="eV"), gain=None, dark=dark), XRAYS)


def test_gains_for_adu_are_not_applied_to_energies(run, tmp_path):
    (camera := tmp_path / "camera.toml").write_text("[[amplifier]]\ngain = 5")
    with pytest.raises(XsurveyError, match="gains are for ADU"):
        run(write(tmp_path / "kev.fits", 0.005 * FRAMES, BUNIT="keV"), gain=None, camera=camera)


@pytest.mark.parametrize("stated", [None, "2x2"])
def test_row_noise_goes_amplifier_by_amplifier(run, stated):
    events = run(digitised(XRAYS, gains=np.full((2, 2), 5), row_noise=20), amplifiers=stated)
    assert_xrays(events, XRAYS)
    assert events.common_mode and events.read_noise_kev == pytest.approx(0.015, rel=0.15)


def test_clean_frames_get_no_corrections(run):
    events = run(FRAMES + PATTERN)
    assert (len(events.amplifiers), events.common_mode, events.n_masked_pixels) == (1, False, 0)


@pytest.mark.parametrize("dark", [False, True])
@pytest.mark.parametrize(("part", "noise"), [(np.s_[:, :, 30], 60), (np.s_[:, :, 30], 7), (np.s_[:, 39, 21], 80)])
def test_noisy_columns_and_pixels_make_no_events(run, tmp_path, part, noise, dark):
    darks = write(tmp_path / "dark.fits", noisier(digitised(0 * XRAYS, seed=5), part, noise, 1)) if dark else None
    assert_xrays(run(noisier(FRAMES, part, noise), dark=darks), XRAYS)


@pytest.mark.parametrize(
    "keywords", [{"SATURATE": 4095}, {"SATURATE": "4095.0"}, {"DATAMAX": 4095}, {"SATURATE": "N/A"}, {}]
)
def test_a_converters_limit_is_saturation(run, tmp_path, keywords):
    frames = FRAMES.copy()
    frames[range(20), 3, range(3, 63, 3)] = 4095
    frames[:, 2:5], signal = np.where(frames[:, 2:5] == 4095, 4095, 1000), XRAYS.copy()
    signal[:, 2:5] = 0
    assert_xrays(run(write(tmp_path / "cube.fits", frames, **keywords), gain=4.0), 0.8 * signal)


def test_axes_of_length_one_are_passed_over(run):
    assert_xrays(run(FRAMES[None]), XRAYS)
    assert_xrays(run(FRAMES[:, None]), XRAYS)


def test_a_master_darks_extensions_are_not_darks_and_its_mask_counts(run, tmp_path):
    mask = (XRAYS[0] > 0).astype("u1")
    dark = write_hdus(
        tmp_path / "dark.fits",
        fits.PrimaryHDU(1000.0 + PATTERN),
        fits.ImageHDU(mask, name="MASK"),
        fits.ImageHDU(np.ones(SHAPE[1:]), name="UNCERT"),
    )
    assert_xrays(run(FRAMES + PATTERN, dark=dark), XRAYS * (1 - mask))


def test_what_comes_with_a_cube_is_not_more_frames_and_its_masks_count(run, tmp_path):
    masks = np.zeros(SHAPE, "u1")
    masks[:, :, 20], masks[0, 11] = 1, 1
    others = {"BIAS": PATTERN, "SCI_ERR": np.ones(SHAPE), "THUMBNAIL": PATTERN[:8, :8], "MASK": masks}
    extensions = (fits.ImageHDU(image, name=name) for name, image in others.items())
    assert_xrays(run(write_hdus(tmp_path / "cube.fits", fits.PrimaryHDU(FRAMES), *extensions)), XRAYS * (1 - masks[1]))


def test_a_users_mask_leaves_pixels_out(run, tmp_path):
    mask = np.zeros(SHAPE[1:], "u1")
    mask[:, 20], mask[11] = 1, 1
    events = run(digitised(XRAYS, row_noise=10), bad_pixels=write(tmp_path / "mask.fits", mask))
    assert_xrays(events, XRAYS * (1 - mask))
    assert events.n_masked_pixels == 127
    with pytest.raises(XsurveyError, match="marks most pixels as bad"):
        run(FRAMES, bad_pixels=write(tmp_path / "good.fits", 1 - mask))


def test_darks_of_another_camera_are_noticed(run, tmp_path):
    darks = digitised(0 * XRAYS[:5], seed=3)
    with pytest.raises(XsurveyError, match="not their dark"):
        run(FRAMES, dark=write(tmp_path / "dark.fits", darks + PATTERN))
    with pytest.warns(XsurveyWarning, match="another camera's"):
        darks = digitised(0 * XRAYS[:5], offsets=[[900, 1100], [1000, 950]], seed=3)
        assert_xrays(run(FRAMES, dark=write(tmp_path / "offset.fits", darks)), XRAYS)


def test_every_dark_counts_when_few_fit_in_memory(run, tmp_path, monkeypatch):
    monkeypatch.setattr(samples, "HELD_PIXELS", 1)
    darks = digitised(lattice((60, 64, 64), seed=9), noise=10, seed=3) + PATTERN
    events = run(digitised(XRAYS, noise=10) + PATTERN, dark=write(tmp_path / "dark.fits", darks))
    assert events.read_noise_kev == pytest.approx(0.05, rel=0.06)  # three darks would add 20%


def test_a_bright_source_stays_out_of_the_pedestal(run, tmp_path):
    signal = iron55((400, 64, 64), 3, spot=(30.5, 30.5, 0.7))
    frames, dark = digitised(signal) + PATTERN, write(tmp_path / "dark.fits", 1000.0 + PATTERN)
    found, exact = run(frames), run(frames, dark=dark)
    assert line_shape(found)[0] == pytest.approx(line_shape(exact)[0], abs=0.015)
    assert found.n_valid == pytest.approx(exact.n_valid, rel=0.1)
    assert found.n_masked_pixels == 0


def amplifier_hdus(frames, **keywords):
    """Quadrants, each stored as it was read out from its corner, with 8 columns of overscan and a bias of its own."""
    hdus, random = [], np.random.default_rng(4)
    for number, (top, right) in enumerate(np.ndindex(2, 2)):
        part = frames[..., 32 * top : 32 * top + 32, 32 * right : 32 * right + 32]
        part = part[..., :: 1 - 2 * top, :: 1 - 2 * right]
        stored = np.concatenate([part, random.normal(1000, 3, (*part.shape[:-1], 8)).astype("u2")], axis=-1)
        stored = stored + random.integers(300 * number, 300 * number + 40, (*part.shape[:-1], 1)).astype("u2")
        place = f"[{'64:33' if right else '1:32'},{'64:33' if top else '1:32'}]"
        header = fits.Header({"DATASEC": "[1:32,1:32]", "BIASSEC": "[33:40,1:32]", "DETSEC": place, **keywords})
        hdus.append(fits.ImageHDU(stored, header, name=f"AMP{number}"))
    return hdus


def test_amplifiers_in_extensions_are_assembled(run, tmp_path):
    events = run(write_hdus(tmp_path / "cube.fits", fits.PrimaryHDU(), *amplifier_hdus(FRAMES)))
    assert_xrays(events, XRAYS)
    assert events.settings["shape"] == [64, 64]


def test_a_gap_between_amplifiers_is_masked(run, tmp_path):
    halves = {"[1:32,1:64]": FRAMES[..., :32], "[37:68,1:64]": FRAMES[..., 32:]}
    hdus = (fits.ImageHDU(half, fits.Header({"DETSEC": place})) for place, half in halves.items())
    events = run(write_hdus(tmp_path / "cube.fits", fits.PrimaryHDU(), *hdus))
    assert np.flatnonzero(events.masked.all("row")).tolist() == [32, 33, 34, 35]


def test_the_overscan_keeps_a_track_that_fills_a_row(run, tmp_path):
    signal = XRAYS.copy()
    signal[3, 10, :30] = 20
    events = run(write_hdus(tmp_path / "cube.fits", fits.PrimaryHDU(), *amplifier_hdus(digitised(signal))))
    assert events.energy.values[(events.frame == 3) & (events.y == 10)].max() == pytest.approx(60, abs=6)


def test_overscan_is_cut_off_and_the_wcs_follows(run, tmp_path):
    stored = np.pad(FRAMES, ((0, 0), (0, 3), (10, 0)), constant_values=1000)
    events = run(write(tmp_path / "cube.fits", stored, DATASEC="[11:74,1:64]", BIASSEC="[1:10,1:64]", **SKY))
    assert_xrays(events, XRAYS)
    np.testing.assert_allclose(WCS(events.wcs).wcs_pix2world([[9, 29]], 0), [[150, 2]])


def test_a_wcs_may_be_given_as_text(run, tmp_path):
    (tmp_path / "sky.hdr").write_text("\r\n".join(f"{key} = {value!r}" for key, value in SKY.items()), "utf-8-sig")
    np.testing.assert_allclose(WCS(run(FRAMES, wcs=tmp_path / "sky.hdr").wcs).wcs_pix2world([[19, 29]], 0), [[150, 2]])


def test_pulse_heights_are_the_islands_lit_or_not(run):
    signal = iron55((20, 64, 64), 3, sigma=0.45)
    events = run(digitised(signal, noise=1, offsets=[[900, 1100]]), island=5, pulse_heights=True)
    valid = events.isel(event=events.valid.values)
    assert len(valid.x) > 0.8 * signal.sum() / 5.96
    islands = np.lib.stride_tricks.sliding_window_view(signal, (5, 5), (1, 2))[valid.frame, valid.y - 2, valid.x - 2]
    np.testing.assert_allclose(valid.phas, islands.reshape(-1, 25), atol=0.03)


@pytest.mark.parametrize(
    ("keywords", "seconds"),
    [
        ({"FRAMETIM": (50, "[ms] frame time")}, 1),
        ({"EXPTIME": 40, "TSTART": 100, "TSTOP": 141}, 40),
        ({"EXPTIME": "2", "TELAPSE": 41}, 40),
        ({"FRAMETIM": 2, "EXPTIME": 1.5}, 30),
        ({"FRAMETIM": (0.5, "frame time in minutes")}, 600),
    ],
)
def test_headers_give_the_exposure(run, tmp_path, keywords, seconds):
    hdu = fits.PrimaryHDU(FRAMES)
    hdu.header.update(keywords)
    assert run(write_hdus(tmp_path / "cube.fits", hdu)).exposure == pytest.approx(seconds)


def test_doubtful_exposures_are_warned_of(run, tmp_path):
    with pytest.warns(XsurveyWarning, match="taken for each frame's"):
        assert run(write(tmp_path / "cube.fits", FRAMES, EXPTIME=2)).exposure == 40
    paths = [write(tmp_path / f"{number}.fits", FRAMES[number], EXPTIME=1 + number) for number in range(4)]
    with pytest.warns(XsurveyWarning, match="from 1 to 4 s"):
        assert run(paths).exposure == 10


@pytest.mark.parametrize("names", [("AMP1", "AMP2"), ("", "FLAT")])
def test_images_that_may_not_be_frames_are_refused(run, tmp_path, names):
    path = write_hdus(tmp_path / "f.fits", fits.PrimaryHDU(), *(fits.ImageHDU(FRAMES[0], name=name) for name in names))
    with pytest.raises(XsurveyError, match="several kinds"):
        run(path)
