"""XSPEC's side of `impostors.py`. Runs in the peers' environment."""

import json
import sys
from pathlib import Path

import numpy as np
from peer import INSTRUMENTS, SHARED, load_oracle

PLASMAS, NUCLEI = 300, 600


def make(folder, instrument, seed):
    """Count rates of plasmas from `simulate`'s prior; and of power laws with a line, at one count in the band."""
    oracle, setup, rng = load_oracle(), INSTRUMENTS[instrument], np.random.default_rng(seed)
    response, (low, high) = oracle.Response(setup["rmf"], setup["arf"]), setup["band"]
    truth = rng.uniform([1, 0.1, 0, 160, -2], [10, 1.5, 0.1, 160, 0], (PLASMAS, 5))
    truth[:, 4] = 10 ** truth[:, 4]
    plasmas = [response.counts(row, 1.0, setup["nh"]) for row in truth]

    def nucleus(index, redshift, equivalent_width, log_sigma):
        edges = response.edges
        line = oracle.xspec("zgauss", edges, [6.4, 10**log_sigma, redshift])
        photons = oracle.xspec("zpowerlw", edges, [index, redshift])
        photons += line * equivalent_width * 6.4**-index / (1 + redshift)
        rates = response.matrix @ (photons * absorption)
        return rates / rates[(response.hi > low) & (response.lo < high)].sum()

    absorption = oracle.xspec("tbabs", response.edges, [setup["nh"]])
    shapes = rng.uniform([1.4, 0, 0, np.log10(0.002)], [2.4, 0.1, 1, np.log10(0.2)], (NUCLEI, 4))
    shapes[::4, 1] *= 4
    shapes[::10, 2] = 0
    nuclei = [nucleus(*row) for row in shapes]
    np.savez(Path(folder, f"{instrument}_{seed}.npz"), truth=truth, plasmas=plasmas, shapes=shapes, nuclei=nuclei)


def resolve_rmf(path):
    load_oracle().gaussian_rmf(path, SHARED / "data/xrism/rsl_standard_GVclosed.arf.gz", 4.5)


if __name__ == "__main__":
    {"make": make, "resolve_rmf": resolve_rmf}[sys.argv[1]](*json.loads(sys.argv[2]))
