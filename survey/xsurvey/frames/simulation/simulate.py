"""Writes simulated frames with their truth: pixel lists or dense frames, in FITS or Zarr, of any length."""

import json
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import IO, Any, Unpack

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.frames.detector.pixels import Layout
from xsurvey.frames.detector.settings import FRAME_TIME, Thresholds, check_range
from xsurvey.frames.simulation.exposure import KEV_AN_ELECTRON, XRAY, Conditions, Exposure, Flare, Source, expose
from xsurvey.frames.simulation.library import read_library
from xsurvey.options import PathArgument, Where
from xsurvey.runtime.offload import on_one_worker
from xsurvey.runtime.progress import Progress, silent
from xsurvey.store.output import made_by, staged

CREATOR = "xsurvey frames simulate"
BLOCK_ROWS, BLOCK_PIXELS, ZARR_ROWS = 2**19, 2**23, 2**19
PEDESTAL_ADU, PEDESTAL_SCATTER_ADU, HOT_KEV, HOT_SHARE = 1000, 20, 1.0, 0.3
MAX_FRAMES = 10**9
PIXEL_ROW = np.dtype([("time", "f8"), ("frame", "i4"), ("x", "i2"), ("y", "i2"), ("energy", "f4"), ("cosmic", "u1")])
PHOTON_ROW = np.dtype([("frame", "i4"), ("x", "i2"), ("y", "i2"), ("energy", "f4")])
FITS_NAMES = {"x": "RAWX", "y": "RAWY", "energy": "SIGNAL"}
UNITS = {"time": "s", "energy": "keV"}

Block = dict[str, np.ndarray]  # the next rows of "pixels", "photons" and perhaps "frames"


