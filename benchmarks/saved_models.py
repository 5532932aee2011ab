"""Models saved from XSPEC, against XSPEC's spectra and Sherpa's fits in one run: pulls, minima and speed.

python benchmarks/saved_models.py PEER_PYTHON FOLDER [CASE ...] [--spectra 10000] [--reuse]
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
from saved_model_cases import CASES

PERSEUS = peer.SHARED / "data/hitomi/ah100040040sxs_src_grp.pha.gz"


def mapped(spectra, setup):
    shutil.rmtree("maps.zarr", ignore_errors=True)
    command = ["spectra", "map", spectra, "--rmf", setup["rmf"], "--arf", setup["arf"], "--band", *setup["band"]]
    seconds, _, _ = timed(*command, "--model", "model.xcm", "-o", "maps.zarr")
    maps = xr.open_zarr("maps.zarr").load()
    return (
        seconds,
        maps,
        {f"p{maps[name].xspec_parameter}": name for name in maps if "xspec_parameter" in maps[name].attrs},
    )


def sigmas(maps, name, truth, rows=slice(None)):
    """In units of the error; where there is only a limit, of the interval on the truth's side."""
    value, error, low, high = (maps[name + end].values[rows] for end in ("", "_err", "_low", "_high"))
    return (value - truth) / np.where(
        np.isnan(error), np.abs(np.where(value < truth, high, low) - value) + 1e-30, error
    )


def measure(name, options):
    setup, is_real = peer.INSTRUMENTS[CASES[name].instrument], name == "perseus"
    if not (options.reuse and Path("sherpa.json").exists()):
        wait(start_peer(options.python, "saved_model_peer", "make", name, options.models, options.spectra))
        wait(
            start_peer(
                options.python, "saved_model_peer", "fit", name, list(range(1 if is_real else options.peer_fits))
            )
        )
        mapped(PERSEUS if is_real else "one_0.pha", setup)  # to fill the cache
    sherpa = {int(row): fit for row, fit in json.loads(Path("sherpa.json").read_text()).items()}
    seconds, maps, names = mapped(PERSEUS if is_real else "spectra.pha", setup)
    apart = [
        abs(sigmas(maps, names[key], value, row)) for row, fit in sherpa.items() for key, value in fit["value"].items()
    ]
    excess = max(float(maps["cstat"][row]) - fit["cstat"] for row, fit in sherpa.items())
    print(f"  {len(sherpa)} fits: at most {max(apart):.2f} sigma from Sherpa; cstat at most {excess:+.2f}")
    if is_real:
        print(" ", {names[key]: float(f"{maps[names[key]].item():.4g}") for key in sherpa[0]["value"]})
        return
    count, cores = maps.sizes["spectrum"], len(os.sched_getaffinity(0))
    rate, peer_rate = count / seconds, cores / np.mean([fit["cpu_s"] for fit in sherpa.values()])
    print(f"  {rate:.0f} fits/s against {peer_rate:.2f}: {rate / peer_rate:.0f}x")
    truth = np.load("truth.npz")
    pulls = np.array([sigmas(maps, names[key], np.resize(truth[key], count)) for key in sherpa[0]["value"]])
    low, median, high = np.percentile(pulls[:, maps["status"].values == 0], [15.87, 50, 84.13], axis=1)
    print(f"  with status 0, pull widths {((high - low) / 2).round(2)}, medians {median.round(2)}")
    misses = np.mean(maps["cstat"].values > truth["cstat"] + 0.5)
    print(f"  status 0: {(maps['status'] == 0).mean():.1%}; cstat above that of the truth: {misses:.2%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--spectra", type=int, default=10_000)
    parser.add_argument("--models", type=int, default=200, help="distinct truths")
    parser.add_argument("--peer-fits", type=int, default=3)
    parser.add_argument("--reuse", action="store_true", help="the peers' results of an earlier run")
    measure_cases(measure, parser.parse_args())


if __name__ == "__main__":
    main()
