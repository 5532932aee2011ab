import gzip

import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.wcs import WCS

import observed
import toy
from observed import SECONDS, good_times, photons, write_flat_response, write_imaged
from xsurvey import XsurveyError
from xsurvey.spectra.ogip.headers import barycentric_velocity, keywords_of


def places_on_map(maps, ra, dec):
    return np.array(WCS(maps.attrs["wcs"]).wcs_world2pix(ra, dec, 0))


@pytest.mark.filterwarnings("ignore::astropy.wcs.FITSFixedWarning")
def test_real_resolve_events(binned, shared, tmp_path):
    path = shared / "xrism/resolve_galactic_centre.evt.gz"
    maps, bins = binned(path, rmf=write_flat_response(tmp_path / "r.rsp", np.arange(24001) / 2000), band=(2, 10))
    assert maps.attrs["events"]["binned"] == maps["pixel_counts"].sum() == bins["spectra"][:, 4000:20000].sum() == 10064
    np.testing.assert_allclose(bins["exposure"], 73817.011, atol=1e-3)
    np.testing.assert_array_equal(maps["bin"] < 0, np.isin(observed.RESOLVE, (12, 27)))
    np.testing.assert_allclose(bins["back_scale"], bins["pixels"] / 64)

    events, header = fits.getdata(path, "EVENTS", header=True)
    on_sky = WCS(header, keysel=["pixel"], colsel=[41, 42], fix=False).wcs_pix2world(events["X"], events["Y"], 1)
    offsets = places_on_map(maps, *on_sky) + 1 - [events["DETX"], events["DETY"]]
    for pixel in np.unique(events["PIXEL"]):
        assert np.abs(offsets[:, events["PIXEL"] == pixel].mean(axis=1)).max() < 0.1


def test_real_sixte_events(binned, shared, tmp_path):
    path, edges = shared / "sixte/resolve_cluster.evt.gz", np.linspace(0.2, 9, 881)
    maps, bins = binned(
        path, rmf=write_flat_response(tmp_path / "r.rsp", edges), band=(0.2, 9), min_counts=0, z0=0.1, arf="none"
    )
    events = fits.getdata(path, "EVENTS")
    x, y = places_on_map(maps, events["RA"], events["DEC"]).round().astype(int).clip(0, 5)
    assert np.mean(maps["bin"].values[y, x] == events["PIXID"]) > 0.97
    np.testing.assert_array_equal(bins["spectra"].sum("spectrum"), np.histogram(events["SIGNAL"], edges)[0])
    assert np.all(np.diag(WCS(maps.attrs["wcs"]).pixel_scale_matrix) * [-3600, 3600] > 30)  # north up, east left
    assert bins.attrs["barycentric"] == 0


@pytest.mark.filterwarnings("ignore::astropy.wcs.FITSFixedWarning")
def test_real_chandra_events(binned, shared, tmp_path):
    path = shared / "ogip/chandra_test.fits"
    rmf = write_flat_response(tmp_path / "r.rsp", 0.0146 * np.arange(1025))
    maps, bins = binned(path, rmf=rmf, band=(0.5, 7), min_counts=300, pixel_size=4)
    with fits.open(path) as hdus:
        events, header, (start, stop) = hdus[1].data.copy(), hdus[1].header, hdus[2].data[0]
    events = events[(events["time"] >= start) & (events["time"] <= stop)]
    np.testing.assert_allclose(bins["exposure"], (stop - start) * header["DTCOR"])
    np.testing.assert_array_equal(bins["spectra"].sum("spectrum"), np.bincount(events["pi"] - 1))
    np.testing.assert_allclose(bins["back_scale"], bins["pixels"] * (4 / 8192) ** 2)
    events = events[(events["pi"] >= 35) & (events["pi"] <= 480)]
    on_sky = WCS(header, keysel=["pixel"], colsel=[3, 4], fix=False).wcs_pix2world(events["x"], events["y"], 1)
    edges = [np.arange(maps.sizes[axis] + 1) - 0.5 for axis in "yx"]
    assert np.abs(maps["pixel_counts"] - np.histogram2d(*places_on_map(maps, *on_sky)[::-1], edges)[0]).sum() <= 4
    assert np.mean(maps["bin"] >= 0) < 0.5  # the chip is a slanting strip


