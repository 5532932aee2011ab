"""Each component against XSPEC's, folded through a calorimeter's response and a CCD's, at random usual values.

python benchmarks/component_accuracy.py PEER_PYTHON FOLDER [ROW ...] [--draws 12] [--instruments hitomi asca]

For each it prints the worst sum of |difference| over the sum of counts, and the worst error of a resolution element
that holds at least a tenth as much as the fullest.
"""

import argparse
import gzip
import json
import sys
import zlib
from pathlib import Path

import numpy as np
import peer
from common import start_peer, wait

from xsurvey.spectra.band import Band
from xsurvey.spectra.instrument.channels import read_channels
from xsurvey.spectra.instrument.sampling import ModelGrid, Sampling
from xsurvey.spectra.ogip.response import ResponseFiles, read_response

sys.path.append(str(Path(__file__).parents[1] / "tests/spectra"))

from component_cases import ABUNDANCE_TABLES, Case, write_tables
from component_cells import spectrum_of

REAL_TABLES = ("xspec-tablemodel-RCS.mod", "testpcfabs.mod")
WELL_FILLED, FWHM = 0.1, 2.355


def rows(bin_width):
    """Cases whose values are ranges. Those that are positive are drawn evenly in their logarithm."""
    energy, redshift, column = (2.2, 7.5), (0, 0.3), (0.01, 30)
    resolved, unresolved, line = (bin_width, 1), (0, bin_width), (6.4, float(bin_width), 0.5)
    return {
        "powerlaw": Case("powerlaw", ((-1, 5),)),
        "zpowerlw": Case("zpowerlw", ((-1, 5), (0, 3))),
        "cutoffpl": Case("cutoffpl", ((-1, 3), (1, 500))),
        "bbody": Case("bbody", ((0.1, 20),)),
        "diskbb": Case("diskbb", ((0.1, 10),)),
        "bremss": Case("bremss", ((0.2, 200),)),
        "gaussian": Case("gaussian", (energy, resolved)),
        "gaussian within a bin": Case("gaussian", (energy, unresolved)),
        "zgauss": Case("zgauss", ((3, 7.5), resolved, redshift)),
        "lorentz": Case("lorentz", (energy, (4 * bin_width, 2))),
        "lorentz within 4 bins": Case("lorentz", (energy, (0, 4 * bin_width))),
        "voigt": Case("voigt", (energy, resolved, (1e-4, 2))),
        "zfeklor": Case("zfeklor", (redshift,)),
        "gabs": Case("gabs", (energy, (1e-4, 1), (1e-3, 1))),
        "TBabs": Case("TBabs", (column,)),
        "free TBabs": Case("TBabs", (column,), is_free=True),
        "phabs": Case("phabs", (column,)),
        "zTBabs": Case("zTBabs", (column, redshift)),
        "free zTBabs": Case("zTBabs", (column, redshift), is_free=True),
        "TBpcf": Case("TBpcf", ((0.1, 100), (0, 1), redshift)),
        "free TBpcf": Case("TBpcf", ((0.1, 100), (0, 1), redshift), is_free=True),
        "constant": Case("constant", ((0.5, 2),)),
        "atable RCS": Case("atable", ((1, 10), (0.1, 0.5), (0.1, 1.3)), table=REAL_TABLES[0]),
        "atable with a line": Case("atable", ((1, 8), (0, 2), (0, 1), (0.9, 1.1), redshift), True, table="toy.add"),
        "mtable pcfabs": Case("mtable", ((0.01, 100), (0, 1)), table=REAL_TABLES[1]),
        "mtable with a line": Case("mtable", ((1, 8), (0, 2), (0, 1), (0.9, 1.1), redshift), True, table="toy.mul"),
        "gsmooth index 1": Case("gsmooth", ((1e-3, 0.1), (1, 1)), line=line),
        "gsmooth index 0": Case("gsmooth", ((1e-3, 0.1), (0, 0)), line=line),
        # With a negative index, XSPEC spreads photons from far below the band into it.
        "gsmooth index 0 to 1": Case("gsmooth", ((1e-3, 0.02), (0, 1)), line=line),
        "gsmooth of a power law": Case("gsmooth", ((0.01, 0.1), (0, 0)), line=(6.4, 0.1, 0)),
        "gain": Case("gain", ((0.995, 1.005), (-0.01, 0.01)), line=line),
    }


def drawn(row, rng):
    values = [np.exp(rng.uniform(*np.log(span))) if span[0] > 0 else rng.uniform(*span) for span in row.values]
    return row._replace(values=tuple(float(np.float32(each)) for each in values), abund=rng.choice(ABUNDANCE_TABLES))


def measure(instrument, options):
    setup, folder = peer.INSTRUMENTS[instrument], options.folder
    files = ResponseFiles.at(setup["rmf"], setup["arf"])
    response, channels = read_response(files), read_channels(files)
    chosen = channels.in_band(Band.checked(setup["band"]))
    matrix, bins = response.matrix[chosen].tocsr(), channels.bins[chosen]
    grid, integrals = ModelGrid.feeding(matrix, response.energy_bins, Sampling.exact(channels, chosen))
    elements = np.cumsum(np.diff(np.log(bins))[:, 0] / (FWHM * channels.blur_at(bins[:, 1]))).astype(int)

    cases = {}
    for name, row in rows(np.median(np.diff(response.energy_bins))).items():
        if not options.rows or name.split()[0] in options.rows:
            rng = np.random.default_rng(zlib.crc32(name.encode()))
            cases[name] = [drawn(row, rng) for _ in range(options.draws)]
    np.save(folder / "edges.npy", np.append(response.energy_bins[:, 0], response.energy_bins[-1, 1]))
    (folder / "cases.json").write_text(json.dumps([case for row in cases.values() for case in row]))
    wait(start_peer(options.python, "component_peer", "spectra", str(folder)))
    photons = iter(np.load(folder / "photons.npy"))

    print(f"{instrument}, {grid.cells.size} cells: folded error, worst element, and the values of the first")
    for name, row in cases.items():
        errors = []
        for case in row:
            expected = matrix @ next(photons)
            excess = matrix @ (integrals @ np.array(spectrum_of(case, grid, folder)(*case.values), float)) - expected
            filled, misplaced = np.bincount(elements, expected), np.bincount(elements, excess)
            is_full = filled > WELL_FILLED * filled.max()
            errors.append([np.abs(excess).sum() / expected.sum(), np.abs(misplaced[is_full] / filled[is_full]).max()])
        (folded, element), worst = np.max(errors, axis=0), row[np.argmax(errors, axis=0)[0]]
        print(f"  {name:24}{folded:9.3%}{element:9.3%}   {', '.join(f'{value:.4g}' for value in worst.values)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("folder", type=Path)
    parser.add_argument("rows", nargs="*")
    parser.add_argument("--draws", type=int, default=12)
    parser.add_argument("--instruments", nargs="+", default=["hitomi", "asca"], choices=peer.INSTRUMENTS)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    write_tables(options.folder, span=(0.1, 20))
    for name in REAL_TABLES:  # XSPEC cannot read them gzipped
        (options.folder / name).write_bytes(gzip.decompress((peer.SHARED / f"data/tables/{name}.gz").read_bytes()))
    for instrument in options.instruments:
        measure(instrument, options)
