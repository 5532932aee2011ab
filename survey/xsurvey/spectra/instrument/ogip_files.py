"""Writes spectra and responses as OGIP extensions (OGIP/92-007 and CAL/GEN/92-002)."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from astropy.io import fits

from xsurvey.spectra.instrument.channels import Channels
from xsurvey.spectra.ogip.rmf import Response
from xsurvey.store.keywords import plain

BAD_CHANNEL = 5
NO_FILES: dict[str, Any] = {"RESPFILE": "none", "ANCRFILE": "none", "BACKFILE": "none", "CORRFILE": "none"}


def labelled(labels: Mapping[str, str]) -> dict[str, str]:
    """The keywords that every OGIP extension needs."""
    usual = {"TELESCOP": "UNKNOWN", "INSTRUME": "UNKNOWN", "FILTER": "NONE", "CHANTYPE": "PI", "LONGSTRN": "OGIP 1.0"}
    return usual | {key: plain(text) for key, text in labels.items()}


def spectrum_keywords(numbers: np.ndarray, channel_column: int) -> dict[str, Any]:
    """Of a type I spectrum of Poisson counts that names no other file."""
    return NO_FILES | {
        "HDUCLASS": "OGIP", "HDUCLAS1": "SPECTRUM", "HDUCLAS2": "TOTAL", "HDUCLAS3": "COUNT", "HDUCLAS4": "TYPE:I",
        "HDUVERS": "1.2.1", "DETCHANS": len(numbers), "POISSERR": True, "SYS_ERR": 0, "GROUPING": 0, "CORRSCAL": 0.0,
        f"TLMIN{channel_column}": int(numbers.min()), f"TLMAX{channel_column}": int(numbers.max()),
    }  # fmt: skip


def _table(name: str, columns: list[fits.Column], channels: Channels | Response, **keywords: Any) -> fits.BinTableHDU:
    hdu = fits.BinTableHDU.from_columns(columns, name=name)
    hdu.header.update(labelled(channels.labels) | {"HDUCLASS": "OGIP"} | keywords)
    return hdu


def spectrum(
    channels: Channels, counts: np.ndarray, area_scale: np.ndarray, back_scale: np.ndarray, **keywords: Any
) -> fits.BinTableHDU:
    """A channel with an `area_scale` of 0 is a bad one."""
    good = (area_scale > 0) & (counts >= 0)
    counts = np.where(counts >= 0, counts, 0)
    is_whole = np.array_equal(counts, np.rint(counts)) and counts.max() < 2**31
    columns = [
        fits.Column("CHANNEL", "J", array=channels.numbers),
        fits.Column("COUNTS", "J" if is_whole else "D", "count", array=counts),
        fits.Column("QUALITY", "I", array=np.where(good, 0, BAD_CHANNEL)),
    ]
    for name, scale in (("AREASCAL", area_scale), ("BACKSCAL", back_scale)):
        usual = float(scale[good].max()) if good.any() else 1.0
        if np.allclose(scale[good], usual, rtol=1e-6, atol=0):
            keywords[name] = float(f"{usual:.7g}")
        else:
            columns.append(fits.Column(name, "E", array=np.where(good, scale, usual)))
    return _table("SPECTRUM", columns, channels, **spectrum_keywords(channels.numbers, 1) | keywords)


def effective_area(channels: Channels, bins: np.ndarray, area: np.ndarray) -> fits.BinTableHDU:
    columns = [*_energies(bins), fits.Column("SPECRESP", "E", "cm**2", array=area)]
    return _table("SPECRESP", columns, channels, HDUCLAS1="RESPONSE", HDUCLAS2="SPECRESP", HDUVERS="1.1.0")


def whole_response(channels: Channels, response: Response, factors: np.ndarray) -> list[fits.BinTableHDU]:
    """With its area, times a factor for each energy. Each energy grid in it gets an extension of its own."""
    bins, numbers, matrix = response.energy_bins, response.channel_numbers, response.matrix.sorted_indices()
    rows = []
    for energy, (start, stop) in enumerate(zip(matrix.indptr[:-1], matrix.indptr[1:], strict=True)):
        lit = matrix.indices[start:stop]
        opens = np.flatnonzero(np.diff(lit, prepend=-2) > 1)
        rows.append((numbers[lit[opens]], np.diff(opens, append=len(lit)), matrix.data[start:stop] * factors[energy]))
    rising = np.diff(bins[:, 0]) > 0
    common = {"HDUCLAS1": "RESPONSE", "DETCHANS": len(numbers)}
    hdus: list[fits.BinTableHDU] = []
    for part in np.split(np.arange(len(bins)), np.flatnonzero(rising != rising[0]) + 1):
        firsts, lengths, values = zip(*(rows[energy] for energy in part), strict=True)
        columns = [
            *_energies(bins[part]),
            fits.Column("N_GRP", "J", array=list(map(len, firsts))),
            fits.Column("F_CHAN", "PJ()", array=firsts),
            fits.Column("N_CHAN", "PJ()", array=lengths),
            fits.Column("MATRIX", "PE()", "cm**2", array=values),
        ]
        kind = {"HDUCLAS2": "RSP_MATRIX", "HDUCLAS3": "FULL", "HDUVERS": "1.3.0", "EXTVER": len(hdus) + 1}
        hdus.append(_table("SPECRESP MATRIX", columns, channels, **common, **kind, TLMIN4=int(numbers.min())))
    bounds = [fits.Column("CHANNEL", "J", array=numbers), *_energies(response.channel_bins, "E_MIN", "E_MAX")]
    return [*hdus, _table("EBOUNDS", bounds, channels, **common, HDUCLAS2="EBOUNDS", HDUVERS="1.2.0")]


def _energies(bins: np.ndarray, low: str = "ENERG_LO", high: str = "ENERG_HI") -> list[fits.Column]:
    return [fits.Column(name, "E", "keV", array=edges) for name, edges in zip((low, high), bins.T, strict=True)]
