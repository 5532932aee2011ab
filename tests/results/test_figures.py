import numpy as np
import pytest
import xarray as xr
from astropy.io import fits
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

import xsurvey
from command import succeeds
from frames.brute_force import write_sixte
from xsurvey.results.grouping import grouped
from xsurvey.results.scales import scale_of


def axes():
    return Figure().add_subplot()


def test_a_map_is_drawn_on_the_axes_given(binned):
    maps = xr.open_zarr(binned).load()
    (image,) = xsurvey.plot_map(maps, "KT_err", axes(), marks=False).images
    np.testing.assert_array_equal(image.get_array().filled(np.nan), maps["kT_err"])
    assert (image.origin, image.axes.child_axes[0].get_ylabel()) == ("lower", "Temperature error (keV)")
    with pytest.raises(xsurvey.XsurveyError, match="has no kt2; choose from kT, abundance"):
        xsurvey.plot_map(binned, "kt2")


def test_a_bin_is_drawn_with_its_residuals(cube):
    top, bottom = xsurvey.plot_bin(cube, 7, Figure().subplots(2), band=(4.9, 5.1))
    counts = fits.getdata(cube.with_name("cube.fits"))[:, 1, 1]
    assert top.lines[0].get_ydata().max() == pytest.approx(counts[500:510].max() / 0.002, rel=1e-3)
    energy, residual = bottom.lines[0].get_data()
    np.testing.assert_array_equal(residual > 6, (energy > 5) & (energy < 5.02))


def test_event_views_count_what_the_store_holds(events):
    store = xr.open_zarr(events).load()
    kept = store[["x", "y", "energy"]].isel(event=store.keep.values)
    (image,) = xsurvey.plot_events(events, "image_after", axes()).images
    edges = np.linspace(0, 512, len(image.get_array()) + 1)
    np.testing.assert_array_equal(image.get_array(), np.histogram2d(kept.y, kept.x, [edges, edges])[0])
    rates, edges, _ = xsurvey.plot_events(events, "spectrum", axes()).patches[2].get_data()
    np.testing.assert_allclose(
        np.nan_to_num(rates) * np.diff(edges) * store.exposure, np.histogram(kept.energy, edges)[0], atol=1.01
    )
    rates, edges, _ = xsurvey.plot_events(events, "light_curve", axes()).patches[2].get_data()
    np.testing.assert_array_equal(np.isnan(rates), (edges[:-1] > 10) & (edges[1:] < 110))
    np.testing.assert_allclose(rates[~np.isnan(rates)], kept.sizes["event"] / 20, rtol=0.15)


@pytest.mark.parametrize(
    ("store", "name", "start"),
    [("cube", "a.pdf", b"%PDF"), ("listed", "a.svg", b"<?xml"), ("events", "a.PNG", b"\x89PNG")],
)
def test_figures_are_written_and_replaced(request, tmp_path, store, name, start):
    store, show = request.getfixturevalue(store), "trade-off" if store == "events" else "kT"
    xsurvey.write_figure(store, tmp_path / name)
    whole = (tmp_path / name).read_bytes()
    xsurvey.write_figure(store, tmp_path / name, show=[show], overwrite=True)
    assert whole.startswith(start)
    assert (tmp_path / name).stat().st_size < len(whole)


def test_the_command_plots_a_bin(binned, tmp_path):
    succeeds("plot", binned, "--bin", 10, "--band", 6, 7, "-o", tmp_path / "bin.svg")
    assert "Bin 10" in (tmp_path / "bin.svg").read_text()


@pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")
@pytest.mark.parametrize("rows", [0, 1])
def test_a_store_of_next_to_nothing_is_still_shown(tmp_path, verified, rows):
    pixels = {name: np.full(rows, 9) for name in ("frame", "x", "y", "energy")}
    store = xsurvey.filter_frames(write_sixte(tmp_path / "raw.fits", pixels), tmp_path / "events.zarr", method="grade")
    assert "assume 0.005 s" in xsurvey.write_report(store, tmp_path / "report.html")[0]
    xsurvey.export_store(store, tmp_path / "events.fits")
    assert len(fits.getdata(verified(tmp_path / "events.fits"), "EVENTS")) == rows


@given(st.integers(8, 3000), st.floats(-4, 4), st.integers(20, 800), st.integers(0, 99))
def test_groups_lose_no_counts_and_their_residuals_are_unit_normal(channels, level, most, seed):
    rng, edges = np.random.default_rng(seed), np.linspace(1, 9, channels + 1)
    model = 10**level * (1 / edges[1:] ** 2 + np.exp(-((edges[1:] - 6.7) ** 2) / 0.002))
    counts = rng.poisson(model)
    groups = grouped(np.column_stack([edges[:-1], edges[1:]]), counts, model, model / 10, most)
    assert (groups.counts.sum(), groups.width.sum()) == pytest.approx((counts.sum(), 8))
    assert groups.model.sum() == pytest.approx(10 * groups.background.sum()) == model.sum()
    assert len(groups.energy) <= most + 1
    assert np.mean(groups.residual**2) < 1.1 + 4 * np.sqrt(2 / len(groups.energy))


def test_scales_show_a_sure_feature_but_not_a_wild_fit():
    values, errors, trusted = np.linspace(4, 6, 1000), np.full(1000, 0.1), np.ones(1000, bool)
    values[:3], errors[1], trusted[2] = (2, 20, 50), 15, False
    scale = scale_of("kT", values, errors, trusted)
    assert (scale.norm.vmin, scale.norm.vmax, scale.extend) == (pytest.approx(2.3), pytest.approx(6, abs=0.03), "both")
    assert scale_of("bulk_velocity_2", values - 4.5, None, trusted).norm(0) == 0.5
    assert isinstance(scale_of("powerlaw_norm", 10**values, None, trusted).norm, LogNorm)
