"""Rebuilds the tables in survey/xsurvey/spectra/atomic/data.

python tools/rebuild_atomic_data.py apec ATOMDB_DIR    needs xsurvey
python tools/rebuild_atomic_data.py tbabs              needs xspectrampoline (XSPEC's model library)
python tools/rebuild_atomic_data.py phabs              likewise
python tools/rebuild_atomic_data.py bremss             likewise
"""

import ctypes
import itertools
import json
import sys
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parents[1] / "survey/xsurvey/spectra/atomic/data"
TOLERANCE = 2e-5
GAUNT_TOLERANCE, GAUNT_JUMP_WIDTH = 1e-4, 1e-3  # in the logarithms of the factor and of kT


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


def from_fortran(name, edges, *parameters):
    """One of XSPEC's single-precision models, in each bin."""
    import xspectrampoline

    values = np.zeros(len(edges) - 1, "f4")
    model = xspectrampoline.get_libraries().get_model(name)
    model(np.array(edges, "f4"), np.array(parameters, "f4"), values, values.copy())
    return values.astype(float)


def rebuild_phabs():
    import xspectrampoline

    def depth(energy):
        """From the thickest column that single precision can see through."""
        depths = np.zeros(len(energy))
        for column in np.float32(10.0) ** np.arange(-4, 7):
            through = from_fortran("xsphab_", energy.repeat(2), column)[::2]
            depths = np.where(through > 1e-20, -np.log(through.clip(1e-20)) / column, depths)
        return depths

    functions, tables = xspectrampoline.get_libraries().lib_xs_functions, {}
    functions.FPXSCT(b"vern", ctypes.byref(ctypes.c_int()))
    for name in json.loads((FOLDER / "abundances.json").read_text()):
        functions.FPSOLR(name.encode(), ctypes.byref(ctypes.c_int()))
        energy = sampled(depth, 0.03, 99.9)
        tables[name] = np.array([energy, depth(energy)], np.float32)
    np.savez_compressed(FOLDER / "phabs.npz", **tables)


def rebuild_bremss():
    """The logarithm of E exp(E / kT) times the spectrum. Halving finds the temperatures at which that jumps."""
    log_ratio = np.linspace(np.log(1e-4), np.log(30), 400)

    def row(log_kt):
        edges = np.float32(np.outer(np.exp(log_ratio + log_kt), [0.999, 1.001])).astype(float)
        per_kev = from_fortran("xsbrms_", edges.ravel(), np.exp(log_kt))[::2] / np.diff(edges)[:, 0]
        return np.log(per_kev * edges.mean(axis=1)) + edges.mean(axis=1) / np.exp(log_kt)

    def between(low, high):
        middle = (low + high) / 2
        if high - low < GAUNT_JUMP_WIDTH or np.abs(row(middle) - (row(low) + row(high)) / 2).max() < GAUNT_TOLERANCE:
            return []
        return [*between(low, middle), middle, *between(middle, high)]

    coarse = np.linspace(np.log(0.01), np.log(200), 50)
    log_kt = np.sort([*coarse, *(node for ends in itertools.pairwise(coarse) for node in between(*ends))])
    rows = np.array([row(node) for node in log_kt])
    np.savez_compressed(
        FOLDER / "bremss.npz",
        log_kt=np.float32(log_kt),
        log_ratio=log_ratio,
        log_factor=np.float32(np.round(rows * 2**16) / 2**16),  # which compresses well
    )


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
    tools = {"apec": rebuild_apec, "tbabs": rebuild_tbabs, "phabs": rebuild_phabs, "bremss": rebuild_bremss}
    tools[sys.argv[1]](*sys.argv[2:])
