"""OGIP PHA spectra of types I and II, of sources and of backgrounds."""

import re
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.spectra import ogip
from xsurvey.spectra.band import Flaw
from xsurvey.spectra.data.stack import Numbering, Stack, check_exposure, from_rates
from xsurvey.store import keywords
from xsurvey.store.fitsfile import FitsArray

# Chandra's gratings keep a background from either side of the source, each with its own BACKSCAL.
BACKGROUND_COLUMNS = {"BACKGROUND_UP": "BACKSCUP", "BACKGROUND_DOWN": "BACKSCDN"}
LARGEST = 1e20  # more is a fill value
_OTHER_BACKGROUND = re.compile(r"BACKGROUND|(BG|BKG|BGD|BACK)_?(COUNTS|RATE)")
_NOT_PER_CHANNEL = re.compile(r"ev|erg|ang|cm|m\W*2|arc|deg|sr", re.IGNORECASE)


class PhaTable:
    """A SPECTRUM extension, in which most things may be a column or, where constant, a keyword.

    Arrays are (spectrum, channel), in the file's order; a channel axis of length 1 stands for all.
    """

    def __init__(self, path: Path, plain: Path, hdu: Any) -> None:
        self.path, self.plain, self.hdu, self.header = path, plain, hdu, hdu.header
        self.names = ogip.column_names(hdu)
        if hdu.header["XTENSION"] != "BINTABLE":
            raise ValueError("OGIP spectra are binary tables")
        if not (data := [name for name in ("COUNTS", "RATE") if name in self.names]):
            raise ValueError("it has neither COUNTS nor RATE")
        if hdu.header["NAXIS2"] == 0:
            raise ValueError("it has no rows")
        self.is_rate = data[0] == "RATE"
        self._is_type_one = FitsArray.of_column(plain, hdu, data[0]).shape[1] == 1
        self.values = self.counted(data[0])

    def array(self, name: str) -> FitsArray:
        if self.hdu.columns[name].format.p_format:
            raise XsurveyError(f"{self.path}: {name} has variable length; write it as a fixed-width column")
        column = FitsArray.of_column(self.plain, self.hdu, name)
        return column.transpose(1, 0) if self._is_type_one else column

    def counted(self, name: str) -> FitsArray:
        """A column of counts or, in a spectrum of rates, of counts/s."""
        unit = str(self.hdu.columns[name].unit or "")
        if _NOT_PER_CHANNEL.search(re.sub("(?i)events?", "", unit)):
            raise ValueError(f"{name} is in {unit!r}, not in counts for each channel")
        for rate in ("ct/s", "1/s"):
            with suppress(ValueError):
                factor = keywords.unit_factor(unit, rate, name)
                break
        else:  # counts, by any name; writers also put that on rates
            return self._numeric(name)
        if not self.is_rate and unit.strip().lower() not in keywords.NO_UNIT:
            raise ValueError(f"{name} is in {unit!r}, so it may be counts or a rate; call rates RATE")
        return self._numeric(name).times(factor)

    def _numeric(self, name: str) -> FitsArray:
        column = self.array(name)
        if np.dtype(column.dtype).kind not in "iuf" or (column.is_logical and name != "QUALITY"):
            raise ValueError(f"{name} does not hold numbers")
        if (np.abs(_first_and_last(column)) > LARGEST).all():
            raise ValueError(f"{name} holds only fill values")
        return column

    def number(self, name: str) -> FitsArray | float | None:
        if name not in self.names:
            return keywords.number(self.header, name)
        column = self._numeric(name)
        if column.shape[1] not in (1, self.values.shape[1]):
            raise ValueError(f"{name} has {column.shape[1]:,} values for {self.values.shape[1]:,} channels")
        return column

    def texts(self, name: str) -> list[str]:
        if name not in self.names:
            return [keywords.text(self.header, name)] * self.values.shape[0]
        if np.dtype((column := self.array(name)).dtype).kind != "S":
            raise ValueError(f"{name} does not hold text")
        return [text.partition(b"\0")[0].decode() for text in column[:, 0]]

    def exposure(self, default: float | None) -> FitsArray | float:
        """In seconds."""
        seconds = self.number("EXPOSURE")
        if isinstance(seconds, FitsArray):
            return seconds.times(keywords.unit_factor(self.hdu.columns["EXPOSURE"].unit, "s", "EXPOSURE"))
        if seconds is not None:
            seconds *= keywords.comment_factor(self.header, "EXPOSURE", "s")
        elif (seconds := default) is None:
            raise XsurveyError(f"{self.path}: has no EXPOSURE; add it, or give a source's with --exposure, in seconds")
        return check_exposure(seconds, self.path)

    def area_scale(self) -> FitsArray | float:
        scale = self.number("AREASCAL")
        if isinstance(scale, float) and scale <= 0:
            raise ValueError(f"AREASCAL = {scale:g} is not positive")
        return 1.0 if scale is None else scale

    def quality(self) -> FitsArray | float:
        if "QUALITY" not in self.names and isinstance(is_bad := self.header.get("QUALITY"), bool):
            return float(is_bad)
        return self.number("QUALITY") or 0.0

    def numbering(self) -> Numbering:
        held = self.values.shape[1]
        if "CHANNEL" not in self.names:
            return Numbering()
        numbers, last = self._numeric("CHANNEL")[[0, -1]].astype(float)
        if len(numbers) != held or np.any(np.diff(np.sort(numbers)) != 1) or np.any(numbers != last):
            raise ValueError("its CHANNEL numbers have gaps or repeats, or differ between rows")
        order = None if np.all(np.diff(numbers) == 1) else np.argsort(numbers)
        if (total := int(keywords.number(self.header, "DETCHANS", 0))) <= held:
            return Numbering(order)
        origin = ogip.first_channel(self.hdu, "CHANNEL")
        return Numbering(order, total, int(numbers.min()), origin if origin in (0, 1) else None)

    @property
    def background_columns(self) -> list[str]:
        return [name for name in BACKGROUND_COLUMNS if name in self.names]


