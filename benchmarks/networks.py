"""Trains a network for Hitomi, and scores it and the shipped ones on spectra made by XSPEC and on Perseus.

python benchmarks/networks.py PEER_PYTHON FOLDER [--network FILE ...] [-- options for train]
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import peer
from astropy.io import fits
from astropy.table import Table
from common import timed

import xsurvey
from spectra import NAMES, start_peer, wait
from xsurvey.spectra.instrument import regrid
from xsurvey.spectra.instrument.grid import LogGrid
from xsurvey.spectra.models.building import prior_model
from xsurvey.spectra.networks.guess import component_odds
from xsurvey.spectra.ogip.response import ResponseFiles
from xsurvey.spectra.training.cells import simulator_for
from xsurvey.spectra.training.target import Target
from xsurvey_kernels.spectra.baseline import Gridded

SETUP = {name: peer.INSTRUMENTS["hitomi"][name] for name in ("rmf", "arf", "band", "nh")} | {"abund": peer.ABUND}
OPTIONS = [str(word) for name, value in SETUP.items() for word in (f"--{name}", *np.atleast_1d(value))]
EXPOSURES = {"1Ms": 1e6, "100ks": 1e5, "10ks": 1e4}
SPECTRA = 2 * peer.MODELS


def xspec_spectra(python, folder):
    for name, exposure in EXPOSURES.items():
        if not (path := folder / f"{name}.pha").exists():
            wait(start_peer(python, "make", str(folder), "hitomi", exposure, SPECTRA))
            truth = np.resize(np.load(folder / "truth.npz")["truth"], (SPECTRA, len(NAMES)))
            table = fits.BinTableHDU(Table(truth, names=NAMES), name="TRUTH")
            fits.append(folder / "spectra.pha", table.data, table.header, verify=False)
            (folder / "spectra.pha").rename(path)
        yield path


def report_perseus(network, folder):
    spectrum = peer.SHARED / "data/hitomi/ah100040040sxs_src_grp.pha.gz"
    best = json.loads((peer.SHARED / "data/xspec/perseus_fit.json").read_text())[peer.ABUND]["value"]
    maps = xsurvey.map_spectra(spectrum, folder / "perseus.zarr", network=network, overwrite=True, **SETUP)
    misses = {name: maps[f"{name}_guess"].item() / best[name] - 1 for name in NAMES if f"{name}_guess" in maps}
    print("Perseus, against Sherpa's best fit:", ", ".join(f"{name} {miss:+.2%}" for name, miss in misses.items()))


def report_classifier(python, folder):
    if not (mixtures := folder / "mixtures.npy").exists():
        subprocess.run([python, Path(__file__).with_name("peer_mixtures.py"), mixtures], check=True)
    truth, rates = np.load(folder / "hitomi_models.npz").values()
    model = prior_model({"nh": SETUP["nh"], "abund": peer.ABUND})
    target = Target.checked(ResponseFiles.at(SETUP["rmf"], SETUP["arf"]), SETUP["band"], model)
    grid, rng = LogGrid.covering(*SETUP["band"], 5e-4), np.random.default_rng(0)
    onto_grid = regrid.overlaps(target.bins, grid)
    area = onto_grid @ np.asarray(simulator_for(target, None).area)
    for name, exposure in EXPOSURES.items():
        for components, means in enumerate([rates[truth[:, 4] > 0.1], np.load(mixtures)], start=1):
            counts = rng.poisson(means[:, target.chosen] * exposure) @ onto_grid.T
            odds = component_odds(grid, Gridded(counts, np.broadcast_to(area * exposure, counts.shape)))
            called = np.bincount(odds.argmax(axis=1), minlength=3) / len(odds)
            print(f"classifier, {name}, {len(odds)} spectra of {components}: calls them 1, 2, 3 in", called.round(3))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--network", type=Path, action="append", help="score this one, and train none")
    parser.add_argument("training", nargs="*")
    options = parser.parse_intermixed_args()
    folder, networks = options.folder, options.network or [options.folder / "hitomi.safetensors"]
    folder.mkdir(parents=True, exist_ok=True)
    if not options.network:
        command = ["spectra", "train", *OPTIONS, "--freeze", "velocity=160", "--exposure", 1e4, 1e6, *options.training]
        print(f"training: {timed(*command, '-o', networks[0], '--overwrite')[0]:.0f} s")
    spectra = list(xspec_spectra(options.python, folder))
    for network in [*networks, None]:
        print(f"\n{network or 'the shipped network'}", flush=True)
        chosen = ["--network", network, "-o", folder / f"{network.stem}.png", "--overwrite"] if network else []
        command = ["spectra", "evaluate", *spectra, *OPTIONS, *chosen]
        subprocess.run([sys.executable, "-m", "xsurvey", *command], check=True)
        report_perseus(network, folder)
    report_classifier(options.python, folder)


if __name__ == "__main__":
    main()
