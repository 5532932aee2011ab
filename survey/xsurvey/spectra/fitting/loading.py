"""Reads spectra, with their areas and backgrounds, into batches of one size for the device."""

import math
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from xsurvey.errors import warn
from xsurvey.runtime.partitions import Box, extent
from xsurvey.spectra import ogip
from xsurvey.spectra.data.inputs import InputSpectra
from xsurvey.spectra.fitting.config import FitConfig
from xsurvey.spectra.fitting.levels import BackgroundScaling
from xsurvey.spectra.fitting.space import LoadedInstrument
from xsurvey.spectra.instrument.areas import at_cells, relative_area
from xsurvey.spectra.instrument.channels import Channels
from xsurvey.spectra.instrument.folding import InstrumentKey, tile_response
from xsurvey.spectra.instrument.responses import Blend
from xsurvey_kernels.spectra.likelihood.background import Background
from xsurvey_kernels.spectra.likelihood.dataset import Dataset


class ReadRequest(NamedTuple):
    source: InputSpectra
    box: Box
    output_index: np.ndarray  # the caller's number for each spectrum


class Metadata(NamedTuple):
    output_index: np.ndarray
    is_poisson: np.ndarray
    is_background_lost: np.ndarray
    barycentric: np.ndarray


class SpectrumBlock(NamedTuple):
    """Arrays are (spectrum, channel or 1). Those after the counts are as in `Dataset` and its `Background`."""

    metadata: Metadata
    counts: np.ndarray
    exposure: np.ndarray
    area: np.ndarray | None = None
    level: np.ndarray | None = None
    scale: np.ndarray | None = None
    group: np.ndarray | None = None

    def rows(self, chosen: slice) -> "SpectrumBlock":
        """One row stands for all."""
        arrays = (array if array is None or len(array) == 1 < len(self.counts) else array[chosen] for array in self[1:])
        return SpectrumBlock._make([Metadata(*(column[chosen] for column in self.metadata)), *arrays])


_loaded, _loading = lru_cache(maxsize=1)(LoadedInstrument), threading.Lock()
_cells = lru_cache(maxsize=4)(lambda key: tile_response(key).exact_grid.cells)


def by_instrument(
    config: FitConfig, requests: Iterable[ReadRequest]
) -> Iterator[tuple[LoadedInstrument, Iterator[SpectrumBlock]]]:
    """Spectra that differ only in a smooth ARF share an instrument."""
    by_blend: dict[Blend, list[ReadRequest]] = defaultdict(list)
    groups: dict[InstrumentKey, list[tuple[ReadRequest, np.ndarray | None]]] = defaultdict(list)
    for request in requests:
        by_blend[request.source.response].append(request)
    for blend, members in by_blend.items():
        with _loading:
            key, area = _instrument_key(config, blend)
        groups[key] += [(request, area) for request in members]
    for key, group in groups.items():
        with _loading:
            instrument = _loaded(key, config.model, config.z0, bool(config.backgrounds.is_diagonal))
        instrument.channels.checked_in(config.band)
        yield instrument, (_with_areas(config, instrument, *member) for member in group)


def _instrument_key(config: FitConfig, blend: Blend) -> tuple[InstrumentKey, np.ndarray | None]:
    """With the blend's effective area over that instrument's, if they differ."""
    has_plasma, (first, _) = bool(config.model.parameter_map.plasma_terms), blend.parts[0]
    shared = InstrumentKey(blend.reference, config.band.envelope, has_plasma=has_plasma)
    if blend.parts == ((blend.reference, 1),):
        return shared, None
    if (area := relative_area(blend.parts, blend.reference, _cells(shared))) is not None:
        return shared, area[None].astype(np.float32)
    return replace(shared, files=blend.parts if len(blend.parts) > 1 else first, like=blend.reference), None


def read_block(config: FitConfig, request: ReadRequest, channels: Channels, chosen: np.ndarray) -> SpectrumBlock:
    """Counts, exposures and backgrounds in the `chosen` channels."""
    stack, box = request.source.stack, request.box
    counts, exposure = stack.read(box, stack.columns(channels, chosen))
    if config.band.gaps:  # left out as bad channels are, so that one folding serves
        exposure = np.where(config.band.overlaps(channels.bins[chosen]), exposure, 0)
    if differs := ogip.disagreement(channels.labels, stack.labels):
        warn("{}: its {} is {}, but it is used for spectra with {}; check the pair".format(channels.source, *differs))
    barycentric = np.nan if stack.barycentric is None else stack.barycentric
    shared = (stack.is_poisson, config.backgrounds.is_lost(stack.background), barycentric)
    metadata = Metadata(request.output_index, *(np.full(len(counts), value) for value in shared))
    background = BackgroundScaling(config, request.source, box, channels, chosen).arrays(exposure)
    return SpectrumBlock(metadata, counts, **{"exposure": exposure} | background)


def _with_areas(
    config: FitConfig, instrument: LoadedInstrument, request: ReadRequest, area: np.ndarray | None
) -> SpectrumBlock:
    block = read_block(config, request, instrument.channels, instrument.chosen)
    if not (throughput := request.source.stack.throughput):
        return block._replace(area=area)
    factors = np.asarray(throughput.factors[request.box]).reshape(math.prod(extent(request.box)), -1)
    grey = factors.max(axis=1, keepdims=True)
    if factors.shape[1] > 1:
        shape = at_cells(throughput.energies, factors / np.maximum(grey, 1e-30), instrument.cells)
        area = shape if area is None else shape * area
    return block._replace(exposure=block.exposure * grey, area=area)


def batches(blocks: Iterable[SpectrumBlock], size: int) -> Iterator[tuple[Dataset, Metadata]]:
    """Datasets padded to `size`, since each new shape would be compiled anew; and the metadata of the real spectra."""
    parts: list[SpectrumBlock] = []
    room = size
    for unused in blocks:
        while len(unused.counts):
            parts.append(unused.rows(slice(room)))
            unused, room = unused.rows(slice(room, None)), room - len(parts[-1].counts)
            if not room:
                yield _joined(parts, size)
                parts, room = [], size
    if parts:
        yield _joined(parts, size)


def _joined(parts: list[SpectrumBlock], size: int) -> tuple[Dataset, Metadata]:
    def filled(name: str, missing: float = 0, dtype: type = np.float32) -> Any:
        arrays = [getattr(part, name) for part in parts]
        if not (widths := [array.shape[1] for array in arrays if array is not None]):
            return None
        batch, start = np.empty((size, max(widths)), dtype), 0
        for part, array in zip(parts, arrays, strict=True):
            batch[start : (start := start + len(part.counts))] = missing if array is None else array
        batch[start:] = missing
        return batch

    level = filled("level")
    background = None if level is None else Background(level, filled("scale"), filled("group", 0, np.int32))
    metadata = Metadata(*map(np.concatenate, zip(*(part.metadata for part in parts), strict=True)))
    return Dataset(filled("counts"), filled("exposure"), filled("area", 1), background), metadata
