"""Stores and weights that earlier releases wrote, from tools/archive_release.py."""

import tarfile
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from astropy.io import fits

import toy
import xsurvey

RELEASES = sorted(Path(__file__).with_name("released").glob("*.tar.xz"))


@pytest.fixture(scope="module", params=RELEASES, ids=lambda path: path.name)
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(request.param) as archive:
        archive.extractall(folder, filter="data")
    for group in [*folder.glob("*.zarr/zarr.json"), *folder.glob("*.zarr/bins/zarr.json")]:
        group.write_text(group.read_text().replace("/data/example", str(folder)))
    return folder


def test_maps_open_report_and_export(folder):
    for store in {*folder.glob("*.zarr")} - {folder / "events.zarr"}:
        maps, stem = xr.open_zarr(store), folder / store.stem
        assert xsurvey.write_report(store, stem.with_suffix(".html")) == []
        xsurvey.export_store(store, stem.with_suffix(".fits"))
        np.testing.assert_array_equal(fits.getdata(stem.with_suffix(".fits"), "BINS")["KT"], maps["kT"].values.ravel())
        xsurvey.export_store(store, stem.with_suffix(".pha"), bin=0)
        assert f"{maps['kT'].values.flat[0]:.9g} " in stem.with_suffix(".xcm").read_text()


def test_their_models_give_the_stored_statistic(folder):
    from xsurvey.spectra.review.fitted_store import FittedStore

    for store in {*folder.glob("*.zarr")} - {folder / "events.zarr"}:
        stored = xr.open_zarr(store)["cstat"].values.ravel()
        spectra = FittedStore(store).spectra(range(len(stored)))
        np.testing.assert_allclose([toy.cstat(each.counts, each.model) for each in spectra], stored, atol=0.3)


def test_events_open_report_and_export(folder):
    xsurvey.write_report(folder / "events.zarr", folder / "events.html")
    xsurvey.export_store(folder / "events.zarr", folder / "events.fits")
    assert len(fits.getdata(folder / "events.fits", "EVENTS")) == xr.open_zarr(folder / "events.zarr")["keep"].sum()


def test_weights_start_a_fit(folder):
    options = {"nh": 0.1, "freeze": {"velocity": 160}, "network": folder / "network.safetensors"}
    maps = xsurvey.map_spectra(folder / "a.pha", folder / "again", **options)
    np.testing.assert_allclose(maps["kT_guess"], maps["kT"], rtol=0.5)
    np.testing.assert_allclose(maps["cstat"], xr.open_zarr(folder / "plasma.zarr")["cstat"], atol=0.3)
