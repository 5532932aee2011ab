import numpy as np
import pytest
import xarray as xr
from astropy.io import fits

import toy
import xsurvey
from command import refusal, succeeds, threaded_client


@pytest.mark.parametrize(
    ("name", "size", "shape"),
    [
        ("one.pha", [], (1,)),
        ("many.pha", ["-n", 600], (600,)),
        ("cube.fits", ["--shape", 3, 5], (3, 5)),
        ("cube.zarr", ["--shape", 20, 30], (20, 30)),
    ],
)
def test_simulate_then_map(toy_rmf, tmp_path, name, size, shape):
    model = ["--nh", toy.NH, "--abund", "LPGS"]
    succeeds(
        "spectra",
        "simulate",
        "--rmf",
        toy_rmf,
        *model,
        "--exposure",
        1e6,
        "--range",
        "kT=3:8",
        *size,
        "-o",
        name,
        cwd=tmp_path,
    )
    printed = succeeds("spectra", "map", name, *model, "--workers", 2, "-o", "maps.zarr", cwd=tmp_path)
    if name.endswith("zarr"):
        truth = toy.table(xr.open_zarr(tmp_path / name))
    else:
        truth = np.array(fits.getdata(tmp_path / name, "TRUTH").tolist()).reshape(*shape, 5)
    maps = xr.open_zarr(tmp_path / "maps.zarr").load()
    assert maps["kT"].shape == shape
    assert np.abs(toy.pulls(maps, truth)).max() < 5
    assert f"{int((maps['status'] == 0).sum())} of {np.prod(shape)} fits" in printed
    assert (maps["kT"].units, maps.attrs["settings"]["abund"]) == ("keV", "lpgs")


def test_a_callers_client_gives_the_same_maps(fit, toy_rmf, tmp_path):
    xsurvey.simulate_spectra(tmp_path / "a.pha", rmf=toy_rmf, nh=toy.NH, exposure=1e4, shape=520)
    with threaded_client(2) as client:
        theirs = fit(tmp_path / "a.pha", client=client)
        assert client.status == "running"
    xr.testing.assert_identical(theirs, fit(tmp_path / "a.pha", workers=1))


def test_output_is_replaced_only_when_asked(toy_rmf, counts, tmp_path):
    spectrum = toy.write_pha(tmp_path / "a.pha", {"COUNTS": counts})
    command, output = ["spectra", "map", spectrum, "--rmf", toy_rmf, "-o"], tmp_path / "maps.zarr"
    succeeds(*command, output, "--nh", 0.1)
    assert "nh was 0.1, now 2.0" in refusal(*command, output, "--nh", 2)
    assert "outside" in refusal(*command, output, "--nh", 2, "--overwrite", "--band", 1, 2)
    assert xr.open_zarr(output).attrs["settings"]["nh"] == 0.1
    succeeds(*command, output, "--nh", 2, "--overwrite")
    assert xr.open_zarr(output).attrs["settings"]["nh"] == 2
    for precious in (tmp_path, spectrum):
        assert "not an xsurvey" in refusal(*command, precious, "--nh", 2, "--overwrite")
    assert "not an xsurvey" in refusal(
        "spectra", "simulate", "--rmf", toy_rmf, "--nh", 0, "--exposure", 1, "-o", spectrum, "--overwrite"
    )
    assert sorted(tmp_path.iterdir()) == [spectrum, output]
