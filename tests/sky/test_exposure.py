import re

import numpy as np
import pytest
from astropy.io import fits
from hypothesis import given
from hypothesis import strategies as st

from observed import SECONDS, good_times, write_imaged
from xsurvey import XsurveyError
from xsurvey.spectra.sky.events import times

pytestmark = pytest.mark.filterwarnings("ignore::xsurvey.errors.XsurveyWarning")

WHOLE = [(0, SECONDS)]


@pytest.fixture
def exposed(binned, tmp_path):
    """The exposure of all the events as one bin, how many were kept, and the warnings."""

    def run(events, **keywords):
        maps, bins = binned(write_imaged(tmp_path / "a.evt", events, **keywords), pixel_size=16)
        (tmp_path / "a.evt").unlink()
        return pytest.approx(bins["exposure"].item()), maps.attrs["events"]["kept"], maps.attrs.get("warnings", [])

    return run


INTERVALS = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30)), max_size=5)


@given(INTERVALS, INTERVALS)
def test_arithmetic_agrees_with_sets_of_seconds(one, other):
    sets = [{second for start, stop in each for second in range(start, stop)} for each in (one, other)]
    lists = [times.union(np.reshape(each, (-1, 2)).astype(float)) for each in (one, other)]
    for found, expected in ((times.union(*lists), sets[0] | sets[1]), (times.intersection(*lists), sets[0] & sets[1])):
        assert times.duration(found) == len(expected)
        assert set(np.flatnonzero(times.within(found, np.arange(30) + 0.5))) == expected


@pytest.mark.parametrize(
    "subspace",
    [
        {},
        {"DSTYP1": "time", "DSVAL1": "TABLE", "DSREF1": ":GTI7", "2DSREF1": ":GTI7_CPT2"},
        {"DSTYP1": "time", "DSREF1": ":GTI7", "DSTYP2": "ccd_id", "DSVAL2": "2:3,7:7", "10DSREF1": ":GTI7_CPT2"},
    ],
)
def test_a_merged_file_has_several_tables_for_a_chip(exposed, events, subspace):
    events["TIME"] += np.where(events["TIME"] > 900, 1e6, 0)
    tables = [good_times([(0, 900)], HDUNAME="GTI7"), good_times([(1e6 + 900, 1e6 + 1000)], HDUNAME="GTI7_CPT2")]
    assert exposed(events | {"ccd_id": np.full(2560, 7)}, gti=tables, **subspace) == (1000, 2560, [])
    assert exposed(events, gti=[good_times([(0, 900)]), good_times([(1e6 + 900, 1e6 + 1000)])]) == (1000, 2560, [])


def test_tables_that_overlap_need_ontime_to_choose(exposed, events):
    tables = [good_times(WHOLE), good_times([(0, 400)], "STDGTI")]
    assert exposed(events, gti=tables, ONTIME=400) == (400, np.sum(events["TIME"] < 400), [])
    with pytest.raises(XsurveyError, match="nothing says which holds"):
        exposed(events, gti=tables)


def test_modules_have_their_own_good_and_dead_time(exposed, events):
    events["TM_NR"] = np.arange(2560) % 2 + 1
    tables = [good_times(WHOLE, "GTI1"), good_times([(0, 400)], "GTI2"), good_times([(0, 10)], "GTI3")]
    tables.append(good_times([(0, 1)], "FLAREGTI1", HDUCLAS1="GTI"))
    kept = np.sum((events["TM_NR"] == 1) | (events["TIME"] < 400))
    assert exposed(events, gti=tables, TELESCOP="eROSITA") == (700, kept, [])  # module 3 has no events
    columns = [fits.Column("TIME", "D", array=[0, 100, 500]), fits.Column("DEADC", "E", array=[1, 0.5, 0])]
    tables.append(fits.BinTableHDU.from_columns(columns, name="DEADCOR2"))
    assert exposed(events, gti=tables, TELESCOP="eROSITA") == ((1000 + 250) / 2, kept, [])


