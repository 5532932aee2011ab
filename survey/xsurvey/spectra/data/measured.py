"""OGIP background spectra, and the groups of channels that share one level."""

from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from xsurvey.errors import XsurveyError, warn
from xsurvey.spectra import ogip
from xsurvey.spectra.band import Band, Flaw, report_flaws
from xsurvey.spectra.data.pha import BACKGROUND_COLUMNS, PhaTable, has_poisson_errors, spectrum_tables
from xsurvey.spectra.data.stack import Numbering, Stack, from_rates, is_good
from xsurvey.spectra.instrument.channels import Channels
from xsurvey.store import keywords
from xsurvey.store.fitsfile import FitsArray, open_fits
from xsurvey.store.provenance import InputFile
from xsurvey.store.zarr_store import attributes_of, read_array

MIN_COUNTS_TO_SPLIT = 32  # counts; the halves then hold enough that fitting their levels biases nothing
LINE_DEVIANCE, MAX_LINES = 17.0, 64  # noise reaches that in about one spectrum in five
EXACT_COUNTS = 1e9  # stand for a background that states no errors


class BackgroundSpectrum(NamedTuple):
    file: InputFile
    row: int | None = None  # from 1, as XSPEC counts


class Measured(NamedTuple):
    """Arrays are (spectrum, channel)."""

    counts: np.ndarray
    effective_exposure: np.ndarray  # exposure times AREASCAL; 0 for a bad channel
    back_scale: np.ndarray


class BackgroundFile(NamedTuple):
    spectra: Measured  # in the file's order; counts are NaN where they are unusable but not marked so
    numbering: Numbering
    labels: dict[str, str]
    has_back_scale: bool
    is_marked: bool  # as a background, among other spectra in its file


@lru_cache(maxsize=4)
def read_measured(file: InputFile, of_itself: bool = False) -> BackgroundFile:
    """`of_itself` says that the file also holds the source."""
    if file.path.is_dir():
        return _read_stored(file.path)
    with open_fits(file.path) as hdus, ogip.reading(file.path, "background spectrum"):
        sources, marked = spectrum_tables(hdus)
        if not marked + sources:
            raise ValueError("it has no SPECTRUM extension; closed frames must first go through `frames filter`")
        table = PhaTable(file.path, Path(hdus.filename()), (marked + sources)[0])

        def whole(values: FitsArray | float) -> np.ndarray:
            return np.broadcast_to(np.array(values[:] if isinstance(values, FitsArray) else values, float), shape)

        shape, sides = table.values.shape, table.background_columns if of_itself and not marked else []
        seconds = whole(table.exposure(keywords.number(hdus[0].header, "EXPOSURE")))
        to_counts = seconds if table.is_rate else 1.0
        if sides:
            counts = sum(from_rates(whole(table.counted(name)), to_counts) for name in sides)
            stated: Any = sum(whole(_required(table, BACKGROUND_COLUMNS[name])) for name in sides)
        else:
            counts, stated = from_rates(whole(table.values), to_counts), table.number("BACKSCAL")
        has_errors = "STAT_ERR" in table.names and not sides
        errors = whole(table.counted("STAT_ERR") if has_errors else 0.0) * to_counts
        effective_exposure, back_scale = seconds * whole(table.area_scale()), whole(1.0 if stated is None else stated)
        if not np.all(np.any((effective_exposure > 0) & (back_scale > 0), axis=1)):
            raise ValueError("its EXPOSURE, AREASCAL or BACKSCAL is not positive")
        good = is_good(whole(table.quality())) & (effective_exposure > 0) & (back_scale > 0)
        counts = np.where(good, np.where((counts >= 0) & np.isfinite(counts), counts, np.nan), 0)
        worth = _worth(np.nan_to_num(counts), np.nan_to_num(errors), keywords.logical(table.header, "POISSERR"))
        spectra = Measured(worth * counts, np.where(good, worth * effective_exposure, 0), np.where(good, back_scale, 0))
        labels = ogip.labels(hdus[0].header, table.header)
        is_marked = bool(sides or (marked and sources))
        return BackgroundFile(spectra, table.numbering(), labels, stated is not None, is_marked)


def _read_stored(path: Path) -> BackgroundFile:
    """The counts of closed frames, as a map's store keeps them."""
    if "exposure" not in (attributes := attributes_of(path)) or "xsurvey_kind" in attributes:
        raise XsurveyError(f"{path}: is not a background spectrum; give a PHA file, or closed frames with --background")
    counts = read_array(path)[None].astype(float)
    spectra = Measured(counts, np.full_like(counts, attributes["exposure"]), np.ones_like(counts))
    return BackgroundFile(spectra, Numbering(), labels={}, has_back_scale=True, is_marked=False)


def _required(table: PhaTable, name: str) -> FitsArray | float:
    if (values := table.number(name)) is None:
        raise ValueError(f"its background columns need {name}")
    return values


