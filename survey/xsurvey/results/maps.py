"""A map store as images and a table of bins, whichever way its spectra were gathered."""

import copy
import math
import warnings
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import xarray as xr

from xsurvey.errors import XsurveyError
from xsurvey.results.bin_columns import BinColumns
from xsurvey.results.stores import Result
from xsurvey.spectra.atomic import ELEMENTS
from xsurvey.spectra.band import Band
from xsurvey.spectra.models.choices import BACKGROUND_PREFIX
from xsurvey.store.zarr_store import MAX_LOADED_BYTES, loaded_if_small, open_store

if TYPE_CHECKING:
    from astropy.wcs import WCS

BLOCK_ROWS = 512
MASKED = "is_masked"  # a selection's coordinate, since its `status` cannot hold NaN
COMPANIONS = ("_err", "_low", "_high", "_guess")
BOOKKEEPING = ("status", "cstat", "dof", "bin", "input", "row", "barycentric")
PLASMA_ORDER = ("kT", "kT_sigma", "abundance", "bulk_velocity", "redshift", "velocity", "norm")
MILD = ("at_bound", "background_ignored")
EXPLANATIONS = {
    "empty": "No counts in the band, so there is no fit.",
    "not_converged": "The fit was still moving when it stopped.",
    "at_bound": "A parameter is at its limit, most often an unresolved line width. The others are usually sound.",
    "unconstrained": "Too few counts: an error is too large for the value to mean much.",
    "ambiguous_redshift": "Another redshift fits almost as well, so the lines may be misidentified.",
    "poor_fit": "The residuals exceed Poisson noise. The values are the best fit of a model that is incomplete.",
    "bad_data": "Negative, NaN or fractional counts.",
    "background_ignored": "The spectrum names a background that the fit did not use.",
    "impostor": "A power law, or neutral iron at another redshift, fits as well, so this may be no such plasma.",
}


def split_component(name: str) -> tuple[str, str]:
    """`kT_2` is the second plasma's `kT`."""
    stem, _, last = name.rpartition("_")
    return (stem, last) if last.isdigit() else (name, "")


class Flag(NamedTuple):
    name: str
    bit: int
    bins: int
    is_mild: bool
    explanation: str


