"""Times every kernel on JAX's default device, and checks its results against the CPU's.

python benchmarks/kernels.py        needs no outside data; exits 1 if a kernel differs
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
from common import EXPOSURE, NH, write_hitomi_like

import xsurvey
from xsurvey.frames.filters.cascade import regions_of_interest
from xsurvey.frames.filters.methods import Method, scorer
from xsurvey.runtime.devices import batch_size
from xsurvey.spectra.band import Band
from xsurvey.spectra.fitting.plan import BATCH
from xsurvey.spectra.fitting.space import LoadedInstrument
from xsurvey.spectra.fitting.worker import BYTES_PER_CHANNEL
from xsurvey.spectra.instrument.folding import InstrumentKey
from xsurvey.spectra.models.building import fit_model, prior_model
from xsurvey.spectra.networks.guess import estimates
from xsurvey.spectra.networks.network import NetworkFile
from xsurvey.spectra.ogip.response import ResponseFiles
from xsurvey.spectra.simulation import prior
from xsurvey_kernels.frames.context import Neighbours
from xsurvey_kernels.frames.islands import Cuts, reconstruct
from xsurvey_kernels.spectra.inference.covariance import coordinate_errors
from xsurvey_kernels.spectra.likelihood.dataset import Dataset
from xsurvey_kernels.spectra.likelihood.objective import Objective
from xsurvey_kernels.spectra.models.coordinates import to_coordinates
from xsurvey_kernels.spectra.search.solution import solve

COMPARED = 256  # rows; a larger batch repeats them


def spectral_kernels(folder, rng):
    """Each is (name, items, function, tolerance); a function's first rows are compared."""
    rmf, model = folder / "hitomi_like.rsp", fit_model({"nh": NH})
    truth = prior.draw(prior_model({"nh": NH}), rng, COMPARED)
    if not rmf.exists():  # the CPU's run makes the data for both
        write_hitomi_like(rmf)
        np.save(
            folder / "counts",
            np.random.default_rng(1).poisson(xsurvey.expected_counts(truth, rmf=rmf, nh=NH, exposure=EXPOSURE)),
        )
    instrument = LoadedInstrument(InstrumentKey(ResponseFiles.at(rmf, None), Band.checked((1.8, 9))), model, None)
    space, floor, channels = instrument.space, instrument.velocity_floor, len(instrument.chosen)
    size, network = min(batch_size(BATCH, 5 * BYTES_PER_CHANNEL * channels), 8192), NetworkFile.at(None)
    counts = np.resize(np.load(folder / "counts.npy")[:, instrument.chosen], (size, channels))
    data = Dataset(counts.astype("f4"), np.full((size, 1), EXPOSURE, "f4"))
    coords, gridded = to_coordinates(np.resize(truth, (size, 5)), floor), space.load(data).batch.gridded

    def guess(gridded):
        return estimates(network, instrument.scan_grid, gridded, "angr")[0]

    def fit():
        """In sigmas from the truth."""
        search = space.load(data)
        start = to_coordinates(guess(search.batch.gridded).clip(*model.bounds), floor)
        minima = solve(search, np.arange(size), start).best.minima
        return (minima.coords - coords) / coordinate_errors(minima.curvature, minima.free)

    yield "folded model", size, lambda: np.log(jax.jit(Objective.count_rates)(space.exact, coords) + 1e-9), 1e-3
    yield "first guess", size, lambda: guess(gridded)[:, :3], 0.05
    yield "whole fit", size, fit, 0.1


def frame_kernels(rng):
    keys = np.sort(rng.choice(2**23, 2**19, replace=False)).astype("i4")
    pixels = (keys, np.int32(514), rng.exponential(2, len(keys)).astype("f4"), np.zeros(len(keys), bool))
    yield "islands (pixels)", len(keys), lambda: np.column_stack(reconstruct(*pixels, Cuts(0.1, 15.0, 0.2, 12.0))), 1e-4

    context, near = (
        scorer(Method.checked("context")),
        Neighbours(*rng.uniform(1, 50, (len(Neighbours._fields), 2**17)).astype("f4")),
    )
    yield (
        "context (pairs)",
        2**17,
        lambda: np.log1p(context.evidence(np.arange(2**17, dtype="i4") % 4096 // 8, *near)),
        1e-3,
    )

    cascade = scorer(Method.checked("cascade"))
    images = (rng.random((COMPARED, 64, 64, 6)) < 0.001).astype("f4")
    for name, run, extra in (("CNN (windows)", cascade.classify, True), ("U-Net (windows)", cascade.segment, False)):
        stack = np.resize(images, (max(COMPARED, 4 * run.batch), *images.shape[1:]))
        inputs = (stack, np.ones(len(stack), "f4")) if extra else (stack,)
        yield name, len(stack), lambda run=run, inputs=inputs: run(*inputs), 1e-3

    windows = (np.arange(4096) // 8, *rng.integers(0, 128, (2, 4096)), rng.dirichlet([1, 1, 1], 4096))
    yield "suppression (windows)", 4096, lambda: regions_of_interest(*windows), 0


def measure(folder):
    rng = np.random.default_rng(0)
    for name, items, function, tolerance in (*spectral_kernels(folder, rng), *frame_kernels(rng)):
        result, seconds = np.asarray(function(), float), []
        for _ in range(3):
            began = time.perf_counter()
            jax.block_until_ready(function())
            seconds.append(time.perf_counter() - began)
        yield name, items / min(seconds), result[:COMPARED], tolerance


def main():
    if sys.argv[1:]:
        folder = Path(sys.argv[1])
        np.savez(folder / "cpu", **{name: np.append(rate, result) for name, rate, result, _ in measure(folder)})
        return
    with tempfile.TemporaryDirectory() as name:
        one_core = {**os.environ, "JAX_PLATFORMS": "cpu", "PJRT_NPROC": "1", "OPENBLAS_NUM_THREADS": "1"}
        subprocess.run([sys.executable, __file__, name], env=one_core, check=True)
        cpu, differ = np.load(Path(name, "cpu.npz")), False
        device = jax.devices()[0].device_kind
        print(f"{'kernel':24}{'one CPU core /s':>16}{device + ' /s':>26}{'difference':>12}{'limit':>8}")
        for kernel, rate, result, tolerance in measure(Path(name)):
            difference = np.abs(result.ravel() - cpu[kernel][1:]).max()
            differ |= not difference <= tolerance
            print(f"{kernel:24}{cpu[kernel][0]:16,.0f}{rate:26,.0f}{difference:12.1g}{tolerance:8g}")
    sys.exit(int(differ))


if __name__ == "__main__":
    main()
