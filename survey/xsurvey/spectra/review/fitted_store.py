"""Goes back from a finished map to the spectra and models behind it."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.options import Span
from xsurvey.runtime.devices import use_compilation_cache
from xsurvey.runtime.partitions import extent
from xsurvey.spectra.data.inputs import Source, read_inputs
from xsurvey.spectra.fitting.config import Fitting
from xsurvey.spectra.fitting.loading import Fitter, Wanted, batches, by_response
from xsurvey.spectra.instrument.responses import Responses
from xsurvey.spectra.models import xspec
from xsurvey.spectra.models.settings import PAPER_PRIOR
from xsurvey.spectra.review.ogip_bin import OgipBin, ogip_bin
from xsurvey.spectra.sky import stored
from xsurvey.store.provenance import InputFile
from xsurvey.store.zarr_store import attributes_of, read_array
from xsurvey_kernels.spectra.likelihood.objective import ExactModel, Spectra
from xsurvey_kernels.spectra.models.parameters import to_coordinates

BATCH = 32


class BinSpectrum(NamedTuple):
    """In the channels that were fitted, by rising energy."""

    edges: np.ndarray  # (channel, 2) keV
    counts: np.ndarray
    model: np.ndarray  # with the background; NaN where there is no fit
    background: np.ndarray


@jax.jit
def _expected(model: ExactModel, data: Spectra, at: jax.Array) -> tuple:
    expected = model.expected(data, at, jax.numpy.stack([at, at], axis=1))[-1]
    return expected.total, expected.under


class Review:
    """An index is a bin's number or, without bins, a spectrum's flat position in the store."""

    def __init__(self, store: Path) -> None:
        self._store, self._attributes = store, attributes_of(store)
        self._is_binned = (store / stored.GROUP).is_dir()
        self._group = store / stored.GROUP if self._is_binned else store
        self._fitting = Fitting.of_store(store, self._attributes)
        self._scratch = tempfile.TemporaryDirectory()

    def spectra(self, indices: Sequence[int]) -> Iterator[BinSpectrum]:
        found, done = {}, 0
        for fitter, data, places, total, under in self._folded(indices):
            edges = fitter.channels.bins[fitter.chosen]
            for row, place in enumerate(places):
                good = np.broadcast_to(data.exposure[row] > 0, total[row].shape)
                columns = (edges, data.counts[row], total[row], under[row])
                found[place] = BinSpectrum(*(np.asarray(column if good.all() else column[good]) for column in columns))
            while done in found:
                yield found.pop(done)
                done += 1

    def ogip(self, index: int) -> OgipBin:
        ((fitter, data, _, _, under),) = self._folded([index])
        return ogip_bin(fitter, self._wanted([index])[0], data, under[0])

    def xspec_model(self, index: int) -> xspec.XspecModel:
        model, (values,) = self._fitting.model, self._values(self._rows([index]))
        return xspec.model_for(model, dict(zip(model.names, values.tolist(), strict=True)))

    def _folded(self, indices: Sequence[int]) -> Iterator[tuple[Fitter, Spectra, np.ndarray, np.ndarray, np.ndarray]]:
        use_compilation_cache()
        model, values = self._fitting.model, self._values(self._rows(indices))
        fitted = np.isfinite(values[:, 0])
        absent = model.start
        absent[model.layout.of_kind("norm")] = 1e-30
        values = np.where(np.isnan(values), absent, values)
        for fitter, pieces in by_response(self._fitting, self._wanted(indices)):
            for data, facts in batches(pieces, BATCH):
                places = facts["places"]
                at = to_coordinates(values[np.resize(places, BATCH)], fitter.velocity_floor, model.names)
                total, under = jax.device_get(_expected(fitter.problem.exact, data, at.astype(np.float32)))
                total = np.where(np.resize(fitted[places], BATCH)[:, None], total, np.nan)
                yield fitter, data, places, total, np.zeros_like(total) if under is None else under

    def _values(self, rows: np.ndarray) -> np.ndarray:
        model = self._fitting.model

        def column(name: str, span: Span) -> np.ndarray:
            if (self._group / name).is_dir():
                return read_array(self._group / name).ravel()[rows]
            return np.full(len(rows), np.clip(np.mean(PAPER_PRIOR[name]), *span))  # which a network did not estimate

        return np.column_stack(list(map(column, model.names, model.ranges)))

    def _rows(self, indices: Sequence[int]) -> np.ndarray:
        numbers = self._numbers
        rows = np.searchsorted(numbers, np.clip(indices, numbers[0], numbers[-1]).astype(numbers.dtype))
        for index in np.asarray(indices)[numbers[rows] != indices]:
            raise XsurveyError(f"{self._store}: has no bin {index}; they run from {numbers[0]} to {numbers[-1]}")
        return rows

    @cached_property
    def _numbers(self) -> np.ndarray:
        if self._is_binned:
            return read_array(self._group / "bin")
        return np.arange(read_array(self._group / "status").size, dtype=np.int32)

    def _wanted(self, indices: Sequence[int]) -> list[Wanted]:
        """In the order of their chunks."""
        starts = np.cumsum([0, *(np.prod(extent(source.stack.region)) for source in self._sources)])
        wanted = []
        for place, row in enumerate(self._rows(indices)):
            source = self._sources[position := np.searchsorted(starts, row, "right") - 1]
            offsets = np.unravel_index(row - starts[position], extent(source.stack.region))
            box = tuple(
                slice(int(s.start + o), int(s.start + o + 1)) for s, o in zip(source.stack.region, offsets, strict=True)
            )
            wanted.append(Wanted(source, box, np.array([place])))
        return sorted(
            wanted, key=lambda one: np.floor_divide([s.start for s in one.box], one.source.stack.chunk).tolist()
        )

    @cached_property
    def _sources(self) -> list[Source]:
        return [replace(source, stack=source.stack.for_single_reads()) for source in self._read_sources()]

    def _read_sources(self) -> list[Source]:
        if self._is_binned:
            return stored.stored_sources(self._store)
        records = self._attributes["responses"]
        # One RMF or ARF for all may have been given in place of those that the inputs name.
        common = [
            {str(record[kind] and InputFile.unchanged(record[kind]).path) for record in records}
            for kind in ("rmf", "arf")
        ]
        rmf, arf = (paths.pop() if len(paths) == 1 else None for paths in common)
        files = [InputFile.unchanged(record) for record in self._attributes["inputs"]]
        return read_inputs(
            files, Responses(rmf, arf), self._attributes["settings"]["exposure"], Path(self._scratch.name)
        )
