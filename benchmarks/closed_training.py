"""What training on closed frames gains over the built-in weights, on protons that the frames did not hold.

python benchmarks/closed_training.py LIBRARY [--binning 4] [--frames 400000]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from xsurvey import simulate_frames, train_filter
from xsurvey.frames.detector.settings import Thresholds
from xsurvey.frames.filters.methods import Method, scorer
from xsurvey.frames.simulation.exposure import Conditions
from xsurvey.frames.simulation.library import read_library
from xsurvey.frames.training.closed import compare
from xsurvey.frames.training.examples import draw_examples, troublemakers

TEST_FRAMES = 60_000


def halves(library, binning, folder):
    """Libraries of the even and the odd protons, for a sensor whose pixels are `binning` times as wide."""
    arrays = np.load(library)
    primary, x, y, energy = (arrays[name] for name in ("primary", "x", "y", "energy_kev"))
    is_odd = arrays["entry_thrown_index"][primary] % 2 == 1
    for name, rows in (("even.npz", ~is_odd), ("odd.npz", is_odd)):
        places = {"x": x[rows] // binning, "y": y[rows] // binning, "pixels": 512 // binning}
        np.savez(folder / name, primary=primary[rows], energy_kev=energy[rows], **places)
        yield folder / name


def main(folder, library, binning, frames):
    even, odd = halves(library, binning, folder)
    simulate_frames(folder / "closed.zarr", frames, library=even, xray_rate=0)
    weights = folder / "mine.safetensors"
    print("held-out frames:", train_filter(folder / "closed.zarr", weights)["held_out"])
    particles, thresholds = read_library(odd), Thresholds()
    planted, random = troublemakers(particles, thresholds), np.random.default_rng(1)
    examples = draw_examples(particles, planted, Conditions(), TEST_FRAMES, thresholds, random)
    scorers = (scorer(Method.checked("context", network=network)) for network in (weights, None))
    print("other protons, with X-rays:", compare([examples], *scorers))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library")
    parser.add_argument("--binning", type=int, default=1)
    parser.add_argument("--frames", type=int, default=400_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), options.library, options.binning, options.frames)
