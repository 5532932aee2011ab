"""OGIP PHA spectra of types I and II."""

from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.spectra import ogip
from xsurvey.spectra.settings import check_exposure
from xsurvey.spectra.stack import Stack, from_rates
from xsurvey.store.fitsfile import FitsArray


class _Table:
    """OGIP lets most things be a column or, where constant, a keyword."""

    def __init__(self, path: Path, plain: Path, hdu: Any) -> None:
        self.path, self.plain, self.hdu, self.names = path, plain, hdu, ogip.column_names(hdu)
        if hdu.header["XTENSION"] != "BINTABLE":
            raise ValueError("OGIP spectra are binary tables")
        self.data_column = next((name for name in ("COUNTS", "RATE") if name in self.names), None)
        if self.data_column is None:
            raise ValueError("it has neither COUNTS nor RATE")
        if hdu.header["NAXIS2"] == 0:
            raise ValueError("it has no rows")
        self.is_type_one = FitsArray.of_column(plain, hdu, self.data_column).shape[1] == 1

    def array(self, name: str) -> FitsArray:
        if self.hdu.columns[name].format.p_format:
            raise XsurveyError(f"{self.path}: {name} has variable length; write it as a fixed-width column")
        column = FitsArray.of_column(self.plain, self.hdu, name)
        return column.transpose(1, 0) if self.is_type_one else column

    def number(self, name: str, default: float) -> FitsArray | float:
        return self.array(name) if name in self.names else float(self.hdu.header.get(name, default))

    def texts(self, name: str, rows: int) -> list[str]:
        if name not in self.names:
            return [self.hdu.header.get(name) or ""] * rows
        return [text.decode() for text in self.array(name)[:, 0]]


def read_pha(
    path: Path, plain: Path, hdu: Any, exposure: float | None, barycentric: float | None = None
) -> list[Stack]:
    """One stack, or one for each run of rows that name the same files."""
    with ogip.reading(path, "PHA spectrum"):
        table = _Table(path, plain, hdu)
        values, is_rate = table.array(str(table.data_column)), table.data_column == "RATE"
        seconds = table.number("EXPOSURE", exposure or np.nan)
        if isinstance(seconds, float):
            if np.isnan(seconds):
                raise XsurveyError(f"{path}: has no EXPOSURE; give it with --exposure, in seconds")
            check_exposure(seconds, path)
        is_poisson = hdu.header.get("POISSERR") is True
        _check_counts(table, values[0], seconds if isinstance(seconds, float) else seconds[0], is_poisson)

        numbers = table.array("CHANNEL")[0] if "CHANNEL" in table.names else np.arange(values.shape[1])
        if len(numbers) != values.shape[1] or np.any(np.diff(np.sort(numbers)) != 1):
            raise ValueError("its CHANNEL numbers have gaps or repeats")
        shared = {
            "values": values,
            "exposure": seconds,
            "chunk": (1,),
            "first_channel": int(numbers.min()) if hdu.header.get("DETCHANS", 0) > len(numbers) else None,
            "order": None if np.all(np.diff(numbers) == 1) else np.argsort(numbers),
            "area_scale": table.number("AREASCAL", 1),
            "back_scale": table.number("BACKSCAL", 1),
            "quality": table.number("QUALITY", 0),
            "is_rate": is_rate,
            "is_poisson": is_poisson,
            "barycentric": barycentric,
        }
        stacks, start = [], 0
        for names, run in groupby(zip(*(table.texts(link, values.shape[0]) for link in ogip.LINKS), strict=True)):
            rmf, arf, background = (ogip.named_file(path, name) for name in names)
            rows = slice(start, start := start + len(list(run)))
            stacks.append(Stack(path, (rows,), rmf=rmf, arf=arf, background=background, **shared))  # type: ignore[arg-type]
    return stacks


def _check_counts(table: _Table, first: np.ndarray, seconds: np.ndarray | float, is_poisson: bool) -> None:
    remedy = "the C-statistic needs raw counts, so extract the total spectrum"
    if str(table.hdu.header.get("HDUCLAS2")).upper() == "NET":
        raise XsurveyError(f"{table.path}: is a net (background-subtracted) spectrum; {remedy}")
    counts = from_rates(first, seconds if table.data_column == "RATE" else 1.0)
    if not is_poisson and np.any(counts[np.isfinite(counts)] % 1):
        raise XsurveyError(f"{table.path}: its {table.data_column} values are not Poisson counts; {remedy}")
