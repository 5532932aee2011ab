"""Writes tests/spectra/xspec_photons.npz from XSPEC's models. Run it in the peers' environment (docs/validation.md)."""

import sys
import tempfile
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[1]
sys.path += [str(ROOT / "benchmarks"), str(ROOT / "tests/spectra")]

from peer import load_oracle  # noqa: E402
from xspec_cases import CASES, EDGES, FORMS, NH, Z0  # noqa: E402

METALS = ("C", "N", "O", "Ne", "Mg", "Al", "Si", "S", "Ar", "Ca", "Fe", "Ni")


def photons(oracle, values):
    """TBabs*(bvapec + ... + zTBabs*powerlaw + zgauss), in each energy bin."""
    abundances = [values.get("He", 1), *(values.get(name, values["abundance"]) for name in METALS)]
    total = 0
    for end in (end for end in ("", "_2", "_3") if f"kT{end}" in values):
        motion = [values.get(f"redshift{end}", values["redshift"]), values["velocity"]]
        total += values[f"norm{end}"] * oracle.xspec("bvapec", EDGES, [values[f"kT{end}"], *abundances, *motion])
    if "photon_index" in values:
        through = oracle.xspec("zTBabs", EDGES, [values["nucleus_nh"], Z0])
        total += values["powerlaw_norm"] * through * oracle.xspec("powerlaw", EDGES, [values["photon_index"]])
        total += values["line_norm"] * oracle.xspec("zgauss", EDGES, [6.4, 0.01, Z0])
    return np.float32(total * oracle.xspec("TBabs", EDGES, [values.get("nh", NH)]))


if __name__ == "__main__":
    oracle = load_oracle()
    oracle.abund("angr")
    spectra = {name: photons(oracle, values) for name, (_, values) in CASES.items()}
    with tempfile.TemporaryDirectory() as folder:
        for form, values in FORMS.items():
            if form == [*FORMS][-1]:
                oracle.remove_line(folder, 26, 25, 7, 1)
            spectra[form] = np.float32(oracle.xspec(form, EDGES, values))
    np.savez_compressed(ROOT / "tests/spectra/xspec_photons.npz", **spectra)
