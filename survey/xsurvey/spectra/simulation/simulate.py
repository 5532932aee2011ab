"""Simulated spectra, as XSPEC's fakeit makes them."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Unpack

import jax
import numpy as np
from numpy.typing import ArrayLike

from xsurvey.errors import XsurveyError
from xsurvey.options import PathArgument
from xsurvey.runtime.devices import use_compilation_cache
from xsurvey.runtime.offload import on_one_worker
from xsurvey.runtime.progress import Progress, silent
from xsurvey.spectra.fitting.plan import MAX_SPECTRA
from xsurvey.spectra.instrument.channels import read_channels
from xsurvey.spectra.models import model, prior
from xsurvey.spectra.models.model import Sampling
from xsurvey.spectra.models.settings import ModelSettings, check_exposure
from xsurvey.spectra.ogip.response import ResponseFiles, read_response
from xsurvey.spectra.options import TrainingKeywords
from xsurvey.spectra.simulation import fakes
from xsurvey.store.output import staged
from xsurvey_kernels.spectra.likelihood.objective import count_rates
from xsurvey_kernels.spectra.models.parameters import NAMES, to_coordinates

BATCH = 32
MOST_COUNTS = 2e9  # in one channel of a 32-bit column


def rate_batches(files: ResponseFiles, settings: ModelSettings, values: np.ndarray) -> Iterator[np.ndarray]:
    """Counts/s in all of the response's channels, for a few rows of parameters at a time."""
    use_compilation_cache()
    response, channels = read_response(files), read_channels(files)
    rising = np.argsort(channels.bins[:, 0])
    sampling = Sampling.exact(channels, channels.checked_in(channels.default_band()))
    matrix = model.absorbed(response, rising, settings)
    folded = jax.device_put(model.build_model(matrix, response.energy_bins, settings, sampling))
    at, back = to_coordinates(values, sampling.velocity_floor), np.argsort(rising)
    for start in range(0, len(at), BATCH):
        some = at[start : start + BATCH]
        yield np.asarray(count_rates(folded, np.resize(some, (BATCH, len(NAMES)))))[: len(some)].take(back, axis=1)


def expected_counts(
    parameters: ArrayLike,
    *,
    rmf: PathArgument,
    arf: PathArgument | None = None,
    nh: float,
    exposure: float,
    abund: str = "angr",
    atomdb: PathArgument | None = None,
) -> np.ndarray:
    """TBabs*bapec folded through a response: the mean counts in each of its channels.

    Parameters
    ----------
    parameters
        kT (keV), abundance, redshift, velocity (km/s) and norm, along the last axis.
    exposure
        Seconds.

    The others are as for `map_spectra`.
    """
    values = np.asarray(parameters, float)
    if values.shape[-1:] != (len(NAMES),) or not values.size:
        raise XsurveyError(f"parameters have shape {values.shape}; give rows of {', '.join(NAMES)}")
    rows = values.reshape(-1, len(NAMES))
    settings = spanning(rows, nh, abund, atomdb)
    rates = np.concatenate(list(rate_batches(ResponseFiles.at(rmf, arf), settings, rows.clip(*settings.bounds))))
    return check_exposure(exposure) * rates.astype(float).reshape(*values.shape[:-1], -1)


def spanning(values: np.ndarray, nh: float, abund: str = "angr", atomdb: PathArgument | None = None) -> ModelSettings:
    """Settings whose ranges just hold the given rows of parameters."""
    ranges = {name: (column.min(), column.max()) for name, column in zip(NAMES, values.T, strict=True)}
    return ModelSettings.checked(ranges, nh, abund, atomdb=atomdb)


@on_one_worker
def simulate_spectra(
    output: PathArgument,
    *,
    rmf: PathArgument,
    arf: PathArgument | None = None,
    exposure: float,
    shape: int | tuple[int, int] = 1,
    noise: bool = True,
    seed: int = 0,
    overwrite: bool = False,
    progress: Progress = silent,
    **options: Unpack[TrainingKeywords],
) -> None:
    """Write spectra with random parameters, and those parameters.

    Parameters
    ----------
    shape
        A number of spectra for a PHA file, or (y, x) for a cube: Zarr if `output` ends in .zarr, else FITS.
    freeze, ranges
        Change the prior, which is that of Ichinohe et al. 2018.
    noise
        Without it, channels hold their expected counts.

    The others are as for `map_spectra`.
    """
    settings = ModelSettings.of(options)
    sizes = tuple(np.atleast_1d(shape).tolist())
    if min(sizes) < 1 or math.prod(sizes) > MAX_SPECTRA:
        raise XsurveyError(f"cannot simulate {'x'.join(map(str, sizes))} spectra; ask for 1 to {MAX_SPECTRA:,}")
    rng = np.random.default_rng(seed)
    truth = prior.draw(settings, rng, math.prod(sizes)).reshape(*sizes, len(NAMES))
    fake = fakes.Fake(
        ResponseFiles.at(rmf, arf), settings, check_exposure(exposure), truth, Path(output).expanduser().resolve()
    )
    write_fake(fake, rng if noise else None, overwrite, progress)


def write_fake(fake: fakes.Fake, noise: np.random.Generator | None, overwrite: bool, progress: Progress) -> None:
    rows = fake.truth.reshape(-1, len(NAMES))

    def batches() -> Iterator[np.ndarray]:
        done = 0
        for rates in rate_batches(fake.response, fake.settings, rows):
            mean = rates * np.float32(fake.exposure)
            if mean.max() > MOST_COUNTS:
                raise XsurveyError(f"a channel would hold {mean.max():.2g} counts; lower the norm or the exposure")
            yield noise.poisson(mean).astype(np.int32) if noise else mean
            progress(done := done + len(mean), len(rows))

    with staged(fake.output, overwrite, fakes.is_fake) as path:
        fakes.write(path, fake, batches(), "int32" if noise else "float32")
