"""What a worker does with one partition: read, guess, fit, write."""

import threading
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import jax
import numpy as np

from xsurvey.runtime.devices import batch_size, use_compilation_cache
from xsurvey.runtime.job import Done
from xsurvey.runtime.partitions import extent
from xsurvey.spectra.channels import read_channels
from xsurvey.spectra.grid import LogGrid
from xsurvey.spectra.guess import first_guess
from xsurvey.spectra.plan import BATCH, Fitting, Partition, Piece
from xsurvey.spectra.problem import Setup, load_problem
from xsurvey.spectra.variables import Status, map_variables
from xsurvey.spectra.verdict import judge
from xsurvey.store.zarr_store import write_region
from xsurvey_kernels.spectra.batch import Problem, prepare
from xsurvey_kernels.spectra.likelihood import Spectra
from xsurvey_kernels.spectra.parameters import NAMES, to_coordinates
from xsurvey_kernels.spectra.search import solve

BYTES_PER_CHANNEL = 400  # that fitting one spectrum takes on the device, with a margin of two


class Fitter:
    """One response's problem, loaded onto this worker's device."""

    def __init__(self, setup: Setup) -> None:
        problem, folded = load_problem(setup)
        self.problem: Problem = jax.device_put(problem)
        self.grid: LogGrid = folded.grid
        self.velocity_floor = folded.exact_spec.velocity_floor
        self.channels = read_channels(setup.files)
        self.chosen = self.channels.in_band(setup.band)


_fitter, _loading = lru_cache(maxsize=1)(Fitter), threading.Lock()


class Part(NamedTuple):
    """Some of the rows of a batch."""

    piece: Piece
    places: np.ndarray  # in the flattened partition
    counts: np.ndarray
    exposure: np.ndarray


def fit_partition(partition: Partition) -> Done:
    """The result says how many spectra have each value of `status`."""
    use_compilation_cache()
    fitting, shape = partition.fitting, extent(partition.region)
    variables = map_variables(fitting.network.estimates, is_list=len(shape) == 1)
    places = np.arange(np.prod(shape)).reshape(shape)
    results = {name: np.full(places.size, np.nan) for name in variables}

    by_response = defaultdict(list)
    for piece in partition.pieces:
        inside = zip(piece.destination, partition.region, strict=True)
        own = places[tuple(slice(a.start - b.start, a.stop - b.start) for a, b in inside)].ravel()
        by_response[piece.source.response.reference].append((piece, own))
        if "row" in results:
            results["input"][own], results["row"][own] = piece.source.input, np.r_[piece.box]
    for response, pieces in by_response.items():
        with _loading:
            fitter = _fitter(Setup(response, fitting.band, fitting.settings))
        size = min(batch_size(BATCH, BYTES_PER_CHANNEL * len(fitter.chosen)), partition.size)
        for parts in _batches(fitter, pieces, size):
            own = np.concatenate([part.places for part in parts])
            for name, values in _fit(fitting, fitter, parts, size).items():
                results[name][own] = values[: len(own)]

    arrays = {name: results[name].astype(variable.dtype).reshape(shape) for name, variable in variables.items()}
    files = write_region(fitting.store, partition.region, arrays)
    return Done(np.transpose(np.unique_counts(arrays["status"])).tolist(), files)


def _batches(fitter: Fitter, pieces: list[tuple[Piece, np.ndarray]], size: int) -> Iterator[list[Part]]:
    parts: list[Part] = []
    room = size
    for piece, places in pieces:
        stack = piece.source.stack
        unused = (places, *stack.read(piece.box, stack.columns(fitter.channels, fitter.chosen)))
        while len(unused[0]):
            parts.append(Part(piece, *(array[:room] for array in unused)))
            unused, room = tuple(array[room:] for array in unused), room - len(parts[-1].places)  # type: ignore[assignment]
            if not room:
                yield parts
                parts, room = [], size
    if parts:
        yield parts


def _filled(arrays: list[np.ndarray], size: int = BATCH) -> np.ndarray:
    """Joined as float32 and padded to a whole batch, since each new shape would be compiled anew."""
    batch, start = np.empty((size, max(array.shape[1] for array in arrays)), np.float32), 0
    for array in arrays:
        batch[start : (start := start + len(array))] = array
    batch[start:] = 0
    return batch


def _fit(fitting: Fitting, fitter: Fitter, parts: list[Part], size: int) -> dict[str, np.ndarray]:
    data = Spectra(_filled([part.counts for part in parts], size), _filled([part.exposure for part in parts], size))  # type: ignore[arg-type]
    batch = prepare(fitter.problem, data)
    total, valid, whole = jax.device_get((batch.total, batch.valid, batch.whole))
    used = np.count_nonzero(data.exposure, axis=1) * (len(fitter.chosen) // data.exposure.shape[1])

    results = defaultdict(lambda: np.full(size, np.nan), status=np.zeros(size))
    if len(rows := np.flatnonzero(total > 0)):
        guess = first_guess(fitting.network, fitter.grid, batch.gridded, fitting.settings.abund)[rows]
        start = to_coordinates(np.nan_to_num(guess).clip(*fitting.settings.bounds), fitter.velocity_floor)
        fitted = judge(solve(fitter.problem, batch, rows, start), fitting.settings, fitter.velocity_floor)
        guesses = {f"{name}_guess": guess[:, NAMES.index(name)] for name in fitting.network.estimates}
        for name, values in (fitted | guesses).items():
            results[name][rows] = values

    stacks = [part.piece.source.stack for part in parts for _ in part.places]
    own = slice(len(stacks))
    flags = {
        Status.EMPTY: (valid & (total == 0))[own],
        Status.BAD_DATA: ~valid[own] | ~(whole[own] | [stack.is_poisson for stack in stacks]),
        Status.BACKGROUND_IGNORED: np.array(
            [bool(stack.background) and not fitting.ignore_background for stack in stacks]
        ),
    }
    results["status"][own] += sum(flag.value * raised for flag, raised in flags.items())
    return {
        **results,
        "counts": np.where(valid, total, np.nan),
        "dof": np.maximum(used - fitting.settings.free.sum(), 0),
    }
