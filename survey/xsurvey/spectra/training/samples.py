"""Spectra whose parameters are known: simulated here, or read from files with a TRUTH table."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.runtime.partitions import tiles
from xsurvey.spectra import ogip
from xsurvey.spectra.data.inputs import InputSpectra
from xsurvey.spectra.training.target import Target
from xsurvey.store.fitsfile import open_plain_fits, uncompressed
from xsurvey_kernels.spectra.models.parameters import NAMES

BATCH = 250
MAX_SPECTRA = 1_000_000


class Part(NamedTuple):
    """At most `BATCH` spectra, on the channels of the band."""

    truth: np.ndarray
    seconds: np.ndarray  # (spectrum, channel or 1)
    counts: np.ndarray | None = None  # None where they are yet to be simulated


def read_truth(path: Path, spectra: int, scratch: Path) -> np.ndarray:
    remedy = f"give a FITS file whose TRUTH extension has a row of {', '.join(NAMES)} for each spectrum"
    if path.is_dir():
        raise XsurveyError(f"{path}: is a folder; {remedy}")
    with open_plain_fits(uncompressed(path, scratch), path) as hdus:
        tables = [hdu for hdu in ogip.extensions(hdus, "TRUTH") if not hdu.is_image]
        if not tables or not {name.upper() for name in NAMES} <= set(ogip.column_names(tables[0])):
            raise XsurveyError(f"{path}: does not state its parameters; {remedy}")
        truth = np.column_stack([np.array(tables[0].data[name], float) for name in NAMES])
    if truth.shape != (spectra, len(NAMES)) or not np.isfinite(truth).all():
        raise XsurveyError(f"{path}: its TRUTH is not {spectra:,} rows of numbers; {remedy}")
    if spectra > MAX_SPECTRA:
        raise XsurveyError(f"{path}: holds {spectra:,} spectra; give at most {MAX_SPECTRA:,}")
    return truth


def read_parts(sources: list[InputSpectra], truth: np.ndarray, target: Target) -> Iterator[Part]:
    """Of one file."""
    for stack in (source.stack for source in sources):
        shape, columns = stack.values.shape[:-1], stack.columns(target.channels, target.chosen)
        for box in tiles(stack.region, (*[1] * (len(shape) - 1), BATCH)):
            counts, seconds = stack.read(box, columns)
            if not np.all((counts >= 0) & np.isfinite(counts) | (seconds == 0)):
                raise XsurveyError(f"{stack.path}: has negative or missing counts; leave those spectra out")
            yield Part(truth.reshape(*shape, -1)[box].reshape(len(counts), -1), seconds, np.where(seconds, counts, 0))


def planned_parts(truth: np.ndarray, exposure: float) -> Iterator[Part]:
    for start in range(0, len(truth), BATCH):
        some = truth[start : start + BATCH]
        yield Part(some, np.full((len(some), 1), exposure))
