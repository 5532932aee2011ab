"""What spectra, responses and backgrounds say is used or refused, and ordinary files are read."""

import re

import numpy as np
import pytest
from astropy.io import fits

import ogip_set
from ogip_set import BACKGROUND, CHANNELS, ENERGY_EDGES, LINKS, SOURCE, arf, is_same, rmf, spectrum
from xsurvey import XsurveyError

ONES = np.ones(CHANNELS)


@pytest.fixture
def read(tmp_path):
    def run(changes=(), **options):
        return ogip_set.read(ogip_set.write(tmp_path, ogip_set.clean() | dict(changes)), **options)

    return run


def changed(hdus, place=0, *, units=(), columns=(), **keywords):
    """`columns` maps a name to a function of the old values; a keyword of None is removed."""
    hdu = hdus[place]
    for name, change in dict(columns).items():
        hdu.data[name] = change(hdu.data[name].copy())
    for name, unit in dict(units).items():
        hdu.columns[name].unit = unit
    for key, value in keywords.items():
        hdu.header.pop(key, None)
        if value is not None:
            hdu.header[key] = value
    return hdus


def at(rows, value):
    return lambda values: np.where(
        np.isin(np.arange(len(values)), rows).reshape(-1, *[1] * (values.ndim - 1)), value, values
    )


def source(counts=SOURCE, columns=(), **keywords):
    return spectrum(counts, columns, **LINKS | keywords)


def background(counts=BACKGROUND, columns=(), **keywords):
    return spectrum(counts, columns, **{"BACKSCAL": 2.0, "EXPOSURE": 2e4} | keywords)


def rates(unit, factor):
    hdus = changed(source(SOURCE * factor / 1e4), units={"COUNTS": unit})
    hdus[0].columns.change_name("COUNTS", "RATE")
    return hdus


def reversed_ebounds():
    hdus = rmf()
    return [hdus[0], fits.BinTableHDU(hdus[1].data[::-1].copy(), hdus[1].header)]


def type_two_arf(areas):
    columns = {name: [arf()[0].data[name]] * areas for name in arf()[0].columns.names}
    return [ogip_set.table("SPECRESP", columns)]