def spectrum_tables(hdus: Any) -> tuple[list[Any], list[Any]]:
    """The SPECTRUM extensions of sources, and those marked as backgrounds."""
    found = ogip.tables(hdus, "SPECTRUM")
    is_background = [keywords.text(hdu.header, "HDUCLAS2").upper() == "BKG" for hdu in found]
    sources, backgrounds = (
        [hdu for hdu, marked in zip(found, is_background, strict=True) if marked == wanted] for wanted in (False, True)
    )
    return sources, backgrounds


def read_pha(path: Path, plain: Path, hdus: Any, exposure: float | None, barycentric: float | None) -> list[Stack]:
    """One stack, or one for each run of rows that name the same files."""
    with ogip.reading(path, "PHA spectrum"):
        sources, backgrounds = spectrum_tables(hdus)
        table = PhaTable(path, plain, (sources or backgrounds)[0])
        stated = None if "EXPOSURE" in table.header else keywords.number(hdus[0].header, "EXPOSURE")
        seconds, is_poisson = table.exposure(stated or exposure), bool(keywords.logical(table.header, "POISSERR"))
        links = [table.texts(link) for link in ogip.LINKS]
        doubts = [
            _check_counts(table, seconds if isinstance(seconds, float) else seconds[0], is_poisson),
            _systematic_error(table),
            _mixed_orders(table, links),
            _unused_spectra(table, len(sources), len(backgrounds), links[2][0]),
        ]
        shared: dict[str, Any] = {
            "values": table.values,
            "exposure": seconds,
            "chunk": (1,),
            "numbering": table.numbering(),
            "area_scale": table.area_scale(),
            "back_scale": table.number("BACKSCAL"),
            "quality": table.quality(),
            "is_rate": table.is_rate,
            "is_poisson": is_poisson,
            "barycentric": barycentric,
            "correction": _correction(table),
            "labels": ogip.labels(hdus[0].header, table.header),
            "flaws": tuple(Flaw(f"{path}: {doubt}") for doubt in doubts if doubt),
        }
        stacks, start = [], 0
        for names, run in groupby(zip(*links, strict=True)):
            rmf, arf, background = (ogip.named_file(path, name) for name in names)
            if table.background_columns and not background:
                background = path
            rows = slice(start, start := start + len(list(run)))
            stacks.append(Stack(path, (rows,), rmf=rmf, arf=arf, background=background, **shared))
    return stacks


