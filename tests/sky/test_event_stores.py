"""From frames to a map: event stores as inputs and as backgrounds."""

import json
import shutil

import numpy as np
import pytest
import xarray as xr
from astropy.io import fits
from astropy.wcs import WCS

import toy
import xsurvey
from frames.brute_force import write_zarr_list
from xsurvey import XsurveyError
from xsurvey.frames.detector.pixels import Pixels, join, merged
from xsurvey.frames.simulation.exposure import Conditions, expose
from xsurvey.frames.simulation.library import read_library
from xsurvey.runfile import read_run_file
from xsurvey.spectra.sky.efficiency import smoothed_cells

FRAMES, PHOTONS, FRAME_TIME = 40_000, 20_000, 2.0
SKY = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 150.0, "CRVAL2": 30.0, "CRPIX1": 200, "CRPIX2": 300}
SKY |= {"CDELT1": -1e-3, "CDELT2": 1e-3, "CROTA2": 20.0}
RUN = """
[frames]
max_loss = 0.3
frame_time = 2.0
[[observation]]
name = "cluster"
frames = {{ inputs = "frames.zarr", wcs = "sky.fits" }}
[observation.spectra]
rmf = "{rmf}"
nh = {nh}
background = "results/closed/events.zarr"
bin_map = "halves.fits"
[[observation]]
name = "closed"
frames = {{ inputs = "closed.zarr" }}
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory, toy_rmf):
    """An even plasma under particles at 1.5 times the closed frames' rate, as one run; and the truth."""
    folder, random, library = tmp_path_factory.mktemp("chain"), np.random.default_rng(0), read_library(None)
    (counts,) = xsurvey.expected_counts([toy.PLASMA], rmf=toy_rmf, nh=toy.NH, exposure=FRAMES * FRAME_TIME)
    channel = random.choice(toy.CHANNELS, PHOTONS, p=counts / counts.sum(dtype=float))
    energy = random.uniform(toy.EDGES[channel], toy.EDGES[channel + 1]).astype("f4")
    photons = Pixels(random.integers(FRAMES, size=PHOTONS), *random.integers(512, size=(2, PHOTONS)), energy)
    particles = expose(library, Conditions(particle_rate=1.5, xray_rate=0), FRAMES, random, 0.05).pixels
    pixels, _ = merged(join([photons, particles]), library.layout)
    write_zarr_list(folder / "frames.zarr", pixels._asdict())
    xsurvey.simulate_frames(folder / "closed.zarr", 2 * FRAMES, xray_rate=0, seed=1)
    fits.writeto(folder / "sky.fits", np.zeros((1, 1)), fits.Header(SKY))
    fits.writeto(folder / "halves.fits", np.tile(np.arange(512) // 256, (512, 1)))
    (folder / "run.toml").write_text(RUN.format(rmf=toy_rmf, nh=toy.NH))
    outcomes = xsurvey.run_survey(folder / "run.toml", workers=1)
    assert not [outcome for outcome in outcomes.values() if isinstance(outcome, Exception)]
    events = xr.open_zarr(folder / "results/cluster/events.zarr").load()
    is_xray = np.isin(*(library.layout.keys(*(np.asarray(column) for column in table)) for table in (
        (events.frame, events.x, events.y), photons[:3]
    )))  # fmt: skip
    norm = toy.PLASMA[-1] * PHOTONS / counts.sum() / 512**2
    return {"folder": folder, "events": events, "background": events.keep.values & ~is_xray, "norm": norm}


def stores(run):
    return (run["folder"] / "results" / name for name in ("cluster/events.zarr", "closed/events.zarr"))


def test_one_run_takes_frames_to_a_map_with_the_flux_before_the_filter(run):
    maps = xr.open_zarr(store := run["folder"] / "results/cluster/maps.zarr")
    bins = xr.open_zarr(store, group="bins").load()
    assert np.abs(toy.pulls(bins, [*toy.PLASMA[:-1], run["norm"]])).max() < 3
    assert (bins.norm_err < 0.08 * bins.norm).all()  # so the 30% that the filter took would show
    assert bins.pixels.values.tolist() == [255 * 510] * 2
    kept = run["events"].energy.values[run["events"].keep.values]
    in_tens = bins.spectra.values.reshape(2, -1, 10).sum(axis=(0, 2))
    assert np.abs(in_tens - np.histogram(kept, toy.EDGES[::10])[0]).sum() < 0.002 * len(kept)  # lines on an edge
    np.testing.assert_allclose(WCS(maps.wcs).wcs_pix2world([[7, 400]], 0), WCS(SKY).wcs_pix2world([[7, 400]], 0))


def test_a_rerun_finds_the_chain_done_and_a_failure_stops_what_waits_for_it(run, tmp_path):
    written = (run["folder"] / "results/cluster/maps.zarr/zarr.json").stat().st_mtime_ns
    assert xsurvey.run_survey(run["folder"] / "run.toml")["cluster/spectra"]["spectra"] == 2
    assert (run["folder"] / "results/cluster/maps.zarr/zarr.json").stat().st_mtime_ns == written
    outcomes = xsurvey.run_survey(shutil.copy(run["folder"] / "run.toml", tmp_path))
    assert "events.zarr: could not be made" in str(outcomes["cluster/spectra"])
    (tmp_path / "run.toml").write_text(
        '[[observation]]\nname = "a"\nframes = { inputs = "a.fits", background = "results/a/events.zarr" }'
    )
    with pytest.raises(XsurveyError, match="needs its own result"):
        read_run_file(tmp_path / "run.toml")


def test_the_background_follows_the_tracks_and_the_threshold(run, tmp_path):
    events, closed = stores(run)
    for max_loss in (0, 0.3):
        xsurvey.export_store(events, tmp_path / "all.pha", max_loss=max_loss, background=closed, overwrite=True)
        (source, own), (background, theirs) = (
            fits.getdata(tmp_path / name, "SPECTRUM", header=True) for name in ("all.pha", "all_bkg.pha")
        )
        assert own["BACKFILE"] == "all_bkg.pha" and own["AREASCAL"] == pytest.approx(1 - max_loss, abs=0.005)
        expected = background["COUNTS"].sum() * own["EXPOSURE"] / theirs["EXPOSURE"]
        true = run["background"].sum() if max_loss else run["events"].n_valid - PHOTONS * (510 / 512) ** 2
        assert expected == pytest.approx(true, rel=0.15)
    assert source["COUNTS"].sum() == run["events"].n_kept
    stored = xr.open_zarr(run["folder"] / "results/cluster/maps.zarr", group="bins")
    assert stored.closed_counts.exposure == pytest.approx(theirs["EXPOSURE"]) and np.isclose(stored.back_scale.sum(), 1)


def test_closed_frames_with_other_thresholds_are_warned_of(tmp_path):
    for seed, (name, threshold) in enumerate((("open", 0.1), ("closed", 1.0))):
        xsurvey.simulate_frames(frames := tmp_path / f"{name}.fits", 500, xray_rate=1 - seed, seed=seed)
        xsurvey.filter_frames(frames, tmp_path / f"{name}.zarr", method="grade", event_threshold=threshold)
    with pytest.warns(xsurvey.XsurveyWarning, match="event threshold is 1 keV"):
        xsurvey.export_store(tmp_path / "open.zarr", tmp_path / "all.pha", background=tmp_path / "closed.zarr")


def test_a_moved_map_still_shows_its_background(run, tmp_path):
    moved = shutil.copytree(run["folder"] / "results/cluster/maps.zarr", tmp_path / "maps.zarr")
    xsurvey.export_store(moved, tmp_path / "bin.pha", bin=0)
    (_, own), (background, theirs) = (
        fits.getdata(tmp_path / name, "SPECTRUM", header=True) for name in ("bin.pha", "bin_bkg.pha")
    )
    shares = [header["EXPOSURE"] * header["BACKSCAL"] for header in (own, theirs)]
    closed = xr.open_zarr(moved, group="bins").closed_counts
    in_half = closed.values.sum() * FRAMES * FRAME_TIME / closed.exposure / 2
    assert background["COUNTS"].sum() * shares[0] / shares[1] == pytest.approx(in_half, rel=0.15)


@pytest.mark.filterwarnings("ignore:RADESYS")
def test_exported_events_have_channels_and_a_place_on_the_sky(run, toy_rmf, tmp_path):
    events, _ = stores(run)
    xsurvey.export_store(events, tmp_path / "plain.fits")
    table, header = fits.getdata(tmp_path / "plain.fits", "EVENTS", header=True)
    np.testing.assert_array_equal(table["PI"], np.floor(table["ENERGY"].astype(float) * 100))
    columns = WCS(header, keysel=["pixel"]).celestial
    np.testing.assert_allclose(columns.wcs_pix2world([[7, 400]], 1), WCS(SKY).wcs_pix2world([[7, 400]], 1))
    xsurvey.export_store(events, tmp_path / "toy.fits", rmf=toy_rmf)
    table = fits.getdata(tmp_path / "toy.fits", "EVENTS")
    assert np.array_equal(table["PI"] == -1, (table["ENERGY"] < 4) | (table["ENERGY"] >= 8))
    with pytest.raises(XsurveyError, match="map the event store"):
        xsurvey.map_spectra(tmp_path / "toy.fits", tmp_path / "maps.zarr", rmf=toy_rmf, nh=toy.NH)


def test_whole_adu_make_no_comb(tmp_path):
    adu = np.random.default_rng(0).integers(300, 900, 60_000)
    columns = {"frame": np.arange(len(adu)), "x": 0 * adu + 9, "y": 0 * adu + 9, "energy": adu}
    frames = write_zarr_list(tmp_path / "frames.zarr", columns, units="adu")
    store = xsurvey.filter_frames(frames, tmp_path / "events.zarr", gain=7, method="grade")
    xsurvey.export_store(store, tmp_path / "all.pha")
    counts = fits.getdata(tmp_path / "all.pha", "SPECTRUM")["COUNTS"][220:620]
    assert counts.var() < 1.3 * counts.mean()


@pytest.mark.parametrize("gain", [None, 5])
def test_masked_pixels_have_no_exposure(toy_rmf, tmp_path, gain):
    xsurvey.simulate_frames(tmp_path / "frames.fits", 8, xray_rate=500, energies=(5, 7), gain=gain, noise=3)
    fits.writeto(tmp_path / "mask.fits", np.tile(np.arange(512) < 100, (512, 1)).astype("u1"))
    xsurvey.filter_frames(
        tmp_path / "frames.fits", tmp_path / "events.zarr", gain=gain, bad_pixels=tmp_path / "mask.fits", method="grade"
    )
    options = {"rmf": toy_rmf, "nh": toy.NH, "pixel_size": 8, "fit": False}
    maps = xsurvey.map_spectra(tmp_path / "events.zarr", tmp_path / "maps.zarr", **options)
    assert (maps["bin"][:, :12] == -1).all() and (maps["bin"][:, 12:] >= 0).all()
    assert xr.open_zarr(tmp_path / "maps.zarr", group="bins").throughput.values.sum() == pytest.approx(411 * 510 / 64)


def test_what_cannot_be_mapped_is_named(run, toy_rmf, tmp_path):
    events, closed = stores(run)
    sac = xsurvey.filter_frames(run["folder"] / "closed.zarr", tmp_path / "sac.zarr", method="sac").encoding["source"]
    timeless = shutil.copytree(events, tmp_path / "timeless.zarr")
    root = json.loads((timeless / "zarr.json").read_text())
    root["attributes"]["frame_time_assumed"] = True
    (timeless / "zarr.json").write_text(json.dumps(root))
    spectrum = toy.write_pha(tmp_path / "a.pha", {"COUNTS": np.ones(toy.CHANNELS, int)})
    for inputs, options, cause in (
        (events, {"background": events}, "own frames"),
        (closed, {"background": events}, "so it saw X-rays"),
        (events, {"background": sac}, "another method"),
        ([events, closed], {}, "give it alone"),
        (timeless, {}, "gave no frame time"),
        (events, {"pixel_size": 1.5}, "whole --pixel-size"),
        (spectrum, {"background": closed}, "only of an event store"),
        (spectrum, {"max_loss": 0.1}, "leave out --max-loss"),
    ):
        with pytest.raises(XsurveyError, match=cause):
            xsurvey.map_spectra(inputs, tmp_path / "maps.zarr", rmf=toy_rmf, nh=toy.NH, overwrite=True, **options)


def test_smoothing_takes_the_noise_from_a_map_and_leaves_a_source():
    y, x = np.mgrid[-1:1:8j, -1:1:8j]
    truth, errors = 0.9 + 0.03 * (x * x + y * y), np.full((8, 8), 0.008)
    truth[3, 4], errors[3, 4] = 0.7, 0.002
    smooth = smoothed_cells(np.random.default_rng(0).normal(truth, errors), errors)
    assert np.std(smooth - truth) < 0.004 and smooth[3, 4] == pytest.approx(0.7, abs=0.006)
