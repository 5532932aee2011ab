"""Arrays of counts in, a Dataset of fits out."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import xarray as xr

from xsurvey.arguments import without_units
from xsurvey.errors import XsurveyError, collected_warnings, warn
from xsurvey.options import flags_as_keywords, spelled_out, with_defaults
from xsurvey.runtime.partitions import tiles, whole
from xsurvey.spectra import ogip
from xsurvey.spectra.data.background import Backgrounds
from xsurvey.spectra.data.cubes import StoredCube, cube_stack
from xsurvey.spectra.data.inputs import InputSpectra
from xsurvey.spectra.data.spectral_axis import is_spectral, spectral_axis
from xsurvey.spectra.fitting.config import FitConfig
from xsurvey.spectra.fitting.loading import ReadRequest, read_block
from xsurvey.spectra.fitting.misfits import judge_pool
from xsurvey.spectra.fitting.plan import BATCH
from xsurvey.spectra.fitting.pooling import ResidualPool
from xsurvey.spectra.fitting.variables import KIND, map_variables
from xsurvey.spectra.fitting.worker import fit_block
from xsurvey.spectra.instrument.missions import mission_of
from xsurvey.spectra.instrument.responses import Responses
from xsurvey.spectra.options import FitOptions
from xsurvey.store.keywords import unit_factor
from xsurvey.store.provenance import software_versions

USUAL_DIMENSIONS = {1: ("channel",), 2: ("spectrum", "channel"), 3: ("y", "x", "channel")}
SPECTRA_PER_THREAD = 4 * BATCH


@spelled_out
def fit_spectra(
    counts: Any, *, exposure: Any = None, dim: str | None = None, **given: Unpack[FitOptions]
) -> xr.Dataset:
    """Fit every spectrum of an array, and return the variables that `map_spectra` stores, along its other dimensions.

    Parameters
    ----------
    counts
        A NumPy or Dask array whose last axis is the response's channels; a DataArray; or a Dataset with `counts`.
        Attributes and a spectral coordinate are read as those of a Zarr cube are. With a Dask array the result is
        lazy, one task to a chunk, and runs wherever it is computed.
    exposure
        One number, or an array with one for each spectrum; in seconds, unless it has a unit. Default: the variable or
        attribute `exposure`.
    dim
        The dimension of the channels. Default: the one named as channels or energy, or else the last.
    """
    options, array = with_defaults(FitOptions, given), _labelled(counts)
    if exposure is None and isinstance(counts, xr.Dataset | xr.DataArray):
        exposure = (counts if isinstance(counts, xr.Dataset) else counts.coords).get("exposure")
    dim = _channel_dimension(array, dim)
    with collected_warnings() as warnings, flags_as_keywords(FitOptions):
        responses, backgrounds = Responses(options["rmf"], options["arf"]), Backgrounds.checked(options)
        source = _one_spectrum_like(array, dim, exposure is not None, responses)
        backgrounds = backgrounds.for_mission(mission_of(source.stack.labels))
        config = FitConfig.checked(options, [source], responses, backgrounds)
        attributes = config.record(options) | {"responses": responses.record(), "versions": software_versions()}
        attributes["backgrounds"] = backgrounds.record([source.stack.background], config.band)
        channels = responses.channels[source.response.reference]
        read_block(
            config, ReadRequest(source, whole((1, 1)), np.zeros(1)), channels, channels.in_band(config.band.envelope)
        )
    for message in warnings:
        warn(message)

    seconds, variables = (
        _exposures(array, dim, source.stack.exposure if exposure is None else exposure),
        map_variables(config),
    )
    is_lazy = bool(array.chunks or seconds.chunks)
    if not is_lazy and array.size > SPECTRA_PER_THREAD * array.sizes[dim]:
        array = array.chunk(dict.fromkeys(array.dims, "auto") | {dim: -1})
    pool = None if is_lazy else ResidualPool(config.band)
    table = xr.apply_ufunc(
        _fit_chunk, array.chunk({dim: -1}) if array.chunks else array, seconds,
        kwargs={"config": config, "like": source, "pool": pool},
        input_core_dims=[[dim], []], output_core_dims=[["variable"]], join="exact", keep_attrs=False,
        dask="parallelized", output_dtypes=[float], dask_gufunc_kwargs={"output_sizes": {"variable": len(variables)}},
    )  # fmt: skip
    table = table if is_lazy else table.compute(scheduler="threads")
    if pool:
        with collected_warnings() as rejections:
            attributes["misfits"] = judge_pool(pool, config.systematic)
        for message in rejections:
            warnings.append(message)
            warn(message)
    columns = {
        name: table.isel(variable=number).astype(each.dtype).assign_attrs(each.described())
        for number, (name, each) in enumerate(variables.items())
    }
    return xr.Dataset(columns, attrs=attributes | {"xsurvey_kind": KIND, "warnings": warnings})


def _labelled(counts: Any) -> xr.DataArray:
    if isinstance(counts, xr.Dataset):
        if "counts" not in counts:
            raise XsurveyError("this Dataset has no variable `counts`; give the DataArray of counts")
        array = counts["counts"].assign_attrs(counts.attrs | counts["counts"].attrs)
        array.encoding |= counts.encoding
    elif isinstance(counts, xr.DataArray):
        array = counts
    else:
        array = xr.DataArray(counts, dims=USUAL_DIMENSIONS.get(np.ndim(counts)))
    if array.chunks is None and hasattr(array.data, "unit"):  # a Quantity
        array = array.copy(data=array.data.value).assign_attrs(units=str(array.data.unit))
    if array.dtype.kind not in "iuf" or not array.ndim or not array.size:
        raise XsurveyError("fit_spectra takes an array of counts with at least one spectrum; give files to map_spectra")
    return array


def _channel_dimension(array: xr.DataArray, dim: str | None) -> str:
    named = [dim] if dim else [name for name in array.dims if is_spectral(str(name), "")] or array.dims[-1:]
    if len(named) > 1 or named[0] not in array.dims:
        raise XsurveyError(
            f"counts: have the dimensions {', '.join(map(str, array.dims))}; name the channels' as `dim`"
        )
    return str(named[0])


def _one_spectrum_like(array: xr.DataArray, dim: str, has_exposure: bool, responses: Responses) -> InputSpectra:
    """An empty one, with all that the array says of its spectra."""
    path = Path(array.encoding.get("source", "<counts>"))
    keywords = {"BUNIT": array.attrs.get("units")} | {str(key).upper(): value for key, value in array.attrs.items()}
    keywords |= {"EXPOSURE": 1.0} if has_exposure else {}
    if not keywords.keys() & {"EXPOSURE", "LIVETIME"}:
        raise XsurveyError("counts: have no attribute `exposure`; give `exposure` in seconds")
    with ogip.reading(path, "array of counts"):
        values = np.array(array[dim], float) if dim in array.coords else None
        axis = spectral_axis(keywords, dim, array[dim].attrs.get("units", ""), values)
        cube = StoredCube(path, np.zeros((1, 1, array.sizes[dim])), (1, 1, 1), keywords, axis, (0, 1, 2))
        stack = cube_stack(cube, None, lambda rmf, arf: array.sizes[dim], barycentric=True)
    if responses.rmf is None and stack.rmf is None:
        raise XsurveyError("counts: have no response; give its file as `rmf`")
    response = responses.of(path, stack.rmf, stack.arf)
    count = len(responses.channels[response.reference].numbers)
    if not axis.energies and axis.numbers is None and array.sizes[dim] != count and count in array.shape:
        raise XsurveyError(
            f"counts: have the response's {count:,} channels along axis {array.shape.index(count)} of {array.shape}; "
            "transpose them so that channels come last, or give a DataArray and name the channels' dimension as `dim`"
        )
    return InputSpectra(stack, response, 0)


def _exposures(array: xr.DataArray, dim: str, exposure: Any) -> xr.DataArray:
    """In seconds, and in the order of the spectra."""
    others, exposure = [name for name in array.dims if name != dim], _in_seconds(exposure)
    if not isinstance(exposure, xr.DataArray) and np.ndim(exposure) in (0, len(others)):
        exposure = xr.DataArray(exposure, dims=others[: np.ndim(exposure)])
    if not isinstance(exposure, xr.DataArray) or any(
        name not in others or array.sizes[name] != size for name, size in exposure.sizes.items()
    ):
        raise XsurveyError(f"exposure: has the shape {np.shape(exposure)}; give one number, or one for each spectrum")
    if exposure.dtype.kind not in "iuf" or not (exposure.ndim or 0 < exposure < np.inf):
        raise XsurveyError("exposure: is not a positive number; give it in seconds")
    for name in exposure.indexes.keys() & array.indexes.keys():
        own, wanted = exposure.indexes[name], array.indexes[name]
        if not own.equals(wanted):
            if not (own.is_unique and wanted.isin(own).all()):
                raise XsurveyError(f"exposure: its coordinate {name} is not that of the counts; give both the same")
            exposure = exposure.sel({name: wanted.values})
    return exposure.reset_coords(drop=True).transpose(*others, missing_dims="ignore")


def _in_seconds(exposure: Any) -> Any:
    if not isinstance(exposure, xr.DataArray):
        return without_units("exposure", exposure)
    if hasattr(exposure.data, "unit"):
        return exposure.copy(data=without_units("exposure", exposure.data))
    try:
        factor = unit_factor(str(exposure.attrs.get("units", "")), "s", "it")
    except ValueError as error:
        raise XsurveyError(f"exposure: {error}; give it in seconds") from None
    return exposure if factor == 1 else exposure * factor


def _fit_chunk(
    counts: np.ndarray, seconds: np.ndarray, config: FitConfig, like: InputSpectra, pool: ResidualPool | None
) -> np.ndarray:
    """(..., variable) from (..., channel)."""
    shape, values = counts.shape[:-1], counts.reshape(1, -1, counts.shape[-1])
    stack = replace(like.stack, values=values, exposure=np.broadcast_to(seconds, shape).reshape(1, -1, 1))
    source = replace(like, stack=stack)
    requests = [ReadRequest(source, box, np.r_[box[1]]) for box in tiles(whole(values.shape[:2]), (1, BATCH))]
    with collected_warnings():  # the caller has had them
        results = fit_block(config, requests, values.shape[1], pool=pool)
    return np.stack(list(results.values()), axis=-1, dtype=float).reshape(*shape, len(results))
