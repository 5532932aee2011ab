"""XSPEC's side of component_accuracy.py. Runs in the peers' environment; see docs/validation.md."""

import json
import sys
from pathlib import Path

import numpy as np
from peer import load_oracle

sys.path.append(str(Path(__file__).parents[1] / "tests/spectra"))

from component_cases import Case

FACTORS = ("gabs", "TBabs", "zTBabs", "TBpcf", "phabs", "constant", "mtable")


def photons(oracle, case, edges, folder):
    """In each energy bin."""
    import xspectrampoline

    def source(edges):
        *shape, norm = case.line
        return oracle.xspec("powerlaw", edges, [case.photon_index]) + norm * oracle.xspec("gaussian", edges, shape)

    oracle.abund(case.abund)
    if case.xspec == "gain":
        return source((edges / case.values[0] - case.values[1]).clip(1e-5))
    if case.xspec == "gsmooth":
        spectrum, smooth = source(edges), xspectrampoline.get_libraries().get_model("C_gsmooth")
        smooth(edges, np.array(case.values), spectrum, np.zeros_like(spectrum))
        return spectrum
    if case.table:
        own = oracle.table_model(folder / case.table, "add" if case.xspec == "atable" else "mul", edges, case.values)
    else:
        own = oracle.xspec(case.xspec, edges, case.values)
    return own * oracle.xspec("powerlaw", edges, [case.photon_index]) if case.xspec in FACTORS else own


def spectra(folder):
    oracle, folder = load_oracle(), Path(folder)
    edges, cases = np.load(folder / "edges.npy"), json.loads((folder / "cases.json").read_text())
    np.save(folder / "photons.npy", [photons(oracle, Case(*case), edges, folder) for case in cases])


if __name__ == "__main__":
    {"spectra": spectra}[sys.argv[1]](*json.loads(sys.argv[2]))
