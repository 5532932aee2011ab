"""Simulated spectra, as XSPEC's fakeit makes them."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Unpack

import jax
import numpy as np
from numpy.typing import ArrayLike

from xsurvey.errors import XsurveyError
from xsurvey.options import PathArgument, spelled_out
from xsurvey.runtime.devices import use_compilation_cache
from xsurvey.runtime.execution import Execution
from xsurvey.runtime.progress import Progress, silent
from xsurvey.runtime.runner import run_elsewhere
from xsurvey.spectra.data.stack import check_exposure
from xsurvey.spectra.fitting.plan import MAX_SPECTRA
from xsurvey.spectra.fitting.variables import bulk_velocity_names
from xsurvey.spectra.instrument.areas import true_area
from xsurvey.spectra.instrument.channels import read_channels
from xsurvey.spectra.instrument.sampling import Sampling
from xsurvey.spectra.models.building import fit_model, prior_model
from xsurvey.spectra.models.objective import folded_through
from xsurvey.spectra.models.spec import ModelSpec
from xsurvey.spectra.ogip.response import ResponseFiles, read_response
from xsurvey.spectra.options import ModelOptions, SimulationKeywords
from xsurvey.spectra.simulation import fakes, prior
from xsurvey.store.output import staged
from xsurvey_kernels.spectra.likelihood.objective import Objective
from xsurvey_kernels.spectra.models.coordinates import to_coordinates

BATCH = 32
MAX_COUNTS = 2e9  # in one channel of a 32-bit column

_count_rates = jax.jit(Objective.count_rates)


def rate_batches(files: ResponseFiles, model: ModelSpec, values: np.ndarray) -> Iterator[np.ndarray]:
    """Counts/s in all of the response's channels, for a few rows of parameters at a time."""
    use_compilation_cache()
    response, channels = read_response(files), read_channels(files)
    rising = np.argsort(channels.bins[:, 0])
    sampling = Sampling.exact(channels, channels.checked_in(channels.default_band()))
    folded = folded_through(
        response.matrix[rising].tocsr(), response.energy_bins, model, sampling, true_area(files, response)
    )
    coords, back = to_coordinates(values, sampling.velocity_floor, model.roles), np.argsort(rising)
    for start in range(0, len(coords), BATCH):
        some = coords[start : start + BATCH]
        yield np.asarray(_count_rates(folded, np.resize(some, (BATCH, some.shape[1]))))[: len(some)].take(back, axis=1)


@spelled_out
def expected_counts(
    parameters: ArrayLike | Mapping[str, ArrayLike],
    *,
    rmf: PathArgument,
    arf: PathArgument | None = None,
    exposure: float,
    **options: Unpack[ModelOptions],
) -> np.ndarray:
    """A model folded through a response: the mean counts in each of its channels, along the last axis.

    Parameters
    ----------
    parameters
        Values or arrays by name; a model's file gives those that are left out. A Dataset of fits needs no options for
        its model. Or, along the last axis of one array, those of TBabs*bapec: kT (keV), abundance, redshift,
        velocity (km/s) and norm.
    exposure
        Seconds.
    """
    record = getattr(parameters, "attrs", {}).get("model_spec")
    model = fit_model(options) if options or not record else ModelSpec.of_record(record)
    values = np.asarray(_by_name(parameters, model) if isinstance(parameters, Mapping) else parameters, float)
    if values.shape[-1:] != (len(model.names),) or not values.size:
        raise XsurveyError(f"parameters have shape {values.shape}; give rows of {', '.join(model.names)}")
    rows = values.reshape(-1, len(model.names))
    has_fit, rows = np.isfinite(rows[:, [model.parameter_map.norm]]), model.filled(rows)
    rates = np.concatenate(list(rate_batches(ResponseFiles.at(rmf, arf), model.spanning(rows), rows)))
    return check_exposure(exposure) * np.where(has_fit, rates.astype(float), np.nan).reshape(*values.shape[:-1], -1)


def _by_name(parameters: Mapping[str, ArrayLike], model: ModelSpec) -> np.ndarray:
    """Of a Dataset, only the variables with errors are parameters."""
    names = {name for name in parameters if not hasattr(parameters, "attrs") or f"{name}_err" in parameters}
    parameters = {name: parameters[alias] for alias, name in model.aliases if alias in parameters} | dict(parameters)
    for name in sorted(names - {*model.names, *dict(model.aliases), *bulk_velocity_names(model).values()}):
        raise XsurveyError(f"{name}: is not fitted in this model; give the options that add it, or leave it out")
    for name in (
        name
        for name, is_free in zip(model.names, model.free, strict=True)
        if is_free and name not in parameters and not model.has_starts
    ):
        raise XsurveyError(f"parameters lack {name}; give {', '.join(model.names)}")
    return np.stack(np.broadcast_arrays(*(parameters.get(name, model[name].start) for name in model.names)), axis=-1)


@spelled_out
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
    **options: Unpack[SimulationKeywords],
) -> None:
    """Write spectra with random parameters, and those parameters.

    Parameters
    ----------
    shape
        A number of spectra for a PHA file, or (y, x) for a cube: Zarr if `output` ends in .zarr, else FITS.
    freeze, ranges
        Change the prior, which for a plasma is that of Ichinohe et al. 2018.
    noise
        Without it, channels hold their expected counts.
    """
    model = prior_model(options)
    sizes = tuple(np.atleast_1d(shape).tolist())
    if min(sizes) < 1 or math.prod(sizes) > MAX_SPECTRA:
        raise XsurveyError(f"cannot simulate {'x'.join(map(str, sizes))} spectra; ask for 1 to {MAX_SPECTRA:,}")
    rng = np.random.default_rng(seed)
    truth = prior.draw(model, rng, math.prod(sizes)).reshape(*sizes, -1)
    fake = fakes.Fake(
        ResponseFiles.at(rmf, arf), model, check_exposure(exposure), truth, Path(output).expanduser().resolve()
    )
    write, execution = partial(write_fake, fake, rng if noise else None, overwrite), Execution.of(options)
    if execution.is_default:
        write(progress)
    else:  # the model is built here, where the user's components are known
        run_elsewhere(partial(write, silent), execution)


def write_fake(fake: fakes.Fake, noise: np.random.Generator | None, overwrite: bool, progress: Progress) -> None:
    rows = fake.truth.reshape(-1, len(fake.model.names))

    def batches() -> Iterator[np.ndarray]:
        done = 0
        for rates in rate_batches(fake.response, fake.model, rows):
            mean = rates * np.float32(fake.exposure)
            if mean.max() > MAX_COUNTS:
                raise XsurveyError(f"a channel would hold {mean.max():.2g} counts; lower the norm or the exposure")
            yield noise.poisson(mean).astype(np.int32) if noise else mean
            progress(done := done + len(mean), len(rows))

    with staged(fake.output, overwrite, fakes.is_fake) as path:
        fakes.write(path, fake, batches(), "int32" if noise else "float32")
