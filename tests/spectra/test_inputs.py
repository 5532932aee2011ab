"""Every way of saving one spectrum gives one answer, or an error that names the cause."""

import gzip
import shutil

import numpy as np
import pytest
import xarray as xr
import zarr
from astropy.io import fits
from astropy.wcs import WCS

import toy
from xsurvey import Status, XsurveyError

ONES = np.ones(toy.CHANNELS)
FORMS = {
    "first channel 1": lambda c: ({"CHANNEL": np.arange(toy.CHANNELS) + 1, "COUNTS": c}, {}),
    "falling channels": lambda c: ({"CHANNEL": np.arange(toy.CHANNELS)[::-1], "COUNTS": c[::-1]}, {}),
    "lower case": lambda c: ({"channel": np.arange(toy.CHANNELS), "counts": c}, {"TOTCTS": 1}),
    "rate": lambda c: ({"RATE": c / toy.EXPOSURE}, {"POISSERR": False}),
    "type II of one row": lambda c: ({"COUNTS": c[None]}, {}),
    "exposure column": lambda c: ({"COUNTS": c[None], "EXPOSURE": [toy.EXPOSURE]}, {"EXPOSURE": None}),
    "areascal keyword": lambda c: ({"COUNTS": c}, {"AREASCAL": 0.5, "EXPOSURE": 2 * toy.EXPOSURE, "BACKSCAL": 3.0}),
    "areascal column": lambda c: ({"COUNTS": c, "AREASCAL": ONES / 4}, {"EXPOSURE": 4 * toy.EXPOSURE}),
    "grouped": lambda c: ({"COUNTS": c, "GROUPING": np.resize([1, -1], len(c)), "QUALITY": 0 * c + 2}, {}),
    "no files": lambda c: ({"COUNTS": c}, {"ANCRFILE": "NoNe", "BACKFILE": " "}),
}


def assert_same_fit(maps, plain_fit):
    np.testing.assert_allclose(toy.pulls(maps, toy.table(plain_fit)[0]), 0, atol=0.01)
    assert not maps["status"].any()


@pytest.mark.parametrize("form", FORMS)
def test_pha_forms(fit, counts, plain_fit, tmp_path, form):
    columns, keywords = FORMS[form](counts)
    assert_same_fit(fit(toy.write_pha(tmp_path / "é form.pha.gz", columns, **keywords)), plain_fit)


def test_bad_channels_and_area_scale_by_channel(fit, fold, tmp_path):
    quality, scale = np.zeros(toy.CHANNELS, int), np.linspace(0.5, 1, toy.CHANNELS)
    quality[100:200], quality[1500:1510] = 1, 5
    counts = np.where(quality, 9999, fold(toy.PLASMA) * scale)
    maps = fit(toy.write_pha(tmp_path / "bad.pha", {"COUNTS": counts, "QUALITY": quality, "AREASCAL": scale}))
    np.testing.assert_allclose(toy.pulls(maps, toy.PLASMA), 0, atol=0.05)
    assert maps["dof"] == toy.CHANNELS - 110 - 5


def test_files_keep_their_order_and_their_own_responses(fit, counts, plain_fit, toy_rmf, tmp_path):
    (tmp_path / "toy.rsp.gz").write_bytes(gzip.compress(toy_rmf.read_bytes()))
    with fits.open(toy_rmf) as hdus:
        hdus[1].data["MATRIX"] *= 2
        hdus.writeto(tmp_path / "double.rsp")
    rows = {"COUNTS": [counts] * 3, "RESPFILE": ["double.rsp", "toy.rsp", "double.rsp"]}
    single = toy.write_pha(tmp_path / "b.pha", {"COUNTS": counts}, RESPFILE="toy.rsp", BACKFILE="sky.pha")
    inputs = [single, toy.write_pha(tmp_path / "a.pha", rows)]
    maps = fit(inputs, rmf=None)
    np.testing.assert_allclose(plain_fit["norm"].item() / maps["norm"], [1, 2, 1, 2], rtol=1e-4)
    assert (maps["input"].values.tolist(), maps["row"].values.tolist()) == ([0, 1, 1, 1], [0, 0, 1, 2])
    assert maps["status"].values.tolist() == [Status.BACKGROUND_IGNORED, 0, 0, 0]
    assert not fit(single, rmf=None, ignore_background=True)["status"].any()


