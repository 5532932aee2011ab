"""Whatever happens to a header or a column, the outcome is the same events, a warning or one clear error."""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from hypothesis import given, settings
from hypothesis import strategies as st

from frames import brute_force
from frames.camera import digitised, lattice
from xsurvey import XsurveyError, XsurveyWarning, filter_frames

XRAYS = lattice((6, 32, 32))
STORED = np.pad(digitised(XRAYS), ((0, 0), (0, 0), (0, 4)), constant_values=1000)
SKY = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 1.0, "CRVAL2": 2.0, "CRPIX1": 3.0, "CRPIX2": 4.0}
IMAGE = {"BUNIT": "adu", "DATASEC": "[1:32,1:32]", "BIASSEC": "[33:36,1:32]", "SATURATE": 60000, "FRAMETIM": 2.0}
IMAGE |= {"EXPTIME": 2.0, "TIMEUNIT": "s", "INSTRUME": "CCD", **SKY, "CDELT1": -0.01, "CDELT2": 0.01}
TABLE = {"EVTYPE": "PIXEL", "TUNIT1": "s", "TUNIT5": "keV", "TLMIN3": 0, "TLMAX3": 31, "TLMIN4": 0, "TLMAX4": 31}
TABLE |= {"FRAMETIM": 2.0, "NFRAMES": 6, "TIMEUNIT": "s", "EXTNAME": "EVENTS"}
PIXELS = brute_force.pixel_list(XRAYS.astype("f4"))
COLUMNS = {
    "TIME": 2.0 * PIXELS["frame"],
    **dict(zip(("FRAME", "RAWX", "RAWY", "SIGNAL"), PIXELS.values(), strict=True)),
}

# None of these is another sensible value, which would rightly give another result.
HEADER_CHANGES = {
    "quoted": str,
    "lower case": lambda value: str(value).lower(),
    "padded": lambda value: f" {value} ",
    "junk": lambda value: "?*",
    "not a number": lambda value: "NaN",
    "negative": lambda value: -5,
    "logical": lambda value: True,
    "complex": lambda value: 1 + 2j,
    "cut short": lambda value: f"{value}"[:-3] + "[",
}
COLUMN_CHANGES = {
    "as floats": lambda values: values.astype("f8"),
    "as text": lambda values: values.astype("S12"),
    "as logicals": lambda values: values > 0,
    "as complex": lambda values: values.astype("c8"),
    "as pairs": lambda values: np.column_stack([values, values]),
    "with a NaN": lambda values: np.append(values[:-1], np.nan),
    "with an infinity": lambda values: np.append(np.inf, values[1:]),
    "left out": lambda values: None,
}


def changes(keywords):
    return st.dictionaries(st.sampled_from(list(keywords)), st.sampled_from(list(HEADER_CHANGES)), max_size=2)


def mutated(hdu, keywords, changed):
    hdu.header.update(keywords | {key: HEADER_CHANGES[change](keywords[key]) for key, change in changed.items()})
    return hdu


def check_outcome(hdu, dark=None, **options):
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        paths = {name: Path(folder, f"{name}.fits") for name, item in (("inputs", hdu), ("dark", dark)) if item}
        for path, item in zip(paths.values(), (hdu, dark), strict=False):
            item.writeto(path, output_verify="ignore")
        try:
            events = filter_frames(**paths, output=Path(folder, "events.zarr"), method="grade", **options).load()
        except XsurveyError as error:
            assert str(error).startswith(folder) and "\n" not in str(error) and "; " in str(error)
            return
    np.testing.assert_array_equal([events.frame, events.y, events.x], np.nonzero(XRAYS))
    np.testing.assert_allclose(events.energy, 5.9, atol=0.09)
    if not any(item.category is XsurveyWarning for item in caught):
        assert (events.exposure, events.settings["shape"]) == (pytest.approx(12), [32, 32])


@given(changes(IMAGE))
def test_frames_with_a_changed_header(changed):
    check_outcome(mutated(fits.PrimaryHDU(STORED), IMAGE, changed), gain=5)


@settings(max_examples=15)
@given(changes(IMAGE), st.sampled_from([None, "MASK", "UNCERT", "ERR", "FLAT"]), st.sampled_from(["u2", "i4", "f8"]))
def test_darks_with_a_changed_header_or_another_extension(changed, extension, dtype):
    dark = fits.HDUList([mutated(fits.PrimaryHDU(np.full(STORED.shape[1:], 1000, dtype)), IMAGE, changed)])
    if extension:
        dark.append(fits.ImageHDU(np.zeros(STORED.shape[1:]), name=extension))
    check_outcome(mutated(fits.PrimaryHDU(STORED), IMAGE, {}), dark, gain=5)


def table(columns):
    columns = {name: values for name, values in columns.items() if values is not None}
    kinds = [(name, values.dtype, values.shape[1:]) for name, values in columns.items()]
    return fits.BinTableHDU(np.rec.fromarrays(list(columns.values()), kinds))


@given(changes(TABLE))
def test_pixel_lists_with_a_changed_header(changed):
    check_outcome(mutated(table(COLUMNS), TABLE, changed))


@given(st.sampled_from(list(COLUMNS)), st.sampled_from(list(COLUMN_CHANGES)))
def test_pixel_lists_with_a_changed_column(name, change):
    columns = COLUMNS | {name: COLUMN_CHANGES[change](COLUMNS[name])}
    check_outcome(mutated(table(columns), {"NXDIM": 32, "NYDIM": 32, "FRAMETIM": 2.0}, {}))
