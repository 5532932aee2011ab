"""Which GPUs a run may use, and the environment that gives a worker one GPU or one core."""

import os
import shutil
import subprocess
from functools import cache
from importlib.util import find_spec

from xsurvey.errors import XsurveyError
from xsurvey.runtime.limits import usable_cores

LISTING_SECONDS = 20  # nvidia-smi hangs when the driver does
MIN_COMPILER_THREADS = 4
# Autotuning compiles and times many candidates for each matrix product. cuBLAS needs neither.
QUICK_COMPILING = "--xla_gpu_autotune_level=0 --xla_gpu_enable_triton_gemm=false"


class NoGpu(XsurveyError):
    """Starting the worker again will not help."""


@cache
def user_allows_gpus() -> bool:
    """What JAX_PLATFORMS said before `keep_off_gpus` changed it."""
    platforms = os.environ.get("JAX_PLATFORMS", "").partition(",")
    return platforms[0].strip().lower() != "cpu"  # the first is JAX's default


def keep_off_gpus() -> None:
    """Has JAX use the CPU in this process, if it is not yet imported. Workers may still use GPUs.

    The driver only runs jobs so small that a CPU is done before a GPU has started.
    """
    if user_allows_gpus() and not os.environ.get("JAX_PLATFORMS"):
        os.environ["JAX_PLATFORMS"] = "cpu"


def visible_gpus() -> list[str]:
    """As CUDA_VISIBLE_DEVICES names them, which is how schedulers hand them out."""
    if (named := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name for name in named.split(",") if name not in ("", "-1", "NoDevFiles")]
    if not shutil.which("nvidia-smi"):
        return []
    command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    try:
        listing = subprocess.run(command, capture_output=True, text=True, timeout=LISTING_SECONDS)
    except subprocess.TimeoutExpired:
        return []
    return listing.stdout.split() if listing.returncode == 0 else []


def default_gpus() -> list[str]:
    """Those that a run uses without being asked to."""
    return visible_gpus() if user_allows_gpus() and find_spec("jax_plugins") else []


def places(device: str, workers: int) -> list[str | None]:
    """Each worker's GPU, or None."""
    if device == "cpu":
        return [None] * workers
    if not (gpus := visible_gpus()):
        raise NoGpu("the profile is for GPUs, but no GPU is visible; use a CPU profile, or a GPU node")
    return list(gpus[:workers])


def worker_environment(gpu: str | None) -> dict[str, str]:
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    if gpu is None:
        return environment | {"JAX_PLATFORMS": "cpu", "PJRT_NPROC": "1"}
    return environment | {
        "CUDA_VISIBLE_DEVICES": gpu,
        "JAX_PLATFORMS": "",
        # For a GPU, this sizes the pool in which XLA compiles every kernel and autotuning candidate.
        "PJRT_NPROC": str(max(usable_cores(), MIN_COMPILER_THREADS)),
        "XLA_FLAGS": f"{QUICK_COMPILING} {os.environ.get('XLA_FLAGS', '')}".strip(),  # the last one given holds
    }
