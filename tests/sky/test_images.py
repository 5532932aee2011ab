"""Bin maps and vignetting files, as different programs write them."""

import numpy as np
import pytest
from astropy.io import fits

from xsurvey import XsurveyError
from xsurvey.spectra.sky.bins.images import read_bin_map
from xsurvey.spectra.sky.bins.vignetting import read_vignetting

ANGLES, ENERGIES = np.array([0.0, 6, 12]), np.array([1.0, 5])
SHARES = np.array([[1, 0.8, 0.6], [1, 0.7, 0.3]])  # (energy, angle)


def write_table(path, **columns):
    """Each column is its rows and its unit."""
    made = []
    for name, (rows, unit) in columns.items():
        rows = np.array(rows, float)
        dim = str(rows.shape[:0:-1]).replace(" ", "") if rows.ndim > 2 else None
        made.append(fits.Column(name, f"{rows[0].size}D", unit, dim=dim, array=rows))
    fits.BinTableHDU.from_columns(made).writeto(path)
    return path


@pytest.mark.parametrize(
    ("energy", "theta", "vignet"),
    [
        (([ENERGIES * 1000], "eV"), ([ANGLES / 60], "degree"), ([SHARES.T], None)),
        (([ENERGIES], None), ([ANGLES], "arcmin"), ([100 * SHARES], "%")),
        ((ENERGIES, "keV"), ([ANGLES * 60] * 2, "arcsec"), (SHARES, None)),
        (([ENERGIES] * 3, "keV"), (ANGLES[::-1], "arcmin"), (SHARES.T[::-1], None)),
    ],
)
def test_layouts_of_a_vignetting_table(tmp_path, energy, theta, vignet):
    energies, table = read_vignetting(
        write_table(tmp_path / "a.fits", ENERGY=energy, THETA=theta, VIGNET=vignet), (0, 0)
    )
    for found, expected in ((energies, ENERGIES), (table.angles * 60, ANGLES), (table.planes, SHARES)):
        np.testing.assert_allclose(found, expected)


def test_energies_without_a_unit_must_pass_for_kev(tmp_path):
    columns = {"ENERGY": ([ENERGIES * 1000], None), "THETA": ([ANGLES], "arcmin"), "VIGNET": ([SHARES.T], None)}
    with pytest.raises(XsurveyError, match="too large for keV"):
        read_vignetting(write_table(tmp_path / "a.fits", **columns), (0, 0))


def test_a_logarithmic_energy_axis(tmp_path):
    axis = {"CTYPE3": "ENER-LOG", "CUNIT3": "eV", "CRVAL3": 500, "CRPIX3": 1, "CD3_3": 500 * np.log(2)}
    fits.writeto(tmp_path / "a.fits", np.ones((3, 2, 2)), fits.Header(axis))
    np.testing.assert_allclose(read_vignetting(tmp_path / "a.fits", None)[0], [0.5, 1, 2])


@pytest.mark.parametrize(("dtype", "stored_blank"), [("u2", 32767), ("u1", 0), ("i4", 99)])
def test_a_bin_maps_blank_is_no_bin(tmp_path, dtype, stored_blank):
    blank = stored_blank + (32768 if dtype == "u2" else 0)
    fits.writeto(tmp_path / "a.fits", np.array([[[1, blank], [2, 3]]], dtype), fits.Header({"BLANK": stored_blank}))
    np.testing.assert_array_equal(read_bin_map(tmp_path / "a.fits").planes, [[[1, np.nan], [2, 3]]])
