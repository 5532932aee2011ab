"""Kept events as an OGIP event file, written a block at a time, with their good times and efficiency."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from xsurvey.results.event_spectrum import channels_for
from xsurvey.results.events import Events
from xsurvey.results.fits_output import observed, opened, plain, primary, provenance
from xsurvey.spectra.data.wcs import celestial
from xsurvey.spectra.instrument.channels import Channels
from xsurvey.spectra.sky.readers.pulse_heights import PulseHeights

NO_CHANNEL = -1
# The store's variable, and the FITS column, format and unit that it becomes.
COLUMNS = [
    ("time", "TIME", "D", "s"),
    ("frame", "FRAME", "K", None),
    ("x", "RAWX", "I", "pixel"),
    ("y", "RAWY", "I", "pixel"),
    ("x", "X", "I", "pixel"),
    ("y", "Y", "I", "pixel"),
    ("energy", "ENERGY", "E", "keV"),
    ("pi", "PI", "J", "chan"),
    ("grade", "GRADE", "I", None),
    ("pattern", "PATTERN", "I", None),
    ("p_cosmic", "P_COSMIC", "E", None),
]


def write_events(events: Events, output: Path, *, rmf: Path | None, overwrite: bool) -> int:
    """Returns the number of events."""
    channels = channels_for(events, rmf)
    pulse_heights, numbers = PulseHeights.of(events, channels), np.append(np.sort(channels.numbers), NO_CHANNEL)
    with opened(output, overwrite) as file:
        first, table = primary(events.result), _empty_table(events, channels)
        row = table.columns.dtype.newbyteorder(">")
        table.header["NAXIS2"] = count = sum(int(block["keep"].sum()) for block in events.blocks())
        first.header.update(_timing(events))
        file.write((first.header.tostring() + table.header.tostring()).encode())
        for block in events.blocks("time", "frame", "x", "y", "energy", "grade", "pattern"):
            kept = np.flatnonzero(block.pop("keep"))
            rows, values = np.empty(len(kept), row), {name: column.take(kept) for name, column in block.items()}
            values["pi"] = numbers[pulse_heights.places(values["energy"], values["row"])]
            for variable, name, *_ in COLUMNS:
                rows[name] = values[variable] + 1 if name in ("X", "Y") else values[variable]
            file.write(rows.view(np.uint8).data)
        file.write(bytes(-count * row.itemsize % 2880))
        # Astropy writes extensions only after a primary HDU, which is one block long.
        rest = [fits.PrimaryHDU(), _good_times(events), *_efficiency(events), provenance(events.result)]
        fits.HDUList(rest).writeto(buffer := io.BytesIO())
        file.write(buffer.getbuffer()[2880:])
    return count


def _timing(events: Events) -> dict[str, Any]:
    times, exposure = events.good_times, events.attrs["exposure"]
    start, stop = (times[0, 0], times[-1, 1]) if len(times) else (0, 0)
    on_time = float(np.diff(times).sum())
    return {
        "TELESCOP": "UNKNOWN",
        "INSTRUME": "UNKNOWN",
        **observed(events.result),
        "TIMEUNIT": "s",
        "TSTART": float(start),
        "TSTOP": float(stop),
        "TIMEDEL": (events.attrs["frame_time"], "[s] between frames"),
        "TIMEPIXR": (0.0, "TIME is taken as the start of its frame"),
        "ONTIME": (on_time, "[s] sum of the good times"),
        "LIVETIME": exposure,
        "EXPOSURE": (exposure, "[s] not corrected for EFFICIENCY"),
        "DEADC": round(exposure / on_time, 6) if on_time else 1.0,
    }


def _filtering(events: Events) -> dict[str, Any]:
    return {
        "METHOD": (plain(events.attrs["method"]), "of the cosmic-ray filter"),
        "PTHRESH": (events.threshold, "greatest P_COSMIC kept"),
        "MAXLOSS": (events.max_loss, "share of valid X-rays that it may cost"),
        "XRAYEFF": (1 - events.xray_loss, "measured share of valid X-rays kept"),
    }


def _empty_table(events: Events, channels: Channels) -> fits.BinTableHDU:
    table = fits.BinTableHDU.from_columns([fits.Column(*column[1:]) for column in COLUMNS], name="EVENTS")
    table.header.update(HDUCLASS="OGIP", HDUCLAS1="EVENTS", HDUCLAS2="ACCEPTED", LONGSTRN="OGIP 1.0")
    table.header.update(_timing(events) | _filtering(events))
    sides = dict(zip("yx", events.shape, strict=True))
    for number, (variable, name, *_) in enumerate(COLUMNS, start=1):
        if variable in sides:
            # X and Y count from 1, so that an image binned from them lies over EFFICIENCY.
            first = int(name in ("X", "Y"))
            table.header.update({f"TLMIN{number}": first, f"TLMAX{number}": sides[variable] - 1 + first})
    pi, x, y = (table.columns.names.index(name) + 1 for name in ("PI", "X", "Y"))
    limits = {f"TLMIN{pi}": int(channels.numbers.min()), f"TLMAX{pi}": int(channels.numbers.max())}
    table.header.update(limits | {f"TNULL{pi}": NO_CHANNEL}, CHANTYPE="PI", DETCHANS=len(channels.numbers))
    if wcs := celestial(events.attrs.get("wcs")):
        table.header.update(_column_wcs(wcs, x, y))
    return table


def _column_wcs(wcs: Any, x: int, y: int) -> dict[str, Any]:
    """As steps and a turn, which DS9 and HEASoft read. Only a skewed grid needs a matrix besides."""
    matrix = wcs.pixel_scale_matrix
    steps = np.hypot(*matrix) * [np.sign(np.linalg.det(matrix)), 1]
    turn = np.arctan2(-matrix[0, 1], matrix[1, 1])
    cards: dict[str, Any] = {"RADESYS": wcs.wcs.radesys} if wcs.wcs.radesys else {}
    for axis, number in enumerate((x, y)):
        own = {"TCTYP": wcs.wcs.ctype, "TCRVL": wcs.wcs.crval, "TCRPX": wcs.wcs.crpix, "TCDLT": steps}
        cards |= {f"{key}{number}": values[axis] for key, values in own.items()} | {f"TCUNI{number}": "deg"}
    if np.allclose(matrix[:, 0] / steps[0], [np.cos(turn), np.sin(turn)], atol=1e-6):
        return cards | {f"TCROT{y}": np.degrees(turn)}
    return cards | {f"TP{(x, y)[i]}_{(x, y)[j]}": matrix[i, j] / steps[i] for i, j in np.ndindex(2, 2)}


def _good_times(events: Events) -> fits.BinTableHDU:
    columns = zip(("START", "STOP"), events.good_times.T, strict=True)
    table = fits.BinTableHDU.from_columns([fits.Column(name, "D", "s", array=at) for name, at in columns], name="GTI")
    table.header.update(_timing(events), HDUCLASS="OGIP", HDUCLAS1="GTI", HDUCLAS2="STANDARD", LONGSTRN="OGIP 1.0")
    return table


def _efficiency(events: Events) -> list[Any]:
    columns = [
        fits.Column("ENERG_LO", "D", "keV", array=events.data["energy_low"].values),
        fits.Column("ENERG_HI", "D", "keV", array=events.data["energy_high"].values),
        fits.Column("EFFICIENCY", "D", array=events.measured("efficiency_by_energy")),
    ]
    edges, by_time = events.by_time
    spells = [
        fits.Column("START", "D", "s", array=edges[:-1]),
        fits.Column("STOP", "D", "s", array=edges[1:]),
        fits.Column("EFFICIENCY", "D", array=by_time),
    ]
    hdus = [
        fits.ImageHDU(events.by_pixel(events.measured("efficiency_by_position")), name="EFFICIENCY"),
        fits.BinTableHDU.from_columns(columns, name="EFFICIENCY_ENERGY"),
        fits.BinTableHDU.from_columns(spells, name="EFFICIENCY_TIME"),
    ]
    if wcs := celestial(events.attrs.get("wcs")):
        hdus[0].header.update(wcs.to_header())
    for hdu in hdus:
        hdu.header.update(_filtering(events), COMMENT="Share of valid X-rays kept. Divide filtered counts by it.")
    return hdus
