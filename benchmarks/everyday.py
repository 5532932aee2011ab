"""Small and awkward jobs, through the command and the API, against Sherpa with XSPEC's models in the same run.

python benchmarks/everyday.py PEER_PYTHON FOLDER
"""

import gzip
import json
import os
import shutil
import sys
import time
from pathlib import Path

import numpy as np
import peer
from astropy.io import fits
from common import start_peer, timed, wait
from scaling import repeated, seed_cube

import xsurvey

PERSEUS = peer.SHARED / "data/hitomi/ah100040040sxs_src_grp.pha.gz"
SPECTRA, EXPOSURE = 1000, 1e5


def clocked(function):
    shutil.rmtree("maps.zarr", ignore_errors=True)
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def mapping(inputs, *options):
    """The better of two runs, since the first may fill the cache."""
    return min(clocked(lambda: timed("spectra", "map", *inputs, *options, "-o", "maps.zarr")) for _ in range(2))


def options_of(instrument):
    setup = peer.INSTRUMENTS[instrument]
    frozen = [f"--freeze={name}=160" for name in setup.get("freeze", ())]
    return [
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
        *frozen,
    ]


def sherpa_seconds(python, instrument, spectra):
    """Makes spectra.pha. Sherpa's time is for its fits alone, on every core."""
    case, cores = (".", instrument, EXPOSURE), len(os.sched_getaffinity(0))
    wait(start_peer(python, "peer", "make", *case, spectra))
    shares = np.arange(4 * cores).reshape(cores, -1).tolist()
    wait(*[start_peer(python, "peer", "fit", *case, rows) for rows in shares])
    seconds = [fit["cpu_s"] for rows in shares for fit in json.loads(Path(f"sherpa_{rows[0]}.json").read_text())]
    return np.mean(seconds) * spectra / cores


def separate_files():
    """The spectra, each under Perseus's own long headers."""
    with fits.open(PERSEUS) as hdus:
        hdus[1].header["EXPOSURE"] = EXPOSURE
        for number, counts in enumerate(np.load("truth.npz")["counts"]):
            hdus[1].data["COUNTS"] = counts
            hdus.writeto(path := Path(f"{number}.pi"), overwrite=True)
            path.with_suffix(".pi.gz").write_bytes(gzip.compress(path.read_bytes(), 1))


def show(label, ours, theirs):
    print(f"{label:44}{ours:7.2f} s against {theirs:7.1f}: {theirs / ours:.1f}x", flush=True)


def main(python, folder):
    Path(folder).mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    print(f"--help: {min(timed('--help')[0] for _ in range(3)):.2f} s")
    hitomi, setup = options_of("hitomi"), peer.INSTRUMENTS["hitomi"]
    script = min(clocked(lambda: wait(start_peer(python, "peer", "once", str(PERSEUS), "hitomi"))) for _ in range(2))
    show("Perseus, against a whole script", mapping([PERSEUS], *hitomi), script)
    keywords = {name: setup[name] for name in ("rmf", "arf", "band", "nh")}
    again = min(clocked(lambda: xsurvey.map_spectra(PERSEUS, "maps.zarr", **keywords)) for _ in range(2))
    theirs = sherpa_seconds(python, "hitomi", SPECTRA)
    show("Perseus again in Python, against one fit", again, theirs / SPECTRA * len(os.sched_getaffinity(0)))

    show("1,000 spectra in one file", mapping(["spectra.pha"], *hitomi), theirs)
    separate_files()
    for pattern in ("*.pi", "*.pi.gz"):
        show(f"1,000 files, {pattern}", mapping(sorted(Path().glob(pattern)), *hitomi), theirs)
    theirs = sherpa_seconds(python, "asca", 4 * SPECTRA)
    show("4,000 CCD spectra", mapping(["spectra.pha"], *options_of("asca")), theirs)

    seed, options = seed_cube(Path.cwd())
    flags = [f"--{name}={value}" for name, value in options.items()]
    for rows in (36, 360):
        seconds = mapping([repeated(seed, Path("cube.zarr"), rows)], *flags, "--band", 1.8, 9, "--no-fit")
        print(f"--no-fit, {250 * rows:,} pixels: {seconds:.1f} s, {250 * rows / seconds:,.0f} a second")


if __name__ == "__main__":
    main(*sys.argv[1:])
