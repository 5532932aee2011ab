"""Goes back from a finished map to the spectra and models behind it."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from xsurvey.errors import XsurveyError, collected_warnings
from xsurvey.runtime.devices import use_compilation_cache
from xsurvey.runtime.partitions import extent
from xsurvey.spectra.band import Band
from xsurvey.spectra.data.background import Backgrounds
from xsurvey.spectra.data.inputs import InputSpectra, read_inputs
from xsurvey.spectra.fitting.config import FitConfig
from xsurvey.spectra.fitting.loading import ReadRequest, SpectrumBlock, batches, by_instrument
from xsurvey.spectra.fitting.space import LoadedInstrument
from xsurvey.spectra.instrument.responses import Responses
from xsurvey.spectra.models import xspec
from xsurvey.spectra.models.building import fit_model
from xsurvey.spectra.models.spec import ModelSpec
from xsurvey.spectra.networks.network import NetworkFile
from xsurvey.spectra.review.ogip_bin import OgipBin, ogip_bin
from xsurvey.spectra.sky import stored
from xsurvey.store.provenance import InputFile
from xsurvey.store.zarr_store import attributes_of, read_array
from xsurvey_kernels.spectra.likelihood.dataset import Dataset
from xsurvey_kernels.spectra.likelihood.objective import Objective
from xsurvey_kernels.spectra.models.compose import photons
from xsurvey_kernels.spectra.models.coordinates import to_coordinates
from xsurvey_kernels.spectra.models.parameter_map import Term

BATCH = 32
MIN_COMPONENT_COUNTS = 1e-3  # one that a fit left out has a tiny norm, not 0


class ComponentCounts(NamedTuple):
    """Of an additive term, behind all the factors on it."""

    number: int  # among the model's components, whichever of them a bin has
    label: str  # such as "bapec 2"
    counts: np.ndarray  # negative for an absorption line


class BinSpectrum(NamedTuple):
    """In the channels that were fitted, by rising energy."""

    edges: np.ndarray  # (channel, 2) keV
    counts: np.ndarray
    model: np.ndarray  # with the background; NaN where there is no fit
    background: np.ndarray
    components: tuple[ComponentCounts, ...] = ()  # those that the bin has, if the model has several


class _FoldedBatch(NamedTuple):
    instrument: LoadedInstrument
    data: Dataset
    positions: np.ndarray  # of its spectra among those asked for
    coords: np.ndarray
    total: np.ndarray
    background: np.ndarray


_expected_counts = jax.jit(Objective.expected_counts)


@jax.jit
def _component_counts(objective: Objective, data: Dataset, coords: jax.Array, shown: jax.Array) -> jax.Array:
    """(component, batch, channel), for each row of `shown`. `expected_counts` would floor those that are negative."""

    def emitted(factors: jax.Array) -> tuple[jax.Array, jax.Array]:
        return jax.vmap(partial(photons, replace(objective.source, shown=factors)))(coords)

    unit, spectra = jax.vmap(emitted)(shown)
    rates = jax.lax.map(lambda each: objective.folding(each if data.area is None else each * data.area), spectra)
    return rates * data.exposure[None] * unit[:, :, None]


def labelled_terms(sources: Sequence[Term], most: int | None = None) -> dict[str, list[Term]]:
    """The additive terms of each component. To keep to `most`, those of one kind are summed, the commonest first."""
    kinds: dict[str, list[Term]] = {}
    for term in sources:
        kinds.setdefault(term.component.xspec, []).append(term)
    components = {
        f"{kind} {repeat}" if repeat > 1 else kind: [term]
        for kind, terms in kinds.items()
        for repeat, term in enumerate(terms, 1)
    }
    for kind, terms in sorted(kinds.items(), key=lambda item: -len(item[1])):
        if most and len(components) > most and len(terms) > 1:
            components = {label: own for label, own in components.items() if own[0] not in terms}
            components[f"{kind} 1\N{EN DASH}{len(terms)}"] = terms
    ordered = sorted(components.items(), key=lambda item: item[1][0].number)
    if most and len(ordered) > most:
        ordered[most - 1 :] = [("others", [term for _, terms in ordered[most - 1 :] for term in terms])]
    return dict(ordered)


def _without_warnings(blocks: Iterator[SpectrumBlock]) -> Iterator[SpectrumBlock]:
    """The store holds them already, and each bin would repeat them."""
    while True:
        with collected_warnings():
            block = next(blocks, None)
        if block is None:
            return
        yield block


def stored_config(attributes: dict[str, Any]) -> FitConfig:
    """As much of the choices behind a finished store as it takes to fold its fits again."""
    settings = attributes["settings"]
    model = ModelSpec.of_record(attributes["model_spec"]) if "model_spec" in attributes else _preset_of(settings)
    backgrounds = Backgrounds.of_record(settings, attributes.get("backgrounds", []))
    return FitConfig(Band.of_record(settings), model, NetworkFile.at(None), backgrounds)


def _preset_of(settings: dict[str, Any]) -> ModelSpec:
    """Stores of 0.2.0 and earlier have no `model_spec`, but their settings give the options that made it."""
    frozen, ranges, atomdb = dict(settings["freeze"]), dict(settings["ranges"]), settings["atomdb"]
    for name in frozen.keys() & {"nh", "background_scale"}:  # as a range of no width does
        ranges[name] = [frozen.pop(name)] * 2
    return fit_model(settings | {
        "model": None, "freeze": frozen, "ranges": ranges, "separate_redshifts": "redshift_2" in frozen | ranges,
        "atomdb": None if isinstance(atomdb, str) else InputFile.unchanged(atomdb["line"]).path,
        "background_template": settings.get("background") == "template",
    })  # fmt: skip


class FittedStore:
    """An index is a bin's number or, without bins, a spectrum's flat position in the store."""

    def __init__(self, store: Path) -> None:
        self._store, self._attributes = store, attributes_of(store)
        self._is_binned = (store / stored.GROUP).is_dir()
        self._group = store / stored.GROUP if self._is_binned else store
        self._config = stored_config(self._attributes)
        self._scratch = tempfile.TemporaryDirectory()

    def components(self, most: int | None = None) -> dict[str, list[Term]]:
        """Empty for a model of one additive term."""
        sources = self._config.model.parameter_map.sources
        return labelled_terms(sources, most) if len(sources) > 1 else {}

    def spectra(self, indices: Sequence[int], most_components: int | None = None) -> Iterator[BinSpectrum]:
        found, done, components = {}, 0, self.components(most_components)
        shown = self._factors(components)
        for instrument, data, positions, coords, total, background in self._folded(indices):
            edges = instrument.channels.bins[instrument.chosen]
            parts = jax.device_get(_component_counts(instrument.space.exact, data, coords, shown)) if components else ()
            for row, position in enumerate(positions):
                good = np.broadcast_to(data.exposure[row] > 0, total[row].shape)
                kept = slice(None) if good.all() else good
                counts, model = np.asarray(data.counts[row]), total[row]
                present = (
                    ComponentCounts(number, label, part[row, kept])
                    for number, (label, part) in enumerate(zip(components, parts, strict=True))
                    if np.abs(part[row]).sum() > MIN_COMPONENT_COUNTS and not np.isnan(model).all()
                )
                found[position] = BinSpectrum(
                    edges[kept], counts[kept], model[kept], background[row, kept], tuple(present)
                )
            while done in found:
                yield found.pop(done)
                done += 1

    def ogip(self, index: int) -> OgipBin:
        ((instrument, data, *_, background),) = self._folded([index])
        return ogip_bin(instrument, self._requests([index])[0], data, background[0])

    def xspec_model(self, index: int) -> xspec.XspecModel:
        model, (values,) = self._config.model, self._values(self._rows([index]))
        return xspec.model_for(model, dict(zip(model.names, values.tolist(), strict=True)))

    def _factors(self, components: dict[str, list[Term]]) -> np.ndarray:
        """(component, term): 0 for the additive terms of the other components, and 1 for all else."""
        terms = self._config.model.parameter_map.expression.terms
        rows = [[term in own or not term.component.is_additive for term in terms] for own in components.values()]
        return np.array(rows, np.float32)

    def _folded(self, indices: Sequence[int]) -> Iterator[_FoldedBatch]:
        use_compilation_cache()
        model, values = self._config.model, self._values(self._rows(indices))
        is_fitted = np.isfinite(values[:, model.parameter_map.norm])
        values = model.filled(values)
        for instrument, blocks in by_instrument(self._config, self._requests(indices)):
            for data, (positions, *_) in batches(_without_warnings(blocks), BATCH):
                padded = np.resize(positions, BATCH)
                coords = to_coordinates(values[padded], instrument.velocity_floor, model.roles).astype(np.float32)
                total, background, _ = jax.device_get(_expected_counts(instrument.space.exact, data, coords))
                background = np.zeros_like(total) if background is None else background
                total = np.where(is_fitted[padded, None], total, np.nan)
                yield _FoldedBatch(instrument, data, positions, coords, total, background)

    def _values(self, rows: np.ndarray) -> np.ndarray:
        """What a network did not estimate is at its start."""
        model = self._config.model
        return np.column_stack(
            [
                read_array(self._group / name).ravel()[rows]
                if (self._group / name).is_dir()
                else np.full(len(rows), start)
                for name, start in zip(model.names, model.start, strict=True)
            ]
        )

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

    def _requests(self, indices: Sequence[int]) -> list[ReadRequest]:
        """In the order of their chunks."""
        starts = np.cumsum([0, *(np.prod(extent(source.stack.region)) for source in self._sources)])
        requests = []
        for position, row in enumerate(self._rows(indices)):
            source = self._sources[number := np.searchsorted(starts, row, "right") - 1]
            offsets = np.unravel_index(row - starts[number], extent(source.stack.region))
            box = tuple(
                slice(int(s.start + o), int(s.start + o + 1)) for s, o in zip(source.stack.region, offsets, strict=True)
            )
            requests.append(ReadRequest(source, box, np.array([position])))
        return sorted(
            requests, key=lambda one: np.floor_divide([s.start for s in one.box], one.source.stack.chunk).tolist()
        )

    @cached_property
    def _sources(self) -> list[InputSpectra]:
        return [replace(source, stack=source.stack.for_single_reads()) for source in self._read_sources()]

    def _read_sources(self) -> list[InputSpectra]:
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
