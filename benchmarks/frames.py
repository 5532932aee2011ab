"""Whole-command speed and memory of `xsurvey frames filter`, beside a scipy.ndimage event finder.

python benchmarks/frames.py [--cores 2] [--frames 1000000] [--dense-frames 10000]
"""

import argparse
import gzip
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from common import timed

GAIN = 5.0
WFI_FRAMES_A_SECOND = 800


def xsurvey(*arguments):
    return timed("frames", *arguments, "--overwrite")


def ndimage_share(path, part, parts):
    """Local maxima and their islands, the usual way. It does not grade, filter or write anything."""
    from astropy.io import fits
    from scipy import ndimage

    with fits.open(path, do_not_scale_image_data=True) as hdus:
        cube, found = hdus[0].data, 0
        pedestal = np.median(cube[:25], axis=0).astype(np.float32)
        for frame in cube[len(cube) * part // parts : len(cube) * (part + 1) // parts]:
            image = (frame - pedestal) * np.float32(GAIN / 1000)
            y, x = np.nonzero((image == ndimage.maximum_filter(image, 3)) & (image > 0.1))
            found += len(
                [image[row - 1 : row + 2, column - 1 : column + 2].sum() for row, column in zip(y, x, strict=True)]
            )
    return found


def ndimage_finder(path, cores):
    with ProcessPoolExecutor(cores) as pool:
        print(sum(pool.map(ndimage_share, [path] * cores, range(cores), [cores] * cores)))


def write_real_camera(cube, path):
    """The cube as four amplifiers would give it, with overscan, uneven gains and row noise; and its options."""
    from astropy.io import fits

    random, gains = np.random.default_rng(0), GAIN * np.array([[1, 1.03], [0.97, 1.06]])
    scale = np.kron(GAIN / gains, np.ones((256, 256))).astype("f4")
    with fits.open(cube, do_not_scale_image_data=True) as hdus:
        header = fits.PrimaryHDU(np.zeros((1, 1, 1), "i2")).header
        header.update(NAXIS1=544, NAXIS2=512, NAXIS3=len(hdus[0].data), FRAMETIM=0.005)
        with fits.StreamingHDU(path, header) as stream:
            for frame in hdus[0].data:
                stored = random.normal(0, 2.2, (512, 32)).astype("f4")
                stored = np.hstack([stored[:, :16], (frame + np.float32(32768 - 1000)) * scale, stored[:, 16:]])
                stored += random.normal(1000, 10, (512, 2)).astype("f4").repeat(272, axis=1)
                stream.write(np.rint(np.minimum(stored, 32767)).astype(">i2"))
    tables = [
        f'[[amplifier]]\ndatasec = "[{17 + 256 * x}:{272 + 256 * x},{1 + 256 * y}:{256 + 256 * y}]"\n'
        f'biassec = "[{1 + 528 * x}:{16 + 528 * x},{1 + 256 * y}:{256 + 256 * y}]"\n'
        f"gain = {gains[y, x]}\ncti = 1e-4\ntrail = [0.5, 0.25, 0.12, 0.06]\n"
        for y, x in np.ndindex(2, 2)
    ]
    path.with_suffix(".toml").write_text("common_mode = true\n" + "".join(tables))
    mask = random.random((512, 512)) < 0.001
    mask[:, 100] = True
    fits.writeto(path.with_suffix(".mask"), mask.astype("u1"))
    return "--camera", path.with_suffix(".toml"), "--bad-pixels", path.with_suffix(".mask")


def main(folder, cores, frames, dense_frames):
    def report(label, count, runs):
        seconds, *memory = min(runs)
        rate = count / seconds
        print(
            f"{label:28}{count:>12,}{seconds:>9.1f}{rate:>12,.0f}{rate / WFI_FRAMES_A_SECOND:>9.1f}{max(memory):>9.2f}",
            flush=True,
        )
        return rate

    def filtering(path, *options):
        """Twice, so that the better run takes its kernels from the compilation cache."""
        for _ in range(2):
            shutil.rmtree(folder / "events.zarr", ignore_errors=True)  # or the command would find its work done
            yield xsurvey("filter", path, "-o", folder / "events.zarr", "--workers", cores, *options)

    print(f"{'':28}{'frames':>12}{'seconds':>9}{'frames/s':>12}{'x WFI':>9}{'peak GB':>9}")
    for method, count in (("context", frames), ("cascade", frames // 10)):
        xsurvey("simulate", "-n", count, "-o", folder / "pixels.fits")
        report(f"pixel list, {method}", count, filtering(folder / "pixels.fits", "--method", method))
    crowded = ("--particle-rate", 30, "--xray-rate", 100, "--source", "200,200,20", "--psf", 8, "--diffusion", 0.1)
    for count in (frames // 200, frames // 25):  # start-up is much of the shorter run
        xsurvey("simulate", "-n", count, *crowded, "-o", folder / "pixels.fits")
        report("crowded list, context", count, filtering(folder / "pixels.fits"))

    def against_ndimage(label, path, count, options=("--gain", GAIN), peer=None):
        ours = report(f"{label}, context", count, filtering(path, *options))
        runs = [timed("--cores", cores, "--peer", peer or path, program=[__file__]) for _ in range(2)]
        print(f"{ours / report(f'{label}, ndimage', count, runs):.1f} times scipy.ndimage on {cores} cores")

    cube = folder / "cube.fits"
    for count in (dense_frames, dense_frames // 10):
        xsurvey("simulate", "-n", count, "--gain", GAIN, "--noise", 3, "--diffusion", 0.1, "-o", cube)
        against_ndimage("dense 512x512", cube, count)
        if count == dense_frames:
            # The peer corrects nothing, so it gets the clean frames: row noise would swamp it with false events.
            real = folder / "real.fits"
            against_ndimage("every correction", real, count, write_real_camera(cube, real), peer=cube)
            real.unlink()
    with cube.open("rb") as plain, gzip.open(folder / "cube.fits.gz", "wb", 1) as packed:
        shutil.copyfileobj(plain, packed)
    against_ndimage("gzipped", folder / "cube.fits.gz", count)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--frames", type=int, default=1_000_000)
    parser.add_argument("--dense-frames", type=int, default=10_000, help="each takes 1.1 MB of $TMPDIR")
    parser.add_argument("--peer", type=Path, help="only run the scipy.ndimage finder, on this cube")
    options = parser.parse_args()
    if options.peer:
        ndimage_finder(options.peer, options.cores)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(Path(scratch), options.cores, options.frames, options.dense_frames)
