"""An RMF and its ARF together: from true energy to counts in channels."""

from dataclasses import dataclass, replace
from functools import lru_cache
from os import PathLike
from typing import Any

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.spectra import ogip
from xsurvey.spectra.band import Flaw
from xsurvey.spectra.ogip.arf import area_below, read_arf
from xsurvey.spectra.ogip.rmf import MAX_EFFICIENCY, Response, read_rmf
from xsurvey.store.provenance import InputFile


@dataclass(frozen=True)
class ResponseFiles:
    rmf: InputFile
    arf: InputFile | None

    @classmethod
    def at(cls, rmf: str | PathLike[str], arf: str | PathLike[str] | None) -> "ResponseFiles":
        return cls(InputFile.at(rmf), InputFile.at(arf) if arf is not None else None)

    def record(self) -> dict[str, Any]:
        return {"rmf": self.rmf.record(), "arf": self.arf.record() if self.arf else None}


Parts = tuple[tuple[ResponseFiles, float], ...]  # responses, with shares that sum to 1


@lru_cache(maxsize=1)
def read_response(files: ResponseFiles | Parts) -> Response:
    return _read(files) if isinstance(files, ResponseFiles) else _mean(files)


def _mean(parts: Parts) -> Response:
    total = _read(parts[0][0])
    total.matrix.data *= np.float32(parts[0][1])
    for files, share in parts[1:]:
        part = _read(files)
        if not all(
            np.array_equal(getattr(part, name), getattr(total, name)) for name in ("energy_bins", "channel_bins")
        ):
            raise XsurveyError(
                f"{files.rmf.path}: shares a bin with {parts[0][0].rmf.path.name}, but not its energies and channels; "
                "make the responses on one grid"
            )
        part.matrix.data *= np.float32(share)
        total = replace(total, matrix=total.matrix + part.matrix, flaws=total.flaws + part.flaws)
    return total


def _read(files: ResponseFiles) -> Response:
    (response, has_area, grids), path = read_rmf(files.rmf), files.rmf.path
    if files.arf is None and has_area is False:
        raise XsurveyError(f"{path}: holds no effective area, so norms would be wrong; give its ARF with --arf")
    if files.arf is not None:
        arf = read_arf(files.arf)
        if has_area and arf.area.max() > MAX_EFFICIENCY:
            raise XsurveyError(f"{path}: already includes the effective area; leave out {arf.path.name}")
        areas, flaws = arf.on(grids, path)
        if differs := ogip.disagreement(arf.labels, response.labels):
            key, own, other = differs
            flaws.append(Flaw(f"{arf.path}: its {key} is {own}, but that of {path.name} is {other}; check the pair"))
        response.scale(areas)
        response = replace(response, flaws=(*response.flaws, *arf.flaws, *flaws))
    if not 0 < response.matrix.data.sum() < np.inf:
        raise XsurveyError(f"{path}: with its ARF it is all zero or negative; make the response again")
    return response


def read_redistribution(rmf: InputFile, keeps_efficiency: bool) -> Response:
    """Where in the channels an event is recorded, given that it is: with no area, efficiency or grade fraction."""
    response, has_area, grids = read_rmf(rmf)
    if keeps_efficiency and has_area is False:
        return response
    bins, below = response.energy_bins, np.zeros(response.energy_bins.shape)
    for grid, totals in zip(grids, np.split(response.totals(), np.cumsum([len(grid) for grid in grids])), strict=False):
        order = np.argsort(grid[:, 0])
        below += area_below(grid[order], totals[order], bins)
    efficiency = np.diff(below)[:, 0] / np.diff(bins)[:, 0].clip(1e-12)
    # Beyond the channels only a line's tail is left, which must not be scaled up to the whole line.
    centres = bins.mean(axis=1)
    recorded = (efficiency > 0) & (centres > response.channel_bins.min()) & (centres < response.channel_bins.max())
    response.scale(np.divide(1, efficiency, np.zeros(len(bins)), where=recorded))
    return response