def _check_counts(table: PhaTable, seconds: np.ndarray | float, is_poisson: bool) -> str | None:
    """Refuses a first spectrum that is not of raw counts, and doubts one whose stated errors say so."""
    remedy = "the C-statistic needs raw counts, so extract the total spectrum"
    if keywords.text(table.header, "HDUCLAS2").upper() == "NET":
        raise XsurveyError(f"{table.path}: is a net (background-subtracted) spectrum; {remedy}")
    if is_poisson:
        return None
    to_counts = seconds if table.is_rate else 1.0
    counts = from_rates(table.values[0], to_counts)
    if np.any(counts[np.isfinite(counts)] % 1):
        raise XsurveyError(
            f"{table.path}: its {'RATE' if table.is_rate else 'COUNTS'} values are not Poisson counts; {remedy}"
        )
    if "STAT_ERR" in table.names and not has_poisson_errors(counts, table.counted("STAT_ERR")[0] * to_counts):
        return f"its STAT_ERR is not that of its counts, as if they had been scaled or subtracted; {remedy}"
    return None


def has_poisson_errors(counts: np.ndarray, errors: np.ndarray) -> bool:
    """Whether these lie between the square roots and Gehrels's approximation, or are not given."""
    stated = (counts > 0) & (errors > 0) & np.isfinite(counts + errors)
    variance, gehrels = np.sum(errors[stated] ** 2), np.sum((1 + np.sqrt(counts[stated] + 0.75)) ** 2)
    return bool(0.9 * counts[stated].sum() <= variance < 1.05 * gehrels + 1)


def _first_and_last(values: FitsArray | float | None) -> np.ndarray:
    return values[[0, -1]] if isinstance(values, FitsArray) else np.array(values or 0.0)


def _systematic_error(table: PhaTable) -> str | None:
    if (share := np.nan_to_num(_first_and_last(table.number("SYS_ERR"))).max()) > 0:
        return f"states a SYS_ERR of up to {share:.2g}, which the C-statistic cannot use; the errors are statistical"
    return None


def _correction(table: PhaTable) -> Path | None:
    """The file that XSPEC would subtract."""
    named = next(filter(None, (ogip.named_file(table.path, name) for name in set(table.texts("CORRFILE")))), None)
    if named is None or (scale := table.number("CORRSCAL")) is None:
        return named
    return named if np.any(scale[:] if isinstance(scale, FitsArray) else scale) else None


def _mixed_orders(table: PhaTable, links: list[list[str]]) -> str | None:
    for name in {"TG_M", "TG_PART"} & {*table.names}:
        if len(np.unique(table.array(name)[:])) > len(set(zip(*links[:2], strict=True))):
            return "its rows are of several grating orders or arms, but get one response; only that one's fit holds"
    return None


def _unused_spectra(table: PhaTable, sources: int, backgrounds: int, backfile: str) -> str | None:
    if sources > 1:
        return f"has {sources} SPECTRUM extensions, of which only the first is fitted; save the others as files"
    if ogip.named_file(table.path, backfile) or table.background_columns:
        return None
    columns = [name for name in table.names if _OTHER_BACKGROUND.fullmatch(name)]
    if columns or (sources and backgrounds):
        where = columns[0] if columns else "an extension"
        return f"holds a background in {where}, which BACKFILE does not name; to use one, give it with --background"
    return None
