"""Speed and accuracy of `xsurvey spectra map` against Sherpa with XSPEC's models, in one run.

python benchmarks/spectra.py PEER_PYTHON FOLDER [--instrument xifu] [--exposure 1e4] [--spectra 1000]
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import peer
import psutil
import xarray as xr

NAMES = ("kT", "abundance", "redshift", "velocity", "norm")


def start_peer(python, action, *arguments):
    command = [python, peer.__file__, action, json.dumps(arguments)]
    one_thread = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, env=one_thread)


def wait(*processes):
    if any(process.wait() for process in processes):
        sys.exit("a step failed")


def timed(command):
    """Seconds, and the most memory that any one of its processes held."""
    began, process, peak = (
        time.perf_counter(),
        psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL),
        0,
    )
    while True:
        try:
            peak = max(peak, *(each.memory_info().rss for each in [process, *process.children()]))
            if process.wait(0.2):
                sys.exit(f"failed: {command}")
            return time.perf_counter() - began, peak
        except (psutil.TimeoutExpired, psutil.NoSuchProcess):
            continue


def report_accuracy(maps, made, sherpa):
    truth = made["truth"]
    values, errors = (np.array([maps[name + end][: len(truth)] for name in NAMES]).T for end in ("", "_err"))
    pulls, cstat = (values - truth) / errors, maps["cstat"].values[: len(truth)]
    print(f"status 0: {float((maps['status'] == 0).mean()):.1%}")
    print(f"cstat over 1 above its value at the truth: {np.sum(~(cstat < made['cstat'] + 1))} of {len(truth)}")
    print("pull width ", pulls.std(axis=0).round(2), "\npull median", np.median(pulls, axis=0).round(2))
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
    wait(start_peer(options.python, "make", *case, options.spectra))
    os.sync()

    shares = np.arange(cores * options.peer_fits).reshape(cores, -1).tolist()
    wait(*[start_peer(options.python, "fit", *case, rows) for rows in shares])
    sherpa = [fit for rows in shares for fit in json.loads((folder / f"sherpa_{rows[0]}.json").read_text())]
    peer_rate = cores / np.mean([fit["cpu_s"] for fit in sherpa])
    print(f"Sherpa+XSPEC, fit time alone on {cores} cores: {peer_rate:.2f} fits/s")

    os.environ["XSURVEY_CACHE"] = str(folder / "cache")
    shutil.rmtree(folder / "cache", ignore_errors=True)
    command = [sys.executable, "-m", "xsurvey", "spectra", "map", folder / "spectra.pha", "-o", folder / "maps.zarr"]
    command += [
        "--rmf",
        setup["rmf"],
        "--arf",
        setup["arf"],
        "--band",
        *setup["band"],
        "--nh",
        setup["nh"],
        "--abund",
        peer.ABUND,
    ]
    for cache in ("empty", "warm", "warm", "warm"):
        shutil.rmtree(folder / "maps.zarr", ignore_errors=True)
        seconds, peak = timed(list(map(str, command)))
        rate = options.spectra / seconds
        print(
            f"xsurvey, {cache} cache: {seconds:.2f} s, {rate:.0f} fits/s, {rate / peer_rate:.0f}x, {peak / 1e9:.2f} GB"
        )
    report_accuracy(xr.open_zarr(folder / "maps.zarr").load(), np.load(folder / "truth.npz"), sherpa)


if __name__ == "__main__":
    main()
