"""XSPEC and Sherpa's side of the spectral benchmarks. Runs in the peers' environment; see docs/validation.md."""

import json
import os
import sys
from pathlib import Path

import numpy as np

SHARED = Path(os.environ.get("XSURVEY_SHARED", Path(__file__).parents[2] / "shared"))
ABUND = "lpgs"
INSTRUMENTS = {
    "hitomi": {
        "rmf": SHARED / "data/hitomi/ah100040030_sxs_cl2_HP_small.rmf.gz",
        "arf": SHARED / "data/hitomi/ah100040040sxs.arf.gz",
        "band": (1.8, 9.0),
        "nh": 0.138,
        "faintness": 1,
    },
    "xifu": {
        "rmf": SHARED / "data/xifu/athena_xifu_rmf_v20160401.rmf.gz",
        "arf": SHARED / "data/xifu/athena_xifu_1469_onaxis_pitch249um_v20160401.arf.gz",
        "band": (0.3, 12.0),
        "nh": 0.03,
        "faintness": 1e-3,  # of a bin, against Perseus
    },
    "asca": {
        "rmf": SHARED / "data/ogip/s0_mar24.rmf",
        "arf": SHARED / "data/ogip/s0_mar24.arf",
        "band": (0.5, 8.0),
        "nh": 0.03,
        "freeze": ["velocity"],
    },
}
MODELS = 1000


def load_oracle():
    sys.path.insert(0, str(SHARED / "tools"))
    import oracle

    oracle.abund(ABUND)
    return oracle


def make(folder, instrument, exposure, spectra):
    """Poisson draws of XSPEC's model at 1,000 points of the prior of Ichinohe et al. 2018."""
    setup, folder, rng = INSTRUMENTS[instrument], Path(folder), np.random.default_rng(2018)
    response = load_oracle().Response(setup["rmf"], setup["arf"])
    models = folder / f"{instrument}_models.npz"
    if not models.exists():
        truth = rng.uniform([1, 0.1, 0, 160, -2], [10, 1.5, 0.1, 160, 0], (MODELS, 5))
        truth[:, 4] = 10 ** truth[:, 4]
        np.savez(models, truth=truth, rates=[response.counts(row, 1.0, setup["nh"]) for row in truth])
    truth, rates = np.load(models).values()
    rng, mean = np.random.default_rng(int(exposure)), rates * exposure
    counts = np.concatenate([rng.poisson(mean).astype("i4") for _ in range(-(-spectra // MODELS))])[:spectra]
    response.write_pha(folder / "spectra.pha", counts, exposure)
    np.savez(folder / "truth.npz", truth=truth[:spectra], counts=counts[:MODELS])


def judge(folder, instrument, exposure):
    """The C-statistic of XSPEC's model at xsurvey's best fits, less that at the truth."""
    import xarray as xr

    oracle, setup, folder = load_oracle(), INSTRUMENTS[instrument], Path(folder)
    response, (low, high) = oracle.Response(setup["rmf"], setup["arf"]), setup["band"]
    band = (response.hi > low * (1 + 1e-6)) & (response.lo < high * (1 - 1e-6))
    counts, maps = np.load(folder / "truth.npz")["counts"][:, band], xr.open_zarr(folder / "maps.zarr", chunks=None)
    best = np.array([maps[name][: len(counts)] for name in oracle.NAMES]).T
    ours = np.array([response.counts(row, exposure, setup["nh"])[band] for row in best])
    true = np.load(folder / f"{instrument}_models.npz")["rates"][: len(counts), band] * exposure
    np.save(folder / "excess.npy", 2 * np.sum(ours - true + counts * np.log(true / ours), axis=1))


def fit(folder, instrument, exposure, rows):
    """Sherpa's fits with covariance errors, started at the truth. The first is done twice, to load AtomDB untimed."""
    oracle, setup, folder = load_oracle(), INSTRUMENTS[instrument], Path(folder)
    response, made = oracle.Response(setup["rmf"], setup["arf"]), dict(np.load(folder / "truth.npz"))
    path, fits = folder / f"one_{rows[0]}.pha", []
    for row in [rows[0], *rows]:
        response.write_pha(path, made["counts"][row], exposure)
        model = [setup[name] for name in ("rmf", "arf", "band", "nh")]
        fits.append(oracle.sherpa_fit(path, *model, made["truth"][row], setup.get("freeze", ())))
    (folder / f"sherpa_{rows[0]}.json").write_text(json.dumps(fits[1:]))


def once(spectrum, instrument):
    """What a user's script does with one file, from a good start."""
    model = [INSTRUMENTS[instrument][name] for name in ("rmf", "arf", "band", "nh")]
    load_oracle().sherpa_fit(spectrum, *model, [4, 0.5, 0.0173, 160, 0.2])


if __name__ == "__main__":
    {"make": make, "fit": fit, "judge": judge, "once": once}[sys.argv[1]](*json.loads(sys.argv[2]))
