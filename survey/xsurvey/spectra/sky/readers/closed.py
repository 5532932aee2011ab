"""An observation's particle background, from an event store of closed frames."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from xsurvey.errors import XsurveyError, warn
from xsurvey.spectra.sky.efficiency import efficiency_image, live_pixels, smoothed_cells
from xsurvey.spectra.sky.readers.pulse_heights import PulseHeights
from xsurvey.store.closed_frames import ClosedFrames, check_closed, check_no_xrays, same_filter
from xsurvey.store.event_store import EventStore

MAX_THRESHOLD_RATIO = 1.25  # those that follow the read noise differ a little from run to run


class ClosedBackground(NamedTuple):
    counts: np.ndarray  # of the whole sensor, in each channel by rising number
    exposure: float  # the seconds in which the observation would keep as many
    image: np.ndarray  # each pixel's share of them


def check_background(path: Path, store: EventStore) -> None:
    closed = check_closed(path, store.attrs)
    check_no_xrays(path, closed, store.attrs)
    if not same_filter(closed, store.attrs):
        raise XsurveyError(f"{path}: was filtered with another method or other weights; filter it as the observation")
    if not store.attrs["n_tracks"]:
        raise XsurveyError(f"{path}: cannot be scaled to an observation with no particle tracks; leave it out")
    for name in ("event", "split"):
        theirs, own = (attributes["thresholds_kev"][name] for attributes in (closed, store.attrs))
        if max(theirs, own) > MAX_THRESHOLD_RATIO * min(theirs, own):
            warn(
                f"{path}: its {name} threshold is {theirs:.3g} keV and the observation's {own:.3g}, so its events "
                "may not be those of the observation's background; filter the two alike"
            )


def closed_background(path: Path, store: EventStore, pulse_heights: PulseHeights) -> ClosedBackground:
    """Scaled by the two runs' tracks, and by the shares that chance company takes from each."""
    closed, live, efficiency = ClosedFrames(path, store.attrs), live_pixels(store), efficiency_image(store)
    is_kept, closed_efficiency = closed.cut_like(store.threshold)
    is_kept &= live[closed.y, closed.x]
    channels = pulse_heights.places(closed.energy[is_kept], np.flatnonzero(is_kept))
    counts = np.bincount(channels[channels >= 0], minlength=pulse_heights.count)

    both = live & live_pixels(closed.store)
    rows, columns = (
        np.append(store.data[axis], side) for axis, side in zip(("y_cell", "x_cell"), store.shape, strict=True)
    )
    areas = np.add.reduceat(np.add.reduceat(both, rows[:-1], dtype=int), columns[:-1], axis=1).clip(1)
    in_cells = np.histogram2d(closed.y[is_kept], closed.x[is_kept], (rows, columns))[0]
    density = max(is_kept.sum(), 1) / areas.sum()
    levels = smoothed_cells(in_cells / areas, np.sqrt(density * areas + 1) / areas).clip(density / 10)
    image = store.by_pixel(levels) * live
    scale = closed.track_ratio * np.average(efficiency, weights=image) / closed_efficiency * live.sum() / both.sum()
    return ClosedBackground(counts, float(store.attrs["exposure"] / scale), image / image.sum())
