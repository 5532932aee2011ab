"""The fuller models against Sherpa with XSPEC's, in one run: agreement, also on Perseus, and speed.

python benchmarks/models.py PEER_PYTHON FOLDER [CASE ...] [--instrument xifu] [--spectra 4000]
"""

import argparse
import json
import os
import shutil
from pathlib import Path

import numpy as np
import peer
import xarray as xr
from common import measure_cases, start_peer, timed, wait
from model_cases import CASES

PERSEUS = peer.SHARED / "data/hitomi/ah100040040sxs_src_grp.pha.gz"


def mapped(spectra, name, setup):
    """Run in the case's folder."""
    shutil.rmtree("maps.zarr", ignore_errors=True)
    command = ["spectra", "map", spectra, "--rmf", setup["rmf"], "--arf", setup["arf"], "--band", *setup["band"]]
    seconds, _, _ = timed(*command, "--nh", setup["nh"], "--abund", peer.ABUND, *CASES[name].options, "-o", "maps.zarr")
    return seconds, xr.open_zarr("maps.zarr").load()


def compared(maps, row, sherpa):
    """The worst difference in sigmas, the C-statistic above Sherpa's, and the ratios of the upper errors."""
    ours = {end: np.array([maps[name + end][row] for name in sherpa["value"]]) for end in ("", "_low", "_high")}
    value, high = (np.array(list(sherpa[part].values()), float) for part in ("value", "high"))
    sigmas = 2 * np.abs(ours[""] - value) / (ours["_high"] - ours["_low"])
    return sigmas.max(), float(maps["cstat"][row]) - sherpa["cstat"], (ours["_high"] - ours[""]) / high


def measure(name, options):
    setup, cores = peer.INSTRUMENTS[options.instrument], len(os.sched_getaffinity(0))
    case = (str(Path.cwd()), name, options.instrument)
    wait(start_peer(options.python, "model_peer", "make", *case, options.spectra))
    shares = np.arange(cores * options.peer_fits).reshape(cores, -1).tolist()
    has_perseus = options.instrument == "hitomi" and name != "background"
    shares[0] += [-1] * has_perseus
    wait(*[start_peer(options.python, "model_peer", "fit", *case, rows) for rows in shares])
    sherpa = {
        int(row): fit for rows in shares for row, fit in json.loads(Path(f"sherpa_{rows[0]}.json").read_text()).items()
    }
    if has_perseus:
        sigmas, excess, _ = compared(mapped(PERSEUS, name, setup)[1], 0, sherpa.pop(-1))
        print(f"  Perseus: {sigmas:.2f} sigma from Sherpa; cstat {excess:+.2f}")
    else:
        mapped("spectra.pha", name, setup)  # to fill the cache

    seconds, maps = mapped("spectra.pha", name, setup)
    rate, peer_rate = options.spectra / seconds, cores / np.mean([fit["cpu_s"] for fit in sherpa.values()])
    print(f"  {rate:.0f} fits/s against {peer_rate:.2f}: {rate / peer_rate:.0f}x")
    sigmas, excess, ratios = map(np.array, zip(*(compared(maps, *item) for item in sherpa.items()), strict=True))
    print(f"  {len(sherpa)} fits: at most {sigmas.max():.2f} sigma from Sherpa; cstat at most {excess.max():+.2f}")
    print("  errors over Sherpa's, at 10, 50 and 90%:", np.nanpercentile(ratios, [10, 50, 90]).round(3))
    truth, good = np.load("truth.npz"), maps["status"].values == 0
    pulls = np.array([(maps[key] - np.resize(truth[key], len(good))) / maps[f"{key}_err"] for key in CASES[name].truth])
    low, median, high = np.nanpercentile(pulls[:, good], [15.87, 50, 84.13], axis=1)
    widths = (high - low) / 2
    print(f"  status 0: {good.mean():.1%}; pull widths {widths.round(2)}, medians {median.round(2)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--instrument", choices=peer.INSTRUMENTS, default="hitomi")
    parser.add_argument("--spectra", type=int, default=4000)
    parser.add_argument("--peer-fits", type=int, default=3, help="on each core")
    measure_cases(measure, parser.parse_args())


if __name__ == "__main__":
    main()
