"""Rebuilds the tables in survey/xsurvey/spectra/atomic/data.

python tools/rebuild_atomic_data.py apec ATOMDB_DIR    needs xsurvey
python tools/rebuild_atomic_data.py tbabs              needs xspectrampoline (XSPEC's model library)
"""

import ctypes
import json
import sys
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parents[1] / "survey/xsurvey/spectra/atomic/data"
TOLERANCE = 2e-5


def rebuild_apec(folder):
    from xsurvey.spectra.atomic.atomdb import AtomdbFiles, convert, save

    save(FOLDER / "apec.npz", convert(AtomdbFiles.find(Path(folder))))


def rebuild_tbabs():
    import xspectrampoline

    library = xspectrampoline.get_libraries()
    listing = next(Path(xspectrampoline.__file__).parent.glob("LibXSPEC*/spectral/manager/abundances.dat"))
    rows = [line.split() for line in listing.read_text().split("#")[0].splitlines()[1:]]
    abundances = {row[0].rstrip(":"): [float(value) for value in row[1:]] for row in rows}
    lines = (f"{json.dumps(name)}: {json.dumps(values)}" for name, values in sorted(abundances.items()))
    (FOLDER / "abundances.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")

    def depth(energy, grain_density=1.0):
        """TBgrain at TBabs's settings. It averages over a bin's two ends, so very thin bins sample it."""
        edges = np.outer(energy.astype(float), [1, 1 + 1e-10]).ravel()
        transmission = np.zeros(len(edges) - 1)
        parameters = np.array([1e-3, 0.2, grain_density, 0.025, 0.25, 3.5])
        library.get_model("C_tbgrain")(edges, parameters, transmission, transmission.copy())
        return -np.log(transmission[::2]) / 1e-3

    tables = {}
    for name in sorted(abundances):
        library.lib_xs_functions.FPSOLR(name.encode(), ctypes.byref(ctypes.c_int()))
        energy = sampled(depth, 0.03, 99.9)
        # Very dense grains hide all their atoms, and very light ones none.
        gas = depth(energy, 1e16)
        dust = depth(energy, 1e-7) - gas
        shielded = depth(energy) - gas
        rising = np.unique(np.round(np.log(dust) * 400), return_index=True)[1]
        tables[name] = np.array([energy, gas, dust], np.float32)
        tables[f"{name}_shielding"] = np.array([dust, shielded / dust], np.float32)[:, rising]
    np.savez_compressed(FOLDER / "tbabs.npz", **tables)


def sampled(function, low, high):
    """Energies between which power laws follow the function, found by halving.

    TBabs works in float32, so halving pins each edge between two neighbouring floats.
    """
    x = np.geomspace(low, high, 4000, dtype=np.float32)
    y, rough = function(x), np.arange(len(x) - 1)
    while len(rough := rough[np.nextafter(x[rough], np.inf) < x[rough + 1]]):
        middle = (x[rough] + x[rough + 1]) / 2
        value = function(middle)
        expected = np.interp(np.log(middle, dtype=float), *np.log([x, y], dtype=float))
        missed = np.abs(np.log(value) - expected) > TOLERANCE
        x, y = np.insert(x, rough[missed] + 1, middle[missed]), np.insert(y, rough[missed] + 1, value[missed])
        added = np.searchsorted(x, middle[missed])
        rough = np.union1d(added - 1, added)
    return x


if __name__ == "__main__":
    {"apec": rebuild_apec, "tbabs": rebuild_tbabs}[sys.argv[1]](*sys.argv[2:])
