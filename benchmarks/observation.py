"""Maps an X-IFU event file drawn from XSPEC's models, and compares the maps with the truth.

python benchmarks/observation.py PEER_PYTHON FOLDER [OPTIONS OF spectra map]
"""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import peer
import xarray as xr
from common import start_peer, timed, wait
from model_cases import PLASMA, Z0

from xsurvey import Status


def main(python, folder, *options):
    setup = peer.INSTRUMENTS["xifu"]
    Path(folder).mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    if not Path("truth.npz").exists():
        wait(start_peer(python, "observation_peer", "events", "."))
    shutil.rmtree("maps.zarr", ignore_errors=True)
    command = ["spectra", "map", "events.fits", "--rmf", setup["rmf"], "--arf", setup["arf"], "--nh", setup["nh"]]
    command += ["--abund", peer.ABUND, "--vignetting", "vignetting.fits", "--background-template", "template.txt"]
    seconds, _, _ = timed(*command, "--nucleus", "auto", "--z0", Z0, *options, "-o", "maps.zarr")

    maps, truth = xr.open_zarr("maps.zarr").load(), np.load("truth.npz")
    _, first, number = np.unique(maps["bin"].values.ravel(), return_index=True, return_inverse=True)
    bins = {name: values.values.ravel()[first] for name, values in maps.items()}
    good = bins["status"] & ~np.uint16(Status.AT_BOUND) == 0  # leaving out the limits would narrow the pulls
    print(f"{len(first)} bins, {seconds:.1f} s; status 0: {np.mean(bins['status'] == 0):.1%}; good: {good.mean():.1%}")
    for name in (*PLASMA, "powerlaw_norm"):
        # A bin's truth is that of its pixels, weighted by the light from each.
        weight = (truth["vignetting"] * (1 if "norm" in name else truth["norm"])).ravel()
        mean = np.bincount(number, weight * truth[name].ravel()) / np.bincount(number, weight)
        toward = np.where(mean > bins[name], bins[f"{name}_high"], bins[f"{name}_low"])
        pulls = (bins[name] - mean) / np.abs(toward - bins[name])
        if name in PLASMA:
            print(f"{name:10} pull width {pulls[good].std():.2f}, median {np.median(pulls[good]):+.2f}")
        else:
            print(
                f"nucleus: pulls {pulls[mean > 0].round(1)}; falsely found in {np.mean(bins[name][mean == 0] > 0):.1%}"
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
