"""Whatever is done to a header or a column, the outcome is the same result, a flag, a warning or one clear error."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ogip_set
from mutations import COLUMN_CHANGES, JUNK, NUMBERS, cards_of, columns_of, respelled, with_card, with_column
from ogip_set import BACKGROUND, CHANNELS, LINKS, SOURCE, spectrum
from xsurvey import XsurveyError

pytestmark = pytest.mark.filterwarnings("ignore::astropy.io.fits.verify.VerifyWarning")
NAMES = ["a.pha", "b.pha", "a.rmf", "a.arf"]


def write_sample(folder):
    columns = {"QUALITY": np.zeros(CHANNELS, int), "AREASCAL": np.ones(CHANNELS), "STAT_ERR": BACKGROUND**0.5}
    files = {
        "a.pha": spectrum(SOURCE[None], {"EXPOSURE": [1e4]}, **LINKS, EXPOSURE=None, QUALITY=0, SYS_ERR=0.0),
        "b.pha": spectrum(BACKGROUND, columns, BACKSCAL=2.0, EXPOSURE=2e4, AREASCAL=None, POISSERR=False),
    }
    return folder, ogip_set.read(ogip_set.write(folder, ogip_set.clean() | files))


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    return write_sample(tmp_path_factory.mktemp("ogip"))


def outcome(folder, name, changed):
    """What the fit is given; or None after an error or a warning, or where the spectrum would be flagged."""
    with tempfile.TemporaryDirectory() as scratch:
        for other in NAMES:
            shutil.copy(changed if other == name else folder / other, Path(scratch, other))
        try:
            found = ogip_set.read(Path(scratch, "a.pha"))
        except XsurveyError as error:
            assert "\n" not in str(error)
            return None
    is_fitted = 0 < found.counts.sum() < np.inf and found.counts.min() >= 0 and found.exposure.min() >= 0
    return found if is_fitted and not found.warnings else None


def check(sample, name, changed, may_differ=False):
    found = outcome(sample[0], name, changed)
    if found is not None and may_differ:
        assert all(np.isfinite(values).all() and values.min() >= 0 for values in (found.under, found.folded))
    elif found is not None:
        assert ogip_set.is_same(found, sample[1])


def check_card(sample, name, at, value):
    file = sample[0] / name
    # A spectrum that names no background is as sound as one that does.
    drops_background = file.read_bytes()[at:].startswith(b"BACKFILE") and not value
    check(sample, name, with_card(file, at, value), may_differ=value in NUMBERS or drops_background)


@pytest.mark.parametrize("name", NAMES)
@given(data=st.data(), value=st.sampled_from(JUNK + NUMBERS))
def test_a_damaged_card(sample, name, data, value):
    check_card(sample, name, data.draw(st.sampled_from(cards_of(sample[0] / name))), value)


@pytest.mark.parametrize("name", NAMES)
@given(data=st.data(), change=st.sampled_from([*COLUMN_CHANGES]))
def test_a_damaged_column(sample, name, data, change):
    place, column = data.draw(st.sampled_from(columns_of(sample[0] / name)))
    is_sound = (column, change) == ("N_CHAN", "ragged")  # groups of one channel
    check(sample, name, with_column(sample[0] / name, place, column, change), may_differ=is_sound)


@pytest.mark.parametrize("name", NAMES)
def test_quoted_numbers_and_lower_case_names_change_nothing(sample, name):
    assert ogip_set.is_same(outcome(sample[0], name, respelled(sample[0] / name)), sample[1])