@on_one_worker
def simulate_frames(
    output: PathArgument,
    frames: int = 10_000,
    *,
    library: PathArgument | None = None,
    plane: bool = False,
    particle_rate: float = 1.0,
    xray_rate: float = 1.0,
    energies: tuple[float, float] = Conditions.energies,
    sources: Sequence[tuple[float, float, float]] = (),
    psf: float = Conditions.psf,
    diffusion: float = 0.0,
    noise: float = 0.0,
    cti: float = 0.0,
    flares: Sequence[tuple[int, int, float]] = (),
    gain: float | None = None,
    hot_pixels: int = 0,
    frame_time: float = FRAME_TIME,
    seed: int = 0,
    overwrite: bool = False,
    progress: Progress = silent,
    **where: Unpack[Where],
) -> None:
    """Simulate frames, by default those of Wilkins et al. (2022); Zarr if `output` ends in .zarr, else FITS.

    Rates are for one quadrant in one frame. `sources` are (x, y, photons a frame). `psf` and `diffusion` are
    Gaussian sigmas in pixels, and `noise` is in electrons. With a `gain`, in eV an ADU, the frames are dense.
    `cti` is the share of a charge that each transfer towards row 0 leaves behind, as a trail. `flares` are
    (first frame, end frame, factor on the particle rate).
    """
    check_range("--frames", frames, 1, MAX_FRAMES)
    check_range("--gain", gain, 1e-3)
    check_range("--frame-time", frame_time, 1e-9)
    if Path(output).suffix.lower() == ".gz":
        raise XsurveyError(f"{output}: frames are written uncompressed; name a .fits or .zarr output")
    particles = read_library(library, plane)
    layout = particles.layout
    check_range("--hot-pixels", hot_pixels, 0, layout.area // 10)
    if hot_pixels and gain is None:
        raise XsurveyError("--hot-pixels belong to dense frames; give --gain too")
    conditions = Conditions(
        particle_rate=particle_rate,
        xray_rate=xray_rate,
        energies=energies,
        sources=tuple(Source(*source) for source in sources),
        psf=psf,
        diffusion=diffusion,
        noise=noise,
        cti=cti,
        flares=tuple(Flare(*flare) for flare in flares),
    ).checked(layout)
    random = np.random.default_rng(seed)
    camera = None if gain is None else _Camera(layout, gain, noise, hot_pixels, random)
    step = max(BLOCK_PIXELS // layout.area if camera else int(BLOCK_ROWS / conditions.pixels_a_frame(particles)), 1)

    def blocks() -> Iterator[Block]:
        # A camera adds noise to every pixel, so its charges must come without.
        charges = replace(conditions, noise=0) if camera else conditions
        for start in range(0, frames, step):
            count = min(step, frames - start)
            exposure = expose(particles, charges, count, random, 0 if camera else Thresholds.split, first_frame=start)
            yield _tables(exposure, start, frame_time) | ({"frames": camera.read(exposure, count)} if camera else {})
            progress(start + count, frames)

    record = {
        **asdict(conditions),
        "gain": gain,
        "hot_pixels": hot_pixels,
        "seed": seed,
        "library": str(library or "demo"),
    }
    described = {"shape": layout.shape, "quadrant_gap": layout.gap, "frame_time": frame_time, "n_frames": frames}
    with staged(output, overwrite, is_simulation, arrays=_array_names()) as path:
        write = _write_zarr if Path(output).suffix.lower() == ".zarr" else _write_fits
        write(path, blocks(), {"creator": CREATOR, **described, "simulation": record}, camera is not None)


def is_simulation(path: Path) -> bool:
    return made_by(CREATOR)(path / "zarr.json" if path.is_dir() else path)


def _array_names() -> list[str]:
    """Of all that a Zarr output may hold."""
    tables = {"": PIXEL_ROW, "truth_": PIXEL_ROW, "photon_": PHOTON_ROW}
    return ["frames", *(prefix + name for prefix, row in tables.items() for name in np.dtype(row).names or ())]


class _Camera:
    """Sixteen bits, with a pedestal for each pixel, read noise, and hot pixels that flicker."""

    def __init__(self, layout: Layout, gain: float, noise: float, hot_pixels: int, random: np.random.Generator) -> None:
        self.adu, self.noise, self.random = 1000 / gain, noise * KEV_AN_ELECTRON, random
        self.pedestal = random.normal(PEDESTAL_ADU, PEDESTAL_SCATTER_ADU, layout.shape).round().astype(np.float32)
        self.hot = random.choice(layout.area, hot_pixels, replace=False)

    def read(self, exposure: Exposure, count: int) -> np.ndarray:
        frame, x, y, energy = exposure.pixels
        charge = self.random.standard_normal((count, *self.pedestal.shape), np.float32) * np.float32(self.noise)
        charge[frame, y, x] += energy
        charge.reshape(count, -1)[:, self.hot] += HOT_KEV * (self.random.random((count, len(self.hot))) < HOT_SHARE)
        return np.clip(np.rint(charge * self.adu + self.pedestal), 0, 65535).astype(np.uint16)


def _tables(exposure: Exposure, start: int, frame_time: float) -> Block:
    pixels, photons = (table._replace(frame=table.frame + start) for table in (exposure.pixels, exposure.photons))
    return {
        "pixels": np.rec.fromarrays([pixels.frame * frame_time, *pixels, exposure.origin != XRAY], PIXEL_ROW),
        "photons": np.rec.fromarrays(list(photons), PHOTON_ROW),
    }


def _write_zarr(path: Path, blocks: Iterator[Block], attributes: dict[str, Any], dense: bool) -> None:
    import zarr

    root, arrays = zarr.create_group(path, attributes=json.loads(json.dumps(attributes))), {}

    def append(name: str, values: np.ndarray, dimensions: tuple[str, ...], units: str | None) -> None:
        if name not in arrays:
            chunks = (
                (max(BLOCK_PIXELS // 2 // values[0].size, 1), *values.shape[1:]) if values.ndim > 1 else (ZARR_ROWS,)
            )
            shape = (0, *values.shape[1:])
            named: dict[str, Any] = {"units": units} if units else {}
            arrays[name] = root.create_array(
                name, shape=shape, dtype=values.dtype, chunks=chunks, dimension_names=dimensions, attributes=named
            )
        arrays[name].append(values)

    for block in blocks:
        if dense:
            append("frames", block["frames"], ("frame", "y", "x"), "adu")
        for table, prefix in (("pixels", "truth_" if dense else ""), ("photons", "photon_")):
            for name in block[table].dtype.names or ():
                append(prefix + name, block[table][name], (table[:-1],), UNITS.get(name))


def _write_fits(path: Path, blocks: Iterator[Block], attributes: dict[str, Any], dense: bool) -> None:
    """Astropy cannot append rows, so the tables wait in files until their lengths are known."""
    from astropy.io import fits

    (height, width), frames = attributes["shape"], attributes["n_frames"]
    header = fits.PrimaryHDU(np.zeros((1, 1, 1), np.uint16) if dense else None).header
    header.update(
        {
            "CREATOR": CREATOR,
            "NFRAMES": frames,
            "FRAMETIM": attributes["frame_time"],
            "QUADGAP": attributes["quadrant_gap"],
        }
    )
    header.update({"NAXIS1": width, "NAXIS2": height, "NAXIS3": frames, "BUNIT": "adu"} if dense else {})
    header["COMMENT"] = json.dumps(attributes["simulation"])
    with (
        path.open("wb") as file,
        tempfile.TemporaryFile(dir=path.parent) as pixels,
        tempfile.TemporaryFile(dir=path.parent) as photons,
    ):
        file.write(header.tostring().encode())
        for block in blocks:
            if dense:
                file.write((block["frames"] ^ 0x8000).astype(">u2").tobytes())
            for rows, waiting in ((block["pixels"], pixels), (block["photons"], photons)):
                waiting.write(rows.astype(rows.dtype.newbyteorder(">")).tobytes())
        _append_table(
            file,
            "TRUTH" if dense else "EVENTS",
            PIXEL_ROW,
            pixels,
            {"EVTYPE": "PIXEL", "NXDIM": width, "NYDIM": height},
        )
        _append_table(file, "PHOTONS", PHOTON_ROW, photons, {})
        file.write(bytes(-file.tell() % 2880))


def _append_table(file: IO[bytes], name: str, row: np.dtype, rows: IO[bytes], keywords: dict[str, Any]) -> None:
    from astropy.io import fits

    formats = {"f8": "D", "f4": "E", "i4": "J", "i2": "I", "u1": "B"}
    # Photons have no FRAME column, so that they cannot be taken for a pixel list.
    spelt = FITS_NAMES if keywords else {"frame": "INFRAME"}
    columns = [
        fits.Column(spelt.get(field, field.upper()), formats[row[field].str[1:]], UNITS.get(field))
        for field in row.names or ()
    ]
    header = fits.BinTableHDU.from_columns(columns, name=name).header
    header.update({"NAXIS2": rows.tell() // row.itemsize, **keywords})
    file.write(bytes(-file.tell() % 2880) + header.tostring().encode())
    rows.seek(0)
    shutil.copyfileobj(rows, file)
