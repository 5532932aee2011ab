"""An event store's kept events in channels, and as an OGIP spectrum of the whole sensor."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.results.bundle import Bundle
from xsurvey.results.events import Events
from xsurvey.results.fits_output import observed
from xsurvey.spectra.instrument import ogip_files
from xsurvey.spectra.instrument.channels import Channels, read_channels
from xsurvey.spectra.ogip.response import ResponseFiles
from xsurvey.spectra.sky.efficiency import energy_factors
from xsurvey.spectra.sky.readers.closed import check_background, closed_background
from xsurvey.spectra.sky.readers.pulse_heights import PulseHeights
from xsurvey.store.provenance import InputFile

CHANNEL_KEV, MAX_CHANNELS = 0.01, 2**15


def channels_for(events: Events, rmf: Path | None) -> Channels:
    """Without a response, channels of 10 eV from 0 to the top of the store's band."""
    if rmf is not None:
        return read_channels(ResponseFiles(InputFile.at(rmf), None))
    count = min(int(np.ceil(events.attrs["settings"]["band"][1] / CHANNEL_KEV + 1e-6)), MAX_CHANNELS)
    bins = CHANNEL_KEV * (np.arange(count)[:, None] + [0, 1])
    unknown: dict[str, Any] = {"digest": "", "labels": {}, "area": np.ones(count), "blur": np.ones((2, 1)), "flaws": ()}
    return Channels(source=events.result.path, numbers=np.arange(count), bins=bins, **unknown)


def write_spectrum(
    events: Events, output: Path, *, rmf: Path | None, arf: Path | None, background: Path | None, overwrite: bool
) -> dict[Path, str]:
    """AREASCAL holds the filter's efficiency, so that a fit gives the flux before the filter."""
    if events.attrs["exposure"] <= 0:
        raise XsurveyError(f"{events.result.path}: has no exposure, and so no spectrum; check the frames")
    if background is not None:
        check_background(background, events)
    channels = channels_for(events, rmf)
    pulse_heights, counts = PulseHeights.of(events, channels), np.zeros(len(channels.numbers), int)
    for block in events.blocks("energy"):
        places = pulse_heights.places(block["energy"][block["keep"]], block["row"][block["keep"]])
        counts += np.bincount(places[places >= 0], minlength=len(counts))
    low, high = events.whole_band
    is_whole = (channels.bins[:, 0] >= low) & (channels.bins[:, 1] <= high)
    area_scale = is_whole * (1 - events.xray_loss) * np.interp(channels.bins.mean(axis=1), *energy_factors(events))

    with ExitStack() as stack:
        files = Bundle(events.result, output, overwrite, stack)

        def write(ending: str, note: str, counts: np.ndarray, **keywords: object) -> str:
            hdu = ogip_files.spectrum(
                channels,
                counts,
                area_scale,
                np.ones(len(counts)),
                **keywords,
                **observed(events.result),
            )
            return files.write(ending, note, hdu)

        links = {"RESPFILE": files.refer(rmf, ".rmf"), "ANCRFILE": files.refer(arf and InputFile.at(arf).path, ".arf")}
        if background is not None:
            closed = closed_background(background, events, pulse_heights)
            note = "its background, with the exposure that scales it by the particle tracks"
            links["BACKFILE"] = write("_bkg.pha", note, closed.counts, EXPOSURE=closed.exposure, HDUCLAS2="BKG")
        note = f"the spectrum of {counts.sum():,} kept events, with the filter's efficiency in AREASCAL"
        write(output.suffix, ". ".join([note, *events.notes()]), counts, EXPOSURE=events.attrs["exposure"], **links)
    return files.notes
