"""Fits blocks of spectra: for a partition of a store, or for a chunk of an array."""

from collections.abc import Sequence

import jax
import numpy as np

from xsurvey.runtime.devices import batch_size, use_compilation_cache
from xsurvey.runtime.job import Done
from xsurvey.runtime.partitions import extent
from xsurvey.spectra.fitting import summary
from xsurvey.spectra.fitting.config import FitConfig
from xsurvey.spectra.fitting.estimate_check import check_estimates
from xsurvey.spectra.fitting.estimates import summarise_estimates
from xsurvey.spectra.fitting.impostors import fits_with_impostor
from xsurvey.spectra.fitting.loading import Metadata, ReadRequest, batches, by_instrument
from xsurvey.spectra.fitting.plan import BATCH, Partition
from xsurvey.spectra.fitting.pooling import ResidualPool
from xsurvey.spectra.fitting.space import LoadedInstrument
from xsurvey.spectra.fitting.summary import Columns
from xsurvey.spectra.fitting.variables import ORIGIN, Status, map_variables
from xsurvey.spectra.networks import guess
from xsurvey.store.zarr_store import write_region
from xsurvey_kernels.spectra.likelihood.dataset import Dataset
from xsurvey_kernels.spectra.models.coordinates import to_coordinates
from xsurvey_kernels.spectra.models.parameters import NAMES
from xsurvey_kernels.spectra.search.residuals import channel_sums
from xsurvey_kernels.spectra.search.solution import Solution, solve
from xsurvey_kernels.spectra.search.space import Candidates, Search

BYTES_PER_CHANNEL = 80  # that each parameter of one spectrum takes on the device, with a margin of two


def fit_partition(partition: Partition) -> Done:
    """The result says how many spectra have each value of `status`, and holds their pooled residuals."""
    shape = extent(partition.region)
    indices, requests = np.arange(np.prod(shape)).reshape(shape), []
    origin = {name: np.zeros(shape, variable.dtype) for name, variable in ORIGIN.items() if len(shape) == 1}
    for piece in partition.pieces:
        inside = zip(piece.destination, partition.region, strict=True)
        own = indices[tuple(slice(a.start - b.start, a.stop - b.start) for a, b in inside)].ravel()
        requests.append(ReadRequest(piece.source, piece.box, own))
        if origin:
            origin["input"][own], origin["row"][own] = piece.source.input, np.r_[piece.box]
    pool = ResidualPool(partition.config.band)
    results = fit_block(partition.config, requests, partition.size, pool=pool)
    arrays = {name: values.reshape(shape) for name, values in (results | origin).items()}
    files = write_region(partition.store, partition.region, arrays)
    return Done({"tally": np.transpose(np.unique_counts(arrays["status"])).tolist(), "pool": pool.record()}, files)


def fit_block(
    config: FitConfig, requests: Sequence[ReadRequest], max_batch: int, *, pool: ResidualPool | None = None
) -> Columns:
    """Every variable of `map_variables`, in the order of the requests' `output_index`. Residuals go to `pool`."""
    use_compilation_cache()
    variables, count = map_variables(config), sum(len(request.output_index) for request in requests)
    results = {name: np.full(count, np.nan if each.dtype == "float64" else 0.0) for name, each in variables.items()}
    for instrument, blocks in by_instrument(config, requests):
        bytes_each = BYTES_PER_CHANNEL * len(instrument.chosen) * len(config.model.names)
        for data, metadata in batches(blocks, min(batch_size(BATCH, bytes_each), max(max_batch, BATCH))):
            _fit_batch(results, config, instrument, data=data, metadata=metadata, pool=pool)
    if config.z0 is not None:
        results |= summary.bulk_velocities(results, config.model, config.z0)
    return {name: results[name].astype(variable.dtype) for name, variable in variables.items()}


