"""The default run on a machine with a GPU, against its CPUs alone and the GPU alone.

python benchmarks/gpu.py FOLDER [--rows 360] [--perseus DATA/hitomi]        needs the `cuda` extra

The cube has 250 pixels a row. Set XLA_FLAGS to try other settings of the compiler.
"""

import argparse
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import xarray as xr
from common import NH, timed
from scaling import repeated, seed_cube

from xsurvey.runtime.gpus import default_gpus, keep_off_gpus

NAMES = ("kT", "abundance", "redshift", "velocity", "norm")
PLACES = {"CPUs": ["--cluster", "local-cpu"], "default": [], "GPU": ["--cluster", "local-gpu"]}
MAX_COLD_SECONDS, MAX_SIGMAS = 60, 0.05


def compare(label, folder, *command):
    """Cold and warm seconds, and the worst difference from the CPUs' fits in sigmas, for each place."""
    results = {}
    for place, options in PLACES.items():
        store, cache = folder / f"{label}-{place}.zarr", folder / f"cache-{place}"
        os.environ["XSURVEY_CACHE"] = str(cache)
        shutil.rmtree(cache, ignore_errors=True)
        seconds = []
        for _ in range(3):  # a GPU that was relieved while it compiled may finish compiling in the second run
            shutil.rmtree(store, ignore_errors=True)
            seconds.append(timed("spectra", "map", *command, "--band", 1.8, 9, *options, "-o", store)[0])
        maps, cpus = xr.open_zarr(store), xr.open_zarr(folder / f"{label}-CPUs.zarr")
        sigmas = max(np.nanmax(abs(maps[name] - cpus[name]) / cpus[f"{name}_err"]) for name in NAMES)
        print(f"{label}, {place}: {seconds[0]:.1f} s cold, {seconds[-1]:.1f} s warm, {sigmas:.3f} sigma", flush=True)
        results[place] = seconds[0], seconds[-1], sigmas
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=360)
    parser.add_argument("--perseus", type=Path, help="the reference data's hitomi folder")
    options = parser.parse_args()
    folder, platforms = options.folder.absolute(), os.environ.get("JAX_PLATFORMS", "")
    if not default_gpus():
        print("There is no GPU, so this only tries the script.")
        del PLACES["GPU"]
    folder.mkdir(parents=True, exist_ok=True)
    keep_off_gpus()  # or this process would hold most of the card
    seed, setup = seed_cube(folder)
    os.environ["JAX_PLATFORMS"] = platforms

    flags = [word for name, value in setup.items() for word in (f"--{name}", value)]
    cube = compare("cube", folder, repeated(seed, folder / "cube.zarr", options.rows), *flags)
    cold, warm, _ = cube["default"]
    targets = {
        f"under {MAX_COLD_SECONDS} s cold": cold < MAX_COLD_SECONDS,
        "faster than the CPUs warm": warm < cube["CPUs"][1],
        f"within {MAX_SIGMAS} sigma": all(result[2] < MAX_SIGMAS for result in cube.values()),
    }
    if data := options.perseus:
        response = ["--rmf", data / "ah100040030_sxs_cl2_HP_small.rmf.gz", "--arf", data / "ah100040040sxs.arf.gz"]
        perseus = compare("perseus", folder, data / "ah100040040sxs_src_grp.pha.gz", *response, "--nh", NH)
        targets[f"Perseus within {MAX_SIGMAS} sigma"] = all(result[2] < MAX_SIGMAS for result in perseus.values())
    shutil.rmtree(folder / "demo", ignore_errors=True)
    print(f"demo: {timed('demo', '-o', folder / 'demo')[0]:.1f} s")
    for target, is_met in targets.items():
        print(f"{target}: {'met' if is_met else 'MISSED'}")
    sys.exit(0 if all(targets.values()) else 1)


if __name__ == "__main__":
    main()
