"""Backgrounds: OGIP spectra and templates, and how much of one lies under a spectrum."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.spectra import ogip
from xsurvey.spectra.channels import Channels
from xsurvey.spectra.settings import PathArgument, Span, check_exposure
from xsurvey.spectra.stack import BAD_QUALITY, Stack, from_rates
from xsurvey.spectra.template import read_template
from xsurvey.store.fitsfile import open_fits
from xsurvey.store.provenance import InputFile

LEAST_TO_SPLIT = 32  # counts; the halves then hold enough that fitting their levels biases nothing
EXACT_COUNTS = 1e9  # stand for a background that states no errors


@dataclass(frozen=True)
class Backgrounds:
    """The user's choices. With none, each spectrum has the background that its BACKFILE names."""

    spectrum: InputFile | None = None
    template: InputFile | None = None
    area: float | None = None  # arcmin^2 from which `spectrum` was taken
    ignore: bool = False

    @classmethod
    def checked(
        cls, spectrum: PathArgument | None, template: PathArgument | None, area: float | None, ignore: bool
    ) -> "Backgrounds":
        if str(spectrum).lower() == "none" and spectrum is not None:
            spectrum, ignore = None, True
        if (spectrum is not None) + (template is not None) + ignore > 1:
            raise XsurveyError("give only one of --background, --background-template and --ignore-background")
        if area is not None and (template is not None or ignore or not 0 < area < np.inf):
            raise XsurveyError(f"--background-area {area:g}: is the area of a background spectrum; give it in arcmin^2")
        return cls(*(None if path is None else InputFile.at(path) for path in (spectrum, template)), area, ignore)  # type: ignore[arg-type, call-arg]

    @property
    def follows_headers(self) -> bool:
        return not (self.spectrum or self.template or self.ignore)

    def file_for(self, named: Path | None) -> InputFile | None:
        return InputFile.at(named) if self.follows_headers and named and named.exists() else self.spectrum

    def is_lost(self, named: Path | None) -> bool:
        return self.follows_headers and named is not None and not named.exists()

    def choices(self) -> dict[str, Any]:
        given = {
            "background": "template" if self.template else self.spectrum and "spectrum",
            "background_area": self.area,
        }
        return {"ignore_background": self.ignore} | {name: value for name, value in given.items() if value}

    def record(self, named: Iterable[Path | None], band: Span) -> list[dict[str, str]]:
        """The files in use. A mistake in the first shows now."""
        if self.template:
            read_template(self.template, band)
            return [self.template.record()]
        files = list(dict.fromkeys(filter(None, map(self.file_for, dict.fromkeys(named)))))
        if files:
            read_measured(files[0])
        return [file.record() for file in files]


class Measured(NamedTuple):
    """Arrays are (spectrum, channel), with the channels in rising order."""

    counts: np.ndarray
    reach: np.ndarray  # exposure times AREASCAL; 0 for a bad channel
    back_scale: np.ndarray


@lru_cache(maxsize=4)
def read_measured(file: InputFile) -> Measured:
    with open_fits(file.path) as hdus, ogip.reading(file.path, "background spectrum"):
        hdu = hdus["SPECTRUM"]
        names = ogip.column_names(hdu)
        stored = np.array(hdu.data["COUNTS" if "COUNTS" in names else "RATE"], float)
        values = np.atleast_2d(stored)

        def number(name: str, default: Any) -> np.ndarray:
            given = np.array(hdu.data[name] if name in names else hdu.header.get(name, default), float)
            return np.broadcast_to(given[:, None] if given.ndim == 1 < stored.ndim else given, values.shape)

        seconds, errors = number("EXPOSURE", 0), number("STAT_ERR", 0)
        check_exposure(seconds.min(), file.path)
        to_counts = np.ones(1) if "COUNTS" in names else seconds
        counts = from_rates(values, to_counts)
        good = ~np.isin(number("QUALITY", 0), BAD_QUALITY) & (number("BACKSCAL", 1) > 0)
        if not np.all(counts[good] >= 0):
            raise ValueError("it holds negative or NaN values")
        counts = np.where(good, counts, 0)
        worth = 1.0
        if np.any(counts % 1) or (errors.any() and hdu.header.get("POISSERR") is not True):
            # Scaled or modelled: it stands for as many raw counts as would have its errors.
            variance = np.sum((errors * to_counts)[counts > 0] ** 2)
            worth = counts.sum() / variance if variance else EXACT_COUNTS / max(counts.sum(), 1e-30)
        order = np.argsort(number("CHANNEL", 0)[0], kind="stable")
        reach = worth * seconds * number("AREASCAL", 1) * good
        return Measured(worth * counts[:, order], reach[:, order], number("BACKSCAL", 1)[:, order])


def groups_of(counts: np.ndarray) -> np.ndarray:
    """A group for each channel, from halving the band for as long as a part holds enough counts.

    Closing each group once it reached some total would tie its width to its noise, and bias the level.
    """
    below, cuts = np.append(0, np.cumsum(counts)), np.zeros(len(counts), np.int32)
    starts, stops = np.array([0]), np.array([len(counts)])
    while len(starts):
        split = (below[stops] - below[starts] >= LEAST_TO_SPLIT) & (stops - starts > 1)
        middles = (starts + stops)[split] // 2
        cuts[middles] = 1
        starts, stops = np.append(starts[split], middles), np.append(middles, stops[split])
    return np.cumsum(cuts, dtype=np.int32)


def measured_rows(
    file: InputFile, stack: Stack, rows: slice, channels: Channels, chosen: np.ndarray
) -> tuple[Measured, np.ndarray]:
    """In the chosen channels and averaged over groups, with those groups. One row may stand for all."""
    whole = read_measured(file)
    count, held = whole.counts.shape
    if held != len(channels.numbers):
        raise XsurveyError(
            f"{file.path}: has {held:,} channels but {channels.source.name} has {len(channels.numbers):,}; "
            "use the background made for this spectrum"
        )
    if count > 1 and (stack.is_cube or count != stack.values.shape[0]):
        raise XsurveyError(f"{file.path}: holds {count} spectra; give one, or one for each row of {stack.path.name}")
    counts, reach, back_scale = (array[rows if count > 1 else slice(1)][:, channels.ranks[chosen]] for array in whole)
    groups = np.array([groups_of(row) for row in counts])
    for row, group, good in zip(counts, groups, reach > 0, strict=True):
        row[:] = (np.bincount(group, row) / np.maximum(np.bincount(group, good), 1))[group]
    return Measured(counts, reach, back_scale), groups