@pytest.mark.parametrize("form", ["fits", "fits by planes", "fits unsigned", "xarray", "zarr 2 array"])
def test_cubes(fit, counts, plain_fit, tmp_path, form):
    scales = np.arange(6).reshape(2, 3)
    cube, path = scales[..., None] * counts, tmp_path / "cube"
    if form.startswith("fits"):
        by_planes = form == "fits by planes"
        hdu = fits.PrimaryHDU(
            (np.moveaxis(cube, 2, 0) if by_planes else cube).astype("u2" if "unsigned" in form else "f4")
        )
        for axis, (kind, value) in enumerate([("RA---TAN", 50.0), ("DEC--TAN", 41.0)], start=1 if by_planes else 2):
            hdu.header.update({f"CTYPE{axis}": kind, f"CRVAL{axis}": value, f"CRPIX{axis}": 2, f"CDELT{axis}": 0.01})
        hdu.header["EXPOSURE"] = toy.EXPOSURE
        hdu.writeto(path)
    elif form == "xarray":
        xr.Dataset(
            {"data": (("x", "pi", "y"), cube.transpose(1, 2, 0))}, attrs={"exposure": 2 * toy.EXPOSURE, "areascal": 0.5}
        ).to_zarr(path, consolidated=False)
    else:
        zarr.create_array(path, data=cube, chunks=(1, 2, 300), zarr_format=2)
    maps = fit(path, exposure=toy.EXPOSURE if form == "zarr 2 array" else None)
    assert maps["kT"].dims == ("y", "x")
    assert maps["status"][0, 0] == Status.EMPTY
    np.testing.assert_allclose(maps["norm"].fillna(0), scales * plain_fit["norm"].item(), rtol=1e-3)
    if form.startswith("fits"):
        np.testing.assert_allclose(WCS(maps.attrs["wcs"]).pixel_to_world_values(1, 1), (50, 41))


@pytest.mark.parametrize(
    ("columns", "keywords", "options", "cause"),
    [
        ({"COUNTS": ONES}, {"HDUCLAS2": "NET"}, {}, "bad.pha.*net"),
        ({"RATE": ONES * 1.2345e-5}, {"POISSERR": False}, {}, "bad.pha.*not Poisson"),
        ({"COUNTS": ONES[:500]}, {}, {}, "bad.pha.*500 channels.*2,000"),
        ({"COUNTS": ONES}, {"EXPOSURE": None}, {}, "bad.pha.*--exposure"),
        ({"COUNTS": ONES}, {"EXPOSURE": 0}, {}, "bad.pha.*exposure of 0"),
        ({"COUNTS": ONES}, {}, {"exposure": 5}, "bad.pha.*its own"),
        ({"COUNTS": ONES}, {}, {"rmf": None}, "bad.pha.*--rmf"),
        ({"COUNTS": ONES}, {"ANCRFILE": "gone.arf"}, {}, "gone.arf.*bad.pha.*--arf"),
        ({"COUNTS": ONES}, {}, {"band": (2, 7)}, "toy.rsp.*outside"),
        ({"COUNTS": ONES}, {}, {"band": (7, 5)}, "low and then a high"),
        ({"COUNTS": ONES}, {}, {"nh": 1.4e21}, "1e22"),
        ({"COUNTS": ONES}, {}, {"abund": "solar"}, "angr"),
        ({"COUNTS": ONES}, {}, {"freeze": {"z": 1}}, "redshift"),
        ({"COUNTS": ONES}, {}, {"ranges": {"kT": (5, 500)}}, "kT=5:500"),
    ],
)
def test_refusals_leave_nothing_behind(toy_rmf, tmp_path, columns, keywords, options, cause):
    from xsurvey import map_spectra

    spectrum = toy.write_pha(tmp_path / "bad.pha", columns, **keywords)
    with pytest.raises(XsurveyError, match=cause):
        map_spectra(spectrum, tmp_path / "maps.zarr", **{"rmf": toy_rmf, "nh": toy.NH, **options})
    assert list(tmp_path.iterdir()) == [spectrum]


@pytest.mark.parametrize("name", ["cut.pha", "cut.pha.gz", "cut.rsp"])
@pytest.mark.parametrize("kept", [0, 0.2, 0.7])
def test_truncated_files(fit, counts, toy_rmf, tmp_path, name, kept):
    spectrum = toy.write_pha(tmp_path / name.replace("rsp", "pha"), {"COUNTS": counts})
    rmf = shutil.copy(toy_rmf, tmp_path / "cut.rsp")
    content = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content[: int(kept * len(content))])
    with pytest.raises(XsurveyError, match=f"{name}: not a whole FITS file"):
        fit(spectrum, rmf=rmf)
