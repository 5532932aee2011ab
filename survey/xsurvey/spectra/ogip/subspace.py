"""The data subspace: the filters that CIAO, SAS and xselect record in the DSTYP, DSVAL and DSREF keywords."""

import math
import re
from typing import Any, NamedTuple

import numpy as np

from xsurvey.spectra.ogip.headers import Keywords
from xsurvey.store.keywords import text

RANGE = re.compile(r"([(\[]?)([^:()\[\]]*)(?::([^:()\[\]]*))?([)\]]?)")


class Filter(NamedTuple):
    """What was kept of one column, or of a pair of positions."""

    columns: tuple[str, ...]
    value: str  # ranges, a region, or "TABLE"
    table: str  # the name of the extension that holds its intervals or shapes

    def ranges(self) -> np.ndarray:
        """(range, 2), with both ends included. From text such as "0:0,2:4", ":12" or "(200:12000]"."""
        ranges = []
        for part in self.value.replace(" ", "").split(","):
            try:
                opening, low, high, closing = RANGE.fullmatch(part).groups()  # type: ignore[union-attr]
                start, stop = float(low or -math.inf), float((low if high is None else high) or math.inf)
            except (AttributeError, ValueError):
                raise ValueError(f"its filter on {self.columns[0]}, {self.value[:40]!r}, is not a range") from None
            ranges.append([
                math.nextafter(start, math.inf) if opening == "(" else start,
                math.nextafter(stop, -math.inf) if closing == ")" else stop,
            ])  # fmt: skip
        return np.array(ranges)

    def holds(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Whether it kept all values from each `low` to its `high`."""
        return np.any([(low >= start) & (high <= stop) for start, stop in self.ranges()], axis=0)


# An event passed all the filters of at least one component.
Component = list[Filter]


def read_subspace(keywords: Keywords) -> list[Component]:
    """Later components repeat the first one's filters where they state none."""
    types = {key[5:]: text(keywords, key).upper() for key in keywords if re.fullmatch(r"DSTYP\d+", key)}
    later = {int(match[1]) for key in keywords if (match := re.fullmatch(r"(\d+)DS(VAL?|REF?)\d+", key))}

    def stated(component: str, key: str, number: str) -> str:
        # A keyword has 8 characters at most, so that the 10th filter of the 10th component is 10DSVA10.
        return text(keywords, f"{component}{key}"[: 8 - len(number)] + number) or text(keywords, key + number)

    components = []
    for component in ("", *map(str, sorted(later))):
        filters = [
            Filter(_columns(kind), stated(component, "DSVAL", number), stated(component, "DSREF", number).upper())
            for number, kind in types.items()
        ]
        components.append([one._replace(table=one.table.rpartition(":")[2]) for one in filters if any(one[1:])])
    return components


def _columns(kind: str) -> tuple[str, ...]:
    """From "PI", "POS(X,Y)" or CIAO's names for pairs."""
    pairs = {"SKY": "X,Y", "DET": "DETX,DETY", "CHIP": "CHIPX,CHIPY", "TDET": "TDETX,TDETY"}
    return tuple(re.findall(r"\w+", pairs.get(kind, kind.rpartition("(")[2])))


def tables_by_name(hdus: Any) -> dict[str, Any]:
    """By each name that a filter may give it."""
    return {name: hdu for hdu in hdus[:0:-1] if not hdu.is_image for name in names_of(hdu)}


def names_of(hdu: Any) -> list[str]:
    """CIAO's name for an extension first."""
    name = hdu.name.upper()
    return [text(hdu.header, "HDUNAME").upper() or name, name, name + text(hdu.header, "EXTVER")] if name else []


def filters_on(subspace: list[Component], *columns: str) -> list[Filter]:
    """Those of every component, once each."""
    return list(dict.fromkeys(one for component in subspace for one in component if one.columns == columns))


def region_filters(subspace: list[Component]) -> list[Filter]:
    return list(dict.fromkeys(one for component in subspace for one in component if len(one.columns) == 2))
