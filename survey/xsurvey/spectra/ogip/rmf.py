"""OGIP redistribution matrices (RMFs), with or without the effective area in them."""

import gc
import hashlib
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from xsurvey.spectra import ogip
from xsurvey.spectra.band import Flaw
from xsurvey.store import keywords
from xsurvey.store.fitsfile import open_fits
from xsurvey.store.provenance import InputFile

if TYPE_CHECKING:
    from scipy.sparse import csc_array

MAX_ENTRIES = 150_000_000
MIN_EFFICIENCY, MAX_EFFICIENCY = 0.01, 2.0  # redistribution alone sums to about 1; with the area in it, to many cm^2


@dataclass(frozen=True)
class Response:
    """Energy bins may overlap and come in any order: several matrices simply stand side by side."""

    energy_bins: np.ndarray  # (energy, 2) keV
    channel_bins: np.ndarray  # (channel, 2) keV
    channel_numbers: np.ndarray  # consecutive
    matrix: "csc_array"  # (channel, energy) cm^2
    labels: dict[str, str]  # TELESCOP and the like, for spectra simulated with it
    flaws: tuple[Flaw, ...] = ()

    def digest(self) -> str:
        """The same for a gzipped or renamed copy."""
        digest = hashlib.sha256()
        for array in (self.energy_bins, self.channel_bins, self.matrix.data):
            digest.update(np.ascontiguousarray(array, "<f4").data)
        return digest.hexdigest()

    def totals(self) -> np.ndarray:
        """The sum over the channels, for each energy bin."""
        return np.ones(self.matrix.shape[0], np.float32) @ self.matrix

    def scale(self, factors: np.ndarray) -> None:
        """Multiply each energy bin's entries, in place: the largest matrices take most of a gigabyte."""
        self.matrix.data *= factors.astype(np.float32).repeat(np.diff(self.matrix.indptr))


class Rmf(NamedTuple):
    response: Response  # as the file has it
    has_area: bool | None  # None if only its header says so
    grids: list[np.ndarray]  # each matrix's energy bins


class _Groups(NamedTuple):
    """The runs of entries in a matrix, in order of energy bin."""

    starts: np.ndarray  # positions in EBOUNDS
    lengths: np.ndarray
    entries: np.ndarray  # in each energy bin


def read_rmf(file: InputFile) -> Rmf:
    path, flaws = file.path, []
    with open_fits(path) as hdus, ogip.reading(path, "RMF"):
        parts, bounds = _matrices(hdus), _ebounds(hdus)
        channel_bins, first = _channels(bounds)
        grids = [ogip.energy_bins(part, "ENERG_LO", "ENERG_HI") for part in parts]
        groups = [_groups(part) for part in parts]
        origins = [_origin(part, own, first, len(channel_bins)) for part, own in zip(parts, groups, strict=True)]
        flaws += [Flaw(f"{path}: {doubt}") for _, doubt in origins if doubt]
        groups = [own._replace(starts=own.starts - origin) for own, (origin, _) in zip(groups, origins, strict=True)]
        values, factors = _values(parts, groups), [_area_factor(part) for part in parts]
        if (area := keywords.number(parts[0].header, "EFFAREA") or 1) != 1:
            flaws.append(Flaw(f"{path}: was multiplied by its EFFAREA of {area:g}; if that is not meant, set it to 1"))
        labels, kind = ogip.labels(parts[0].header, bounds.header), keywords.text(parts[0].header, "HDUCLAS3").upper()
        del hdus, parts, bounds  # and with them astropy's copy of the matrix
    gc.collect()
    energy_bins, joined = np.concatenate(grids), _Groups(*map(np.concatenate, zip(*groups, strict=True)))
    matrix = _sparse(joined, values, len(channel_bins))
    flaws += _clear_nans(matrix, energy_bins, path)
    numbers = np.arange(len(channel_bins)) + (origins[0][0] if first is None else first)
    response = Response(energy_bins, channel_bins, numbers, matrix, labels)
    if {*factors} != {1}:
        response.scale(np.repeat(factors, [len(grid) for grid in grids]))
    if (peak := response.totals().max()) < MIN_EFFICIENCY:
        flaws.append(Flaw(f"{path}: records at most {peak:.2g} of the photons at any energy; check that it is whole"))
    has_area = bool(peak > MAX_EFFICIENCY)
    return Rmf(replace(response, flaws=tuple(flaws)), None if kind == "FULL" and not has_area else has_area, grids)


@lru_cache(maxsize=8)
def read_channel_bins(rmf: InputFile) -> tuple[bytes, int | None]:
    """What is the same for the responses of one instrument."""
    with open_fits(rmf.path) as hdus, ogip.reading(rmf.path, "RMF"):
        bins, first = _channels(_ebounds(hdus))
    return bins.tobytes(), first


def _matrices(hdus: Any) -> list[Any]:
    if not (parts := ogip.tables(hdus, "MATRIX", "SPECRESP MATRIX", "RSP_MATRIX")):
        raise ValueError("it has no MATRIX extension")
    for key in ("RSP_NUM", "TSTART", "DETNAM"):
        if len({keywords.text(part.header, key) for part in parts} - {""}) > 1:
            raise ValueError(f"its {len(parts)} matrices differ in {key}, so they are alternatives, not parts of one")
    return parts


def _ebounds(hdus: Any) -> Any:
    if not (found := ogip.tables(hdus, "EBOUNDS")):
        raise ValueError("it has no EBOUNDS extension")
    return found[0]


