"""Region files against masks worked out by hand, or by the `regions` package, on a map of 32 by 32 pixels."""

from contextlib import suppress

import numpy as np
import pytest
from astropy.io import fits
from hypothesis import given, settings
from hypothesis import strategies as st
from regions import Regions

import observed
import toy
from xsurvey import XsurveyError
from xsurvey.spectra.sky.field import Field
from xsurvey.spectra.sky.regions import read_regions, region_bins
from xsurvey.store.provenance import InputFile

Y, X = np.indices((32, 32)) + 1
RADIUS, ANGLE = np.hypot(X - 16.5, Y - 16.5), np.degrees(np.arctan2(Y - 16.5, X - 16.5)) % 360
BIG, SMALL, LEFT = "circle(16.5,16.5,10)", "circle(16.5,16.5,3)", "box(8.5,16.5,16,32)"
IN_BIG, IN_SMALL, IN_LEFT = RADIUS < 10, RADIUS < 3, X <= 16
RING = IN_BIG & ~IN_SMALL


def sky(roll=0):
    """10:00:00 +30:00:00 is in the middle, and a pixel is 2 arcsec."""
    return observed.sky_wcs(pixel=(16.5, 16.5), roll=roll)


@pytest.fixture(scope="module")
def bins_of(tmp_path_factory):
    path = tmp_path_factory.mktemp("regions") / "a.reg"

    def bins_of(content, **field):
        if isinstance(content, str):
            path.write_text(content, "utf-8")
        else:
            content.writeto(path, overwrite=True)
        grid = Field.of_grid(np.ones(X.shape, bool), np.ones(X.shape), 1.0, **{"wcs": sky(), **field})
        return region_bins(read_regions([InputFile.at(path)]), grid).reshape(X.shape)

    return bins_of


def numbered(*masks):
    return np.select(masks, range(len(masks)), -1)


def turned(degrees):
    offsets = (X - 16.5 + 1j * (Y - 16.5)) * np.exp(-1j * np.radians(degrees))
    return offsets.real, offsets.imag


def ellipse(a, b, degrees):
    return np.hypot(turned(degrees)[0] / a, turned(degrees)[1] / b) < 1


def box(width, height, degrees):
    return (abs(turned(degrees)[0]) < width / 2) & (abs(turned(degrees)[1]) < height / 2)


def between(start, stop):
    return (ANGLE - start) % 360 < (stop - start) % 360


