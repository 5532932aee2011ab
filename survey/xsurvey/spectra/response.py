"""OGIP responses: the RMF and ARF, from true energy to counts in channels."""

import hashlib
from dataclasses import dataclass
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


@lru_cache(maxsize=1)
def read_response(files: ResponseFiles) -> Response:
    from scipy import sparse

    path = files.rmf.path
    with open_fits(path) as hdus, ogip.reading(path, "RMF"):
        parts, bounds = ogip.extensions(hdus, "MATRIX", "SPECRESP MATRIX"), ogip.extensions(hdus, "EBOUNDS")
        if not parts or not bounds:
            raise ValueError("it needs MATRIX and EBOUNDS extensions")
        channel_bins = _bins(bounds[0], "E_MIN", "E_MAX")
        numbers = np.array(bounds[0].data["CHANNEL"], int)
        grids = [_bins(part, "ENERG_LO", "ENERG_HI") for part in parts]
        matrices = [_matrix(part, len(numbers)) for part in parts]
        headers = parts[0].header, bounds[0].header
        labels = {
            key: str(header[key])
            for key in ("TELESCOP", "INSTRUME", "FILTER", "CHANTYPE")
            for header in headers
            if key in header
        }
    # Redistribution alone sums to 1 at most; with the area in it, to many cm^2.
    has_area = max(matrix.sum(axis=0).max() for matrix in matrices) > 2
    if files.arf is None and not has_area and headers[0].get("HDUCLAS3") != "FULL":
        raise XsurveyError(f"{path}: holds no effective area, so norms would be wrong; give its ARF with --arf")
    if files.arf is not None:
        for matrix, area in zip(matrices, _areas(files.arf, files.rmf, grids, has_area), strict=True):
            matrix.data *= np.repeat(area.astype(np.float32), np.diff(matrix.indptr))
    matrix = matrices[0] if len(matrices) == 1 else sparse.hstack(matrices, format="csc")
    if not np.isfinite(matrix.data).all() or not matrix.data.any():
        raise XsurveyError(f"{path}: with its ARF it is all zero or holds NaN; make the response again")
    return Response(np.concatenate(grids), channel_bins, numbers, matrix, labels)


def _bins(hdu: Any, low: str, high: str) -> np.ndarray:
    scale = KEV_PER_UNIT.get(str(hdu.columns[low].unit).lower(), 1)
    bins = np.sort(np.column_stack([hdu.data[low], hdu.data[high]]).astype(float), axis=1)
    return np.maximum(bins * scale, 1e-5)


def _leading(column: Any, lengths: np.ndarray) -> np.ndarray:
    """The first `lengths[i]` entries of each row, joined; the column may be scalar, fixed or variable."""
    if column.dtype == object:
        values = np.concatenate([row[:length] for row, length in zip(column, lengths, strict=True)])
    else:
        rows = np.asarray(column).reshape(len(lengths), -1)
        values = rows[np.arange(rows.shape[1]) < lengths[:, None]]
    if len(values) != lengths.sum():
        raise ValueError("N_GRP or N_CHAN counts more entries than a row holds")
    return values


def _matrix(hdu: Any, channels: int) -> "csc_array":
    from scipy import sparse

    groups = np.array(hdu.data["N_GRP"], int)
    starts = _leading(hdu.data["F_CHAN"], groups).astype(int) - ogip.first_channel(hdu, "F_CHAN", 1)
    lengths = _leading(hdu.data["N_CHAN"], groups).astype(int)
    if np.any((lengths > 0) & ((starts < 0) | (starts + lengths > channels))):
        raise ValueError("F_CHAN runs outside EBOUNDS; its TLMIN keyword must give the first channel")
    offsets = np.append(0, np.cumsum(lengths)).astype(np.int32)
    pointers = offsets[np.append(0, np.cumsum(groups))]
    indices = np.repeat((starts - offsets[:-1]).astype(np.int32), lengths)
    indices += np.arange(len(indices), dtype=np.int32)
    values = _leading(hdu.data["MATRIX"], np.diff(pointers)).astype(np.float32)
    return sparse.csc_array((values, indices, pointers), shape=(channels, len(groups)))


def _areas(arf: InputFile, rmf: InputFile, grids: list[np.ndarray], rmf_has_area: bool) -> list[np.ndarray]:
    """The ARF on each matrix's grid. One grid must be its own; coarser ones get its mean."""
    with open_fits(arf.path) as hdus, ogip.reading(arf.path, "ARF"):
        hdu = hdus["SPECRESP"]
        bins, area = _bins(hdu, "ENERG_LO", "ENERG_HI"), np.array(hdu.data["SPECRESP"], float)
        if area.ndim != 1:
            raise ValueError("it holds several areas (type II)")
    if rmf_has_area and area.max() > 2:
        raise XsurveyError(f"{rmf.path}: already includes the effective area; leave out {arf.path.name}")
    order = np.argsort(bins[:, 0])
    bins, area = bins[order], area[order]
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
    edges, integral = np.append(bins[0, 0], bins[:, 1]), np.append(0, np.cumsum(area * np.diff(bins)[:, 0]))
    return [
        area[rank] if own else (np.diff(np.interp(grid, edges, integral)) / np.diff(grid).clip(1e-12))[:, 0]
        for grid, rank, own in zip(grids, ranks, same, strict=True)
    ]
