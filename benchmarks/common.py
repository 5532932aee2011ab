"""What the benchmarks share: a stopwatch that also watches memory, the peers, and a Hitomi-sized response."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil

from xsurvey.spectra.instrument.synthetic import gaussian_response, write_response

NH, EXPOSURE = 0.138, 1e6


def timed(*arguments, program=("-m", "xsurvey"), cores=None):
    """Of one xsurvey command: seconds, and the peak GB of the driver and of any one worker."""
    command, peaks = [sys.executable, *program, *map(str, arguments)], {}
    os.sync()  # so that writing the input is not timed
    began, driver = time.perf_counter(), psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    if cores:
        driver.cpu_affinity(driver.cpu_affinity()[:cores])
    while True:
        try:
            for process in (driver, *driver.children()):
                peaks[process.pid] = max(peaks.get(process.pid, 0), process.memory_info().rss / 1e9)
            _, errors = driver.communicate(timeout=0.2)
        except (subprocess.TimeoutExpired, psutil.NoSuchProcess):
            continue
        if driver.returncode:
            sys.exit(errors.decode())
        return time.perf_counter() - began, peaks.pop(driver.pid), max(peaks.values(), default=0)


def start_peer(python, script, action, *arguments):
    command = [python, Path(__file__).with_name(f"{script}.py"), action, json.dumps(arguments)]
    one_thread = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, env=one_thread)


def wait(*processes):
    if any(process.wait() for process in processes):
        sys.exit("a step failed")


def measure_cases(measure, options):
    """Each of `options.cases`, in a folder of its own within `options.folder`."""
    root = options.folder.resolve()
    for name in options.cases:
        print(name, flush=True)
        (root / name).mkdir(parents=True, exist_ok=True)
        os.chdir(root / name)
        measure(name, options)


def write_hitomi_like(path):
    """5 eV resolution in 0.5 eV channels behind a closed gate valve; 1.8-9 keV holds 14,400 of them."""
    edges = np.linspace(1.7, 9.1, 14801)
    area = 290 * np.exp(-((2.8 / edges[1:]) ** 3)) / (1 + (edges[1:] / 8) ** 5)
    write_response(path, gaussian_response(edges, np.full(len(area), 0.005), area, "HITOMI-LIKE"))
