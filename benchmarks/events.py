"""Speed of binning events, against astropy and NumPy in the same run.

python benchmarks/events.py [--events 1e8] [--side 300] [--sixte] [--folder DIR]
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import xarray as xr
from astropy.io import fits
from common import NH, timed, write_hitomi_like

from xsurvey.spectra.sky.bins.voronoi import voronoi_bins

CHANNELS, BLOCK, SECONDS = 14800, 2**22, 1e5
EDGES = np.linspace(1.7, 9.1, CHANNELS + 1)
DEGREES = 1e-3  # a pixel


def brightness(side):
    y, x = np.indices((side, side)) - side / 2
    profile = (1 + (x**2 + y**2) / (side / 10) ** 2) ** -1.5
    return profile / profile.sum()


def write_events(path, events, side, is_sixte):
    """One block of a cluster's events, repeated at later times."""
    rng = np.random.default_rng(0)
    pixels = rng.choice(side**2, BLOCK, p=brightness(side).ravel())
    y, x = np.divmod(pixels, side) + rng.uniform(0.51, 1.49, (2, BLOCK))
    channels = (rng.exponential(5000, BLOCK) % CHANNELS).astype(">i4")
    if is_sixte:
        sky = {"RA": (side / 2 - x) * DEGREES % 360, "DEC": (y - side / 2) * DEGREES}
        columns = {"SIGNAL": EDGES[channels] + rng.uniform(0, 5e-4, BLOCK), "PIXID": pixels.astype(">i4") + 1, **sky}
    else:
        columns = {"X": x.astype(">f4"), "Y": y.astype(">f4"), "PI": channels}
    rows = np.rec.fromarrays([np.zeros(BLOCK), *columns.values()], names=["TIME", *columns])
    rows = rows.astype(rows.dtype.newbyteorder(">"))
    header = fits.BinTableHDU(rows[:1], name="EVENTS").header
    header["NAXIS2"] = events
    with path.open("wb") as file:
        file.write((fits.PrimaryHDU().header.tostring() + header.tostring()).encode())
        for start in range(0, events, BLOCK):
            rows["TIME"] = (start + 0.5 + np.arange(BLOCK)) * SECONDS / events
            rows[: events - start].tofile(file)
        file.write(bytes(-file.tell() % 2880))
    starts = np.arange(0, SECONDS, 5000)
    times = np.rec.fromarrays([starts, starts + 4990], names="START,STOP")
    fits.append(path, times, fits.Header({"EXTNAME": "GTI"}), verify=False)


def peer_seconds(path, bins, is_sixte):
    """Only the second pass, with the bins given, as a careful script would do it."""
    began, side = time.perf_counter(), len(bins)
    with fits.open(path) as hdus:
        spectra, edges = 0, np.column_stack([hdus["GTI"].data["START"], hdus["GTI"].data["STOP"]]).ravel()
        for start in range(0, len(hdus[1].data), BLOCK):
            rows = hdus[1].data[start : start + BLOCK]
            good = np.searchsorted(edges, rows["TIME"], side="right") % 2 == 1
            if is_sixte:
                pixels, channels = rows["PIXID"] - 1, np.digitize(rows["SIGNAL"], EDGES) - 1
            else:
                pixels, channels = (np.rint(rows["Y"] - 1) * side + np.rint(rows["X"] - 1)).astype(int), rows["PI"]
            ranges = np.arange(bins.max() + 2), np.arange(CHANNELS + 1)
            spectra += np.histogram2d(bins.ravel()[pixels[good]], channels[good], ranges)[0]
    return time.perf_counter() - began, spectra.sum()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=float, default=1e8)
    parser.add_argument("--side", type=int, default=300)
    parser.add_argument("--sixte", action="store_true", help="a calorimeter's columns, in place of X, Y and PI")
    parser.add_argument("--folder", help="for the event file, which takes up to 36 bytes an event")
    options = parser.parse_args()
    events, side = int(options.events), options.side

    y, x = np.indices((side, side))
    for total in (1e6, 1e7, 1e8):
        counts, began = np.random.default_rng(0).poisson(brightness(side) * total), time.perf_counter()
        bins = voronoi_bins(x.ravel(), y.ravel(), counts.ravel(), 2000)
        print(f"{side**2:,} pixels into {bins.max() + 1:,} adaptive bins: {time.perf_counter() - began:.1f} s")

    with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
        folder = Path(scratch)
        write_hitomi_like(folder / "sxs.rsp")
        common = "--rmf", folder / "sxs.rsp", "--nh", NH, "--band", 1.8, 9
        # The small file fills the caches, and shows what start-up and the fit cost.
        for name, count in (("small", 10**6), ("again", 10**6), ("large", events)):
            write_events(path := folder / f"{name}.evt", count, side, options.sixte)
            output = "-o", folder / f"{name}.zarr", "--min-counts", count // 200
            os.sync()
            began = time.time()
            seconds, driver, worker = timed("spectra", "map", path, *common, *output, cores=2)
            binned = max(file.stat().st_mtime for file in (output[1] / "bins/spectra").iterdir()) - began
            if name != "small":
                print(
                    f"{count:,} events: binned in {binned:.1f} s ({count / binned / 1e6:.1f} million/s), "
                    f"mapped in {seconds:.1f} s; driver {driver:.2f} GB, worker {worker:.2f} GB"
                )
        maps = xr.open_zarr(folder / "large.zarr")
        peer, kept = peer_seconds(
            path, voronoi_bins(x.ravel(), y.ravel(), counts.ravel(), 5e5).reshape(side, side), options.sixte
        )
        print(f"astropy and NumPy, histogram alone: {peer:.1f} s, {peer / binned:.1f} times the binning")
        print(f"events kept: {maps.attrs['events']['kept']:,} against {kept:,.0f}")


if __name__ == "__main__":
    main()
