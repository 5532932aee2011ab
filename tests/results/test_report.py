import io
import shutil

import numpy as np
import pytest
import xarray as xr
from astropy.io import fits
from matplotlib import colormaps
from PIL import Image

from command import succeeds
from xsurvey import write_report
from xsurvey.results import map_panels, map_report, report

KT = "[data-name=kT] .field"


def show(browser, store, folder, **options):
    notes = write_report(store, folder / "report.html", **options)
    browser.open(folder / "report.html")
    browser.wait_for("#inspector[data-bin]")
    return notes


def choose(browser, number, *place):
    browser.click(*place)
    browser.wait_for(f"#inspector[data-bin='{number}']")


def assert_shows(browser, fit):
    _, value, error, units = browser.text("#values tr").split("\t")
    true = fit["kT"].item(), fit["kT_err"].item()
    assert (float(value), float(error[2:])) == pytest.approx(true, abs=true[1] / 19)
    assert units == "keV"


def pixels_of(browser, selector):
    """As they are on the screen, from the bottom."""
    box = browser.value(f"document.querySelector('{selector}').getBoundingClientRect().toJSON()")
    screen = Image.open(io.BytesIO(browser.screenshot())).convert("RGB")
    return np.array(screen.crop([round(box[side]) for side in ("left", "top", "right", "bottom")]), int)[::-1]


def spectrum_shown(browser, path):
    """The page's script is a module, so this adds a line to it to see what it draws."""
    page = path.read_text().replace("await choose(table.first);", "window.chart = chart; await choose(table.first);")
    path.with_name("seen.html").write_text(page)
    browser.open(path.with_name("seen.html"))
    browser.wait_for("#inspector[data-bin]")
    names = ("energy", "counts", "model", "background", "residual")
    return {name: np.array(browser.value(f"[...chart.shown.{name}]")) for name in names}


def test_a_click_shows_the_pixel_under_it(browser, cube, sky, tmp_path):
    assert show(browser, cube, tmp_path) == []
    maps, names = (
        xr.open_zarr(cube).load(),
        browser.value("[...document.querySelectorAll('figure')].map(f => f.dataset.name)"),
    )
    assert names[:4] == ["kT", "kT_err", "abundance", "abundance_err"]
    choose(browser, 16, KT, 4.5 / 6, 2.5 / 4)
    assert_shows(browser, maps.isel(y=2, x=4))
    assert f"RA {sky.pixel_to_world_values(4, 2)[0]:.5f}" in browser.text("#place")
    browser.call("Input.dispatchKeyEvent", type="keyDown", key="ArrowDown")
    browser.wait_for("#inspector[data-bin='10']")
    choose(browser, 7, KT, 1.5 / 6, 1.5 / 4)
    assert "poor_fit" in browser.text("#raised")
    assert "exceed Poisson noise" in browser.text("#flags")
    choose(browser, 5, KT, 5.5 / 6, 0.5 / 4)
    assert browser.text("#raised") == "empty"
    assert browser.faults() == []


def test_the_screen_shows_each_value_and_flag_in_its_place(browser, cube, tmp_path):
    show(browser, cube, tmp_path, bins=[0])
    screen, kt = pixels_of(browser, KT), xr.open_zarr(cube)["kT"].values
    side = screen.shape[1] / 6

    def patch(y, x):
        return screen[
            round((y + 0.2) * side) : round((y + 0.8) * side), round((x + 0.2) * side) : round((x + 0.8) * side)
        ]

    sound = np.delete(kt, [5, 7])
    for y, x in ((0, 1), (2, 4), (3, 5)):
        colour = colormaps["inferno"]((kt[y, x] - sound.min()) / np.ptp(sound), bytes=True)[:3]
        assert np.abs(np.median(patch(y, x), axis=(0, 1)) - colour).max() < 8
    assert np.ptp(np.median(patch(0, 5), axis=(0, 1))) < 10  # grey
    assert patch(1, 1).std(axis=(0, 1)).min() > 10  # hatched


