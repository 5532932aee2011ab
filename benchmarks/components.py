"""How often `--components auto` counts rightly, on spectra with one plasma or two that XSPEC made.

python benchmarks/components.py PEER_PYTHON FOLDER INSTRUMENT EXPOSURE [OPTIONS OF spectra map]
"""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import peer
import xarray as xr
from common import start_peer, timed, wait

SPECTRA = 1000


def main(python, folder, instrument, exposure, *options):
    setup = peer.INSTRUMENTS[instrument]
    Path(folder).mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    if not Path(f"{instrument}_plasmas.npy").exists():
        wait(start_peer(python, "observation_peer", "plasmas", ".", instrument, SPECTRA))
    wait(start_peer(python, "observation_peer", "draw", ".", instrument, float(exposure)))
    shutil.rmtree("maps.zarr", ignore_errors=True)
    command = ["spectra", "map", "spectra.pha", "--rmf", setup["rmf"], "--arf", setup["arf"], "--band", *setup["band"]]
    seconds, _, _ = timed(
        *command, "--nh", setup["nh"], "--abund", peer.ABUND, "--components", "auto", *options, "-o", "maps.zarr"
    )
    found = xr.open_zarr("maps.zarr")["n_components"].values.reshape(-1, 2)
    print(f"right: {np.mean(found == [1, 2]):.1%} in {seconds:.1f} s")
    for truth, column in enumerate(found.T, start=1):
        print(f"with {truth}, found 1, 2 and 3:", np.bincount(column, minlength=4)[1:] / len(column))


if __name__ == "__main__":
    main(*sys.argv[1:])
