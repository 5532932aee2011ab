import subprocess
import sys

import numpy as np
import xarray as xr

import toy
from command import refusal, succeeds


def test_demo(tmp_path):
    succeeds("demo", "--size", 18, cwd=tmp_path)
    folder = tmp_path / "xsurvey-demo"
    maps = xr.open_zarr(folder / "maps.zarr").load()
    pulls = toy.pulls(maps, toy.table(xr.open_zarr(folder / "cube.zarr")))
    np.testing.assert_allclose(pulls.std(axis=(0, 1)), 1, atol=0.2)
    assert (maps["status"] == 0).mean() > 0.95
    assert xr.open_zarr(folder / "events.zarr")["keep"].any()
    assert all((folder / name).read_bytes().startswith(b"\x89PNG") for name in ("maps.png", "frame.png"))
    assert "--overwrite" in refusal("demo", cwd=tmp_path)


def test_help_and_the_driver_do_not_load_jax():
    code = "import sys, xsurvey.cli.main, xsurvey.survey; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
