"""Speed and accuracy of `xsurvey spectra map` against Sherpa with XSPEC's models, in one run.

python benchmarks/spectra.py PEER_PYTHON FOLDER [--instrument xifu] [--exposure 1e4] [--spectra 1000]
"""

import argparse
import json
import os
import shutil
from pathlib import Path

import numpy as np
import peer
import xarray as xr
from common import start_peer, timed, wait

NAMES = ("kT", "abundance", "redshift", "velocity", "norm")


def report_accuracy(maps, truth, above_truth, sherpa):
    values, errors = (np.array([maps[name + end][: len(truth)] for name in NAMES]).T for end in ("", "_err"))
    trusted = maps["status"].values[: len(truth)] == 0
    errors = np.where(trusted[:, None], errors, np.nan)
    pulls, cstat = ((values - truth) / errors)[trusted], maps["cstat"].values[: len(truth)]
    print(f"status 0: {float((maps['status'] == 0).mean()):.1%}")
    print(f"fits that XSPEC finds worse than the truth: {np.sum(~(above_truth < 0))} of {len(truth)}")
    print(
        "of those with status 0:\npull width ",
        pulls.std(axis=0).round(2),
        "\npull median",
        np.median(pulls, axis=0).round(2),
    )
    theirs, spread = (
        np.array([[fit[part][name] for name in NAMES] for fit in sherpa], float) for part in ("value", "error")
    )
    ours = slice(len(sherpa))
    print(f"against Sherpa's {len(sherpa)} fits, median and worst:")
    for label, difference in {
        "  |difference| / sigma": np.abs(values[ours] - theirs) / errors[ours],
        "  |error ratio - 1|": np.abs(errors[ours] / spread - 1),
    }.items():
        print(label, np.nanmedian(difference).round(3), np.nanmax(difference).round(3))
    excess = cstat[ours] - [fit["cstat"] for fit in sherpa]
    print("  cstat - Sherpa's", np.median(excess).round(3), excess.max().round(3))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--instrument", choices=peer.INSTRUMENTS, default="hitomi")
    parser.add_argument("--exposure", type=float, default=1e6)
    parser.add_argument("--spectra", type=int, default=16_000)
    parser.add_argument("--peer-fits", type=int, default=12, help="on each core")
    options = parser.parse_args()
    folder, setup, cores = options.folder, peer.INSTRUMENTS[options.instrument], len(os.sched_getaffinity(0))
    case = (str(folder), options.instrument, options.exposure)
    folder.mkdir(parents=True, exist_ok=True)
    wait(start_peer(options.python, "peer", "make", *case, options.spectra))

    shares = np.arange(cores * options.peer_fits).reshape(cores, -1).tolist()
    wait(*[start_peer(options.python, "peer", "fit", *case, rows) for rows in shares])
    sherpa = [fit for rows in shares for fit in json.loads((folder / f"sherpa_{rows[0]}.json").read_text())]
    peer_rate = cores / np.mean([fit["cpu_s"] for fit in sherpa])
    print(f"Sherpa+XSPEC, fit time alone on {cores} cores: {peer_rate:.2f} fits/s")

    os.environ["XSURVEY_CACHE"] = str(folder / "cache")
    shutil.rmtree(folder / "cache", ignore_errors=True)
    command = ["spectra", "map", folder / "spectra.pha", "--rmf", setup["rmf"], "--arf", setup["arf"]]
    command += ["--band", *setup["band"], "--nh", setup["nh"], "--abund", peer.ABUND, "-o", folder / "maps.zarr"]
    for cache in ("empty", "warm", "warm", "warm"):
        shutil.rmtree(folder / "maps.zarr", ignore_errors=True)
        seconds, _, peak = timed(*command)
        rate = options.spectra / seconds
        print(f"xsurvey, {cache} cache: {seconds:.2f} s, {rate:.0f} fits/s, {rate / peer_rate:.0f}x, {peak:.2f} GB")
    wait(start_peer(options.python, "peer", "judge", *case))
    report_accuracy(
        xr.open_zarr(folder / "maps.zarr").load(),
        np.load(folder / "truth.npz")["truth"],
        np.load(folder / "excess.npy"),
        sherpa,
    )


if __name__ == "__main__":
    main()