FORMS = {
    **{f"{BIG}{minus}{SMALL}": [RING] for minus in (" && !", "&!", "-", " -", "*!", "\n-", ";!", " .and. .not. ")},
    f"-{SMALL}\n{BIG}": [RING],
    f"{BIG} &&\n  !{SMALL}": [RING],
    f"{BIG}\n&& !{SMALL}": [RING],
    f"{BIG}\n{SMALL} # include=0": [RING],
    f"{BIG}; {SMALL} # include=0": [RING],
    f"{BIG} # color=red text={{a; box(1,1,2,2)}}; physical; -{SMALL} # a star; see 2MASS": [RING],
    f"{SMALL}; {LEFT} # background\n# old; {BIG}": [IN_SMALL],
    f"{BIG} ^ {SMALL}": [RING],
    f"!{SMALL} & {BIG}": [RING],
    "circle 16.5 16.5 10 -CIR 16.5 16.5 3": [RING],
    **{f"{BIG}{plus}{LEFT}": [IN_BIG | IN_LEFT] for plus in ("+", " || ", "|", " ||\n")},
    f"{SMALL} | {BIG} & {LEFT}": [IN_SMALL | (IN_BIG & IN_LEFT)],
    f"({BIG}+{LEFT})-{SMALL}": [(IN_BIG | IN_LEFT) & ~IN_SMALL],
    f"box(1.5,1.5,2,2)+{BIG}-{SMALL}": [RING | ((X < 3) & (Y < 3))],
    f"field()\n!{SMALL}&&!{LEFT}": [~IN_SMALL & ~IN_LEFT],
    f"{SMALL} box(1.5,1.5,2,2), box(31.5,1.5,2,2)": [IN_SMALL, (X < 3) & (Y < 3), (X > 30) & (Y < 3)],
    f"annulus(16.5,16.5,0,3,10) & !{LEFT}": [IN_SMALL & ~IN_LEFT, RING & ~IN_LEFT],
    f"# composite(1,1,0) || composite=1\n{SMALL} ||\n{LEFT} ||\n# text(1,1) text={{a}}\nbox(32,1,1,1)": [
        IN_SMALL | IN_LEFT,
        (X == 32) & (Y == 1),
    ],
    f"global source=0\n{LEFT}\n{SMALL} # source tag={{background}}\ncircle point 1 1\ntext 1 1 {{a; b}}": [IN_SMALL],
    "circle(10:00:00.000,+30:00:00.00,0.33333')": [IN_BIG],
    "circle(10h00m00s,30d00m00s,20'')": [IN_BIG],
    "sky=circle(150d,30d,10)": [IN_BIG],
    "circle(16.5,16.5,20\u2033)": [IN_BIG],
    "fk5;circle(150,30,10i)": [IN_BIG],
    "pie(16.5,16.5,3,10,338,415)": [RING & between(338, 55)],
    "pie(10:00:00,+30:00:00,0.1',20\",100,10)": [RING & between(100, 10)],
    f"{BIG}*sector(16.5,16.5,10,100)": [IN_BIG & between(10, 100)],
    "rotbox(16.5,16.5,20,7,30)": [box(20, 7, 30)],
    "rectangle(2.5,3.5,7.5,5.5)": [(X > 2) & (X < 8) & (Y > 3) & (Y < 6)],
    "((X,Y) IN box(16.5,16.5,10,3.5,30))": [box(20, 7, 30)],
    f"&&((X,Y) in {BIG})&&!((X,Y) IN {SMALL})": [RING],
    "ring(16.5,16.5,3,10,X,Y) && pie(16.5,16.5,10,100,X,Y)": [RING & between(10, 100)],
    "(X,Y) in diamond(16.5,16.5,9.2,4.1,0)": [abs(X - 16.5) / 9.2 + abs(Y - 16.5) / 4.1 < 1],
    "(X,Y) in elliptannulus(16.5,16.5,6,3,12,9,10,50)": [ellipse(12, 9, 50) & ~ellipse(6, 3, 10)],
    "ellipse(16.5,16.5,4,2,12,6,n=2,30)": [
        ellipse(8, 4, 30) & ~ellipse(4, 2, 30),
        ellipse(12, 6, 30) & ~ellipse(8, 4, 30),
    ],
    "box(16.5,16.5,8,4,20,10,30)": [box(20, 10, 30) & ~box(8, 4, 30)],
    "epanda(16.5,16.5,0,360,4,6,3,12,6,2,30)": [
        between(start, start + 90) & ellipse(a + 3, (a + 3) / 2, 30) & ~ellipse(a, a / 2, 30)
        for start in range(30, 390, 90)
        for a in (6, 9)
    ],
    "bpanda(16.5,16.5,10,100,1,8,4,20,10,1,30)": [box(20, 10, 30) & ~box(8, 4, 30) & between(40, 130)],
    "panda(16.5,16.5,10,50,1,3,10,1) || # panda=(10 50 200)(3 10)\npanda(16.5,16.5,50,200,1,3,10,1) # panda=ignore": [
        RING & between(10, 50),
        RING & between(50, 200),
    ],
}


@pytest.mark.parametrize("text", FORMS)
def test_forms_of_text(bins_of, text):
    np.testing.assert_array_equal(bins_of(text), numbered(*FORMS[text]))


@given(
    # That package measures angles in the image's frame, where DS9 uses the region's.
    st.tuples(st.sampled_from(["icrs", "fk5"]), st.sampled_from(["ellipse", "box"]))
    | st.tuples(st.sampled_from(["fk5", "fk4", "galactic", "ecliptic"]), st.just("polygon")),
    st.integers(0, 999),
    st.booleans(),
)
def test_shapes_on_a_turned_sky_agree_with_the_regions_package(bins_of, form, seed, is_turned):
    frame, shape = form
    rng = np.random.default_rng(seed)
    wcs = sky(rng.uniform(0, 360) if is_turned else 0)
    places = wcs.pixel_to_world(*rng.uniform(2, 29, (2, 5)))
    places = places.transform_to(frame.replace("ecliptic", "barycentricmeanecliptic")).spherical
    numbers = [f"{angle.degree:.9f}" for place in places for angle in (place.lon, place.lat)]
    if shape != "polygon":
        numbers[2:] = [f'{rng.uniform(6, 30):.3f}"', f'{rng.uniform(6, 30):.3f}"', f"{rng.uniform(0, 360):.3f}"]
    text = f"{frame}\n{shape}({','.join(numbers)})"
    (theirs,) = Regions.parse(text, format="ds9")
    np.testing.assert_array_equal(bins_of(text, wcs=wcs) == 0, theirs.contains(wcs.pixel_to_world(X - 1, Y - 1), wcs))


