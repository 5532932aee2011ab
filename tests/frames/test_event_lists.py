import numpy as np
import pytest
from astropy.io import fits

from frames import brute_force
from frames.camera import iron55
from xsurvey import XsurveyError, export_store, filter_frames

FRAMES = {chip: np.rint(iron55((12, 40, 40), 8, seed=chip) * 250) for chip in (3, 7)}  # ADU of 4 eV


def level1(path, side=3, centre_first=False):
    """As Chandra's: chips mixed in order of time, pixels from 1, and each chip's own good times."""
    rows = []
    for chip, frames in FRAMES.items():
        padded = np.pad(frames, ((0, 0), (2, 2), (2, 2)))
        for frame, x, y in brute_force.find_events(frames / 250)[:, :3].astype(int):
            island = padded[frame, y + 2 - side // 2 : y + 3 + side // 2, x + 2 - side // 2 : x + 3 + side // 2].ravel()
            island = island[[4, 0, 1, 2, 3, 5, 6, 7, 8]] if centre_first else island
            rows.append((100 + 3.2 * frame, chip, frame, x + 1, y + 1, island, island.sum(), 4 * island.sum()))
    formats = {"time": "D", "ccd_id": "I", "expno": "J", "chipx": "I", "chipy": "I", "phas": f"{side**2}I"}
    formats |= {"pha": "J", "energy": "E"}
    columns = zip(formats.items(), zip(*sorted(rows, key=lambda row: row[0]), strict=True), strict=True)
    events = fits.BinTableHDU.from_columns([fits.Column(*kind, array=np.array(values)) for kind, values in columns])
    events.header.update(EXTNAME="EVENTS", TUNIT8="eV", TLMAX4=40, TLMAX5=40, TIMEDEL=3.2, DTCOR=0.5)
    good = [
        fits.BinTableHDU(np.rec.fromarrays([[100.0], [stop]], names="START,STOP"), fits.Header({"CCD_ID": chip}), "GTI")
        for chip, stop in ((7, 140.0), (3, 138.4))
    ]
    fits.HDUList([fits.PrimaryHDU(), events, *good]).writeto(path)
    return path


@pytest.mark.parametrize(("form", "gain"), [({}, None), ({"side": 5}, 4), ({"centre_first": True}, None)])
def test_a_level1_list_gives_its_chips_events(tmp_path, form, gain):
    path = level1(tmp_path / "evt1.fits", **form)
    events = filter_frames(path, tmp_path / "events.zarr", chip=3, gain=gain, method="grade", pulse_heights=True)
    np.testing.assert_allclose(brute_force.as_rows(events), brute_force.find_events(FRAMES[3] / 250), atol=1e-4)
    np.testing.assert_allclose(events.time, 100 + 3.2 * events.frame)
    np.testing.assert_allclose(events.phas[:, 4], FRAMES[3][events.frame, events.y, events.x] / 250, rtol=1e-5)
    assert events.exposure == pytest.approx(19.2)


@pytest.mark.parametrize("chip", [None, 5])
def test_a_chip_must_be_chosen(tmp_path, chip):
    with pytest.raises(XsurveyError, match="ccd_id 3, 7; choose one"):
        filter_frames(level1(tmp_path / "evt1.fits"), tmp_path / "events.zarr", chip=chip)


def test_other_event_lists_are_refused(tmp_path):
    pixels = brute_force.pixel_list(FRAMES[3] / 250)
    filter_frames(brute_force.write_sixte(tmp_path / "raw.fits", pixels), tmp_path / "events.zarr", method="grade")
    export_store(tmp_path / "events.zarr", tmp_path / "export.fits")
    graded = brute_force.write_zarr_list(tmp_path / "graded.zarr", {**pixels, "grade": pixels["x"] * 0})
    for path in (tmp_path / "export.fits", graded):
        with pytest.raises(XsurveyError, match="already recombined"):
            filter_frames(path, tmp_path / "again.zarr")
