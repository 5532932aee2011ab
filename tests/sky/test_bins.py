import numpy as np
import pytest
from astropy.io import fits
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import observed
import toy
from observed import RESOLVE, SECONDS
from xsurvey import XsurveyError, XsurveyWarning
from xsurvey.spectra.instrument.synthetic import gaussian_response, write_response
from xsurvey.spectra.sky.bins.voronoi import voronoi_bins
from xsurvey.spectra.sky.field import footprint
from xsurvey.spectra.sky.stored import stored_sources

Y, X = np.indices((16, 16)) + 1


def cluster(side, total):
    y, x = np.indices((side, side))
    brightness = (1 + ((x - side / 2) ** 2 + (y - side / 3) ** 2) / (side / 8) ** 2) ** -1.5
    return brightness * total / brightness.sum()


def adaptive(counts, least):
    y, x = np.indices(counts.shape).reshape(2, -1)
    return voronoi_bins(x, y, counts.ravel(), least)


def text_file(path, text, encoding="utf-8"):
    path.write_bytes(text.encode(encoding))
    return path


@given(st.integers(1, 14), st.integers(1, 14), st.floats(-1, 3.5), st.floats(0, 2.5), st.integers(0, 99))
def test_every_adaptive_bin_has_its_counts(height, width, level, contrast, seed):
    rng = np.random.default_rng(seed)
    counts = rng.poisson(10**level * rng.lognormal(0, contrast, (height, width)))
    sums = np.bincount(adaptive(counts, 500), counts.ravel())
    assert sums.min() >= min(500, counts.sum())


@pytest.mark.parametrize(("side", "total"), [(80, 1e6), (400, 1e5)])
def test_adaptive_bins_are_compact_and_unbiased(rng, side, total):
    expected = cluster(side, total)
    bins = adaptive(counts := rng.poisson(expected), 1000)
    sums, means, areas = (np.bincount(bins, weights) for weights in (counts.ravel(), expected.ravel(), None))
    assert sums.min() >= 1000
    assert np.median(sums) < 1500
    pulls = (sums - means) / np.sqrt(means)
    assert abs(pulls.mean()) < 3 / np.sqrt(len(pulls))
    assert pulls.std() == pytest.approx(1, abs=0.2)
    image = bins.reshape(side, side)
    for number, box in enumerate(ndimage.find_objects(image + 1)):
        assert ndimage.label(image[box] == number, np.ones((3, 3)))[1] == 1
        assert max(image[box].shape) <= 2.2 * np.sqrt(areas[number])


def is_one_piece(image, number):
    return ndimage.label(image == number, np.ones((3, 3)))[1] == 1


