"""Whatever is done to a header or a column, the outcome is the same result, a warning or one clear error."""

import shutil
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from astropy.io import fits
from hypothesis import given
from hypothesis import strategies as st

import observed
import toy
from mutations import COLUMN_CHANGES, JUNK, NUMBERS, cards_of, columns_of, respelled, with_card, with_column
from xsurvey import XsurveyError


class Sample(NamedTuple):
    file: Path  # to be changed
    option: str  # that names it
    others: dict
    result: dict


def outcome(file, option, others):
    """The bins' arrays; or None after a warning or an error."""
    folder, options = Path(tempfile.mkdtemp()), others | {option: file}
    try:
        with warnings.catch_warnings(action="ignore"):
            maps, bins = observed.bin_only(options.pop("inputs"), folder / "a.zarr", **options)
        names = ("spectra", "exposure", "throughput", "pixels")
        return None if maps.attrs.get("warnings") else {name: bins[name].values for name in names}
    except XsurveyError as error:
        assert "\n" not in str(error)
        return None
    finally:
        shutil.rmtree(folder)


def write_samples(folder, rmf):
    rng, wcs = np.random.default_rng(0), observed.sky_wcs().to_header()
    events = observed.photons(np.full((16, 16), 4), rng)
    times = {"ONTIME": 1000.0, "LIVETIME": 900.0, "EXPOSURE": 900.0, "DTCOR": 0.9, "TSTART": 0.0, "TSTOP": 1000.0}
    times |= {"TIMEZERO": 0.0, "TIMEUNIT": "s", "TUNIT_TIME": "s", "TCUNI_X": "deg", "RADESYS": "ICRS"}
    subspace = {"DSTYP1": "time", "DSREF1": ":GTI1", "2DSREF1": ":GTI2", "DSTYP2": "ccd_id", "DSVAL2": "1:1"}
    subspace |= {"2DSVAL2": "2:2", "DSTYP3": "pi", "DSVAL3": "0:1999", "DSTYP4": "sky", "DSVAL4": "Circle(8,8,20)"}
    tables = [observed.good_times([(0, 400), (400, 1000)], f"GTI{chip}", CCD_ID=chip) for chip in (1, 2)]
    chips = {"CCD_ID": 1 + (events["X"] > 8.5)}
    imager = observed.write_imaged(folder / "imager.evt", events | chips, gti=tables, **times | subspace)
    calorimeter = observed.resolve_events(np.full((6, 6), 20), rng)
    calorimeter["PI"] = calorimeter["PI"] // 2 + 1000
    resolve = observed.write_resolve(folder / "resolve.evt", calorimeter, **times)
    ra, dec = observed.sky_wcs().wcs_pix2world(events["X"], events["Y"], 1)
    simulated = {"PIXID": (16 * events["Y"].round() + events["X"].round()).astype(int), "RA": ra, "DEC": dec}
    simulated |= {"TIME": events["TIME"], "SIGNAL": rng.uniform(4, 8, len(ra))}
    sixte = observed.write_events(folder / "sixte.evt", simulated, TUNIT_SIGNAL="keV", TUNIT_RA="deg", **times)

    axis = {"CTYPE3": "ENERGY", "CUNIT3": "keV", "CRPIX3": 1.0, "CRVAL3": 4.001, "CDELT3": 0.002}
    cube = fits.PrimaryHDU(rng.poisson(0.1, (toy.CHANNELS, 4, 6)).astype("i2"), wcs)
    cube.header.update(axis, WCSAXES=3, BUNIT="count", EXPOSURE=1000.0, AREASCAL=1.0, BACKSCAL=1.0)
    cube.writeto(folder / "cube.fits")
    planes = fits.PrimaryHDU(rng.uniform(0.5, 1, (2, 16, 16)), wcs)
    planes.header.update(axis, WCSAXES=3, CDELT3=4.0)
    planes.writeto(folder / "planes.fits")
    curves = {"ENERG_LO": ([3, 7], "keV"), "ENERG_HI": ([5, 9], "keV"), "THETA": ([0, 0.2, 1], "arcmin")}
    curves["VIGNET"] = ([1, 1, 0.9, 0.8, 0.5, 0.3], None)
    columns = [fits.Column(name, f"{len(row)}E", unit, array=[row]) for name, (row, unit) in curves.items()]
    fits.BinTableHDU.from_columns(columns, name="VIGNET").writeto(folder / "curves.fits")
    fits.writeto(folder / "bins.fits", np.indices((16, 16))[1].astype("i2") // 8, wcs)

    plain, on_events = {"rmf": rmf, "min_counts": 300}, {"rmf": rmf, "inputs": imager}
    given = {
        "imager": (imager, "inputs", {"rmf": rmf}),
        "calorimeter": (resolve, "inputs", plain | {"band": (6.0, 8.0)}),
        "sixte": (sixte, "inputs", {"rmf": rmf}),
        "cube": (folder / "cube.fits", "inputs", plain),
        "planes": (folder / "planes.fits", "vignetting", on_events),
        "curves": (folder / "curves.fits", "vignetting", on_events),
        "bin map": (folder / "bins.fits", "bin_map", on_events),
    }
    return {name: Sample(*own, outcome(*own)) for name, own in given.items()}


@pytest.fixture(scope="module")
def samples(tmp_path_factory, toy_rmf):
    made = write_samples(tmp_path_factory.mktemp("mutated"), toy_rmf)
    assert all(sample.result for sample in made.values())
    return made


def assert_same(found, expected):
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-6, strict=True, err_msg=name)


def check(sample, changed, may_differ=False):
    found = outcome(changed, sample.option, sample.others)
    if found is not None and may_differ:
        assert all(np.isfinite(values).all() and values.min() >= 0 for values in found.values())
    elif found is not None:
        assert_same(found, sample.result)


KINDS = ["imager", "calorimeter", "sixte", "cube", "planes", "curves", "bin map"]


@pytest.mark.parametrize("kind", KINDS)
@given(data=st.data())
def test_a_damaged_card(samples, kind, data):
    at, value = data.draw(st.sampled_from(cards_of(samples[kind].file))), data.draw(st.sampled_from(JUNK + NUMBERS))
    check(samples[kind], with_card(samples[kind].file, at, value), may_differ=value in NUMBERS)


@pytest.mark.filterwarnings("ignore::astropy.io.fits.verify.VerifyWarning")
@pytest.mark.parametrize("kind", ["imager", "calorimeter", "sixte", "curves"])
@given(data=st.data(), change=st.sampled_from([*COLUMN_CHANGES]))
def test_a_damaged_column(samples, kind, data, change):
    place, name = data.draw(st.sampled_from(columns_of(samples[kind].file)))
    check(samples[kind], with_column(samples[kind].file, place, name, change))


@pytest.mark.parametrize("kind", KINDS)
def test_quoted_numbers_and_lower_case_names_change_nothing(samples, kind):
    sample = samples[kind]
    assert_same(outcome(respelled(sample.file), sample.option, sample.others), sample.result)
