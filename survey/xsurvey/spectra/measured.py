"""OGIP background spectra, and the groups of channels that share one level."""

from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.spectra import ogip
from xsurvey.spectra.channels import Channels
from xsurvey.spectra.settings import check_exposure
from xsurvey.spectra.stack import BAD_QUALITY, Stack, from_rates
from xsurvey.store.fitsfile import open_fits
from xsurvey.store.provenance import InputFile

LEAST_TO_SPLIT = 32  # counts; the halves then hold enough that fitting their levels biases nothing
LINE_DEVIANCE, MOST_LINES = 17.0, 64  # noise reaches that in about one spectrum in five
EXACT_COUNTS = 1e9  # stand for a background that states no errors


class Measured(NamedTuple):
    """Arrays are (spectrum, channel)."""

    counts: np.ndarray
    reach: np.ndarray  # exposure times AREASCAL; 0 for a bad channel
    back_scale: np.ndarray


class BackgroundFile(NamedTuple):
    spectra: Measured  # by rising channel number
    first_channel: int | None  # where it holds only some of the channels
    instrument: str
    is_marked: bool  # as a background, among other spectra in its file


@lru_cache(maxsize=4)
def read_measured(file: InputFile) -> BackgroundFile:
    with open_fits(file.path) as hdus, ogip.reading(file.path, "background spectrum"):
        marked = [hdu for hdu in ogip.extensions(hdus, "SPECTRUM") if str(hdu.header.get("HDUCLAS2")).upper() == "BKG"]
        hdu = marked[0] if marked else hdus["SPECTRUM"]
        names = ogip.column_names(hdu)
        stored = np.array(hdu.data["COUNTS" if "COUNTS" in names else "RATE"], float)
        values = np.atleast_2d(stored)

        def number(name: str, default: Any) -> np.ndarray:
            given = np.array(hdu.data[name] if name in names else hdu.header.get(name, default), float)
            return np.broadcast_to(given[:, None] if given.ndim == 1 < stored.ndim else given, values.shape)

        seconds, numbers = number("EXPOSURE", 0), number("CHANNEL", 0)[0]
        check_exposure(seconds.min(), file.path)
        to_counts = np.ones(1) if "COUNTS" in names else seconds
        good = ~np.isin(number("QUALITY", 0), BAD_QUALITY) & (number("BACKSCAL", 1) > 0)
        counts = np.where(good, from_rates(values, to_counts), 0)
        if not np.all(counts >= 0):
            raise ValueError("it holds negative or NaN values")
        worth = _worth(counts, number("STAT_ERR", 0) * to_counts)
        arrays = (worth * counts, worth * seconds * number("AREASCAL", 1) * good, number("BACKSCAL", 1))
        return BackgroundFile(
            Measured(*(array[:, np.argsort(numbers, kind="stable")] for array in arrays)),
            int(numbers.min()) if hdu.header.get("DETCHANS", 0) > len(numbers) else None,
            str(hdu.header.get("INSTRUME", "")).upper(),
            bool(marked),
        )


def _worth(counts: np.ndarray, errors: np.ndarray) -> float:
    """The raw counts that each one stands for: a scaled or modelled spectrum has other errors than Poisson's."""
    variance, gehrels = (np.sum(each[counts > 0] ** 2) for each in (errors, 1 + np.sqrt(counts + 0.75)))
    if not np.any(counts % 1) and variance < 1.05 * gehrels + 1:
        return 1.0
    return counts.sum() / variance if variance else EXACT_COUNTS / counts.sum()


def groups_of(counts: np.ndarray) -> np.ndarray:
    """A group for each channel: the band is halved while a part holds enough counts, and lines are set apart.

    Closing each group once it reached some total would tie its width to its noise, and bias the level.
    """
    below, cuts = np.append(0, np.cumsum(counts)), np.zeros(len(counts) + 1, np.int32)
    starts, stops = np.array([0]), np.array([len(counts)])
    while len(starts):
        split = (below[stops] - below[starts] >= LEAST_TO_SPLIT) & (stops - starts > 1)
        middles = (starts + stops)[split] // 2
        cuts[middles] = 1
        starts, stops = np.append(starts[split], middles), np.append(middles, stops[split])
    for _ in range(MOST_LINES):
        groups = np.append(0, np.cumsum(cuts[1:-1])).astype(np.int32)
        if (line := _strongest_line(counts, groups)) is None:
            break
        cuts[line] = 1
    return groups


def _strongest_line(counts: np.ndarray, groups: np.ndarray) -> list[int] | None:
    """The edges of the run of channels that stands highest above its groups' levels, if noise would not do that."""
    widths = np.bincount(groups)
    seen, due = (np.append(0, np.cumsum(each)) for each in (counts, (np.bincount(groups, counts) / widths)[groups]))
    best, edges = LINE_DEVIANCE, None
    for width in (2**power for power in range(int(widths.max()).bit_length() - 1)):
        starts = np.arange(0, len(counts) - width + 1, max(width // 4, 1))
        found, expected = (total[starts + width] - total[starts] for total in (seen, due))
        if len(high := np.flatnonzero((found >= 3) & (found > 1.5 * expected))):
            deviance = 2 * (found[high] * np.log(found[high] / expected[high]) - found[high] + expected[high])
            if deviance.max() > best:
                best, edges = deviance.max(), [starts[high[deviance.argmax()]] + side for side in (0, width)]
    return edges


def measured_rows(
    file: InputFile, stack: Stack, rows: slice, channels: Channels, chosen: np.ndarray
) -> tuple[Measured, np.ndarray]:
    """In the chosen channels and averaged over groups, with those groups. One row may stand for all."""
    whole, first_channel, _, is_marked = read_measured(file)
    if file.path == stack.path and not is_marked:
        raise XsurveyError(f"{file.path}: is named as its own background; give another with --background")
    count = len(whole.counts)
    if count > 1 and (stack.is_cube or count != stack.values.shape[0]):
        raise XsurveyError(f"{file.path}: holds {count} spectra; give one, or one for each row of {stack.path.name}")
    columns = replace(stack, path=file.path, values=whole.counts, first_channel=first_channel, order=None).columns(
        channels, chosen
    )
    counts, reach, back_scale = (array[rows if count > 1 else slice(1)][:, columns] for array in whole)
    groups = np.array([groups_of(row) for row in counts])
    for row, group, good in zip(counts, groups, reach > 0, strict=True):
        row[:] = (np.bincount(group, row) / np.maximum(np.bincount(group, good), 1))[group]
    return Measured(counts, reach, back_scale), groups