@given(st.integers(4, 40), st.floats(0, 0.5), st.floats(0, 2), st.integers(0, 99))
def test_adaptive_bins_are_connected_round_any_holes(side, holes, level, seed):
    rng = np.random.default_rng(seed)
    inside = rng.random((side, side)) >= holes
    inside[:, side // 2 : side // 2 + seed % 4] = False
    inside[0, 0] = True
    counts = rng.poisson(10**level * rng.lognormal(0, 1, inside.shape)) * inside
    y, x = np.nonzero(inside)
    image = np.full(inside.shape, -1)
    image[inside] = voronoi_bins(x, y, counts[inside], 300)
    islands = ndimage.label(inside, np.ones((3, 3)))[0]
    in_island = np.bincount(islands.ravel(), counts.ravel())
    least = min(300, in_island.max())
    np.testing.assert_array_equal(image >= 0, inside & (in_island[islands] >= least))
    for number in range(image.max() + 1):
        assert is_one_piece(image, number)
        assert counts[image == number].sum() >= least


def test_a_faint_island_is_left_out_with_a_warning(binned, tmp_path, rng):
    counts = np.zeros((16, 16), int)
    counts[:, :8], counts[:, 12:] = 40, 8
    with pytest.warns(XsurveyWarning, match="9% of the counts are in no bin"):
        maps, _ = binned(observed.write_imaged(tmp_path / "a.evt", observed.photons(counts, rng)), min_counts=1000)
    np.testing.assert_array_equal(maps["bin"] >= 0, counts == 40)


@pytest.mark.parametrize("brightness", [0.3, 3, 100])
def test_footprint_keeps_empty_pixels_but_not_gaps(rng, brightness):
    y, x = np.indices((200, 200))
    lit = (np.hypot(x - 100, y - 100) < 90) & (np.abs(x - 70) > 8) & (np.hypot(x - 130, y - 100) > 15)
    inside = footprint(rng.poisson(brightness * lit))
    assert inside[lit].mean() > 0.98
    assert inside.sum() == pytest.approx(lit.sum(), rel=0.03)


def test_footprint_keeps_faint_outskirts(rng):
    assert footprint(rng.poisson(cluster(200, 2e4))).mean() > 0.97


def test_regions_agree_in_every_frame(binned, imaged, tmp_path):
    ra, dec = observed.sky_wcs().wcs_pix2world(5, 6, 1)
    expected = np.where(np.hypot(X - 5, Y - 6) < 3.3, 0, np.where((X > 10) & (Y > 12), 1, -1))
    expected[5, 4] = -1
    others = "image\n-circle(5,6,0.5)\nbox(13.5,14.5,6,4) # color=red\n# text(1,1) text={a note}\npoint(1,1)\n"
    for circle, encoding in [
        ("# Region file format: DS9\nglobal color=green\nimage\ncircle(5,6,3.3)\n", "utf-8"),
        ("+CIRCLE(5, 6, 3.3)\r\n", "utf-8-sig"),
        (f'fk5; circle({ra:.8f},{dec:.8f},6.6") # text={{cœur}}\n', "cp1252"),
    ]:
        maps, bins = binned(imaged, regions=text_file(tmp_path / "a.reg", circle + others, encoding))
        np.testing.assert_array_equal(maps["bin"], expected)
        np.testing.assert_array_equal(bins["spectra"].sum("channel"), 10 * np.bincount(expected[expected >= 0]))


def test_sectors_labels_and_background_regions(binned, imaged, tmp_path):
    radius, angle = np.hypot(X - 8.5, Y - 8.5), np.degrees(np.arctan2(Y - 8.5, X - 8.5)) % 360
    expected = np.where((radius < 6) & (angle > 30) & (angle < 210), 2 * (angle > 120) + (radius > 3), -1)
    for text in ("image\npanda(8.5,8.5,30,210,2,0,6,2)", 'fk5\npanda(10:00:00,+30:00:00,30,210,2,0",12",2)'):
        np.testing.assert_array_equal(binned(imaged, regions=text_file(tmp_path / "a.reg", text))[0]["bin"], expected)
    text = "annulus(8.5,8.5,0,6,n=2) # text={1' in}\nbox(1,1,2,2) # text={1' out}\nbox(16,16,2,2) # background"
    maps, _ = binned(imaged, regions=text_file(tmp_path / "a.reg", text))
    assert maps["bin"].values[[8, 4, 0, 15], [8, 8, 0, 15]].tolist() == [0, 1, 2, -1]


def test_physical_regions_keep_their_place_on_larger_pixels(binned, imaged, tmp_path):
    text = "physical\nbox(4.5,2.5,8,4,0) # text={a}\nbox(14.5,14.5,4,4,0) # text={a}\nannulus(6.5,10.5,0,1,4.5)"
    maps, _ = binned(imaged, regions=text_file(tmp_path / "a.reg", text), pixel_size=4)
    np.testing.assert_array_equal(maps["bin"], [[0, 0, -1, -1], [-1, 2, -1, -1], [2, 1, 2, -1], [-1, 2, -1, 0]])


def test_lists_of_detector_pixels(binned, resolve, tmp_path):
    expected = np.select([np.isin(RESOLVE, (0, 17, 18, 35)), np.isin(RESOLVE, (1, 2, 3, 28))], [0, 1], -1)
    listed = text_file(tmp_path / "pixels.txt", "# centre\r\n0 17 18 35\r\n1-3, 27:28\r\n", "utf-8-sig")
    saved = text_file(tmp_path / "pixels.csv", '0;17;18;35\r\n"1-3","28",,\r\n')
    for regions in (listed, saved, ["0,17,18,35", "1-3,28"], "0,17,18,35;1-3,28", [[0, 17, 18, 35], [1, 2, 3, 28]]):
        np.testing.assert_array_equal(binned(resolve, regions=regions)[0]["bin"], expected)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("image\ncircle(5,5,3)\ncircle(7,5,3)", r"line 3: shares \d+ pixels with line 2"),
        ("image\ncircle(500,5,3)", "line 2: holds the centre of no pixel"),
        ("fk5\ncircle(330,-30,1)", "line 2: holds the centre of no pixel"),
        ("linear\ncircle(5,5,3)", "line 1"),
        ("image\ncircle(5,5)", "line 2: circle has 2 numbers"),
        ("image\n-circle(5,5,2)", "no region to fit"),
        ("1,2,3", "no numbered detector pixels"),
    ],
)
def test_bad_regions(binned, imaged, tmp_path, text, cause):
    with pytest.raises(XsurveyError, match=cause):
        binned(imaged, regions=text_file(tmp_path / "a.reg", text))


def test_a_bin_map_keeps_its_numbers(binned, imaged, tmp_path):
    numbers = np.array([[7, -1], [40, np.nan]])
    fits.writeto(tmp_path / "sky.fits", numbers, observed.sky_wcs(pixel=(1.5, 1.5), arcsec=16).to_header())
    maps, bins = binned(imaged, bin_map=tmp_path / "sky.fits")
    np.testing.assert_array_equal(maps["bin"], np.kron([[7, -1], [40, -1]], np.ones((8, 8))))
    assert bins["bin"].values.tolist() == [7, 40]
    fits.writeto(tmp_path / "small.fits", numbers)
    with pytest.raises(XsurveyError, match="is 2 by 2 pixels but the map is 16 by 16"):
        binned(imaged, bin_map=tmp_path / "small.fits")


