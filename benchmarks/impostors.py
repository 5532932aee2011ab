"""How many wrong models pass unflagged, how many true ones are flagged, and what the checks cost.

python benchmarks/impostors.py PEER_PYTHON FOLDER [--seed 2] [--parts flags quick real pooled cost]
"""

import argparse
import time
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import peer
import xarray as xr
from common import start_peer, wait

import xsurvey
from xsurvey import Status
from xsurvey.spectra.fitting import worker
from xsurvey.spectra.fitting.misfits import misfits_of

EXPOSURES = {"hitomi": (300, 3e3, 3e4, 1e6), "xifu": (1, 10, 1e3), "asca": (300, 1e3, 3e3, 1e5)}
CHECKS = ("channel_sums", "fits_with_impostor", "check_estimates")


def settings(instrument):
    return {name: peer.INSTRUMENTS[instrument][name] for name in ("rmf", "arf", "band", "nh")} | {"abund": peer.ABUND}


def status_of(instrument, counts, exposure, **options):
    return xsurvey.fit_spectra(counts, exposure=exposure, **settings(instrument), **options)["status"].values.astype(
        int
    )


def mapped(folder, instrument, counts, exposure, **options):
    cube = xr.DataArray(counts[None], dims=("y", "x", "channel"), attrs={"exposure": exposure})
    cube.chunk(x=256).to_dataset(name="counts").to_zarr(folder / "cube.zarr", mode="w", consolidated=False)
    options |= settings(instrument)
    return xsurvey.map_spectra(folder / "cube.zarr", folder / "maps.zarr", overwrite=True, workers=1, **options)


def nuclei(models, rng):
    return rng.poisson(models["nuclei"] * 500 * 100 ** rng.random((len(models["nuclei"]), 1)))


def flags(folder, instrument, models, rng):
    status = status_of(instrument, nuclei(models, rng), 1e4)
    others = status & ~Status.IMPOSTOR.value
    print(f"{instrument}, nuclei: {np.mean(status == 0):.1%} unflagged; {np.mean(others == 0):.1%} by the other flags")
    for exposure in EXPOSURES[instrument]:
        status = status_of(instrument, rng.poisson(models["plasmas"] * exposure), exposure)
        print(
            f"{instrument}, plasmas at {exposure:g} s: {np.mean(status == Status.IMPOSTOR):.1%} flagged only as "
            f"impostors; {np.mean(status == 0):.1%} unflagged"
        )


def quick(folder, instrument, models, rng):
    status = status_of(instrument, nuclei(models, rng), 1e4, fit=False)
    print(f"{instrument}, nuclei without a fit: {np.mean(status == 0):.1%} unflagged")
    for exposure in EXPOSURES[instrument][1:]:
        counts = rng.poisson(models["plasmas"] * exposure)
        maps = xsurvey.fit_spectra(counts, exposure=exposure, fit=False, **settings(instrument))
        truth = dict(zip(("kT", "abundance", "redshift", "norm"), models["truth"].T[[0, 1, 2, 4]], strict=True))
        pulls = np.max([np.abs(maps[name] - values) / maps[f"{name}_err"] for name, values in truth.items()], axis=0)
        status = maps["status"].values.astype(int)
        has_passed = status & ~(Status.POOR_FIT | Status.IMPOSTOR).value == 0
        print(
            f"{instrument}, estimates at {exposure:g} s: {np.mean(has_passed & (pulls > 5)):.1%} over 5 errors off, "
            f"{np.mean((status == 0) & (pulls > 5)):.1%} still unflagged; "
            f"{np.mean(has_passed & (status > 0) & (pulls < 3)):.1%} flagged though within 3"
        )


def pooled(folder, instrument, models, rng):
    """True models: many plasmas at 10^10 counts in all, and one plasma many times over."""
    rates = models["plasmas"]
    cases = {"all plasmas": (rates, 1e10 / rates.sum()), "one plasma": (rates[:1], 1e10 / rates[0].sum())}
    cases |= {f"1,024 of {n} counts": (np.tile(rates[0], (1024, 1)), n / rates[0].sum()) for n in (100, 2500)}
    for label, (each, exposure) in cases.items():
        misfits = misfits_of(mapped(folder, instrument, rng.poisson(each * exposure), exposure).attrs["misfits"])
        print(f"{instrument}, {label}: {len(misfits)} misfits", *misfits)


def cost(folder, instrument, models, rng):
    """The checks' CPU time, against the rest of the worker's in the same run."""
    seconds, originals = Counter(), {name: getattr(worker, name) for name in (*CHECKS, "fit_block")}

    def timed(name):
        def call(*arguments, **keywords):
            began, result = time.process_time(), originals[name](*arguments, **keywords)
            seconds[name] += time.process_time() - began
            return result

        return call

    vars(worker).update({name: timed(name) for name in originals})
    faint, bright = EXPOSURES[instrument][1], EXPOSURES[instrument][-1]
    for exposure, fit in ((faint, True), (bright, True), (bright, False)):
        counts = rng.poisson(models["plasmas"][:256] * exposure)  # one task, which runs in this process
        mapped(folder, instrument, counts[:8], exposure, fit=fit)
        seconds.clear()
        for _ in range(3):
            mapped(folder, instrument, counts, exposure, fit=fit)
        checks = sum(seconds[name] for name in CHECKS)
        print(f"{instrument} at {exposure:g} s, fit={fit}: checks add {checks / (seconds['fit_block'] - checks):.1%}")
    vars(worker).update(originals)


def real(python, folder):
    wait(start_peer(python, "impostors_peer", "resolve_rmf", str(folder / "resolve.rmf")))
    data = peer.SHARED / "data/xrism"
    for nh in (0.1, 6):
        maps = xsurvey.map_spectra(
            data / "resolve_galactic_centre.evt.gz", folder / "centre.zarr", rmf=folder / "resolve.rmf",
            arf=data / "rsl_standard_GVclosed.arf.gz", nh=nh, band=(2, 10), min_counts=0, overwrite=True, workers=1,
        )  # fmt: skip
        status = maps["status"].values[maps["bin"].values >= 0]
        print(
            f"Galactic Centre, nh {nh}: {np.sum(status == 0)} of {len(status)} unflagged;",
            f"{np.sum(status == Status.IMPOSTOR)} flagged only as impostors",
        )
        print(*(f"  {misfit}" for misfit in misfits_of(maps.attrs["misfits"])), sep="\n")


def main():
    parts = {part.__name__: part for part in (flags, quick, pooled, cost)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=2, help="the thresholds were chosen on seed 1")
    parser.add_argument("--instruments", nargs="*", choices=peer.INSTRUMENTS, default=list(peer.INSTRUMENTS))
    parser.add_argument("--parts", nargs="+", choices=[*parts, "real"], default=[*parts, "real"])
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", xsurvey.XsurveyWarning)
    if "real" in options.parts:
        real(options.python, options.folder)
    for instrument in options.instruments:
        if not (path := options.folder / f"{instrument}_{options.seed}.npz").exists():
            wait(start_peer(options.python, "impostors_peer", "make", str(options.folder), instrument, options.seed))
        models = dict(np.load(path))
        for name in (name for name in parts if name in options.parts):
            parts[name](options.folder, instrument, models, np.random.default_rng(options.seed))


if __name__ == "__main__":
    main()
