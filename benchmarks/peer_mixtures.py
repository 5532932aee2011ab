"""XSPEC's spectra of two temperatures, for networks.py. Runs in the peers' environment."""

import sys

import numpy as np
import peer

PAIRS = 500


def main(path):
    """Both temperatures lie in 1-10 keV, 1.8-2.5 times apart, and share a norm of 0.1-1 as 30:70 to 70:30."""
    setup, rng = peer.INSTRUMENTS["hitomi"], np.random.default_rng(2)
    response, rates = peer.load_oracle().Response(setup["rmf"], setup["arf"]), []
    draws = rng.uniform([1.8, 0.3, 0.1, 0, -1], [2.5, 0.7, 1.5, 0.1, 0], (PAIRS, 5))
    for ratio, share, abundance, redshift, log_norm in draws:
        cooler = rng.uniform(1, 10 / ratio)
        parts = [(cooler, share), (cooler * ratio, 1 - share)]
        rows = [(kt, abundance, redshift, 160, part * 10**log_norm) for kt, part in parts]
        rates.append(sum(response.counts(row, 1.0, setup["nh"]) for row in rows))
    np.save(path, np.float32(rates))


if __name__ == "__main__":
    main(sys.argv[1])