def _channels(bounds: Any) -> tuple[np.ndarray, int | None]:
    """Their energies by rising number, and the first number. Where CHANNEL is junk, the rows are in order."""
    bins = ogip.energy_bins(bounds, "E_MIN", "E_MAX")
    if "CHANNEL" in ogip.column_names(bounds):
        numbers = np.array(bounds.data["CHANNEL"], float).reshape(len(bins))
        if np.all(np.diff(np.sort(numbers)) == 1):
            by_number = bins[np.argsort(numbers)]
            # Numbers that would put ordered rows out of order are junk too, though each comes once.
            return max(bins, by_number, key=_orderliness), int(numbers.min())
    return bins, None


def _orderliness(bins: np.ndarray) -> int:
    """2 if the energies rise, 1 if they fall, as a grating's do, and else 0."""
    steps = np.diff(bins.sum(axis=1))
    return 2 if np.all(steps >= 0) else int(np.all(steps <= 0))


def _leading(column: Any, lengths: np.ndarray) -> list[np.ndarray]:
    """The first `lengths[i]` entries of each row, in pieces; the column may be scalar, fixed or variable."""
    if column.dtype == object:
        pieces = [row[:length] for row, length in zip(column, lengths, strict=True)]
    else:
        rows = np.asarray(column).reshape(len(lengths), -1)
        pieces = [rows[np.arange(rows.shape[1]) < lengths[:, None]]]
    if sum(map(len, pieces)) != lengths.sum():
        raise ValueError("N_GRP or N_CHAN counts more entries than a row holds, or is negative")
    return pieces


def _groups(hdu: Any) -> _Groups:
    """With `starts` as F_CHAN has them."""
    counts = np.array(ogip.numeric(hdu, "N_GRP"), int).reshape(len(hdu.data))
    starts, lengths = (
        np.concatenate(_leading(ogip.numeric(hdu, name), counts)).astype(int) for name in ("F_CHAN", "N_CHAN")
    )
    if not np.any(lengths) or lengths.min() < 0:
        raise ValueError("N_CHAN is negative, or all 0")
    entries = np.diff(np.append(0, np.cumsum(lengths))[np.append(0, np.cumsum(counts))])
    return _Groups(starts[lengths > 0], lengths[lengths > 0], entries)


def _origin(hdu: Any, groups: _Groups, first: int | None, channels: int) -> tuple[int, str | None]:
    """The F_CHAN that stands for the first row of EBOUNDS, whose number is `first`; and any doubt about it."""
    lowest, stated = groups.starts.min(), ogip.first_channel(hdu, "F_CHAN")
    if stated is not None:
        origin, cause = stated, f"F_CHAN counts from its TLMIN of {stated}, but EBOUNDS from {first}"
        is_sure = first in (None, stated)
    elif lowest == 0:
        origin, cause, is_sure = 0, "", True
    else:
        origin = 1 if first is None or np.max(groups.starts + groups.lengths) == channels + 1 else first
        cause, is_sure = f"F_CHAN has no TLMIN, and was taken to count from {origin}", first == 1
    if lowest < origin:
        raise ValueError(f"F_CHAN has channel {lowest}, below the first of {origin}; its TLMIN must give the first")
    return origin, None if is_sure else f"{cause}; if that is wrong every line is shifted, so check that TLMIN"


def _values(parts: list[Any], groups: list[_Groups]) -> np.ndarray:
    if (total := sum(own.entries.sum() for own in groups)) > MAX_ENTRIES:
        raise ValueError(f"its {total:,} entries exceed the limit of {MAX_ENTRIES:,}; make it with a split matrix")
    columns = (_leading(ogip.numeric(part, "MATRIX"), own.entries) for part, own in zip(parts, groups, strict=True))
    return np.concatenate([piece for pieces in columns for piece in pieces], dtype=np.float32)


def _area_factor(hdu: Any) -> float:
    factor = keywords.number(hdu.header, "EFFAREA") or 1.0
    if factor < 0:
        raise ValueError(f"EFFAREA = {factor:g} is negative")
    with suppress(ValueError):  # a plain redistribution has units such as counts/photon
        factor *= keywords.unit_factor(hdu.columns["MATRIX"].unit, "cm2", "MATRIX")
    return factor


def _sparse(groups: _Groups, values: np.ndarray, channels: int) -> "csc_array":
    """Entries past the last channel are dropped."""
    from scipy import sparse

    # The channel of each entry as one running sum, since there is little room for temporary copies.
    starts, lengths = groups.starts.clip(max=channels), groups.lengths
    steps = np.ones(lengths.sum(), np.int32)
    steps[np.cumsum(lengths) - lengths] = starts - np.append(0, (starts + lengths - 1)[:-1])
    pointers, reach = np.append(0, np.cumsum(groups.entries)).astype(np.int32), max(np.max(starts + lengths), channels)
    matrix = sparse.csc_array((values, np.cumsum(steps, out=steps), pointers), shape=(reach, len(groups.entries)))
    if reach > channels:
        matrix.resize((channels, len(groups.entries)))
    return matrix


def _clear_nans(matrix: "csc_array", energy_bins: np.ndarray, path: Path) -> list[Flaw]:
    if np.isfinite(matrix.data.sum(dtype=float)):
        return []
    bad = np.flatnonzero(~np.isfinite(matrix.data))
    matrix.data[bad] = 0
    spoilt = energy_bins[np.unique(np.searchsorted(matrix.indptr, bad, "right") - 1)]
    return [Flaw(f"{path}: holds NaN at {{where}}; make it again, or leave that out of --band", spoilt, is_fatal=True)]
