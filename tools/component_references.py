"""Writes tests/spectra/component_counts.npz from XSPEC's models. Run it in the peers' environment."""

import sys
import tempfile
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[1]
sys.path += [str(ROOT / "benchmarks"), str(ROOT / "tests/spectra")]

from component_cases import CASES, EDGES, matrix, write_tables  # noqa: E402
from component_peer import photons  # noqa: E402
from peer import load_oracle  # noqa: E402

KEPT_BITS = 16  # of float32's 24, so that the file compresses


def rounded(counts):
    fraction, exponent = np.frexp(np.where(np.abs(counts) > 1e-12 * counts.max(), counts, 0))
    return np.float32(np.ldexp(np.round(fraction * 2**KEPT_BITS), exponent - KEPT_BITS))


if __name__ == "__main__":
    oracle, response = load_oracle(), matrix()
    with tempfile.TemporaryDirectory() as scratch:
        folder = write_tables(Path(scratch))
        counts = {name: rounded(response @ photons(oracle, case, EDGES, folder)) for name, case in CASES.items()}
    np.savez_compressed(ROOT / "tests/spectra/component_counts.npz", **counts)