def test_each_epic_chip_has_its_own_live_share(exposed, events):
    tables = [good_times(WHOLE, "STDGTI01"), good_times(WHOLE, "STDGTI02")]
    live = {"ONTIME": 1000, "LIVETIME": 900, "ONTIME02": 1000, "LIVETI02": 800}
    assert exposed(events | {"CCDNR": np.full(2560, 2)}, gti=tables, **live) == (800, 2560, [])
    _, kept, (warning,) = exposed(events | {"CCDNR": np.arange(2560) % 2 + 2}, gti=tables)
    assert kept == 1280
    assert "50% of its events are of a chip or module with no good time" in warning


@pytest.mark.parametrize(
    ("keywords", "seconds", "warning"),
    [
        ({"DEADC": "0.9"}, 900, None),
        ({"ONTIME": 1000, "EXPOSURE": 800}, 800, None),
        ({"gti": [], "ONTIME": 1000, "DTCOR": 0.9}, 900, None),
        ({"gti": ((0, 2000),), "TSTART": 0, "TSTOP": 1000, "ONTIME": 1000, "LIVETIME": 900}, 900, None),
        ({"gti": ((0, 2000),), "DSTYP1": "TIME", "DSVAL1": "0:1000"}, 1000, None),
        ({"gti": ((0, 2000),), "TSTART": 0, "TSTOP": 1000}, 1000, "were cut to TSTART"),
        ({"TSTART": 0, "TSTOP": 500}, 1000, "reach outside TSTART"),
        ({"ONTIME": 2000, "LIVETIME": 1800}, 900, "ONTIME of 2,000 s disagrees"),
        ({"LIVETIME": 900}, 1000, "LIVETIME of 900 s disagrees"),
        ({"DEADC": 1.0, "ONTIME": 1000, "LIVETIME": 900}, 1000, "LIVETIME/ONTIME is 0.9"),
        ({"gti": ((-1000, 1000),)}, 2000, "50% of its exposure has no events"),
        ({"gti": [], "EXPOSURE": 2000}, 2000, "49% of its exposure has no events"),
    ],
)
def test_the_header_and_the_tables(exposed, events, keywords, seconds, warning):
    found, kept, warnings = exposed(events, **keywords)
    assert (found, kept) == (seconds, 2560)
    assert warning in warnings[0] if warning else not warnings


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"DTCOR": 1.1}, "DTCOR makes the live share of the time 1.1"),
        ({"DEADC": -0.5}, "between 0 and 1"),
        ({"ONTIME": 1000, "LIVETIME": 2000}, "LIVETIME/ONTIME makes"),
        ({"DTCOR": "most"}, "DTCOR = 'most' is not a number"),
        ({"gti": ((0, np.nan),)}, "end before they start"),
        ({"TIMEUNIT": "frames"}, "cannot be converted"),
    ],
)
def test_impossible_times_are_refused(exposed, events, keywords, cause):
    with pytest.raises(XsurveyError, match=cause):
        exposed(events, **keywords)


def test_clocks(exposed, events):
    kept = np.sum(events["TIME"] < 600)
    for table in (good_times([(0, 600)]), good_times([(5000, 5600)]), good_times([(4900, 5500)], TIMEZERO=100)):
        assert exposed(events, gti=[table], TIMEZERO=5000) == (600, kept, [])
    in_days = events | {"TIME": events["TIME"] / 86400}
    assert exposed(in_days, gti=((0, 600 / 86400),), TIMEUNIT="d", TSTART=0, TSTOP=0.1) == (600, kept, [])
    assert exposed(in_days, gti=[good_times([(0, 0.6)], TIMEUNIT="ks")], TUNIT_TIME="d") == (600, kept, [])


def test_only_a_filter_leaves_blank_stretches(exposed, events, rng):
    flare = np.where(np.arange(2560) % 10, rng.uniform(500, 520, 2560), events["TIME"])
    assert exposed(events | {"TIME": flare})[2] == []
    assert exposed(events | {"TIME": events["TIME"] // 20 * 20 + 10})[2] == []  # long frames
    kept = events["TIME"] % 100 > 25
    (warning,) = exposed({name: values[kept] for name, values in events.items()})[2]
    assert re.search("2[56]% of its exposure has no events", warning)