def _worth(counts: np.ndarray, errors: np.ndarray, is_poisson: bool | None) -> float:
    """The raw counts that each one stands for: a scaled or modelled spectrum has other errors than Poisson's."""
    if not np.any(counts % 1) and (is_poisson or has_poisson_errors(counts, errors)):
        return 1.0
    variance = np.sum(errors[counts > 0] ** 2)
    return counts.sum() / variance if variance else EXACT_COUNTS / counts.sum()


def groups_of(counts: np.ndarray) -> np.ndarray:
    """A group for each channel: the band is halved while a part holds enough counts, and lines are set apart.

    Closing each group once it reached some total would tie its width to its noise, and bias the level.
    """
    below, cuts = np.append(0, np.cumsum(counts)), np.zeros(len(counts) + 1, np.int32)
    starts, stops = np.array([0]), np.array([len(counts)])
    while len(starts):
        split = (below[stops] - below[starts] >= MIN_COUNTS_TO_SPLIT) & (stops - starts > 1)
        middles = (starts + stops)[split] // 2
        cuts[middles] = 1
        starts, stops = np.append(starts[split], middles), np.append(middles, stops[split])
    for _ in range(MAX_LINES):
        groups = np.append(0, np.cumsum(cuts[1:-1])).astype(np.int32)
        if (line := _strongest_line(counts, groups)) is None:
            break
        cuts[line] = 1
    return groups


def _strongest_line(counts: np.ndarray, groups: np.ndarray) -> list[int] | None:
    """The edges of the run of channels that stands highest above its groups' levels, if noise would not do that."""
    widths = np.bincount(groups)
    observed, predicted = (
        np.append(0, np.cumsum(each)) for each in (counts, (np.bincount(groups, counts) / widths)[groups])
    )
    best, edges = LINE_DEVIANCE, None
    for width in (2**power for power in range(int(widths.max()).bit_length() - 1)):
        starts = np.arange(0, len(counts) - width + 1, max(width // 4, 1))
        found, expected = (total[starts + width] - total[starts] for total in (observed, predicted))
        if len(high := np.flatnonzero((found >= 3) & (found > 1.5 * expected))):
            deviance = 2 * (found[high] * np.log(found[high] / expected[high]) - found[high] + expected[high])
            if deviance.max() > best:
                best, edges = deviance.max(), [starts[high[deviance.argmax()]] + side for side in (0, width)]
    return edges


def measured_rows(
    background: BackgroundSpectrum, stack: Stack, rows: slice, *, channels: Channels, chosen: np.ndarray, band: Band
) -> tuple[Measured, np.ndarray]:
    """In the chosen channels and averaged over groups, with those groups. One row may stand for all."""
    path = background.file.path
    whole = read_measured(background.file, stack.is_in(path))
    _check_pair(whole, background, stack)
    columns = whole.numbering.columns(path, whole.spectra.counts.shape[1], channels, chosen)
    rows = _rows(whole, background, stack, rows)
    counts, effective_exposure, back_scale = (array[rows][:, columns] for array in whole.spectra)
    if (unusable := np.isnan(counts)).any():
        message = f"{path}: holds negative or NaN values at {{where}}; mark them in QUALITY, or narrow --band"
        report_flaws([Flaw(message, channels.bins[chosen[unusable.any(axis=0)]], is_fatal=True)], band)
        counts[unusable] = effective_exposure[unusable] = 0
    groups = np.array([groups_of(row) for row in counts])
    for row, group, good in zip(counts, groups, effective_exposure > 0, strict=True):
        row[:] = (np.bincount(group, row) / np.maximum(np.bincount(group, good), 1))[group]
    return Measured(counts, effective_exposure, back_scale), groups


def _check_pair(whole: BackgroundFile, background: BackgroundSpectrum, stack: Stack) -> None:
    path = background.file.path
    if differs := ogip.disagreement(whole.labels, stack.labels):
        key, own, other = differs
        warn(f"{path}: its {key} is {own}, but it is the background of spectra with {other}; check the pair")


def _rows(whole: BackgroundFile, background: BackgroundSpectrum, stack: Stack, rows: slice) -> slice:
    """The background's rows for those of the stack."""
    (file, row), count = background, len(whole.spectra.counts)
    if stack.is_in(file.path) and not whole.is_marked and (row is None or count == 1):
        raise XsurveyError(f"{file.path}: is named as its own background; give another with --background")
    if row is not None:
        if row > count:
            raise XsurveyError(f"{file.path}: has no row {row}, only {count}; correct the background's name")
        return slice(row - 1, row)
    if count > 1 and (stack.is_cube or count != stack.values.shape[0]):
        raise XsurveyError(
            f"{file.path}: holds {count} spectra; give one for each row of {stack.path.name}, "
            f"or name one as {file.path.name}{{1}}"
        )
    return rows if count > 1 else slice(1)
