"""OGIP responses: the RMF and ARF, from true energy to counts in channels."""

import gc
import hashlib
from dataclasses import dataclass, replace
from functools import lru_cache
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.spectra import ogip
from xsurvey.store.fitsfile import open_fits
from xsurvey.store.provenance import InputFile

if TYPE_CHECKING:
    from scipy.sparse import csc_array

MAX_ENTRIES = 150_000_000
KEV_PER_UNIT = {"ev": 1e-3, "mev": 1e3}


@dataclass(frozen=True)
class ResponseFiles:
    rmf: InputFile
    arf: InputFile | None

    @classmethod
    def at(cls, rmf: str | PathLike[str], arf: str | PathLike[str] | None) -> "ResponseFiles":
        return cls(InputFile.at(rmf), InputFile.at(arf) if arf is not None else None)

    def record(self) -> dict[str, Any]:
        return {"rmf": self.rmf.record(), "arf": self.arf.record() if self.arf else None}


@dataclass(frozen=True)
class Response:
    """Energy bins may overlap and come in any order: several matrices simply stand side by side."""

    energy_bins: np.ndarray  # (energy, 2) keV
    channel_bins: np.ndarray  # (channel, 2) keV, in the file's order
    channel_numbers: np.ndarray
    matrix: "csc_array"  # (channel, energy) cm^2
    labels: dict[str, str]  # TELESCOP and the like, for spectra simulated with it

    def digest(self) -> str:
        """The same for a gzipped or renamed copy."""
        digest = hashlib.sha256()
        for array in (self.energy_bins, self.channel_bins, self.matrix.data):
            digest.update(np.ascontiguousarray(array, "<f4").data)
        return digest.hexdigest()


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
        total = replace(total, matrix=total.matrix + part.matrix)
    return total


def read_redistribution(rmf: InputFile) -> Response:
    """Without any effective area."""
    response, has_area = _read_matrix(rmf)[:2]
    if has_area:
        matrix = response.matrix
        totals = np.ones(matrix.shape[0], np.float32) @ matrix
        matrix.data /= np.maximum(totals, 1e-30).repeat(np.diff(matrix.indptr))
    return response


@lru_cache(maxsize=8)
def read_channel_bins(rmf: InputFile) -> bytes:
    """What is the same for the responses of one instrument."""
    with open_fits(rmf.path) as hdus, ogip.reading(rmf.path, "RMF"):
        bounds = hdus["EBOUNDS"]
        return _bins(bounds, "E_MIN", "E_MAX").tobytes() + np.array(bounds.data["CHANNEL"], int).tobytes()


def _read(files: ResponseFiles) -> Response:
    response, has_area, grids = _read_matrix(files.rmf)
    matrix, path = response.matrix, files.rmf.path
    if files.arf is None and has_area is False:
        raise XsurveyError(f"{path}: holds no effective area, so norms would be wrong; give its ARF with --arf")
    if files.arf is not None:
        areas = _areas(files.arf, files.rmf, grids, bool(has_area))
        matrix.data *= np.concatenate(areas, dtype=np.float32).repeat(np.diff(matrix.indptr))
    if not 0 < matrix.data.sum() < np.inf:
        raise XsurveyError(f"{path}: with its ARF it is all zero or holds NaN; make the response again")
    return response


def _read_matrix(rmf: InputFile) -> tuple[Response, bool | None, list[np.ndarray]]:
    """The file as it is; whether it holds an area (None if only its header says so); each matrix's energy bins."""
    from scipy import sparse

    path = rmf.path
    with open_fits(path) as hdus, ogip.reading(path, "RMF"):
        parts, bounds = ogip.extensions(hdus, "MATRIX", "SPECRESP MATRIX"), ogip.extensions(hdus, "EBOUNDS")
        if not parts or not bounds:
            raise ValueError("it needs MATRIX and EBOUNDS extensions")
        channel_bins = _bins(bounds[0], "E_MIN", "E_MAX")
        numbers = np.array(bounds[0].data["CHANNEL"], int)
        grids = [_bins(part, "ENERG_LO", "ENERG_HI") for part in parts]
        starts, lengths, entries, values = _read_entries(parts, len(numbers))
        headers = parts[0].header, bounds[0].header
        labels = {
            key: str(header[key])
            for key in ("TELESCOP", "INSTRUME", "FILTER", "CHANTYPE")
            for header in headers
            if key in header
        }
    del hdus, parts, bounds  # and with them astropy's copy of the matrix
    gc.collect()
    pointers = np.append(0, np.cumsum(entries)).astype(np.int32)
    matrix = sparse.csc_array((values, _channel_indices(starts, lengths), pointers), shape=(len(numbers), len(entries)))
    # Redistribution alone sums to 1 at most; with the area in it, to many cm^2.
    has_area = bool((np.ones(len(numbers), np.float32) @ matrix).max() > 2)
    response = Response(np.concatenate(grids), channel_bins, numbers, matrix, labels)
    return response, None if not has_area and headers[0].get("HDUCLAS3") == "FULL" else has_area, grids


