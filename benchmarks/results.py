"""The speed of `report`, `plot` and `export`, and exported bins refitted by Sherpa with XSPEC's models.

python benchmarks/results.py FOLDER maps                  a 90,000-pixel map; needs no outside data
python benchmarks/results.py FOLDER events                34 million events, against xarray and astropy
python benchmarks/results.py FOLDER refit PEERS/bin/python STORE BIN...
"""

import json
import subprocess
import sys
from pathlib import Path

from common import timed
from scaling import repeated, seed_cube

import xsurvey

FRAMES = 10_000_000


def show(folder, command, store, name, *options):
    """The better of two runs, since the first may fill the cache."""
    output = folder / name
    seconds, memory, _ = min(timed(command, store, "-o", output, "--overwrite", *options) for _ in range(2))
    print(f"{command:8}{name:14}{seconds:6.1f} s{memory:6.2f} GB{output.stat().st_size / 1e6:9.1f} MB", flush=True)
    return seconds


def maps(folder):
    if not (store := folder / "maps.zarr").exists():
        seed, options = seed_cube(folder)
        xsurvey.map_spectra(repeated(seed, folder / "cube.zarr", 360), store, band=(1.8, 9), **options)
    show(folder, "report", store, "maps.html")
    show(folder, "plot", store, "maps.pdf")
    show(folder, "plot", store, "bin.pdf", "--bin", 45_000)
    show(folder, "export", store, "maps.fits")
    show(folder, "export", store, "maps.ecsv")
    show(folder, "export", store, "bin.pha", "--bin", 45_000)


def events(folder):
    if not (store := folder / "events.zarr").exists():
        xsurvey.simulate_frames(folder / "raw.fits", FRAMES, overwrite=True)
        xsurvey.filter_frames(folder / "raw.fits", store)
        (folder / "raw.fits").unlink()
    show(folder, "report", store, "events.html")
    ours = show(folder, "export", store, "events.fits")
    seconds, memory, _ = min(timed(folder, "by_hand", program=[__file__]) for _ in range(2))
    print(f"By hand: {seconds:.1f} s and {memory:.2f} GB, so export is {seconds / ours:.1f} times as fast")


def by_hand(folder):
    """The kept events as a user would write them."""
    import xarray as xr
    from astropy.table import Table

    store = xr.open_zarr(folder / "events.zarr", chunks=None)
    keep, names = store["keep"].values, ("time", "frame", "x", "y", "energy", "grade", "pattern", "p_cosmic")
    Table({name: store[name].values[keep] for name in names}).write(folder / "by_hand.fits", overwrite=True)


def refit(folder, python, store, *bins):
    for number in bins:
        xsurvey.export_store(store, folder / "refit.pha", bin=int(number), overwrite=True)
        command = [python, Path(__file__).with_name("script_peer.py").absolute(), "refit.xcm"]
        fit = json.loads(subprocess.check_output(command, cwd=folder).splitlines()[-1])
        shifts = ", ".join(f"{name} {sigmas:+.2f}" for name, sigmas in fit["shifts"].items())
        print(f"bin {number}: {fit['ours']} Sherpa: {fit['start']:.2f}, then {fit['end']:.2f}, for {fit['dof']}.")
        if fit["stalled"]:
            print("  From other values Sherpa stalled above that minimum, so it was started at xsurvey's.")
        print(f"  Sherpa less xsurvey, in sigmas: {shifts}", flush=True)


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    part = {"maps": maps, "events": events, "by_hand": by_hand, "refit": refit}[sys.argv[2]]
    part(Path(sys.argv[1]).absolute(), *sys.argv[3:])
