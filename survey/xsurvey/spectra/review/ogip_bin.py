"""One bin as XSPEC takes it: all its channels, with one response and one background."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from xsurvey.spectra.fitting.loading import ReadRequest
from xsurvey.spectra.fitting.space import LoadedInstrument
from xsurvey.spectra.instrument.channels import Channels
from xsurvey.spectra.instrument.responses import Blend
from xsurvey.spectra.ogip.arf import read_arf
from xsurvey.spectra.ogip.response import ResponseFiles, read_response
from xsurvey.spectra.ogip.rmf import Response
from xsurvey_kernels.spectra.likelihood.dataset import Dataset

KNOWN_BACKGROUND = 1e4  # times the source's exposure


class OgipBin(NamedTuple):
    """What XSPEC needs to fit a bin again. Arrays follow `channels.numbers`."""

    channels: Channels
    counts: np.ndarray
    exposure: float
    area_scale: np.ndarray  # 0 for a bad channel
    rmf: Path | Response  # a Response, with its area in it, where the bin's pixels have several RMFs
    # Energy bins and areas where no file holds them: with the bin's pixels and vignetting, so norms are per pixel.
    arf: Path | tuple[np.ndarray, np.ndarray] | None
    # Counts, and the source's counts for each of them. Where XSPEC's W-statistic would be biased, and for a
    # template, they are our fitted background as if from a very long exposure, and `background_is_model`.
    background: tuple[np.ndarray, np.ndarray] | None
    background_is_model: bool


def ogip_bin(
    instrument: LoadedInstrument, request: ReadRequest, data: Dataset, fitted_background: np.ndarray
) -> OgipBin:
    """The bin is the first row of `data`."""
    stack, box, channels, chosen = request.source.stack, request.box, instrument.channels, instrument.chosen
    held = np.arange(len(channels.numbers)) if stack.values.shape[-1] == len(channels.numbers) else chosen
    counts, effective_exposure = np.zeros((2, len(channels.numbers)))
    counts[held], effective_exposure[held] = (values[0] for values in stack.read(box, stack.columns(channels, held)))
    effective_exposure[chosen] *= data.exposure[0] > 0
    seconds = stack.exposure if isinstance(stack.exposure, float) else float(np.max(stack.exposure[box]))
    throughput = (stack.throughput.energies, np.ravel(stack.throughput.factors[box])) if stack.throughput else None
    rmf, arf = _response(request.source.response, throughput)
    return OgipBin(
        channels,
        counts,
        seconds,
        effective_exposure / seconds,
        rmf,
        arf,
        *_background(instrument, data, fitted_background),
    )


def _background(
    instrument: LoadedInstrument, data: Dataset, fitted: np.ndarray
) -> tuple[tuple[np.ndarray, np.ndarray] | None, bool]:
    if data.background is None:
        return None, False
    (level, scale, group, _), chosen, counts = (
        data.background,
        instrument.chosen,
        np.zeros(len(instrument.channels.numbers)),
    )
    if scale is None or group is None or group[0, -1] < len(chosen) - 1:
        counts[chosen] = fitted * KNOWN_BACKGROUND
        return (counts, np.full_like(counts, 1 / KNOWN_BACKGROUND)), True
    scales = np.full_like(counts, scale[0].max())
    counts[chosen], scales[chosen] = level[0], np.where(scale[0] > 0, scale[0], scale[0].max())
    return (counts, scales), False


def _response(
    blend: Blend, throughput: tuple[np.ndarray, np.ndarray] | None
) -> tuple[Path | Response, Path | tuple[np.ndarray, np.ndarray] | None]:
    first: ResponseFiles = blend.parts[0][0]
    if len(blend.parts) == 1 and (throughput is None or np.all(throughput[1] == 1)):
        return first.rmf.path, first.arf.path if first.arf else None
    rmf: Path | Response = first.rmf.path
    if all(files.rmf == first.rmf and files.arf for files, _ in blend.parts):
        bins = read_arf(first.arf).bins  # type: ignore[arg-type]
        area = sum(share * read_arf(files.arf).on([bins], rmf)[0] for files, share in blend.parts)  # type: ignore[arg-type]
    else:
        whole = read_response(blend.parts)
        rmf, bins, area = whole if len(blend.parts) > 1 else rmf, whole.energy_bins, 1
    return rmf, (bins, area * np.interp(bins.mean(axis=1), *(throughput or ([1], [1]))))