def _bins(hdu: Any, low: str, high: str) -> np.ndarray:
    scale = KEV_PER_UNIT.get(str(hdu.columns[low].unit).lower(), 1)
    bins = np.sort(np.column_stack([hdu.data[low], hdu.data[high]]).astype(float), axis=1)
    return np.maximum(bins * scale, 1e-5)


def _leading(column: Any, lengths: np.ndarray) -> list[np.ndarray]:
    """The first `lengths[i]` entries of each row, in pieces; the column may be scalar, fixed or variable."""
    if column.dtype == object:
        pieces = [row[:length] for row, length in zip(column, lengths, strict=True)]
    else:
        rows = np.asarray(column).reshape(len(lengths), -1)
        pieces = [rows[np.arange(rows.shape[1]) < lengths[:, None]]]
    if sum(map(len, pieces)) != lengths.sum():
        raise ValueError("N_GRP or N_CHAN counts more entries than a row holds")
    return pieces


def _runs(hdu: Any, channels: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The first channel and length of each run of entries, and the entries at each energy."""
    groups = np.array(hdu.data["N_GRP"], int)
    starts, lengths = (np.concatenate(_leading(hdu.data[name], groups)).astype(int) for name in ("F_CHAN", "N_CHAN"))
    starts -= ogip.first_channel(hdu, "F_CHAN", 1)
    if np.any((lengths > 0) & ((starts < 0) | (starts + lengths > channels))):
        raise ValueError("F_CHAN runs outside EBOUNDS; its TLMIN keyword must give the first channel")
    entries = np.diff(np.append(0, np.cumsum(lengths))[np.append(0, np.cumsum(groups))])
    return starts[lengths > 0], lengths[lengths > 0], entries


def _read_entries(parts: list[Any], channels: int) -> tuple[np.ndarray, ...]:
    """Those of `_runs`, for all the matrices side by side, and their values."""
    runs = [_runs(part, channels) for part in parts]
    if (total := sum(run[2].sum() for run in runs)) > MAX_ENTRIES:
        raise ValueError(f"its {total:,} entries exceed the limit of {MAX_ENTRIES:,}; make it with a split matrix")
    pieces = [piece for part, run in zip(parts, runs, strict=True) for piece in _leading(part.data["MATRIX"], run[2])]
    return *map(np.concatenate, zip(*runs, strict=True)), np.concatenate(pieces, dtype=np.float32)


def _channel_indices(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """As one running sum, since there is little room for temporary copies."""
    steps = np.ones(lengths.sum(), np.int32)
    steps[np.cumsum(lengths) - lengths] = starts - np.append(0, (starts + lengths - 1)[:-1])
    return np.cumsum(steps, out=steps)


def read_arf(arf: InputFile) -> tuple[np.ndarray, np.ndarray]:
    """Its rising energy bins, and the area in each."""
    with open_fits(arf.path) as hdus, ogip.reading(arf.path, "ARF"):
        hdu = hdus["SPECRESP"]
        bins, area = _bins(hdu, "ENERG_LO", "ENERG_HI"), np.array(hdu.data["SPECRESP"], float)
        if area.ndim != 1:
            raise ValueError("it holds several areas (type II)")
    order = np.argsort(bins[:, 0])
    return bins[order], area[order]


def area_below(bins: np.ndarray, area: np.ndarray, energies: np.ndarray) -> np.ndarray:
    """The integral of the area up to each energy."""
    return np.interp(energies, np.append(bins[0, 0], bins[:, 1]), np.append(0, np.cumsum(area * np.diff(bins)[:, 0])))


def _areas(arf: InputFile, rmf: InputFile, grids: list[np.ndarray], rmf_has_area: bool) -> list[np.ndarray]:
    """The ARF on each matrix's grid. One grid must be its own; coarser ones get its mean."""
    bins, area = read_arf(arf)
    if rmf_has_area and area.max() > 2:
        raise XsurveyError(f"{rmf.path}: already includes the effective area; leave out {arf.path.name}")
    ranks = [np.argsort(np.argsort(grid[:, 0])) for grid in grids]
    same = [
        len(grid) == len(bins) and np.allclose(grid, bins[rank], rtol=1e-4, atol=1e-5)
        for grid, rank in zip(grids, ranks, strict=True)
    ]
    if not any(same):
        raise XsurveyError(
            f"{arf.path}: its {len(bins):,} energy bins are not the {len(grids[0]):,} of {rmf.path.name}; "
            "use the ARF made for that RMF"
        )
    return [
        area[rank] if own else (np.diff(area_below(bins, area, grid)) / np.diff(grid).clip(1e-12))[:, 0]
        for grid, rank, own in zip(grids, ranks, same, strict=True)
    ]