def test_a_cube_bins_as_its_events_do(binned, tmp_path, rng):
    events = observed.photons(rng.poisson(cluster(16, 2e4)), rng)
    edges = np.arange(17) + 0.5, np.arange(17) + 0.5, np.arange(toy.CHANNELS + 1)
    cube = np.histogramdd((events["Y"], events["X"], events["PI"]), edges)[0].astype(np.int16)
    header = observed.sky_wcs().to_header()
    header["EXPOSURE"] = SECONDS
    fits.writeto(tmp_path / "cube.fits", cube.transpose(2, 0, 1), header)
    _, of_cube = binned(tmp_path / "cube.fits", min_counts=2000)
    maps, of_events = binned(observed.write_imaged(tmp_path / "a.evt", events))
    for name in ("spectra", "pixels", "exposure", "sky_area"):
        np.testing.assert_allclose(of_cube[name], of_events[name])
    np.testing.assert_array_equal(of_events["spectra"][2], cube[maps["bin"].values == 2].sum(axis=0))


def test_vignetting_in_each_form(binned, imaged, tmp_path):
    angles = np.hypot(X - 8.5, Y - 8.5) * 2 / 60  # arcmin
    planes = np.array([1 - angles, 1 - 2 * angles])
    fits.writeto(tmp_path / "cube.fits", planes, fits.Header({"CUNIT3": "eV", "CRVAL3": 4000, "CDELT3": 4000}))
    fits.writeto(tmp_path / "image.fits", planes[0, :, ::-1], observed.sky_wcs(roll=180).to_header())
    curves = {"ENERG_LO": [3, 7], "ENERG_HI": [5, 9], "THETA": [0, 0.25, 0.5], "VIGNET": [1, 1, 0.75, 0.5, 0.5, 0]}
    columns = [
        fits.Column(name, f"{len(values)}D", "arcmin" if name == "THETA" else None, array=[values])
        for name, values in curves.items()
    ]
    fits.BinTableHDU.from_columns(columns, name="VIGNET").writeto(tmp_path / "table.fits")
    for name, energies in (("cube", [4, 8]), ("table", [4, 8]), ("image", [1])):
        maps, bins = binned(imaged, vignetting=tmp_path / f"{name}.fits", min_counts=500)
        expected = [np.bincount(maps["bin"].values.ravel(), plane.ravel()) for plane in planes[: len(energies)]]
        np.testing.assert_allclose(bins["throughput"].T, expected, rtol=1e-6)
        assert bins.attrs["energies"] == energies
    fits.writeto(tmp_path / "seconds.fits", planes[0] * 1e4)
    with pytest.raises(XsurveyError, match="share of the ARF's area"):
        binned(imaged, vignetting=tmp_path / "seconds.fits")


def test_responses_and_exposures_of_pixels(binned, resolve, toy_rmf, tmp_path):
    (other := tmp_path / "autre réponse.rsp").write_bytes(toy_rmf.read_bytes())
    text = f'Pixel; RMF; Exposure\r\n0;{other.name};3000\r\n"1-35";;\r\n;;\r\n'
    binned(resolve, regions=[[0, 1], [2, 3, 4]], responses=text_file(tmp_path / "a.csv", text, "utf-8-sig"))
    resolve.unlink()
    mixed, plain = stored_sources(tmp_path / "0.zarr")
    assert {files.rmf.path: share for files, share in mixed.response.parts} == {other: 0.75, toy_rmf: 0.25}
    assert [files.rmf.path for files, _ in plain.response.parts] == [toy_rmf]
    np.testing.assert_allclose(plain.stack.exposure[:, 0].ravel(), [2000, SECONDS])
    np.testing.assert_allclose(plain.stack.throughput.factors[:][:, 0], [2, 3])
    other.write_bytes(other.read_bytes() + bytes(2880))
    with pytest.raises(XsurveyError, match="has changed since"):
        stored_sources(tmp_path / "0.zarr")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("pixel,area\n0,1", "needs a header"),
        ("pixel,exposure\n0,10\n0,20", "pixel 0 twice"),
        ("pixel,exposure\n0,10", "no row for pixel 1"),
        ("pixel,exposure\n0,1,000", "does not fit the header"),
        ("bin,exposure\n0,long", "not an exposure"),
        ("bin,arf\n0,lost.arf", "lost.arf: no such file, though a.csv names it"),
        ("pixel,rmf\n0,\n1,coarse.rsp", "have different channels"),
        ("pixel,background\n0,b.pha\n1,", "different backgrounds"),
    ],
)
def test_bad_tables(binned, resolve, tmp_path, text, cause):
    write_response(tmp_path / "coarse.rsp", gaussian_response(toy.EDGES[::20], np.full(100, 0.1), np.full(100, 9), "A"))
    toy.write_pha(tmp_path / "b.pha", {"COUNTS": np.ones(toy.CHANNELS, int)})
    with pytest.raises(XsurveyError, match=cause):
        binned(resolve, regions=[[0, 1]], responses=text_file(tmp_path / "a.csv", text))