def test_the_spectrum_is_the_bin_s_own_and_zooms(browser, cube, tmp_path):
    write_report(cube, tmp_path / "report.html", bins=[7])
    shown = spectrum_shown(browser, tmp_path / "report.html")
    assert shown["counts"].sum() == fits.getdata(cube.with_name("cube.fits"))[:, 1, 1].sum()
    assert shown["model"].sum() == pytest.approx(shown["counts"].sum(), rel=1e-3)
    assert shown["energy"][shown["residual"].argmax()] == pytest.approx(5.01, abs=0.012)
    browser.mouse("mousePressed", "canvas", 0.5)
    browser.mouse("mouseMoved", "canvas", 0.8)
    browser.mouse("mouseReleased", "canvas", 0.8)
    assert browser.value("chart.band") == pytest.approx([5.8, 7.15], abs=0.15)
    assert (
        np.abs(pixels_of(browser, "canvas") - (0xE4, 0x57, 0x2E)).max(axis=2) < 30
    ).sum() > 300  # the model's colour


def test_bins_keep_their_own_numbers(browser, binned, tmp_path):
    show(browser, binned, tmp_path, bins=[3])
    choose(browser, 40, KT, 4.5 / 6, 1.5 / 4)
    assert_shows(browser, xr.open_zarr(binned).isel(y=1, x=4).load())
    choose(browser, 40, KT, 0.1, 0.9)  # in no bin
    assert "--bin 40 " in browser.text("#command")
    assert browser.faults() == []


def test_names_stay_text(browser, listed, tmp_path):
    show(browser, listed, tmp_path, bins=[0])
    choose(browser, 2, KT, 0.85)
    assert_shows(browser, xr.open_zarr(listed).isel(spectrum=2).load())
    assert browser.text("h1") == listed.name
    assert browser.text("#place") == f"{listed.stem}.pha, row 2"
    assert str(listed.with_suffix(".pha")) in browser.text("#provenance")
    assert browser.faults() == []
    assert spectrum_shown(browser, tmp_path / "report.html")["background"].sum() == pytest.approx(19_000, rel=0.02)


def test_a_page_without_room_says_what_it_holds(browser, cube, tmp_path, monkeypatch):
    monkeypatch.setattr(map_report, "SPECTRA_A_BATCH", 1)
    monkeypatch.setattr(map_report, "FEWEST_GROUPS", 2000)
    monkeypatch.setattr(map_panels, "LONGEST_SIDE", 4)
    write_report(cube, tmp_path / "whole.html")
    monkeypatch.setattr(report, "PAGE_BYTES", (tmp_path / "whole.html").stat().st_size - 60_000)
    notes = show(browser, cube, tmp_path, bins=[22])
    held = set(map(int, browser.value("document.querySelector('#held').textContent").split()))
    assert 22 in held
    assert f"the spectra of {len(held)} of the 24 bins" in notes[0] in browser.text(".note:not(#warnings)")
    assert "one row and column in 2" in notes[1]
    assert (tmp_path / "report.html").stat().st_size < report.PAGE_BYTES + 5000
    y, x = divmod(number := min(set(range(24)) - held), 6)
    choose(browser, number, KT, (x + 0.5) / 6, (y + 0.5) / 4)
    browser.click("#absent button")
    browser.wait_for("#absent[hidden]")
    assert int(browser.value("document.querySelector('#inspector').dataset.bin")) in held


def test_maps_outlive_their_inputs(browser, cube, tmp_path):
    moved = shutil.move(cube.with_name("cube.fits"), tmp_path)
    try:
        (note,) = show(browser, cube, tmp_path)
    finally:
        shutil.move(moved, cube.parent)
    assert "There are no spectra" in note
    assert "cube.fits" in browser.text(".note:not(#warnings)")
    choose(browser, 16, KT, 4.5 / 6, 2.5 / 4)


def test_the_page_of_events(browser, events, tmp_path):
    succeeds("report", events, "--max-loss", 0.1, "-o", tmp_path / "report.html")
    browser.open(tmp_path / "report.html")
    store = xr.open_zarr(events).load()
    kept = (store.valid & (store.p_cosmic <= store.loss_threshold.sel(loss=0.1))).sum().item()
    assert browser.text("#kept") == browser.text(".chosen td:nth-child(5)") == f"{kept:,}"
    assert browser.value("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 9
    assert browser.text("#removed").startswith(f"{100 * store.loss_background_removed.sel(loss=0.1).item():.0f} ±")
    assert store.attrs["inputs"][0]["path"] in browser.text("#provenance")
    assert browser.faults() == []
