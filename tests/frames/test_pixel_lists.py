import subprocess
import sys

import numpy as np
import pytest
import xarray as xr
from astropy.io import fits

from frames import brute_force
from frames.brute_force import as_rows, pixel_list, random_frames, write_sixte, write_zarr_list
from xsurvey.errors import XsurveyError
from xsurvey.frames import pipeline
from xsurvey.frames.pipeline import filter_frames

SHAPE = (24, 40)
FRAMES = random_frames(3, (60, *SHAPE), 0.03)
PIXELS = pixel_list(FRAMES)


def rows(pixels, chosen):
    return {name: values[chosen] for name, values in pixels.items()}


def changed(name, value, dtype=None):
    column = PIXELS[name].astype(dtype or PIXELS[name].dtype)
    column[7] = value
    return {**PIXELS, name: column}


def test_the_command_writes_a_store_that_xarray_opens(tmp_path):
    pixels = {"time": 1000 + 0.002 * PIXELS["frame"], **PIXELS}
    path = write_sixte(tmp_path / "raw é.fits", pixels, TLMIN3=0, TLMAX3=39, TLMIN4=0, TLMAX4=23)
    command = [sys.executable, "-m", "xsurvey", "frames", "filter", path, "-o", "events.zarr"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    events, expected = xr.open_zarr(tmp_path / "events.zarr").load(), brute_force.find_events(FRAMES)
    assert f"{len(expected):,} events in 60 frames" in run.stdout
    np.testing.assert_array_equal(as_rows(events), expected)
    np.testing.assert_allclose(events.time, 1000 + 0.002 * events.frame)
    assert events.attrs["exposure"] == pytest.approx(0.12)
    assert ((events.p_cosmic >= 0) & (events.p_cosmic <= 1)).all()
    np.testing.assert_array_equal(events.keep, events.valid & (events.p_cosmic <= events.attrs["threshold"]))


def test_shuffled_rows_give_the_same_events_across_partitions_chunks_and_workers(tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "PARTITION_ROWS", 9000)
    monkeypatch.setattr(pipeline, "LEAST_CHUNK", 7000)
    frames = random_frames(4, (900, *SHAPE), 0.05)
    pixels = pixel_list(frames)
    ordered = write_zarr_list(tmp_path / "ordered.zarr", pixels, shape=SHAPE)
    shuffled = write_sixte(
        tmp_path / "shuffled.fits", rows(pixels, np.random.default_rng(0).permutation(len(pixels["x"])))
    )
    stores = [
        filter_frames(path, tmp_path / f"{number}.zarr", shape=SHAPE, workers=workers)
        for number, (path, workers) in enumerate([(ordered, 1), (ordered, 2), (shuffled, 2)])
    ]
    assert stores[0].x.encoding["chunks"][0] < stores[0].sizes["event"] / 2
    xr.testing.assert_identical(stores[0], stores[1])
    for store in stores[1:]:
        np.testing.assert_array_equal(as_rows(store), brute_force.find_events(frames))


def test_a_list_may_be_split_over_files_in_any_order(tmp_path, client):
    cut = int(np.searchsorted(PIXELS["frame"], 30)) + 2
    paths = [
        write_sixte(tmp_path / f"{name}.fits", rows(PIXELS, part))
        for name, part in (("b", slice(cut, None)), ("a", slice(cut)))
    ]
    events = filter_frames(paths, tmp_path / "events.zarr", shape=SHAPE, method="grade", frame_time=0.5, client=client)
    np.testing.assert_array_equal(as_rows(events), brute_force.find_events(FRAMES))
    np.testing.assert_array_equal(events.time, events.frame * 0.5)
    np.testing.assert_array_equal(events.keep, events.valid)
    with pytest.raises(XsurveyError, match="frame numbers overlap"):
        filter_frames([paths[0], write_sixte(tmp_path / "all.fits", PIXELS)], tmp_path / "other.zarr", client=client)


@pytest.mark.parametrize("gap", ["clock jumps", "between files", "in its GTI", "rolling readout"])
def test_time_without_frames_is_not_exposure(tmp_path, client, gap):
    late = PIXELS["frame"] >= 25
    taken = PIXELS["frame"] + 5000 * late
    readout = 0.9 * PIXELS["y"] / SHAPE[0] if gap == "rolling readout" else 0
    counted = taken if gap in ("between files", "in its GTI") else PIXELS["frame"]
    pixels, expected = (
        {**PIXELS, "frame": counted, "time": 80 + 0.002 * (taken + readout)},
        [[80, 80.05], [90.05, 90.12]],
    )
    parts = [late, ~late] if gap == "between files" else [slice(None)]
    paths = [write_sixte(tmp_path / f"{number}.fits", rows(pixels, part)) for number, part in enumerate(parts)]
    if gap == "in its GTI":
        fits.append(
            paths[0],
            np.rec.fromarrays(np.transpose(expected), names="Start,Stop"),
            fits.Header({"EXTNAME": "STDGTI"}),
        )
    events = filter_frames(paths, tmp_path / "events.zarr", shape=SHAPE, method="grade", client=client)
    assert (events.frames, events.frame_time_assumed) == (60, False)
    assert (events.exposure, events.frame_time) == pytest.approx((0.12, 0.002), rel=0.003)
    np.testing.assert_allclose(np.transpose([events.gti_start, events.gti_stop]), expected, rtol=0, atol=3e-4)


def test_thresholds_are_settings(tmp_path):
    path = write_sixte(tmp_path / "raw.fits", PIXELS)
    cuts = {"event_threshold": 1, "split_threshold": 0.1, "mip_threshold": 5, "band": (2.1, 9)}
    events = filter_frames(path, tmp_path / "events.zarr", shape=SHAPE, method="sac", **cuts)
    np.testing.assert_array_equal(as_rows(events), brute_force.find_events(FRAMES, *cuts.values()))


@pytest.mark.parametrize("method", ["context", "cascade", "sac", "grade"])
@pytest.mark.parametrize(("energies", "count"), [([], 0), ([0.01], 0), ([0.07], 0), ([3.0], 1), ([300.0], 1)])
def test_next_to_nothing_is_still_a_store(tmp_path, method, energies, count):
    pixels = {name: np.full(len(energies), 9) for name in ("frame", "x", "y")} | {"energy": np.array(energies)}
    filter_frames(write_sixte(tmp_path / "raw.fits", pixels), tmp_path / "events.zarr", method=method)
    events = xr.open_zarr(tmp_path / "events.zarr").load()
    assert events.sizes["event"] == count
    assert events.keep.sum() == (energies == [3.0])


@pytest.mark.parametrize(
    ("pixels", "cause"),
    [
        (changed("energy", np.nan), "row 7 .* energy = nan"),
        (changed("x", -1), "row 7 .* x = -1, outside"),
        (changed("y", 512), "y = 512, outside .* --shape"),
        (changed("x", 1.5, float), "not a whole number"),
        (changed("frame", -3), "negative"),
        (rows(changed("energy", 2), [*range(20), 7]), "is repeated"),
        ({name: PIXELS[name] for name in ("frame", "x", "y")}, "neither frames nor a pixel list"),
    ],
)
def test_bad_rows_are_named(tmp_path, pixels, cause):
    with pytest.raises(XsurveyError, match=cause):
        filter_frames(write_zarr_list(tmp_path / "raw.zarr", pixels), tmp_path / "events.zarr")
    assert not (tmp_path / "events.zarr" / "zarr.json").exists()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"method": "magic"}, "choose from"),
        ({"max_loss": 2}, "--max-loss 2"),
        ({"max_loss": np.nan}, "--max-loss nan"),
        ({"mode": "aggressive"}, "belongs to --method cascade"),
        ({"event_threshold": 0.1, "split_threshold": 0.2}, "--split-threshold"),
        ({"shape": (20_000, 4)}, "limits"),
        ({"shape": (25, 40), "gap": 8}, "four equal quadrants"),
        ({"network": __file__}, "not a whole xsurvey network"),
    ],
)
def test_bad_settings_leave_nothing_behind(tmp_path, settings, cause):
    with pytest.raises(XsurveyError, match=cause):
        filter_frames(write_sixte(tmp_path / "raw.fits", PIXELS), tmp_path / "events.zarr", **settings)
    assert not (tmp_path / "events.zarr").exists()


def test_truncated_and_recombined_files_are_refused(tmp_path):
    path = write_sixte(tmp_path / "raw.fits", PIXELS)
    path.write_bytes(path.read_bytes()[:-5000])
    with pytest.raises(XsurveyError, match="truncated"):
        filter_frames(path, tmp_path / "events.zarr")
    with pytest.raises(XsurveyError, match="already recombined"):
        filter_frames(write_sixte(tmp_path / "evt.fits", PIXELS, EVTYPE="PATTERN"), tmp_path / "events.zarr")
