"""Files whose headers cannot be true are refused at once, and keywords are read as people write them."""

import gzip

import numpy as np
import pytest
from astropy.io import fits

from xsurvey import XsurveyError
from xsurvey.store import keywords
from xsurvey.store.fitsfile import open_fits, uncompressed


@pytest.fixture
def content(tmp_path):
    table = fits.BinTableHDU.from_columns([fits.Column("A", "J", array=np.arange(2000))])
    fits.HDUList([fits.PrimaryHDU(), table, table.copy()]).writeto(tmp_path / "whole.fits")
    return (tmp_path / "whole.fits").read_bytes()


def with_card(content, key, value):
    start = content.index(f"{key:8}=".encode(), 2880)
    return content[:start] + f"{key:8}= {value:>20}".ljust(80).encode() + content[start + 80 :]


def saved(folder, content, packed):
    (path := folder / "a.fits").write_bytes(gzip.compress(content, 1) if packed else content)
    return path


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("NAXIS", 10**9, "NAXIS = 1000000000"),
        ("TFIELDS", 10**8, "TFIELDS = 100000000"),
        ("NAXIS2", 10**15, "truncated|would unpack"),
        ("NAXIS2", -5, "NAXIS2 = -5"),
        ("NAXIS2", 10, "HDU 2 does not start with XTENSION"),
        ("BITPIX", 7, "BITPIX"),
        ("TFORM1", "'I'", "TFORM"),
        ("TFORM1", "'99999999999J'", "TFORM"),
    ],
)
def test_impossible_headers(tmp_path, content, packed, key, value, cause):
    path = saved(tmp_path, with_card(content, key, value), packed)
    with pytest.raises(XsurveyError, match=rf"a\.fits.*({cause})"), open_fits(path):
        pass


@pytest.mark.parametrize("start", ["nothing", "a header with no end", "a whole file"])
def test_a_gzip_file_is_unpacked_only_as_far_as_its_headers_say(tmp_path, content, start):
    head = {"nothing": b"", "a header with no end": content[:80], "a whole file": content}[start]
    (scratch := tmp_path / "scratch").mkdir()
    with pytest.raises(XsurveyError, match="not a whole FITS file"):
        uncompressed(saved(tmp_path, head + bytes(50_000_000), packed=True), scratch)
    assert sum(path.stat().st_size for path in scratch.iterdir()) <= len(content)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("ending", [slice(None), slice(-100)])
@pytest.mark.parametrize("tail", [b"", b"\n", bytes(28800)])
def test_padding_is_harmless(tmp_path, content, packed, ending, tail):
    with open_fits(saved(tmp_path, content[ending] + tail, packed)) as hdus:
        assert hdus[2].data["A"][-1] == 1999


def test_numbers_and_logicals_may_be_quoted():
    header = fits.Header({"A": "1.5D3", "B": " ", "C": "long", "D": "t", "E": False, "F": None})
    assert [keywords.number(header, key, 7) for key in "ABFZ"] == [1500, 7, 7, 7]
    assert [keywords.logical(header, key) for key in "DEZ"] == [True, False, None]
    header.append(("A", 3.0))
    for key in "ACE":
        with pytest.raises(ValueError, match=key):
            keywords.number(header, key)


def test_units():
    factors = {"CM**2": 1, "m^2": 1e4, "mm2": 0.01, None: 1, " ": 1}
    assert {unit: keywords.unit_factor(unit, "cm2", "A") for unit in factors} == pytest.approx(factors)
    assert keywords.unit_factor("cts/ks/KEV", "ct/(s eV)", "A") == pytest.approx(1e-6)
    with pytest.raises(ValueError, match="A is in 'Angstrom'"):
        keywords.unit_factor("Angstrom", "keV", "A")