@pytest.mark.parametrize("frame", ["icrs", "fk4", "galactic"])
def test_angles_on_the_sky_are_those_of_the_regions_frame(bins_of, frame):
    wcs = sky(roll=70)
    places = wcs.pixel_to_world(X - 1, Y - 1)
    centre = wcs.pixel_to_world(15.5, 15.5).transform_to(frame)
    from_west = (centre.position_angle(places).degree + 90) % 360
    found = bins_of(f'{frame};panda({centre.to_string(precision=9)} 20 110 1 6" 20" 1)', wcs=wcs)
    np.testing.assert_array_equal(found == 0, RING & (from_west > 20) & (from_west < 110))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{LEFT}+{BIG}-{SMALL}", "bracket what is meant"),
        (f"{BIG} && PATTERN<=4", "'pattern' is not a known shape"),
        (f"{BIG} && !", "nothing where a shape belongs"),
        (f"{BIG} 5", "'5' where a shape belongs"),
        (f"{BIG} & !point(3,3)", "no inside"),
        ("region(other.reg)", "not a known shape"),
        ("circle(16,5,16,5,10)", "circle has 5 numbers"),
        ("ellipse(16,16,,5,3)", "two commas"),
        ("annulus(16,16,8,3)", "do not grow outwards"),
        ("circle(16,16,-3)", "negative"),
        ("circle(16,16,3", "closing bracket"),
        ("rectangle(1,1,9,9,30)", "give it as a box"),
        ("(DETX,DETY) IN circle(16,16,3)", "in detector coordinates"),
        ("(RAWX,RAWY) IN circle(16,16,3)", "rawx,rawy"),
        ("fk5;circle(4096,4096,20)", "latitude"),
        ("panda(16,16,0,360,1e9,1,9,1e9)", "limit"),
        ("(" * 5000 + BIG + ")" * 5000, "too deeply"),
    ],
    ids=lambda value: value[:40],
)
def test_what_cannot_be_read_is_refused(bins_of, text, cause):
    with pytest.raises(XsurveyError, match=f"line 1: .*{cause}"):
        bins_of(text)


@settings(max_examples=300)
@given(
    st.sampled_from(list(FORMS)),
    st.integers(0, 200),
    st.integers(0, 3),
    st.text("(),;:-+!&|#.e1 \n'\"dn=x", max_size=3),
)
def test_a_damaged_file_gives_bins_or_one_error(bins_of, text, place, lost, typed):
    place %= len(text)
    with suppress(XsurveyError):
        assert bins_of(text[:place] + typed + text[place + lost :]).max() >= 0


def table(*rows, names=("X", "Y"), has_components=True, **keywords):
    """Each row is a shape, its x, y, sizes and angles, and its component."""
    shapes, *vectors, components = zip(*rows, strict=True)
    columns = [fits.Column("SHAPE", "16A", array=shapes)]
    for name, cells in zip((*names, "R", "ROTANG"), vectors, strict=True):
        columns.append(fits.Column(name, "6D", array=[np.pad(np.ravel(cell), (0, 6))[:6] for cell in cells]))
    if has_components:
        columns.append(fits.Column("COMPONENT", "I", array=components))
    return fits.BinTableHDU.from_columns(columns, fits.Header({"MFORM1": ",".join(names), **keywords}), name="REGION")


