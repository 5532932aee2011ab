"""Maps a cluster from frames drawn from XSPEC's model and a particle library, and compares it with the truth.

python benchmarks/frames_map.py PEER_PYTHON FOLDER LIBRARY
"""

import json
import sys
from pathlib import Path

import numpy as np
import peer

RMF, ARF = (peer.SHARED / f"data/xmm/other_obs_mos1.{kind}.gz" for kind in ("rmf", "arf"))
NH, ABUNDANCE, REDSHIFT, VELOCITY, BAND = 0.03, 0.5, 0.05, 0.0, (0.5, 9.0)
FROZEN = {"redshift": REDSHIFT, "velocity": VELOCITY}  # 2,000 counts in a CCD leave a third of redshifts ambiguous
TEMPERATURES = np.linspace(3, 5, 41)
SIDE, CORE = 512, 110
FRAMES, CLOSED_FRAMES, FRAME_TIME, PHOTONS, PARTICLE_RATIO = 600_000, 800_000, 0.05, 600_000, 1.5


def fold(folder):
    """Counts/s in each channel at each temperature, for a norm of 1. Runs in the peers' environment."""
    response = peer.load_oracle().Response(RMF, ARF)
    rates = [response.counts([kT, ABUNDANCE, REDSHIFT, VELOCITY, 1], 1, NH) for kT in TEMPERATURES]
    np.savez(Path(folder) / "folded.npz", rates=rates, low=response.lo, high=response.hi)


def write_frames(folder, library, folded, node, norm):
    """A pixel list: each photon leaves its measured energy in one pixel."""
    import zarr

    from xsurvey.frames.detector.pixels import Pixels, join, merged
    from xsurvey.frames.simulation.exposure import Conditions, expose
    from xsurvey.frames.simulation.library import read_library

    random, particles = np.random.default_rng(0), read_library(library)
    parts = [expose(particles, Conditions(PARTICLE_RATIO, xray_rate=0), FRAMES, random, 0.05).pixels]
    for number, rates in enumerate(folded["rates"]):
        places = np.flatnonzero(node == number)
        y, x = np.divmod(places.repeat(random.poisson(norm.flat[places] * rates.sum() * FRAMES * FRAME_TIME)), SIDE)
        channel = random.choice(len(rates), len(x), p=rates / rates.sum())
        energy = random.uniform(folded["low"][channel], folded["high"][channel]).astype("f4")
        parts.append(Pixels(random.integers(FRAMES, size=len(x)), x, y, energy))
    root = zarr.create_group(folder / "frames.zarr", overwrite=True, attributes={"frame_time": FRAME_TIME})
    for name, values in merged(join(parts), particles.layout)[0]._asdict().items():
        root.create_array(name, data=values, chunks=(2**19,))


def main(python, folder, library):
    from common import start_peer, wait

    from xsurvey import Status, filter_frames, map_spectra, simulate_frames

    (folder := Path(folder)).mkdir(parents=True, exist_ok=True)
    if not (folder / "folded.npz").exists():
        wait(start_peer(python, "frames_map", "fold", str(folder)))
    folded, radius = dict(np.load(folder / "folded.npz")), np.hypot(*np.mgrid[:SIDE, :SIDE] - (SIDE - 1) / 2)
    node = np.rint(radius / radius.max() * (len(TEMPERATURES) - 1)).astype(int)
    norm = (1 + (radius / CORE) ** 2) ** -1.5
    norm *= PHOTONS / np.sum(norm * folded["rates"].sum(axis=1)[node] * FRAMES * FRAME_TIME)
    truth = {"kT": TEMPERATURES[node], "abundance": ABUNDANCE, "norm": norm}
    events, closed = folder / "events.zarr", folder / "closed.zarr"
    if not closed.exists():
        write_frames(folder, library, folded, node, norm)
        filter_frames(folder / "frames.zarr", events, overwrite=True)
        simulate_frames(folder / "shut.zarr", CLOSED_FRAMES, library=library, xray_rate=0, seed=1, overwrite=True)
        filter_frames(folder / "shut.zarr", closed)

    model = {"rmf": RMF, "arf": ARF, "nh": NH, "abund": peer.ABUND, "band": BAND, "freeze": FROZEN}
    for max_loss, background in ((0.02, closed), (0.1, closed), (0.02, None)):
        maps = map_spectra(
            events, folder / "maps.zarr", max_loss=max_loss, background=background, overwrite=True, **model
        )
        inside = maps["bin"].values >= 0
        _, first, number = np.unique(maps["bin"].values[inside], return_index=True, return_inverse=True)
        bins = {name: values.values[inside][first] for name, values in maps.items()}
        good = bins["status"] & ~np.uint16(Status.AT_BOUND) == 0
        print(f"--max-loss {max_loss}, {'with' if background else 'no'} background: {good.sum()} good of {len(first)}")
        for name, image in truth.items():
            # A bin's truth is that of its pixels, weighted by the light from each.
            weight = np.ones(inside.sum()) if name == "norm" else norm[inside]
            mean = np.bincount(number, weight * np.broadcast_to(image, inside.shape)[inside]) / np.bincount(
                number, weight
            )
            toward = np.where(mean > bins[name], bins[f"{name}_high"], bins[f"{name}_low"])
            pulls = ((bins[name] - mean) / np.abs(toward - bins[name]))[good]
            print(f"  {name:10} pull width {pulls.std():.2f}, median {np.median(pulls):+.2f}")


if __name__ == "__main__":
    if sys.argv[1] == "fold":
        fold(*json.loads(sys.argv[2]))
    else:
        main(*sys.argv[1:])
