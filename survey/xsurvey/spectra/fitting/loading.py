"""Reads spectra, with their areas and backgrounds, into batches of one size for the device."""

import math
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from xsurvey.errors import warn
from xsurvey.runtime.partitions import Box, extent
from xsurvey.spectra import ogip
from xsurvey.spectra.data.inputs import Source
from xsurvey.spectra.fitting.config import Fitting
from xsurvey.spectra.fitting.levels import BackgroundScaling
from xsurvey.spectra.fitting.problem import Setup, fold, load_problem
from xsurvey.spectra.instrument.areas import at_cells, relative_area
from xsurvey.spectra.instrument.channels import read_channels
from xsurvey.spectra.instrument.responses import Blend
from xsurvey_kernels.spectra.likelihood.background import Background
from xsurvey_kernels.spectra.likelihood.objective import Spectra

Rows = dict[str, np.ndarray]  # (spectrum, anything), where a length of 1 stands for all


class Wanted(NamedTuple):
    source: Source
    box: Box
    places: np.ndarray  # the caller's number for each spectrum


class Fitter:
    """One response's problem, loaded onto this worker's device."""

    def __init__(self, setup: Setup) -> None:
        self.problem, folded = load_problem(setup)
        self.grid, self.cells = folded.grid, folded.exact_spec.observed
        self.velocity_floor = folded.exact_spec.velocity_floor
        self.channels = read_channels(setup.files)
        self.chosen = self.channels.in_band(setup.band)


_fitter, _loading = lru_cache(maxsize=1)(Fitter), threading.Lock()


def by_response(fitting: Fitting, wanted: Iterable[Wanted]) -> Iterator[tuple[Fitter, Iterator[Rows]]]:
    """Spectra that differ only in a smooth ARF share a fitter."""
    by_blend: dict[Blend, list[Wanted]] = defaultdict(list)
    groups: dict[Setup, list[tuple[Wanted, np.ndarray | None]]] = defaultdict(list)
    for some in wanted:
        by_blend[some.source.response].append(some)
    for blend, members in by_blend.items():
        with _loading:
            setup, area = _setup(fitting, blend)
        groups[setup] += [(some, area) for some in members]
    for setup, group in groups.items():
        with _loading:
            fitter = _fitter(setup)
        fitter.channels.checked_in(fitting.band)
        yield fitter, (_read(fitting, fitter, *member) for member in group)


def _setup(fitting: Fitting, blend: Blend) -> tuple[Setup, np.ndarray | None]:
    shared, (first, _) = Setup(blend.reference, fitting.band.envelope, fitting.model), blend.parts[0]
    if blend.parts == ((blend.reference, 1),):
        return shared, None
    if (area := relative_area(blend.parts, blend.reference, _cells(shared))) is not None:
        return shared, np.float32(area[None])  # type: ignore[return-value]
    return Setup(blend.parts if len(blend.parts) > 1 else first, shared.band, fitting.model, blend.reference), None


_cells = lru_cache(maxsize=4)(lambda setup: fold(setup).exact_spec.observed)


def _read(fitting: Fitting, fitter: Fitter, wanted: Wanted, area: np.ndarray | None) -> Rows:
    stack, box, size = wanted.source.stack, wanted.box, math.prod(extent(wanted.box))
    counts, exposure = stack.read(box, stack.columns(fitter.channels, fitter.chosen))
    if fitting.band.gaps:  # left out as bad channels are, so that one folding serves
        exposure = np.where(fitting.band.overlaps(fitter.channels.bins[fitter.chosen]), exposure, 0)
    if differs := ogip.disagreement(fitter.channels.labels, stack.labels):
        warn(
            "{}: its {} is {}, but it is used for spectra with {}; check the pair".format(
                fitter.channels.source, *differs
            )
        )
    rows = {"counts": counts, "exposure": exposure, "places": wanted.places[:, None]}
    rows |= BackgroundScaling(fitting, wanted.source, box, fitter.channels, fitter.chosen).rows(exposure)
    if area is not None:
        rows["area"] = area
    if stack.throughput:
        factors = np.asarray(stack.throughput.factors[box]).reshape(size, -1)
        grey = factors.max(axis=1, keepdims=True)
        rows["exposure"] = rows["exposure"] * grey
        if factors.shape[1] > 1:
            shape = at_cells(stack.throughput.energies, factors / np.maximum(grey, 1e-30), fitter.cells)
            rows["area"] = shape * rows.get("area", 1)
    facts = {
        "is_poisson": stack.is_poisson,
        "background_lost": fitting.backgrounds.is_lost(stack.background),
        "barycentric": np.nan if stack.barycentric is None else stack.barycentric,
    }
    rows |= {name: np.full((1, 1), value) for name, value in facts.items()}
    return {name: np.broadcast_to(values, (size, values.shape[1])) for name, values in rows.items()}


def batches(pieces: Iterable[Rows], size: int) -> Iterator[tuple[Spectra, Rows]]:
    """Spectra padded to `size`, since each new shape would be compiled anew; and the facts about the real ones."""
    parts: list[Rows] = []
    room = size
    for unused in pieces:
        while len(unused["places"]):
            parts.append({name: values[:room] for name, values in unused.items()})
            unused, room = {name: values[room:] for name, values in unused.items()}, room - len(parts[-1]["places"])
            if not room:
                yield _joined(parts, size)
                parts, room = [], size
    if parts:
        yield _joined(parts, size)


def _joined(parts: list[Rows], size: int) -> tuple[Spectra, Rows]:
    def filled(name: str, missing: float = 0, dtype: type = np.float32) -> np.ndarray | None:
        if not (widths := [part[name].shape[1] for part in parts if name in part]):
            return None
        batch, start = np.empty((size, max(widths)), dtype), 0  # type: ignore[var-annotated]
        for part in parts:
            batch[start : (start := start + len(part["places"]))] = part.get(name, missing)
        batch[start:] = missing
        return batch

    level = filled("level")
    background = None if level is None else Background(level, filled("scale"), filled("group", 0, np.int32))  # type: ignore[arg-type]
    facts = ("places", "is_poisson", "background_lost", "barycentric")
    spectra = Spectra(filled("counts"), filled("exposure"), filled("area", 1), background)  # type: ignore[arg-type]
    return spectra, {name: np.concatenate([part[name][:, 0] for part in parts]) for name in facts}
