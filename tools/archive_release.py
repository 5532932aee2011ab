"""Archives small stores and weights from a release, which tests/test_released_files.py opens ever after.

python tools/archive_release.py XSURVEY FOLDER

XSURVEY is that release's command. FOLDER must be /data/example, since stores hold the paths of their inputs.
"""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

from xsurvey.spectra.instrument.synthetic import gaussian_response, write_response

MODEL = "--rmf a.rsp --nh 0.1"
COMMANDS = [
    f"spectra simulate {MODEL} --exposure 1e6 -n 3 --range redshift=0:0.03 -o a.pha",
    f"spectra train {MODEL} --exposure 1e5 1e6 --steps 300 --width 4 --depth 1 -o network.safetensors",
    f"spectra map a.pha {MODEL} --freeze velocity=160 -o plasma.zarr",
    "frames simulate -n 200 -o frames.fits",
    "frames filter frames.fits -o events.zarr",
    f"spectra simulate {MODEL} --exposure 1e6 --shape 2 2 --freeze redshift=0.02 -o cube.fits",
    f"spectra map cube.fits {MODEL} --min-counts 1 --components 2 --nucleus always --z0 0.02 --free Ni,nh "
    "--freeze Ca=2 -o fuller.zarr",
]


def main(command, folder):
    (folder := Path(folder)).mkdir(parents=True)
    edges = np.linspace(5, 8, 601)
    write_response(folder / "a.rsp", gaussian_response(edges, np.full(600, 0.015), np.full(600, 300), "TOY"))
    for arguments in COMMANDS:
        subprocess.run([command, *arguments.split()], cwd=folder, check=True)
    release = subprocess.check_output([command, "--version"], text=True).split()[-1]
    shutil.make_archive(Path(__file__).parents[1] / "tests/released" / release, "xztar", folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
