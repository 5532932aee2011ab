"""The one task between the two passes: it lays out the map and chooses the bins."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from xsurvey.errors import XsurveyError, warn
from xsurvey.runtime.job import Done
from xsurvey.spectra.data.wcs import pixel_area, wcs_text
from xsurvey.spectra.fitting.plan import MAX_SPECTRA
from xsurvey.spectra.sky import stored
from xsurvey.spectra.sky.bins.images import mapped_bins, read_bin_map
from xsurvey.spectra.sky.bins.table import Table
from xsurvey.spectra.sky.bins.vignetting import read_vignetting
from xsurvey.spectra.sky.counting import Reader, SavedTally
from xsurvey.spectra.sky.field import Field
from xsurvey.spectra.sky.options import SkyOptions
from xsurvey.spectra.sky.regions import read_regions, region_bins
from xsurvey.store.zarr_store import Variable, add_variables, write_region

BINS_CHUNK = 4096
MAX_UNBINNED_SHARE = 0.01  # of the counts, without a warning


@dataclass(frozen=True)
class Binning:
    source: Path  # for messages
    readers: Sequence[Reader]
    tallies: list[list[Path]]  # of each reader
    options: SkyOptions
    default_counts: int
    table: Table
    pointing: tuple[float, float] | None
    store: Path
    lookup: Path  # gets each key's bin, and a last -1 for all other keys


def make_bins(task: Binning) -> Done:
    tallies = [[SavedTally(path) for path in own] for own in task.tallies]
    field: Field = type(task.readers[0]).field(task.readers, tallies)  # type: ignore[attr-defined]
    energies, vignetting = np.ones(1), None
    if task.options.vignetting:
        energies, vignetting = read_vignetting(task.options.vignetting.path, task.pointing)
        field = field.only(sum(vignetting.at(field)) > 0)  # type: ignore[arg-type]
    if not field.counts.any():
        raise XsurveyError(f"{task.source}: has no counts in the band; check --band and the response")
    labels = _labels(task, field)
    numbers = np.unique(labels[labels >= 0])
    if len(numbers) > MAX_SPECTRA:
        raise XsurveyError(f"{task.source}: {len(numbers):,} bins exceed the limit of {MAX_SPECTRA:,}; make fewer")
    files = [*_paint(task, "bin", field, labels), *_paint(task, "pixel_counts", field, field.counts)]
    lookup = np.full(field.keys.max() + 2, -1, np.int32)
    # From here on, only the pixels in bins. A large map's arrays are let go as soon as they can be.
    field, labels = field.only(labels >= 0), labels[labels >= 0]
    bins = np.searchsorted(numbers, labels).astype(np.int32)
    lookup[field.keys[field.keys >= 0]] = bins[field.keys >= 0]
    np.save(task.lookup, lookup)
    rows = _table_rows(task.table, field, labels).astype(np.int32)
    del lookup, labels
    listed = np.array([row.seconds for row in task.table.rows])
    seconds = field.seconds if np.isnan(listed).all() else np.where(np.isnan(listed)[rows], field.seconds, listed[rows])

    pixels = np.bincount(bins)
    exposure = (np.bincount(bins, seconds) / pixels).round(6)
    planes = vignetting.at(field) if vignetting else [1.0]
    kept_seconds = seconds * field.sensitivity.xrays[field.y, field.x] if field.sensitivity else seconds
    throughput = np.column_stack([np.bincount(bins, kept_seconds * plane) / exposure for plane in planes])
    back_scale = pixels * field.back_scale
    if field.sensitivity:
        energies, throughput = field.sensitivity.with_energy(energies, throughput)
        back_scale = np.bincount(bins, field.sensitivity.back_scale[field.y, field.x]).astype(float)
    setups, setup = _setups(task.table, numbers, bins, rows, seconds)
    of_bins = {
        "bin": numbers,
        "pixels": pixels,
        "exposure": exposure,
        "sky_area": pixels * field.area * (pixel_area(field.wcs) or np.nan),
        "back_scale": back_scale,
        "setup": setup,
    }
    group = task.store / stored.GROUP
    files += [
        *_paint(task, "pixels", field, pixels.astype(np.int32)[bins]),
        *_write(group, stored.OF_BINS, of_bins, {"spectrum": BINS_CHUNK}),
        *_write(
            group,
            {"throughput": stored.THROUGHPUT},
            {"throughput": throughput},
            {"spectrum": BINS_CHUNK, "energy": len(energies)},
        ),
    ]
    layout = {"shape": field.shown.shape, "physical": field.physical, "wcs": wcs_text(field.wcs)}
    found = {"bins": len(numbers), "pixels": len(bins), "energies": energies.tolist(), "setups": setups}
    return Done(layout | found | {"counts": round(field.counts.sum())}, [*files, task.lookup])


def _labels(task: Binning, field: Field) -> np.ndarray:
    """Each pixel's bin number, or -1."""
    options = task.options
    if options.regions is not None:
        return region_bins(read_regions(options.regions), field)
    if options.bin_map:
        return mapped_bins(read_bin_map(options.bin_map.path), field)
    if (options.min_counts or 0) > field.counts.sum():
        raise XsurveyError(f"{task.source}: has only {field.counts.sum():,.0f} counts in the band; lower --min-counts")
    if least := task.default_counts if options.min_counts is None else options.min_counts:
        return _adaptive_labels(task.source, field, least)
    lit = field.counts > 0
    return np.where(lit, field.keys if field.is_numbered else np.cumsum(lit, dtype=np.int32) - 1, -1)