@pytest.mark.filterwarnings("ignore::astropy.wcs.FITSFixedWarning")
@pytest.mark.parametrize("name", ["0201901401_mos1", "0201901401_mos2", "0404910601_mos1"])
def test_real_mos_events(binned, shared, tmp_path, name):
    path, responses = shared / f"xmm/{name}.evt.gz", shared / f"xmm/other_obs_{name[-4:]}"
    centre = SkyCoord(149.592, -11.064, unit="deg")
    (tmp_path / "a.reg").write_text('fk5\ncircle(149.592,-11.064,90")\n')
    options = {"rmf": f"{responses}.rmf.gz", "arf": f"{responses}.arf.gz", "freeze": {"velocity": 0}}
    maps, bins = binned(path, regions=tmp_path / "a.reg", **options)

    with fits.open(path) as hdus:
        events, header = hdus["EVENTS"].data.copy(), hdus["EVENTS"].header
        starts, stops = (hdus[header["DSREF6"][1:]].data[end][:, None] for end in ("START", "STOP"))
        in_time = np.any((events["TIME"] >= starts) & (events["TIME"] <= stops), axis=0)
    middles = [(events[axis] - 1) // 80 * 80 + 40.5 for axis in "XY"]  # of pixels of 4 arcsec
    on_sky = WCS(header, keysel=["pixel"], colsel=[6, 7], fix=False).wcs_pix2world(*middles, 1)
    inside = SkyCoord(*on_sky, unit="deg", frame="fk5").separation(SkyCoord(centre.data, frame="fk5")).arcsec < 90
    assert set(events["CCDNR"][inside]) == {1}
    spectrum = np.bincount(events["PI"][inside & in_time] // 15, minlength=800)[:800]
    assert spectrum.sum() > 3000
    np.testing.assert_array_equal(bins["spectra"][0], spectrum)
    np.testing.assert_allclose(bins["exposure"], header["LIVETI01"])
    np.testing.assert_allclose(bins["back_scale"], np.pi * (90 / 0.05) ** 2, rtol=0.01)
    assert not maps.attrs.get("warnings")


def test_events_without_positions_are_refused(binned, shared):
    with pytest.raises(XsurveyError, match="no sky positions"):
        binned(shared / "ogip/sgr1830kgfilt.evt")


def test_barycentric_term_of_perseus(shared):
    with fits.open(shared / "hitomi/ah100040040sxs_src_grp.pha.gz") as hdus:
        keywords = keywords_of(hdus, hdus[1])
    dated = {key: keywords[key] for key in ("DATE-OBS", "DATE-END", "RA_NOM", "DEC_NOM")}
    # From astropy's `radial_velocity_correction` at the pole, halfway through the observation.
    assert [barycentric_velocity(keywords), barycentric_velocity(dated)] == pytest.approx([-26.64] * 2, abs=0.02)
    assert barycentric_velocity({"RA_PNT": 1.0, "DEC_PNT": 2.0}) is None


@pytest.mark.parametrize(
    ("options", "passing"),
    [
        ({}, [0]),
        ({"grades": "0-1"}, [0, 1]),
        ({"drop_pixels": "none"}, [0, 2]),
        ({"screen": False}, [0, 1, 2, 3, 4, 5]),
    ],
)
def test_resolve_screen(binned, tmp_path, options, passing):
    good = {"TIME": 1.0, "PIXEL": 0, "ITYPE": 0, "RISE_TIME": 40, "DERIV_MAX": 10000, "X": 1.0, "Y": 1.0}
    faults = [{}, {"ITYPE": 1}, {"PIXEL": 27}, {"DERIV_MAX": 0}, {}, {}, {"PIXEL": 12}, {"TIME": -1.0}]
    columns = {name: np.array([(good | fault)[name] for fault in faults]) for name in good}
    columns["PI"], columns["STATUS"] = np.r_[600:605, 599, 606, 607], np.tile(np.arange(16) != 3, (8, 1))
    columns["STATUS"][4] = np.arange(16) == 3
    _, bins = binned(observed.write_resolve(tmp_path / "a.evt", columns), **options)
    assert set(np.flatnonzero(bins["spectra"].sum("spectrum"))) == set(columns["PI"][passing])


@pytest.mark.parametrize(
    ("is_hexagonal", "brightness", "roll", "dec"), [(False, 2, 25, -60.0), (False, 40, 0, 0.0), (True, 100, 10, 20.0)]
)
def test_sixte_layouts(binned, tmp_path, rng, is_hexagonal, brightness, roll, dec):
    rows, columns = np.mgrid[-25:26, -25:26].reshape(2, -1)
    centres = columns + rows * (np.exp(1j * np.pi / 3) if is_hexagonal else 1j)
    centres = rng.permutation(centres[np.abs(centres.real) + np.abs(centres.imag) * 0.58 < 20])
    pixels = np.repeat(np.arange(len(centres)), rng.poisson(brightness, len(centres)))
    jitter = rng.uniform(-0.5, 0.5, (len(pixels), 2)) @ [1, 1j] * (0.7 if is_hexagonal else 1)
    wcs = observed.sky_wcs((0.0, dec), (1, 1), 5, roll)
    ra, dec = wcs.wcs_pix2world((centres[pixels] + jitter).real, (centres[pixels] + jitter).imag, 0)
    grading = np.where(np.arange(len(ra)) % 50, 1, -1)
    columns = {"SIGNAL": rng.uniform(4, 8, len(ra)), "PIXID": pixels + 1, "RA": ra, "DEC": dec, "GRADING": grading}
    maps, bins = binned(observed.write_events(tmp_path / "a.evt", columns), min_counts=0)

    counts = np.bincount(pixels[grading > 0] + 1)
    np.testing.assert_array_equal(bins["spectra"].sum("channel"), counts[counts > 0])
    x, y = places_on_map(maps, *wcs.wcs_pix2world(centres.real, centres.imag, 0)).round().astype(int)
    in_place = maps["bin"].values[y, x][bins["bin"] - 1] == bins["bin"]
    assert in_place[counts[counts > 0] > 3].all()
    assert in_place.mean() > 0.98  # a lone event may lie on the very edge of its pixel
    area = 25 / 3600 * (np.sqrt(3) / 2 if is_hexagonal else 1)
    np.testing.assert_allclose(bins["sky_area"], area, rtol=0.04 if is_hexagonal else 0.005)


def test_each_chip_has_its_own_good_times(binned, tmp_path, rng):
    events = photons(np.full((16, 16), 10), rng)
    events["CCD_ID"] = np.where(events["X"] > 8.5, 3, 1)
    tables = [good_times([(0, 300), (200, 500)], CCD_ID=1), good_times([(100, 200), (700, 1000)], CCD_ID=3)]
    path = write_imaged(tmp_path / "a.evt", events, gti=tables, DTCOR=0.5, EXPOSURE=9e9)
    fits.writeto(tmp_path / "halves.fits", np.indices((16, 16))[1] // 8)
    _, bins = binned(path, bin_map=tmp_path / "halves.fits")
    time, right = events["TIME"], events["CCD_ID"] == 3
    kept = [np.sum(~right & (time < 500)), np.sum(right & ((np.abs(time - 150) < 50) | (time > 700)))]
    np.testing.assert_array_equal(bins["spectra"].sum("channel"), kept)
    np.testing.assert_allclose(bins["exposure"], [250, 200])


def test_the_data_subspace_names_the_good_times(binned, tmp_path, rng):
    events = photons(np.full((16, 16), 10), rng) | {"CCDNR": np.full(2560, 2)}
    tables = [good_times([(0, 1000)], "STDGTI02"), good_times([(0, 250)], "GTI00103")]
    subspace = {"DSTYP1": "CCDNR", "DSTYP3": "TIME", "2DSVAL1": "2", "2DSREF3": ":GTI00103"}
    maps, bins = binned(write_imaged(tmp_path / "a.evt", events, gti=tables, **subspace))
    assert (bins["exposure"], maps.attrs["events"]["kept"]) == (250, np.sum(events["TIME"] < 250))


def test_files_of_one_pointing_combine(binned, resolve, tmp_path, rng):
    events = observed.resolve_events(np.full((6, 6), 50), rng)
    second = observed.write_resolve(tmp_path / "b.evt", events, gti=[good_times([(0, 3000)])])
    (_, both), (_, one), (_, other) = (binned(paths, min_counts=0) for paths in ([resolve, second], resolve, second))
    np.testing.assert_array_equal(both["spectra"], one["spectra"] + other["spectra"])
    np.testing.assert_allclose(both["exposure"], SECONDS + 3000)


def test_barycentric_terms_are_weighted_by_exposure(binned, tmp_path, rng):
    def observed_on(day, seconds):
        keywords = {"MJDREF": day, "TSTART": 0, "TSTOP": seconds, "gti": [good_times([(0, seconds)])]}
        return write_imaged(tmp_path / f"{day}.evt", photons(np.full((4, 4), 9), rng), **keywords)

    may, november = observed_on(60440, 1000), observed_on(60623, 3000)
    first, second, both = (binned(paths, z0=0)[1].attrs["barycentric"] for paths in (may, november, [may, november]))
    assert (first, second) == pytest.approx((-28, 29), abs=1)  # 17 degrees off the ecliptic, near quadrature
    assert both == pytest.approx((first + 3 * second) / 4)


def test_files_that_do_not_belong_together(binned, resolve, imaged, tmp_path, rng):
    (copy := tmp_path / "copy.evt.gz").write_bytes(gzip.compress(resolve.read_bytes()))
    moved = observed.write_resolve(tmp_path / "b.evt", observed.resolve_events(np.full((6, 6), 50), rng, shift=1))
    events = photons(np.full((4, 4), 10), rng)
    pha = toy.write_pha(tmp_path / "a.pha", {"COUNTS": np.ones(toy.CHANNELS, int)})
    same_time = [write_imaged(tmp_path / f"{n}.evt", photons(np.full((4, 4), 9), rng), OBS_ID="1") for n in (1, 2)]
    for paths, cause in [
        ([resolve, copy], "same events"),
        ([resolve, moved], "b.evt: .* each pointing"),
        ([resolve, imaged], "TELESCOP"),
        ([imaged, write_imaged(tmp_path / "c.evt", events, centre=(150.1, 30.0))], "not on the grid"),
        ([imaged, write_imaged(tmp_path / "d.evt", events, RA_PNT=150.1)], "points elsewhere"),
        (same_time, "same time"),
        ([imaged, pha], "not an event file"),
        ([pha, imaged], "is an event file"),
    ]:
        with pytest.raises(XsurveyError, match=cause):
            binned(paths)


@pytest.mark.parametrize(
    ("change", "keywords", "options", "cause"),
    [
        (lambda events: {name: values[:0] for name, values in events.items()}, {}, {}, "no event passes"),
        (dict, {"TLMAX_PI": 4095}, {}, "channels are not the 2,000"),
        (dict, {"gti": []}, {}, "no GTI and no EXPOSURE"),
        (dict, {"gti": [good_times([])]}, {}, "intervals are empty"),
        (dict, {}, {"exposure": 5.0}, "leave out --exposure"),
        (dict, {}, {"grades": [0]}, "no column of grades"),
        (dict, {}, {"min_counts": 10**6}, "only 160 counts"),
        (dict, {}, {"pixel_size": 1e-4}, "--pixel-size of 1 or more"),
        (lambda events: events | {"X": events["X"].astype(int)}, {}, {"pixel_size": 1.5}, "whole --pixel-size"),
    ],
)
def test_refusals(binned, tmp_path, rng, change, keywords, options, cause):
    path = write_imaged(tmp_path / "a.evt", change(photons(np.full((4, 4), 10), rng)), **keywords)
    with pytest.raises(XsurveyError, match=cause):
        binned(path, **options)


def test_a_large_grid_is_cropped(binned, tmp_path, rng):
    events = photons(np.full((6, 9), 5), rng)
    events["X"], events["Y"] = events["X"] + 3000, events["Y"] + 600
    events = {name: np.append(values, -5 if name == "TIME" else 9) for name, values in events.items()}  # a stray
    maps, _ = binned(write_imaged(tmp_path / "a.evt", events, side=8192), pixel_size=3)
    np.testing.assert_array_equal(maps["pixel_counts"], np.full((2, 3), 45))
    corner = WCS(maps.attrs["wcs"]).pixel_to_world(0, 0)
    assert corner.separation(SkyCoord.from_pixel(3002, 602, observed.sky_wcs(), origin=1)).arcsec < 1e-4
