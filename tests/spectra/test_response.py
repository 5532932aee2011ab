import numpy as np
import pytest
from astropy.io import fits
from hypothesis import given
from hypothesis import strategies as st

import toy
from xsurvey import XsurveyError
from xsurvey.spectra.ogip.response import ResponseFiles, read_response

EDGES = np.linspace(0, 3, 13)


def matrix_hdu(dense, edges, first, storage, falling=False):
    """Each run of non-zero channels is a group."""
    rows = []
    for values in dense.T:
        starts, stops = np.flatnonzero(np.diff(np.r_[0, values > 0, 0])).reshape(-1, 2).T
        rows.append((starts + first, stops - starts, values[values > 0]))
    order = slice(None, None, -1 if falling else 1)
    columns = [toy.column("energ_lo", edges[:-1][order]), toy.column("energ_hi", edges[1:][order])]
    columns.append(toy.column("N_GRP", [len(row[0]) for row in rows[order]]))
    for name, code, values in zip(("F_CHAN", "N_CHAN", "MATRIX"), "JJE", zip(*rows[order], strict=True), strict=True):
        if storage == "fixed":
            columns.append(fits.Column(name, f"12{code}", array=[np.pad(row, (0, 12 - len(row))) for row in values]))
        else:
            columns.append(fits.Column(name, f"{storage}{code}()", array=list(values)))
    hdu = fits.BinTableHDU.from_columns(columns, name="MATRIX")
    if first != 1:
        hdu.header["TLMIN4"] = first
    return hdu


def write(folder, matrices, area, edges=EDGES):
    bounds = [toy.column("CHANNEL", np.arange(12)), toy.column("E_MIN", EDGES[:-1]), toy.column("E_MAX", EDGES[1:])]
    fits.HDUList([fits.PrimaryHDU(), fits.BinTableHDU.from_columns(bounds, name="EBOUNDS"), *matrices]).writeto(
        folder / "a.rmf"
    )
    columns = [toy.column("ENERG_LO", edges[:-1]), toy.column("ENERG_HI", edges[1:]), toy.column("SPECRESP", area)]
    fits.BinTableHDU.from_columns(columns, name="SPECRESP").writeto(folder / "a.arf")
    return ResponseFiles.at(folder / "a.rmf", folder / "a.arf")


@given(st.integers(0, 99), st.sampled_from([0, 1]), st.sampled_from(["fixed", "P", "Q"]), st.booleans())
def test_every_layout_is_the_same_matrix(tmp_path_factory, seed, first, storage, falling):
    rng = np.random.default_rng(seed)
    dense, area = rng.random((12, 12)) * (rng.random((12, 12)) < 0.4) / 12, rng.uniform(10, 100, 12)
    response = read_response(
        write(tmp_path_factory.mktemp("rmf"), [matrix_hdu(dense, EDGES, first, storage, falling)], area)
    )
    rising = np.argsort(response.energy_bins[:, 0])
    np.testing.assert_allclose(response.matrix.toarray()[:, rising], dense * area, rtol=1e-5)
    assert response.energy_bins.min() > 0


def test_several_matrices_add_up_on_their_own_grids(tmp_path):
    core, tail, area = np.eye(12) * 0.8, np.full((12, 3), 0.01), np.linspace(10, 120, 12)
    files = write(tmp_path, [matrix_hdu(core, EDGES, 0, "P"), matrix_hdu(tail, EDGES[::4], 0, "P")], area)
    response = read_response(files)
    flat = response.matrix @ np.diff(response.energy_bins)[:, 0]
    np.testing.assert_allclose(flat, 0.25 * (0.8 * area + 0.01 * area.sum()), rtol=1e-4)


def test_an_arf_must_fit_its_rmf(tmp_path, toy_rmf):
    files = write(tmp_path, [matrix_hdu(np.eye(12), EDGES, 0, "P")], np.full(12, 50.0), EDGES + 0.1)
    assert any("energy bins are not those of a.rmf" in flaw.message for flaw in read_response(files).flaws)
    with pytest.raises(XsurveyError, match=r"a\.rmf.*no effective area"):
        read_response(ResponseFiles(files.rmf, None))
    with pytest.raises(XsurveyError, match="already includes the effective area"):
        read_response(ResponseFiles.at(toy_rmf, files.arf.path))


def test_a_real_response_with_scalar_columns(shared):
    path = shared / "ogip/pspcc_gain1_256.rsp"
    row = fits.getdata(path, "SPECRESP MATRIX")[400]
    column = read_response(ResponseFiles.at(path, None)).matrix.toarray()[:, 400]
    np.testing.assert_array_equal(column[row["F_CHAN"] - 1 :][: row["N_CHAN"]], row["MATRIX"][: row["N_CHAN"]])
