"""Goes back from a finished map to the spectra and models behind it."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.runtime.devices import use_compilation_cache
from xsurvey.runtime.partitions import extent
from xsurvey.spectra import xspec
from xsurvey.spectra.channels import Channels
from xsurvey.spectra.fitting import Fitting
from xsurvey.spectra.inputs import Source, read_inputs
from xsurvey.spectra.loading import Fitter, Wanted, batches, by_response
from xsurvey.spectra.response import Response, ResponseFiles, read_arf, read_response
from xsurvey.spectra.responses import Blend, Responses
from xsurvey.spectra.settings import PAPER_PRIOR
from xsurvey.spectra.sky import stored
from xsurvey.store.provenance import InputFile
from xsurvey.store.zarr_store import read_array
from xsurvey_kernels.spectra.likelihood import ExactModel, Spectra
from xsurvey_kernels.spectra.parameters import kind_of, to_coordinates

BATCH = 32
KNOWN_BACKGROUND = 1e4  # times the source's exposure


class BinSpectrum(NamedTuple):
    """In the channels that were fitted, by rising energy."""

    edges: np.ndarray  # (channel, 2) keV
    counts: np.ndarray
    model: np.ndarray  # with the background; NaN where there is no fit
    background: np.ndarray


class OgipBin(NamedTuple):
    """What XSPEC needs to fit a bin again. Arrays follow `channels.numbers`."""

    channels: Channels
    counts: np.ndarray
    exposure: float
    area_scale: np.ndarray  # 0 for a bad channel
    rmf: Path | Response  # a Response, with its area in it, where the bin's pixels have several RMFs
    # Energy bins and areas where no file holds them: with the bin's pixels and vignetting, so norms are per pixel.
    arf: Path | tuple[np.ndarray, np.ndarray] | None
    # Counts, and the source's counts for each of them. Where XSPEC's W-statistic would be biased, and for a
    # template, they are our fitted background as if from a very long exposure, and `background_is_model`.
    background: tuple[np.ndarray, np.ndarray] | None
    background_is_model: bool


@jax.jit
def _expected(model: ExactModel, data: Spectra, at: jax.Array) -> tuple:
    expected = model.expected(data, at, jax.numpy.stack([at, at], axis=1))[-1]
    return expected.total, expected.under


class Review:
    """An index is a bin's number or, without bins, a spectrum's flat position in the store."""

    def __init__(self, store: Path) -> None:
        self._store, self._attributes = store, json.loads((store / "zarr.json").read_bytes())["attributes"]
        self._is_binned = (store / stored.GROUP).is_dir()
        self._group = store / stored.GROUP if self._is_binned else store
        self._fitting = Fitting.of_store(store, self._attributes)
        self._scratch = tempfile.TemporaryDirectory()

    def spectra(self, indices: Sequence[int]) -> Iterator[BinSpectrum]:
        found, done = {}, 0
        for fitter, data, places, total, under in self._folded(indices):
            for row, place in enumerate(places):
                good = np.broadcast_to(data.exposure[row] > 0, total[row].shape)
                columns = (fitter.channels.bins[fitter.chosen], data.counts[row], total[row], under[row])
                found[place] = BinSpectrum(*(np.asarray(column)[good] for column in columns))
            while done in found:
                yield found.pop(done)
                done += 1

    def ogip(self, index: int) -> OgipBin:
        ((fitter, data, _, _, under),), (source, box, _) = self._folded([index]), self._wanted([index])[0]
        stack, channels, chosen = source.stack, fitter.channels, fitter.chosen
        held = np.arange(len(channels.numbers)) if stack.values.shape[-1] == len(channels.numbers) else chosen
        counts, reach = np.zeros((2, len(channels.numbers)))
        counts[held], reach[held] = (values[0] for values in stack.read(box, stack.columns(channels, held)))
        reach[chosen] *= data.exposure[0] > 0
        seconds = stack.exposure if isinstance(stack.exposure, float) else float(np.max(stack.exposure[box]))

        background, is_model = None, False
        if data.background is not None:
            level, scale, group, _ = data.background
            is_model = scale is None or group is None or bool(group[0, -1] < len(chosen) - 1)
            background = np.zeros(len(counts)), np.full(len(counts), 1 / KNOWN_BACKGROUND)
            background[0][chosen] = under[0] * KNOWN_BACKGROUND if is_model else level[0]
            if not is_model:
                background[1][:], background[1][chosen] = (
                    scale[0].max(),
                    np.where(scale[0] > 0, scale[0], scale[0].max()),
                )  # type: ignore[index]
        throughput = (stack.throughput.energies, np.ravel(stack.throughput.factors[box])) if stack.throughput else None
        return OgipBin(
            channels, counts, seconds, reach / seconds, *_response(source.response, throughput), background, is_model
        )

    def xspec_model(self, index: int) -> xspec.XspecModel:
        model, (values,) = self._fitting.model, self._values[self._rows([index])]
        return xspec.model_for(model, dict(zip(model.names, values.tolist(), strict=True)))

    def _folded(self, indices: Sequence[int]) -> Iterator[tuple[Fitter, Spectra, np.ndarray, np.ndarray, np.ndarray]]:
        use_compilation_cache()
        model, values = self._fitting.model, self._values[self._rows(indices)]
        fitted = np.isfinite(values[:, 0])
        absent = [
            1e-30 if kind_of(name) == "norm" else start for name, start in zip(model.names, model.start, strict=True)
        ]
        values = np.where(np.isnan(values), absent, values).clip(None, model.bounds[1])
        for fitter, pieces in by_response(self._fitting, self._wanted(indices)):
            for data, facts in batches(pieces, BATCH):
                places = facts["places"]
                at = to_coordinates(values[np.resize(places, BATCH)], fitter.velocity_floor, model.names)
                total, under = jax.device_get(_expected(fitter.problem.exact, data, at.astype(np.float32)))
                total = np.where(np.resize(fitted[places], BATCH)[:, None], total, np.nan)
                yield fitter, data, places, total, np.zeros_like(total) if under is None else under

    @cached_property
    def _values(self) -> np.ndarray:
        """A parameter that a network does not estimate has a usual value."""
        model = self._fitting.model
        columns = [
            read_array(self._group / name).ravel() if (self._group / name).is_dir() else None for name in model.names
        ]
        size = next(len(column) for column in columns if column is not None)
        usual = np.clip([np.mean(PAPER_PRIOR.get(name, 0)) for name in model.names], *model.bounds)
        return np.column_stack(
            [np.full(size, fixed) if column is None else column for column, fixed in zip(columns, usual, strict=True)]
        )

    def _rows(self, indices: Sequence[int]) -> np.ndarray:
        numbers = read_array(self._group / "bin") if self._is_binned else np.arange(len(self._values))
        for index in np.setdiff1d(indices, numbers):
            raise XsurveyError(f"{self._store}: has no bin {index}; they run from {numbers[0]} to {numbers[-1]}")
        return np.searchsorted(numbers, indices)

    def _wanted(self, indices: Sequence[int]) -> list[Wanted]:
        starts = np.cumsum([0, *(np.prod(extent(source.stack.region)) for source in self._sources)])
        wanted = []
        for place, row in enumerate(self._rows(indices)):
            source = self._sources[position := np.searchsorted(starts, row, "right") - 1]
            offsets = np.unravel_index(row - starts[position], extent(source.stack.region))
            box = tuple(
                slice(int(s.start + o), int(s.start + o + 1)) for s, o in zip(source.stack.region, offsets, strict=True)
            )
            wanted.append(Wanted(source, box, np.array([place])))
        return wanted

    @cached_property
    def _sources(self) -> list[Source]:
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


def _response(
    blend: Blend, throughput: tuple[np.ndarray, np.ndarray] | None
) -> tuple[Path | Response, Path | tuple[np.ndarray, np.ndarray] | None]:
    first: ResponseFiles = blend.parts[0][0]
    if len(blend.parts) == 1 and (throughput is None or np.all(throughput[1] == 1)):
        return first.rmf.path, first.arf.path if first.arf else None
    rmf: Path | Response = first.rmf.path
    if all(files.rmf == first.rmf and files.arf for files, _ in blend.parts):
        bins = read_arf(first.arf)[0]  # type: ignore[arg-type]
        area = sum(share * read_arf(files.arf)[1] for files, share in blend.parts)  # type: ignore[arg-type]
    else:
        whole = read_response(blend.parts)
        rmf, bins, area = whole if len(blend.parts) > 1 else rmf, whole.energy_bins, 1
    return rmf, (bins, area * np.interp(bins.mean(axis=1), *(throughput or ([1], [1]))))