IN_EV = {
    "units": {"ENERG_LO": "eV", "ENERG_HI": "EV"},
    "columns": dict.fromkeys(("ENERG_LO", "ENERG_HI"), lambda e: e * 1e3),
}
SIDES = {"BACKGROUND_UP": BACKGROUND // 3, "BACKGROUND_DOWN": BACKGROUND - BACKGROUND // 3}
SAME = {
    "an ARF in m2": lambda: {
        "a.arf": changed(arf(), units={"SPECRESP": "m2"}, columns={"SPECRESP": lambda a: a / 1e4})
    },
    "energies in eV": lambda: {"a.arf": changed(arf(), **IN_EV), "a.rmf": changed(rmf(), **IN_EV)},
    "a finer ARF": lambda: {"a.arf": arf(np.linspace(0.2, 10.2, 301))},
    "a wider ARF": lambda: {"a.arf": arf(np.linspace(0.1, 12, 120))},
    "an ARF with another first edge": lambda: {"a.arf": changed(arf(), columns={"ENERG_LO": at(0, 0.05)})},
    "an ARF that stops above the band": lambda: {"a.arf": arf(ENERGY_EDGES[:-5])},
    "NaN in the ARF above the band": lambda: {"a.arf": changed(arf(), columns={"SPECRESP": at([98, 99], np.nan)})},
    "NaN in the RMF above the band": lambda: {"a.rmf": changed(rmf(), columns={"MATRIX": at(99, np.nan)})},
    "a type II ARF of one row": lambda: {"a.arf": type_two_arf(1), "a.pha": source(ANCRFILE="a.arf{1}")},
    "junk in CHANNEL": lambda: {"a.rmf": changed(rmf(), 1, columns={"CHANNEL": lambda c: c * 7919 % 5})},
    "CHANNEL shuffled": lambda: {"a.rmf": changed(rmf(), 1, columns={"CHANNEL": lambda c: c * 7 % 64 + 1})},
    "CHANNEL reversed": lambda: {"a.rmf": changed(rmf(), 1, columns={"CHANNEL": lambda c: c[::-1]})},
    "EBOUNDS in falling order": lambda: {"a.rmf": reversed_ebounds()},
    "channels from 0": lambda: {"a.rmf": rmf(first=0)},
    "no TLMIN, and channels from 1": lambda: {"a.rmf": changed(rmf(), TLMIN4=None)},
    "a quoted TLMIN": lambda: {"a.rmf": changed(rmf(first=0), TLMIN4="0", EFFAREA="1.")},
    "groups past the last channel": lambda: {"a.rmf": changed(rmf(), columns={"F_CHAN": at([98, 99], 62)})},
    "quoted numbers": lambda: {"a.pha": source(EXPOSURE="1.0D4", BACKSCAL=" 0.25", POISSERR="T", DETCHANS="64")},
    "an exposure in ks": lambda: {"a.pha": source(EXPOSURE=(10.0, "[ks] live time"))},
    "an exposure column in ks": lambda: {
        "a.pha": changed(source(SOURCE[None], {"EXPOSURE": [10.0]}, EXPOSURE=None), units={"EXPOSURE": "ks"})
    },
    "rates for each ks": lambda: {"a.pha": rates("count/ks", 1e3)},
    "rates called counts": lambda: {"a.pha": rates("counts", 1)},
    "some channels, from 1 where the RMF counts from 0": lambda: {
        "a.pha": [fits.BinTableHDU(source()[0].data[3:60], source()[0].header)],
        "a.rmf": rmf(first=0),
    },
    "bad values outside the band": lambda: {
        "a.pha": source(at(0, np.nan)(SOURCE), {"BACKSCAL": at(63, np.nan)(ONES / 4), "AREASCAL": at(1, -1)(ONES)}),
        "b.pha": background(at(63, np.nan)(at(0, -1.0)(BACKGROUND))),
    },
    "an idle correction file": lambda: {"a.pha": source(CORRFILE="b.pha", CORRSCAL=0.0)},
    "row 1 of a type I background": lambda: {"a.pha": source(BACKFILE="b.pha{1}")},
    "a row of a type II background": lambda: {
        "a.pha": source(BACKFILE="b.pha{2}"),
        "b.pha": background(np.outer([5, 1, 3], BACKGROUND)),
    },
    "background columns": lambda: {"a.pha": source(SOURCE, SIDES, BACKFILE="none", BACKSCUP=1.5, BACKSCDN=2.5)},
    "the background before the source": lambda: {"a.pha": background(HDUCLAS2="BKG") + source(BACKFILE="a.pha")},
}
DOUBTFUL = {
    "F_CHAN has no TLMIN, and was taken to count from 0": lambda: {"a.rmf": changed(rmf(first=0), TLMIN4=None)},
    "TLMIN of 1, but EBOUNDS from 0": lambda: {"a.rmf": [rmf()[0], rmf(first=0)[1]]},
    "EFFAREA of 2": lambda: {"a.rmf": changed(rmf(efficiency=0.5), EFFAREA=2.0)},
    r"a\.arf: its energy bins are not those of a\.rmf at 1-8 keV": lambda: {"a.arf": arf(np.linspace(0.1, 11, 1234))},
    r"a\.arf: its INSTRUME is CCD2": lambda: {"a.arf": changed(arf(), INSTRUME="CCD2")},
    r"b\.pha: its INSTRUME is CCD2": lambda: {"b.pha": background(INSTRUME="CCD2")},
    r"a\.rmf: its CHANTYPE is PI": lambda: {"a.pha": source(CHANTYPE="PHA"), "b.pha": background(CHANTYPE="PHA")},
    "SYS_ERR of up to 0.02": lambda: {"a.pha": source(SOURCE, {"SYS_ERR": 0.02 * ONES})},
    "STAT_ERR is not that of its counts": lambda: {"a.pha": source(SOURCE, {"STAT_ERR": 40 * ONES}, POISSERR=False)},
    "2 SPECTRUM extensions": lambda: {"a.pha": source() + source(2 * SOURCE)},
    r"a\.pha: has no BACKSCAL": lambda: {"a.pha": source(BACKSCAL=None), "b.pha": background(BACKSCAL=8.0)},
}
REFUSED = {
    r"a\.arf: its area is NaN, negative or absurd at 5\.2-5\.3": lambda: {
        "a.arf": changed(arf(), columns={"SPECRESP": at(50, np.nan)})
    },
    r"a\.rmf: holds NaN at 5\.2-5\.3": lambda: {"a.rmf": changed(rmf(), columns={"MATRIX": at(50, np.nan)})},
    r"a\.arf: has no area at 6\.2-8 keV": lambda: {"a.arf": arf(ENERGY_EDGES[:61])},
    "SPECRESP is in 'keV'": lambda: {"a.arf": changed(arf(), units={"SPECRESP": "keV"})},
    "type II, with 2 areas": lambda: {"a.arf": type_two_arf(2)},
    "one of several responses": lambda: {"a.pha": source(RESPFILE="a.rmf{2}")},
    "differ in RSP_NUM": lambda: {"a.rmf": changed(rmf()[:1], RSP_NUM=1) + changed(rmf(), RSP_NUM=2)},
    "check the units of E_MIN": lambda: {
        "a.rmf": changed(rmf(), 1, columns=dict.fromkeys(("E_MIN", "E_MAX"), lambda e: e * 1e3))
    },
    "below the first of 5": lambda: {"a.rmf": changed(rmf(), TLMIN4=5)},
    "CORRFILE": lambda: {"a.pha": source(CORRFILE="b.pha", CORRSCAL=0.1)},
    "not in counts for each channel": lambda: {"a.pha": rates("count/s/keV", 1)},
    "may be counts or a rate": lambda: {"a.pha": changed(source(), units={"COUNTS": "count/s"})},
    "AREASCAL = 0": lambda: {"a.pha": source(AREASCAL=0.0)},
    "EXPOSURE = 'long' is not a number": lambda: {"a.pha": source(EXPOSURE="long")},
    r"a\.pha.*positive BACKSCAL": lambda: {"a.pha": source(BACKSCAL=0.0)},
    r"b\.pha.*BACKSCAL is not positive": lambda: {"b.pha": background(BACKSCAL=-1.0)},
    r"b\.pha: holds negative or NaN values at 4\.8-4\.95": lambda: {"b.pha": background(at(30, -1)(BACKGROUND))},
    "has no row 2": lambda: {"a.pha": source(BACKFILE="b.pha{2}")},
    r"\[1\] selects more than a row": lambda: {"a.pha": source(BACKFILE="b.pha[1]")},
    "need BACKSCDN": lambda: {"a.pha": source(SOURCE, SIDES, BACKFILE="none", BACKSCUP=1.5)},
    "has 128 channels": lambda: {"a.pha": [fits.BinTableHDU(source()[0].data[:60], source(DETCHANS=128)[0].header)]},
}


def test_the_clean_files_are_read_as_written(read):
    found, inside = read(), slice(4, 52)
    np.testing.assert_array_equal(found.counts[0], SOURCE[inside])
    np.testing.assert_allclose(found.under[0], BACKGROUND[inside] / 16)
    energy = found.energy.mean(axis=1)
    np.testing.assert_allclose(found.folded, 0.15 * ogip_set.area_at(energy) * (20 - energy), rtol=1e-3)
    assert not found.warnings


@pytest.mark.parametrize("form", SAME)
def test_other_forms_give_the_same(read, form):
    found = read(SAME[form]())
    assert is_same(found, read())
    assert not found.warnings


@pytest.mark.parametrize("doubt", DOUBTFUL)
def test_what_may_well_be_right_is_warned_of(read, doubt):
    found = read(DOUBTFUL[doubt]())
    assert is_same(found, read())
    (warning,) = found.warnings
    assert re.search(doubt, warning)


@pytest.mark.parametrize("cause", REFUSED)
def test_refusals_name_the_cause(read, cause):
    with pytest.raises(XsurveyError, match=cause):
        read(REFUSED[cause]())


@pytest.mark.parametrize(("code", "bad"), [("L", True), ("I", 1), ("I", 5), ("J", -1), ("E", 1.0)])
def test_bad_channels_of_any_type(read, code, bad):
    flags = fits.Column("QUALITY", code, array=np.where(np.arange(CHANNELS) == 20, bad, type(bad)(0)))
    for name, (hdu,) in {"a.pha": source(), "b.pha": background()}.items():
        found = read({name: [fits.BinTableHDU.from_columns(hdu.columns + flags, hdu.header)]})
        assert np.flatnonzero(found.exposure[0] == 0).tolist() == [16]


def test_each_row_may_name_a_row(read):
    rows = source(np.outer([1, 1], SOURCE), {"BACKFILE": ["b.pha{2}", "b.pha{1}"]}, BACKFILE=None)
    files = {"a.pha": rows, "b.pha": background(np.outer([1, 2], BACKGROUND))}
    assert is_same(read(files), read())


def test_a_row_given_as_an_option(read, tmp_path):
    files = {"c.pha": background(np.outer([2, 1], BACKGROUND))}
    assert is_same(read(files, background=tmp_path / "c.pha{2}"), read())


def test_backgrounds_that_go_unused_are_named(read):
    assert "BG_COUNTS" in read({"a.pha": source(SOURCE, {"BG_COUNTS": BACKGROUND}, BACKFILE=None)}).warnings[0]
    assert "gone.pha: no such file" in read({"a.pha": source(BACKFILE="gone.pha")}).warnings[0]
    assert not read({"a.pha": source(CORRFILE="b.pha", CORRSCAL=1.0)}, ignore_background=True).under.any()


def test_grating_orders_need_their_own_responses(read):
    assert "orders" in read({"a.pha": source(np.outer([1, 1], SOURCE), {"TG_M": [-1, 1]})}).warnings[0]


def test_real_grating_backgrounds_are_scaled_as_in_sherpa(shared):
    from xsurvey.spectra.data.measured import read_measured
    from xsurvey.store.provenance import InputFile

    path = shared / "ogip/3c120_pha2.gz"
    measured, data = read_measured(InputFile.at(path), True).spectra, fits.getdata(path, "SPECTRUM")
    np.testing.assert_array_equal(measured.counts, data["BACKGROUND_UP"] + data["BACKGROUND_DOWN"])
    np.testing.assert_allclose(1 / measured.back_scale, 0.1244, atol=1e-4)