class Maps:
    """A bin is whatever was fitted as one spectrum: a file's row, a cube's pixel, or a group of pixels.

    `data`, `bin_image`, `limits` and `flagged` are for pictures, and hold every `step`th row and column.
    """

    def __init__(self, result: Result) -> None:
        self.result, self.attrs = result, result.data.attrs
        self.dimensions, self.shape = result.data["status"].dims, result.data["status"].shape
        self._pixels = self._along(result.data, self.dimensions)
        self.names = list(map(str, self._pixels.data_vars))
        self.is_image, self.is_binned = len(self.shape) == 2, "bin" in self.names
        self.step = math.ceil((self._pixels.nbytes / MAX_LOADED_BYTES) ** (1 / len(self.shape)))

    @property
    def band(self) -> Band:
        return Band.of_record(self.attrs["settings"])

    @property
    def origin(self) -> tuple[int, int]:
        """The row and column in its store at which a selection starts."""
        return self.attrs.get("origin", (0, 0))

    def _along(self, data: xr.Dataset, dimensions: tuple) -> xr.Dataset:
        # A user may have added variables that are not numbers.
        names = [name for name, at in data.data_vars.items() if at.dims == dimensions and at.dtype.kind in "biuf"]
        chosen = loaded_if_small(data[names])
        if per := self.attrs.get("norm_per"):
            # A background's model describes an area of its own.
            norms = [name for name in map(str, chosen) if "norm" in name and not name.startswith(BACKGROUND_PREFIX)]
            return chosen.assign({name: chosen[name].assign_attrs(per=per) for name in norms})
        return chosen

    def thinned(self, step: int) -> "Maps":
        """The same with at least this `step`."""
        maps = copy.copy(self)
        maps.step = max(step, self.step)
        vars(maps).pop("data", None)
        return maps

    @cached_property
    def data(self) -> xr.Dataset:
        return self._pixels.isel(dict.fromkeys(self.dimensions, slice(None, None, self.step))).compute()

    def whole(self, name: str) -> xr.DataArray:
        """A variable at every pixel. It is not kept."""
        return self._pixels[name][0 : self.shape[0]].compute()

    @property
    def bin_image(self) -> np.ndarray:
        """Each pixel's bin number, or -1."""
        if self.is_binned:
            return self.data["bin"].values
        return self.numbers.reshape(self.shape)[(slice(None, None, self.step),) * len(self.shape)]

    @cached_property
    def bins(self) -> BinColumns:
        if not self.is_binned:
            return BinColumns(self._pixels)
        if self.result.is_selection:
            numbers, firsts = np.unique(self._pixels["bin"], return_index=True)
            return BinColumns(
                self._pixels.stack(place=self.dimensions, create_index=False).isel(place=firsts[numbers >= 0])
            )
        group = open_store(self.result.path, "bins").drop_vars(["input", "row", "setup"], errors="ignore")
        return BinColumns(self._along(group, ("spectrum",)))

    @cached_property
    def numbers(self) -> np.ndarray:
        """Of the bins, rising. Those of a user's own bin map may have gaps."""
        return self.bins["bin"].values if self.is_binned else np.arange(self.count, dtype=np.int32)

    @property
    def count(self) -> int:
        return self.bins.count

    def row_of(self, number: int) -> int:
        if not (rows := np.flatnonzero(self.numbers == number)).size:
            known = f"from {self.numbers[0]} to {self.numbers[-1]}"
            raise XsurveyError(f"{self.result.path}: has no bin {number}; its {self.count:,} bins run {known}")
        return int(rows[0])

    def centres(self, rows: slice | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean column and row, from 0, of the pixels of these of the `bins`. A list is one row."""
        if self.is_binned:
            return self._mean_places[0, rows], self._mean_places[1, rows]
        y, x = np.divmod(self.numbers[rows], self.shape[-1])
        return x.astype(float), y.astype(float)

    @cached_property
    def _mean_places(self) -> np.ndarray:
        image, sums = self.whole("bin").values, np.zeros((3, self.count))
        for top in range(0, len(image), BLOCK_ROWS):
            y, x = np.nonzero((block := image[top : top + BLOCK_ROWS]) >= 0)
            rows = np.searchsorted(self.numbers, block[y, x])
            for total, weights in zip(sums, (x, y + top, None), strict=True):
                total += np.bincount(rows, weights, self.count)
        sums[:2] /= np.maximum(sums[2], 1)
        return sums[:2]

    @cached_property
    def wcs(self) -> "WCS | None":
        if not (self.is_image and self.attrs.get("wcs")):
            return None
        from astropy.wcs import WCS

        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that it has filled in a date or a unit
            sky = WCS(self.attrs["wcs"])
        sky.wcs.crpix -= self.origin[::-1]
        return sky

    @cached_property
    def parameters(self) -> list[str]:
        """What has an error and was fitted anywhere: plasma by plasma, the rest as in XSPEC, the background last."""
        names = [name for name in self.names if f"{name}_err" in self.names]
        known = [name for name in names if self.whole(name).notnull().any()] or names

        def place(name: str) -> tuple[bool, int, int, int, str]:
            stem, component = split_component(name)
            is_of_plasma = stem in PLASMA_ORDER or stem in ELEMENTS
            in_xspec = 0 if is_of_plasma else int(self._pixels[name].attrs.get("xspec_parameter", 0))
            rank = PLASMA_ORDER.index(stem) if stem in PLASMA_ORDER else len(PLASMA_ORDER)
            return name.startswith(BACKGROUND_PREFIX), in_xspec, int(component or 1), rank, name

        return sorted(known, key=place)

    def is_of_background(self, name: str) -> bool:
        """Whether this is a parameter of the background's model. One of the source's that is tied to it is not."""
        attributes = self._pixels[name].attrs if name in self.names else {}
        return attributes.get("xspec_model") == "background" and name.startswith(BACKGROUND_PREFIX)

    @cached_property
    def free(self) -> list[str]:
        """A frozen parameter has an error of 0, or none where its component is absent."""
        errors = ((name, self.whole(f"{name}_err").values) for name in self.parameters)
        return [name for name, error in errors if (error > 0).any() or not (error == 0).any()]

    @property
    def free_in_source(self) -> list[str]:
        """Those that are drawn by default."""
        return [name for name in self.free if not self.is_of_background(name)]

    @cached_property
    def others(self) -> list[str]:
        """What else is worth a picture, such as counts and goodness."""
        names = [name for name in self.names if name not in BOOKKEEPING and not name.endswith(COMPANIONS)]
        return [name for name in names if f"{name}_err" not in self.names]

    def variable(self, name: str) -> xr.DataArray:
        spelt = {str(known).lower(): known for known in self.data}
        if name not in self.data and name.lower() not in spelt:
            choices = ", ".join([*self.parameters, *self.others])
            errors = f", or an error such as {self.parameters[0]}_err" if self.parameters else ""
            raise XsurveyError(f"{self.result.path}: has no {name}; choose from {choices}{errors}")
        return self.data[name if name in self.data else spelt[name.lower()]]

    def limits(self, name: str) -> np.ndarray:
        """Where a parameter has an interval in place of an error."""
        if f"{name}_high" not in self.data:
            return np.zeros(self.data["status"].shape, bool)
        return (self.data[f"{name}_err"].isnull() & (self.data[f"{name}_high"] > self.data[f"{name}_low"])).values

    @cached_property
    def flags(self) -> list[Flag]:
        described, status = self._pixels["status"].attrs, self.bins["status"].values
        return [
            Flag(name, int(bit), int(np.count_nonzero(status & bit)), name in MILD, EXPLANATIONS.get(name, ""))
            for name, bit in zip(described["flag_meanings"].split(), described["flag_masks"], strict=True)
        ]

    def flagged(self, mild: bool) -> np.ndarray:
        """Where there is a fit, and the worst of its flags is of this kind."""
        status = self.data["status"].values
        is_serious = status & sum(flag.bit for flag in self.flags if not flag.is_mild) > 0
        is_fitted = np.isfinite(self.data[[*self.parameters, *self.names][0]].values)
        return ((status > 0) & ~is_serious if mild else is_serious) & is_fitted
