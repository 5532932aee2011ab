"""What the page of a map store holds: its panels, its bins' values, and as many spectra as there is room for."""

import json
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from xsurvey.errors import XsurveyError
from xsurvey.results.component_lines import Line, component_lines
from xsurvey.results.grouping import LEAST_COUNTS, Grouped
from xsurvey.results.map_panels import Panels
from xsurvey.results.maps import Maps
from xsurvey.results.packing import packed, rounded
from xsurvey.results.scales import title_of, units_of
from xsurvey.results.spectrum_plot import grouped_spectra
from xsurvey.spectra.review.fitted_store import FittedStore

TABLE_NUMBERS = 3_000_000  # under 3 bytes each
FEWEST_GROUPS, MAX_GROUPS = 500, 6000
LEAST_BYTES, MAX_BYTES = 7.5, 10  # that a group takes in the page
SPECTRA_A_BATCH = 32
BITS = {"energy": 17, "width": 10, "counts": 23, "model": 15, "background": 7}  # in the order that the page expects
MAX_COMPONENTS, COMPONENT_BITS, COMPONENT_BYTES = 8, 7, 1.5  # the last is the most that each adds to a group
UNLISTED = ("bin", "back_scale", "sky_area")
GOLDEN = (5**0.5 - 1) / 2

Columns = dict[str | Line, np.ndarray]  # of one spectrum


def priority(maps: Maps, wanted: Sequence[int]) -> np.ndarray:
    """Rows: those asked for, the brightest, and then the rest in an order that is evenly spread however cut."""
    counts = np.nan_to_num(maps.bins["counts"].values)
    rank = np.arange(maps.count) * GOLDEN % 1 + (counts <= 0)
    rank[counts.argmax()] = -1
    rank[[maps.row_of(number) for number in wanted]] = np.arange(len(wanted)) - len(wanted) - 1
    return np.argsort(rank, kind="stable")


def page_of(panels: Panels, order: np.ndarray) -> dict[str, Any]:
    """All but the spectra."""
    maps, status = panels.maps, panels.maps.data["status"].values
    flags = [
        {**flag._asdict(), "veil": panels.highlight(status & flag.bit > 0) if maps.is_image else None}
        for flag in maps.flags
        if flag.bins
    ]
    frozen = {name: np.nanmax(maps.whole(name).values) for name in maps.parameters if name not in maps.free}
    return {
        "maps": maps,
        "layout": panels.shared(),
        "panels": [panels.panel(name) for name in panels.names] if maps.is_image or maps.count > 1 else [],
        "flags": flags,
        "unflagged": int(np.count_nonzero(maps.bins["status"].values == 0)),
        "frozen": [f"{name} = {value:g} {units_of(maps.data[name])}".strip() for name, value in frozen.items()],
        "data": _table(maps, order),
    }


def _table(maps: Maps, order: np.ndarray) -> dict[str, Any]:
    names = [name for name in maps.bins if not name.endswith("_guess") and name not in UNLISTED]
    listed = np.sort(order[: TABLE_NUMBERS // (len(names) + 3)])
    bins = xr.Dataset({name: maps.bins[name][listed] for name in names})
    columns, (x, y) = {name: _column(bins, name) for name in names}, maps.centres(listed)
    places = {"bin": maps.numbers[listed], "x": np.rint(x), "y": np.rint(y)}
    if maps.wcs and maps.wcs.wcs.lngtyp == "RA":
        ra, dec = maps.wcs.pixel_to_world_values(x, y)[:: 1 if maps.wcs.wcs.lng == 0 else -1]
        places |= {"ra": np.rint(np.nan_to_num(ra) * 1e5), "dec": np.rint(np.nan_to_num(dec) * 1e5)}
    files = maps.attrs["inputs"]
    rows = [*maps.parameters, "n_components", *maps.others, "barycentric", "exposure", "cstat", "dof"]
    return {
        "store": shlex.quote(str(maps.result.path)),
        "shape": maps.shape if maps.is_image else (1, *maps.shape),
        "isImage": maps.is_image,
        "listed": len(listed),
        "first": int(maps.numbers[order[0]]),
        "places": {name: packed(np.diff(values, prepend=0).astype(np.int32)) for name, values in places.items()},
        "columns": {name: packed(values) for name, values in columns.items()},
        "binImage": packed(maps.bin_image.astype(np.int32)) if maps.is_binned else None,
        "step": maps.step if maps.is_image else 1,
        "rows": [
            {
                "name": name,
                "title": title_of(name),
                "units": units_of(bins[name]),
                "meaning": bins[name].attrs.get("long_name", ""),
            }
            for name in sorted(dict.fromkeys(rows), key=maps.is_of_background)
            if name in names
        ],
        "flags": [flag._asdict() for flag in maps.flags],
        "files": {int(row): Path(files[row]["path"]).name for row in np.unique(bins["input"].values[:20_000])}
        if "input" in names
        else {},
    }


def _column(bins: xr.Dataset, name: str) -> np.ndarray:
    """A value may be known to many digits, but its error and the distances to its interval's ends need few."""
    stem, _, ending = name.rpartition("_")
    if ending not in ("low", "high") or stem not in bins:
        return rounded(bins[name].values, 8 if ending == "err" else 23)
    distance = (bins[name] - bins[stem]).values
    return np.where(bins[name].values == 0, rounded(distance, 23), rounded(distance, 9))


def spectra_of(maps: Maps, order: np.ndarray, room: int) -> tuple[list[dict[str, Any]], str | None]:
    """Batches that fit in `room` bytes, and why there are none if that is so."""
    try:
        store = FittedStore(maps.result.path)
        group_bytes = MAX_BYTES + COMPONENT_BYTES * len(store.components(MAX_COMPONENTS))
        groups = int(np.clip(room / group_bytes / len(order), FEWEST_GROUPS, MAX_GROUPS))
        sizes = np.clip(np.nan_to_num(maps.bins["counts"].values[order]) / LEAST_COUNTS, 16, groups)
        chosen = maps.numbers[order[: np.searchsorted(np.cumsum(sizes) * LEAST_BYTES, room) + 1]]
        stored_order = np.sort(chosen).tolist()
        found = grouped_spectra(store, stored_order, groups=groups, components=MAX_COMPONENTS)
        spectra = dict(zip(stored_order, map(_rounded_columns, found), strict=True))
    except XsurveyError as error:
        return [], str(error)
    batches = []
    for start in range(0, len(chosen), SPECTRA_A_BATCH):
        batch = _batch({number: spectra[number] for number in chosen[start : start + SPECTRA_A_BATCH].tolist()})
        if (room := room - len(json.dumps(batch))) < 0:
            break
        batches.append(batch)
    return batches, None


def _rounded_columns(spectrum: Grouped) -> Columns:
    columns: Columns = {name: rounded(getattr(spectrum, name), bits) for name, bits in BITS.items()}
    return columns | {line: rounded(values, COMPONENT_BITS) for line, values in component_lines(spectrum).items()}


def _batch(spectra: dict[int, Columns]) -> dict[str, Any]:
    """A component that only some of these bins have is all zeros in the others."""
    lines = sorted({key for columns in spectra.values() for key in columns if isinstance(key, Line)})
    keys: list[str | Line] = [*BITS, *lines]
    blocks = [
        np.stack([columns.get(key, np.zeros_like(columns["energy"])) for key in keys]) for columns in spectra.values()
    ]
    return {
        "bins": list(spectra),
        "sizes": [block.shape[1] for block in blocks],
        "lines": [line._asdict() for line in lines],
        "values": packed(np.hstack(blocks)),
    }
