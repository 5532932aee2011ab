"""A simulated cluster with a cool core and a velocity shear, mapped from start to finish."""

from pathlib import Path
from typing import Any

import numpy as np
from astropy.wcs import WCS

from xsurvey.runtime.execution import Execution
from xsurvey.runtime.progress import Progress
from xsurvey.runtime.runner import run_job
from xsurvey.spectra.demo_plots import plot_against_truth
from xsurvey.spectra.instrument.synthetic import write_response, xifu_like
from xsurvey.spectra.models.building import fit_model
from xsurvey.spectra.ogip.response import ResponseFiles
from xsurvey.spectra.pipeline import maps_job
from xsurvey.spectra.simulation.fakes import Fake, is_fake
from xsurvey.spectra.simulation.simulate import write_fake
from xsurvey.store.output import check_replaceable, staged
from xsurvey.store.workspace import is_run_store
from xsurvey.store.zarr_store import open_store
from xsurvey_kernels.spectra.models.parameters import LIGHT_KM_S

NH, EXPOSURE, REDSHIFT = 0.03, 3e5, 0.05
PIXEL_DEGREES = 5 / 3600
RESPONSE, CUBE, MAPS, PICTURE = "instrument.rsp", "cube.zarr", "maps.zarr", "maps.png"


def cluster(side: int) -> np.ndarray:
    """(y, x, parameter)."""
    y, x = np.meshgrid(*[np.linspace(-1, 1, side)] * 2, indexing="ij")
    radius, angle = np.hypot(x, y), np.arctan2(y, x)
    spiral = np.cos(angle - 5 * radius) * radius * np.exp(-2 * radius)
    core = np.exp(-((radius / 0.35) ** 2))
    across = (y + 0.5 * x - 0.25 * np.sin(3 * x)) / 0.15
    kt = (5.5 - 3.3 * core) * (1 - 0.8 * spiral)
    abundance = 0.35 + 0.55 * core + 0.5 * spiral
    redshift = REDSHIFT + (1 + REDSHIFT) * 350 * np.tanh(across) / LIGHT_KM_S
    velocity = 150 + 200 / np.cosh(across / 1.5) ** 2
    norm = 3e-4 * (1 + (radius / 0.45) ** 2) ** -1.1 * (1 + spiral)
    return np.stack([kt, abundance, redshift, velocity, norm], axis=-1)


def _sky(side: int) -> str:
    wcs = WCS(naxis=2)
    wcs.wcs.ctype, wcs.wcs.crval = ["RA---TAN", "DEC--TAN"], [150.0, 2.0]
    wcs.wcs.crpix, wcs.wcs.cdelt = [(side + 1) / 2] * 2, [-PIXEL_DEGREES, PIXEL_DEGREES]
    return wcs.to_header().tostring(endcard=False, padding=False)


def observe(folder: Path, side: int, overwrite: bool, progress: Progress) -> None:
    for name, is_ours in {MAPS: is_run_store, CUBE: is_fake, RESPONSE: Path.is_file, PICTURE: Path.is_file}.items():
        check_replaceable(folder / name, overwrite, is_ours)
    with staged(folder / RESPONSE, overwrite, Path.is_file) as path:
        write_response(path, xifu_like())
    truth = cluster(side)
    model = fit_model({"nh": NH}).spanning(truth.reshape(side * side, -1))
    fake = Fake(ResponseFiles.at(folder / RESPONSE, None), model, EXPOSURE, truth, folder / CUBE, _sky(side))
    write_fake(fake, np.random.default_rng(0), overwrite, progress)


def analyse(folder: Path, execution: Execution, overwrite: bool, progress: Progress) -> dict[str, Any]:
    summary = run_job(maps_job(folder / CUBE, folder / MAPS, nh=NH), execution, overwrite, progress)
    figure = plot_against_truth(open_store(folder / MAPS), open_store(folder / CUBE), REDSHIFT)
    figure.savefig(folder / PICTURE, dpi=110)
    return summary
