"""What an event store says of its filter, beside the simulated truth.

python benchmarks/frames_truth.py loss LIBRARY [--dense] [--method M]
python benchmarks/frames_truth.py background LIBRARY ...
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import xarray as xr

from xsurvey import filter_frames, simulate_frames

FE55 = {"energies": (5.895, 5.895), "diffusion": 0.1, "noise": 3}
HARD_FRAMES = {
    "Transfer trails, 1e-4 a row": {"frames": 10_000, "xray_rate": 10, "cti": 1e-4},
    "A source of 3 photons a frame": {"frames": 10_000, "xray_rate": 10, "sources": [(290, 220, 3)]},
    "That source in a faint field": {"frames": 30_000, "xray_rate": 1, "sources": [(290, 220, 3)]},
    "A 20-fold flare": {"frames": 20_000, "xray_rate": 5, "flares": [(9000, 10_000, 20)]},
}
FIELDS = {
    "1 X-ray a frame": {"xray_rate": 1},
    "0.03 X-rays, 1.5 particles": {"xray_rate": 0.03, "particle_rate": 1.5, "diffusion": 0.1, "noise": 3},
}


def observe(folder, conditions, **settings):
    """The valid events, and whether a particle made each."""
    simulate_frames(folder / "frames.zarr", overwrite=True, **conditions)
    events = filter_frames(folder / "frames.zarr", folder / "events.zarr", overwrite=True, **settings).load()
    truth, prefix = xr.open_zarr(folder / "frames.zarr", consolidated=False), "truth_" if "gain" in conditions else ""

    def keys(table, prefix=""):
        return np.ravel_multi_index([table[prefix + name].values for name in ("frame", "y", "x")], (2**31, 2048, 2048))

    events = events.isel(event=events.valid.values)
    row = np.minimum(np.searchsorted(keys(truth, prefix), keys(events)), truth.sizes["pixel"] - 1)
    return events, truth[prefix + "cosmic"].values[row] > 0


def losses(events, is_particle):
    """Stated and true losses: overall, in each cell, and in each time bin."""
    xrays = events.isel(event=~is_particle)
    row, column, spell = (
        np.searchsorted(events[edges].values, xrays[name].values, "right") - 1
        for edges, name in (("y_cell", "y"), ("x_cell", "x"), ("time_bin", "time"))
    )
    tables = {
        "overall": (np.array([1 - events.xray_loss]), 0 * row),
        "cell": (events.efficiency_by_position.values.ravel(), row * events.sizes["x_cell"] + column),
        "time": (events.efficiency_by_time.values, spell),
    }
    return {
        name: (1 - stated, 1 - np.bincount(bins, xrays.keep.values) / np.bincount(bins))
        for name, (stated, bins) in tables.items()
    }


def show_losses(folder, library, dense, method):
    for label, conditions in HARD_FRAMES.items():
        camera = {"gain": 5} if dense else {}
        conditions = {**conditions, "frames": conditions["frames"] // (10 if dense else 1)}
        if dense and "flares" in conditions:
            conditions["flares"] = [(first // 10, end // 10, factor) for first, end, factor in conditions["flares"]]
        events, is_particle = observe(
            folder, {**FE55, **conditions, **camera, "library": library}, method=method, **camera
        )
        print(f"{label}: {1 - events.keep.values[is_particle].mean():.1%} of the background removed")
        for name, (stated, true) in losses(events, is_particle).items():
            worst, gap = true.argmax(), np.abs(stated - true).max()
            print(f"  {name:8} worst true loss {true[worst]:6.1%}, stated {stated[worst]:6.1%}; widest gap {gap:.1%}")


def show_background(folder, library, frames, seed):
    closed = folder / "closed.zarr"
    simulate_frames(folder / "frames.zarr", frames, library=library, xray_rate=0, seed=seed + 100, overwrite=True)
    filter_frames(folder / "frames.zarr", closed, overwrite=True)
    for label, conditions in FIELDS.items():
        for background in (None, closed):
            events, is_particle = observe(
                folder, {**conditions, "frames": frames, "library": library, "seed": seed}, background=background
            )
            true = (events.p_cosmic.values[is_particle, None] > events.loss_threshold.values).mean(axis=0)[1:]
            stated, error = (events[f"loss_background_removed{end}"].values[1:] for end in ("", "_error"))
            at = list(events.loss.values[1:]).index(0.02)
            print(
                f"{Path(library).name}, {label}, {events.valid_per_track:.4f} a track: at 2% true {true[at]:.1%}, "
                f"stated {stated[at]:.1%} +- {error[at]:.1%}; pulls {np.round((stated - true) / error, 1).tolist()}"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["loss", "background"])
    parser.add_argument("libraries", nargs="+")
    parser.add_argument("--method", default="context")
    parser.add_argument("--dense", action="store_true", help="a tenth as many frames, in ADU")
    parser.add_argument("--frames", type=int, default=200_000, help="for `background`")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for library in options.libraries:
            if options.what == "loss":
                show_losses(Path(scratch), library, options.dense, options.method)
            else:
                show_background(Path(scratch), library, options.frames, options.seed)