def test_fits_tables(bins_of):
    big, hole = ("Circle", 16.5, 16.5, 10, 0, 1), ("!CIRCLE", 16.5, 16.5, 3, 0, 1)
    corner = ("POLYGON", [0.5, 2.5, 2.5, 0.5, 0.5], [0.5, 0.5, 2.5, 2.5, 0.5], 0, 0, 2)
    left, wedge = ("BOX", 8.5, 16.5, [16, 32], 0, 3), ("Sector", 16.5, 16.5, 0, [10, 100], 1)
    in_corner = (X < 3) & (Y < 3)
    for hdu, masks in [
        (table(big, corner, hole), [RING, in_corner]),
        (table(big, corner, hole, has_components=False), [RING, in_corner]),
        (table(big, wedge), [IN_BIG & between(10, 100)]),
        (table(big, hole, corner, left), [RING | IN_LEFT]),
        (table(("Pie", 16.5, 16.5, [3, 10], [338, 55], 1)), [RING & between(338, 55)]),
        (table(("ROTBOX", 16.5, 16.5, [20, 7], 30, 1)), [box(20, 7, 30)]),
        (table(("ELLIPTANNULUS", 16.5, 16.5, [6, 3, 12, 9], [10, 50], 1)), [ellipse(12, 9, 50) & ~ellipse(6, 3, 10)]),
        (table(("CIRCLE", 150, 30, 20 / 3600, 0, 1), names=("RA", "DEC")), [IN_BIG]),
    ]:
        np.testing.assert_array_equal(bins_of(hdu), numbered(*masks))
    for hdu, cause in [
        (table(big, names=("DETX", "DETY")), "detector coordinates"),
        (table(big, names=("CHIPX", "CHIPY")), "not in X and Y"),
        (table(big, (*hole[:-1], 2)), "row 2: its component is everything outside"),
        (table(("CIRCLE", 16.5, 16.5, np.nan, 0, 1)), "row 1: circle has nan"),
        (fits.PrimaryHDU(np.ones((2, 2))), "0 region tables"),
    ]:
        with pytest.raises(XsurveyError, match=cause):
            bins_of(hdu)


def test_a_table_made_on_another_grid_goes_by_the_sky(bins_of):
    axes = {2: ("RA---TAN", 150, -0.5 / 3600), 3: ("DEC--TAN", 30, 0.5 / 3600)}
    hdu = table(("ELLIPSE", 4096.5, 4096.5, [48, 24], 30, 1))
    for column, (kind, value, step) in axes.items():
        described = hdu.columns[column - 1]
        described.coord_type, described.coord_ref_value = kind, value
        described.coord_inc, described.coord_ref_point = step, 4096.5
    np.testing.assert_array_equal(bins_of(hdu) == 0, ellipse(12, 6, 30))


BINNED_BY_4_AND_2 = {"LTM1_1": 0.25, "LTM2_2": "0.5", "LTV1": -24.625, "LTV2": 0.25}  # and cut out from x = 101


@pytest.mark.parametrize(
    ("axes", "keywords"),
    [
        ((2, 0, 1), BINNED_BY_4_AND_2),
        ((0, 1, 2), BINNED_BY_4_AND_2),
        ((0, 1, 2), {"LTM2_2": 0.25, "LTM3_3": 0.5, "LTV2": -24.625, "LTV3": 0.25}),
        (
            (2, 0, 1),
            {"WCSNAMEP": "PHYSICAL", "CRPIX1P": 0.5, "CRVAL1P": 100.5, "CDELT1P": 4, "CRVAL2P": -0.5, "CDELT2P": 2},
        ),
    ],
)
def test_physical_coordinates_of_a_cube(binned, tmp_path, axes, keywords):
    cube = np.ones((6, 8, toy.CHANNELS), np.int16).transpose(axes)
    fits.writeto(path := tmp_path / "cube.fits", cube, fits.Header({"EXPOSURE": 1e3, "CTYPE1": "X", **keywords}))
    expected = np.full((6, 8), -1)
    expected[:4, 2:6] = 0
    (tmp_path / "a.reg").write_text("physical\nbox(116.5,4.5,16,8,0)")
    np.testing.assert_array_equal(binned(path, regions=tmp_path / "a.reg")[0]["bin"], expected)
    unbinned = fits.Header({"LTV1": -108})
    fits.writeto(tmp_path / "bins.fits", np.zeros((8, 16), np.int16), unbinned)
    np.testing.assert_array_equal(binned(path, bin_map=tmp_path / "bins.fits")[0]["bin"], expected)