def _fit_batch(
    results: Columns,
    config: FitConfig,
    instrument: LoadedInstrument,
    *,
    data: Dataset,
    metadata: Metadata,
    pool: ResidualPool | None,
) -> None:
    search, indices = instrument.space.load(data), metadata.output_index
    total, is_valid, is_whole = (values[: len(indices)] for values in jax.device_get(search.batch[-3:]))
    if len(rows := np.flatnonzero(total > 0)):
        if not config.fit:
            found = _estimated(config, instrument, search, rows)
        else:
            found = _fitted(config, instrument, search, rows=rows, pool=pool)
            used = np.count_nonzero(data.exposure, axis=1) * (len(instrument.chosen) // data.exposure.shape[1])
            found["dof"] = np.maximum(used[rows] - found["free"], 0)
        for name in found.keys() & results.keys():
            results[name][indices[rows]] = found[name]
    flags = {
        Status.EMPTY: is_valid & (total == 0),
        Status.BAD_DATA: ~is_valid | ~(is_whole | metadata.is_poisson),
        Status.BACKGROUND_IGNORED: metadata.is_background_lost,
    }
    results["status"][indices] += summary.status_of(flags)
    results["counts"][indices] = np.where(is_valid, total, np.nan)
    if "barycentric" in results:
        results["barycentric"][indices] = metadata.barycentric


def _fitted(
    config: FitConfig, instrument: LoadedInstrument, search: Search, *, rows: np.ndarray, pool: ResidualPool | None
) -> Columns:
    model, gridded, start, guesses = config.model, search.batch.gridded, None, {}
    for plasma in model.parameter_map.plasmas[:1]:
        values = guess.estimates(config.network, instrument.scan_grid, gridded, model.abund)[0][rows]
        start = to_coordinates(np.nan_to_num(values).clip(*model.bounds[:, plasma]), instrument.velocity_floor)
        guesses = {f"{name}_guess": column for name, column in zip(NAMES, values.T, strict=True)}
    odds = guess.component_odds(instrument.scan_grid, gridded)[rows] if config.tests_plasmas else None
    solution = solve(search, rows, start, odds=odds, test_extras=config.tests_nucleus)
    return _judged(config, instrument, search, solution=solution, pool=pool) | guesses


def _judged(
    config: FitConfig, instrument: LoadedInstrument, search: Search, *, solution: Solution, pool: ResidualPool | None
) -> Columns:
    """The summary of the fits, with the tests that ask whether their model is the right one."""
    rows, minima = solution.best
    if pool or config.systematic:
        sums, goodness = channel_sums(search, rows, minima.coords, config.systematic)
        if goodness is not None:
            solution = solution._replace(best=Candidates(rows, minima._replace(goodness=goodness)))
    found = summary.summarise_fits(config, search, solution, instrument.velocity_floor)
    found["status"] |= Status.IMPOSTOR.value * fits_with_impostor(instrument, search, Candidates(rows, minima))
    if pool:
        is_pinned = (minima.free & (minima.coords[:, None] == search.space.bounds).any(axis=1)).any(axis=1)
        is_loose = is_pinned | (found["status"] & (Status.UNCONSTRAINED | Status.AMBIGUOUS_REDSHIFT) > 0)
        totals = np.asarray(search.batch.total)[rows]
        pool.add_channels(instrument.channels.bins[instrument.chosen], sums, totals=totals, is_loose=is_loose)
    return found


def _estimated(config: FitConfig, instrument: LoadedInstrument, search: Search, rows: np.ndarray) -> Columns:
    values, errors = guess.estimates(config.network, instrument.scan_grid, search.batch.gridded, config.model.abund)
    exposure = np.max(np.asarray(search.batch.exact.exposure), axis=1)
    found = summarise_estimates(config, values[rows], errors[rows], exposure[rows])
    flags = check_estimates(config, instrument, search, rows=rows, values=values[rows], errors=errors[rows])
    return found | {"status": found["status"] | summary.status_of(flags)}