def _adaptive_labels(source: Path, field: Field, least: int) -> np.ndarray:
    from xsurvey.spectra.sky.bins.voronoi import voronoi_bins

    x, y = (axis if field.area == 1 else axis / np.sqrt(field.area) for axis in (field.x, field.y))
    labels = voronoi_bins(x, y, field.counts, least, shown=field.shown)
    if (share := field.counts[labels < 0].sum() / field.counts.sum()) > MAX_UNBINNED_SHARE:
        warn(
            f"{source}: {share:.0%} of the counts are in no bin, being in separate patches with under {least:,} each; "
            "lower --min-counts, or draw regions"
        )
    return labels


def _table_rows(table: Table, field: Field, labels: np.ndarray) -> np.ndarray:
    if table.key == "pixel" and not field.is_numbered:
        raise XsurveyError(f"{table.path}: the input has no numbered detector pixels; list bins instead")
    return table.rows_of(field.keys if table.key == "pixel" else labels)


def _setups(
    table: Table, numbers: np.ndarray, bins: np.ndarray, rows: np.ndarray, seconds: np.ndarray
) -> tuple[list[list[tuple[int, float]]], np.ndarray]:
    """The distinct mixtures of the table's rows, by shares of the exposure, and which each bin has."""
    firsts: dict[Any, int] = {}
    alike = np.array([firsts.setdefault(row[:2], place) for place, row in enumerate(table.rows)])
    if len(firsts) == 1:
        return [[(0, 1.0)]], np.zeros(len(numbers), int)
    pairs, inverse = np.unique(bins.astype(np.int64) * len(table.rows) + alike[rows], return_inverse=True)
    owners, rows = np.divmod(pairs, len(table.rows))
    shares = np.bincount(inverse, seconds) / np.bincount(bins, seconds)[owners]
    distinct: dict[tuple[tuple[int, float], ...], int] = {}
    setup = []
    for owner, parts in groupby(zip(owners, rows.tolist(), shares.tolist(), strict=True), lambda part: part[0]):
        mixture = tuple((row, round(share, 9)) for _, row, share in parts)
        if len({table.rows[row].background for row, _ in mixture}) > 1:
            raise XsurveyError(
                f"{table.path}: gives the pixels of bin {numbers[owner]} different backgrounds; "
                "name one for all the pixels that share a bin"
            )
        setup.append(distinct.setdefault(mixture, len(distinct)))
    return list(map(list, distinct)), np.array(setup)


def _paint(task: Binning, name: str, field: Field, values: np.ndarray) -> list[Path]:
    variable, chunks = stored.ON_MAP[name], {"y": stored.MAP_CHUNK, "x": stored.MAP_CHUNK}
    return _write(task.store, {name: variable}, {name: field.painted(values, variable.missing)}, chunks)


def _write(
    group: Path, variables: Mapping[str, Variable], arrays: Mapping[str, np.ndarray], chunks: Mapping[str, int]
) -> list[Path]:
    sizes = dict(zip(chunks, next(iter(arrays.values())).shape, strict=True))
    add_variables(group, variables, sizes, tuple(min(chunks[name], size) for name, size in sizes.items()))
    typed = {name: values.astype(variables[name].dtype, copy=False) for name, values in arrays.items()}
    return [*write_region(group, (), typed), *(group / name / "zarr.json" for name in arrays)]
