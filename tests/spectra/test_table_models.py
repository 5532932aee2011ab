"""Reading OGIP table models. Their spectra are compared with XSPEC's in test_components.py."""

import gzip
import pickle
import subprocess
import sys

import numpy as np
import pytest
from astropy.io import fits

from spectra.component_cases import CASES, write_table, write_tables
from spectra.component_cells import spectrum_of
from xsurvey.errors import XsurveyError
from xsurvey.spectra.instrument.grid import LogGrid
from xsurvey.spectra.instrument.sampling import ModelGrid, Sampling
from xsurvey.spectra.models import table_spectra
from xsurvey.spectra.models.components.tables import AdditiveTable, MultiplicativeTable
from xsurvey.spectra.ogip import table_model
from xsurvey.store.provenance import InputFile
from xsurvey_kernels.spectra.models.parameters import Role

CELLS = LogGrid.covering(0.6, 10, 1e-3, 128)
GRID = ModelGrid(CELLS, Sampling(CELLS.step, 0.3, 300), CELLS.edges)


def edited(folder, change):
    with fits.open(write_table(folder / "whole.add", True), memmap=False) as hdus:
        change(hdus)
        hdus.writeto(folder / "toy.add")
    return InputFile.at(folder / "toy.add")


def put(extension, column, index, value):
    def change(hdus):
        hdus[extension].data[column][index] = value

    return change


def test_parameters_come_from_the_file(tmp_path):
    table = AdditiveTable(InputFile.at(write_table(tmp_path / "a.mod", True)))
    assert [(each.xspec, each.name, each.role, each.is_held) for each in table.parameters] == [
        ("kT", "toy_kt", Role.SCALE, False),
        ("Photon Index", "toy_photon_index", Role.SHAPE, False),
        ("Fe/H", "toy_fe_h", Role.SHAPE, True),
        ("Escale", "toy_escale", Role.SCALE, True),
        ("z", "toy_z", Role.SHIFT, True),
        ("norm", "toy_norm", Role.AMPLITUDE, False),
    ]
    assert (table.parameters[0].start, table.parameters[0].range, table.parameters[0].limits) == (2, (1.5, 8), (1, 8))
    assert pickle.loads(pickle.dumps(table)) == table
    kinks = table.kinks(table_spectra.on_device(table.arguments[0], True, CELLS, (0, 0)))
    assert np.allclose(kinks[0], np.log([1, 2, 4, 8]))
    assert np.allclose(kinks[1], [0, 1, 2])


def test_names_that_clash_or_are_not_words_become_distinct_identifiers(tmp_path):
    def change(hdus):
        hdus[0].header["MODLNAME"] = "3D"
        hdus[1].data["NAME"][:] = ["norm", "Z", "?"]

    names = [each.name for each in AdditiveTable(edited(tmp_path, change)).parameters]
    assert names == ["table_norm_p1", "table_z_p2", "table_parameter", "table_escale", "table_z", "table_norm"]


def test_a_driver_reads_a_gzipped_table_without_jax(tmp_path):
    path = write_table(tmp_path / "a.mod", False, REDSHIFT=False, ESCALE=False)
    path.write_bytes(gzip.compress(path.read_bytes()))
    script = (
        "import sys; from xsurvey.spectra.models.components.tables import InputFile, MultiplicativeTable as Table;"
        "print(len(Table(InputFile.at(sys.argv[1])).parameters), 'jax' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True).split() == ["3", "False"]


@pytest.mark.parametrize("name", ["atable", "mtable"])
def test_a_table_too_large_to_resample_gives_the_same_spectrum(tmp_path_factory, monkeypatch, name):
    spectra = []
    for limit in (table_spectra.MAX_RESAMPLED_BYTES, 0):
        monkeypatch.setattr(table_spectra, "MAX_RESAMPLED_BYTES", limit)
        folder = write_tables(tmp_path_factory.mktemp("tables"))
        cells = spectrum_of(CASES[name], GRID, folder)(*CASES[name].values)
        spectra.append(np.convolve(cells, [1, 4, 6, 4, 1]))  # as any response blurs them
        file = InputFile.at(folder / CASES[name].table)
        assert (table_spectra.on_device(file, name == "atable", CELLS, (0, 0)).to_cells is None) == (limit > 0)
    assert np.allclose(*spectra, rtol=1e-4, atol=1e-5 * spectra[0].max())


def test_a_logarithmic_parameter_leaves_out_a_node_at_zero(tmp_path, tmp_path_factory):
    def change(hdus):
        hdus[1].data["VALUE"][0, 0] = hdus[3].data["PARAMVAL"][:3, 0] = 0

    assert AdditiveTable(edited(tmp_path, change)).parameters[0].limits == (2, 8)
    whole = write_tables(tmp_path_factory.mktemp("whole"))
    case = CASES["atable"]
    assert np.allclose(*(spectrum_of(case, GRID, folder)(*case.values) for folder in (tmp_path, whole)))


DAMAGE = {
    "no ENERGIES extension": lambda hdus: hdus.pop(2),
    "several spectra for each grid point": lambda hdus: hdus[0].header.set("NXFLTEXP", 3),
    "NINTPARM is 3 and NADDPARM 1": lambda hdus: hdus[1].header.set("NINTPARM", 3),
    "is a multiplicative table; use it as mtable": lambda hdus: hdus[0].header.set("ADDMODEL", False),
    "no ADDSP001 column": lambda hdus: hdus[3].columns.change_name("ADDSP001", "OTHER"),
    "INTPSPEC does not hold 747 real numbers": lambda hdus: setattr(hdus[2], "data", hdus[2].data[1:]),
    "kT does not have NUMBVALS rising values": put(1, "VALUE", (0, 1), 9),
    "12 spectra for 9 grid points": put(1, "NUMBVALS", 0, 3),
    "limits of kT are NaN": put(1, "TOP", 0, np.nan),
    "energy bins do not rise": put(2, "ENERG_HI", 5, 3),
    "PARAMVAL does not follow the grid of kT": put(3, "PARAMVAL", (0, 0), 8),
    "spectra hold NaN": put(3, "INTPSPEC", (4, 100), np.nan),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_damaged_table_is_refused(tmp_path, cause):
    edited(tmp_path, DAMAGE[cause])
    with pytest.raises(XsurveyError, match=f"toy.add: .*{cause}"):
        spectrum_of(CASES["atable"], GRID, tmp_path)


def test_a_truncated_table_is_refused(tmp_path):
    path = write_table(tmp_path / "a.mod", False)
    path.write_bytes(path.read_bytes()[:-9000])
    with pytest.raises(XsurveyError, match="not a whole FITS file"):
        MultiplicativeTable(InputFile.at(path))


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_INTERPOLATED"])
def test_a_table_over_a_limit_is_refused(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(table_model, limit, 1)
    with pytest.raises(XsurveyError, match="over the limit"):
        spectrum_of(CASES["atable"], GRID, write_tables(tmp_path))
