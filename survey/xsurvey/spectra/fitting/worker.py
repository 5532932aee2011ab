"""What a worker does with one partition: read, guess, fit, write."""

import jax
import numpy as np

from xsurvey.runtime.devices import batch_size, use_compilation_cache
from xsurvey.runtime.job import Done
from xsurvey.runtime.partitions import extent
from xsurvey.spectra.fitting import verdict
from xsurvey.spectra.fitting.config import Fitting
from xsurvey.spectra.fitting.loading import Fitter, Rows, Wanted, batches, by_response
from xsurvey.spectra.fitting.plan import BATCH, Partition
from xsurvey.spectra.fitting.variables import Status, map_variables
from xsurvey.spectra.networks import guess
from xsurvey.store.zarr_store import write_region
from xsurvey_kernels.spectra.likelihood.objective import Spectra
from xsurvey_kernels.spectra.models.parameters import NAMES, to_coordinates
from xsurvey_kernels.spectra.search.batch import Batch, prepare
from xsurvey_kernels.spectra.search.solution import solve

BYTES_PER_CHANNEL = 80  # that each parameter of one spectrum takes on the device, with a margin of two


def fit_partition(partition: Partition) -> Done:
    """The result says how many spectra have each value of `status`."""
    use_compilation_cache()
    fitting, shape = partition.fitting, extent(partition.region)
    variables = map_variables(fitting, is_list=len(shape) == 1)
    places = np.arange(np.prod(shape)).reshape(shape)
    results = {name: np.full(places.size, np.nan if v.dtype == "float64" else 0.0) for name, v in variables.items()}

    wanted = []
    for piece in partition.pieces:
        inside = zip(piece.destination, partition.region, strict=True)
        own = places[tuple(slice(a.start - b.start, a.stop - b.start) for a, b in inside)].ravel()
        wanted.append(Wanted(piece.source, piece.box, own))
        if "row" in results:
            results["input"][own], results["row"][own] = piece.source.input, np.r_[piece.box]
    for fitter, pieces in by_response(fitting, wanted):
        each = BYTES_PER_CHANNEL * len(fitter.chosen) * len(fitting.model.names)
        for spectra, facts in batches(pieces, min(batch_size(BATCH, each), max(partition.size, BATCH))):
            _fill(results, fitting, fitter, spectra, facts)
    if fitting.model.z0 is not None:
        results |= verdict.bulk_velocities(results, fitting.model.z0)

    arrays = {name: results[name].astype(variable.dtype).reshape(shape) for name, variable in variables.items()}
    files = write_region(fitting.store, partition.region, arrays)
    return Done(np.transpose(np.unique_counts(arrays["status"])).tolist(), files)


def _fill(results: Rows, fitting: Fitting, fitter: Fitter, spectra: Spectra, facts: Rows) -> None:
    batch, places = prepare(fitter.problem, spectra), facts["places"]
    total, valid, whole = (values[: len(places)] for values in jax.device_get((batch.total, batch.valid, batch.whole)))
    if len(rows := np.flatnonzero(total > 0)):
        found = (_fit if fitting.fit else _estimate)(fitting, fitter, batch, rows)
        if fitting.fit:
            used = np.count_nonzero(spectra.exposure, axis=1) * (len(fitter.chosen) // spectra.exposure.shape[1])
            found["dof"] = np.maximum(used[rows] - found["free"], 0)
        for name in found.keys() & results.keys():
            results[name][places[rows]] = found[name]
    flags = {
        Status.EMPTY: valid & (total == 0),
        Status.BAD_DATA: ~valid | ~(whole | facts["is_poisson"]),
        Status.BACKGROUND_IGNORED: facts["background_lost"],
    }
    results["status"][places] += verdict.status_of(flags)
    results["counts"][places] = np.where(valid, total, np.nan)
    if "barycentric" in results:
        results["barycentric"][places] = facts["barycentric"]


def _fit(fitting: Fitting, fitter: Fitter, batch: Batch, rows: np.ndarray) -> Rows:
    model = fitting.model
    values = guess.first_guess(fitting.network, fitter.grid, batch.gridded, model.plasma.abund)[rows]
    start = to_coordinates(np.nan_to_num(values).clip(*model.plasma.bounds), fitter.velocity_floor)
    odds = guess.component_odds(fitter.grid, batch.gridded)[rows] if model.components == "auto" else None
    solution = solve(fitter.problem, batch, rows, start, odds, test_nucleus=model.nucleus == "auto")
    guesses = {f"{name}_guess": column for name, column in zip(NAMES, values.T, strict=True)}
    return verdict.judge(fitting, fitter, batch, solution) | guesses


def _estimate(fitting: Fitting, fitter: Fitter, batch: Batch, rows: np.ndarray) -> Rows:
    values, errors = guess.estimates(fitting.network, fitter.grid, batch.gridded, fitting.model.plasma.abund)
    return verdict.judge_estimates(
        fitting, values[rows], errors[rows], np.max(np.asarray(batch.exact.exposure), axis=1)[rows]
    )
