"""Runs the command as a user would."""

import subprocess
import sys

from distributed import Client

COMMAND = [sys.executable, "-m", "xsurvey"]


def xsurvey(*arguments, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options)


def threaded_client(threads):
    """A worker in this process, with nothing open beyond this machine."""
    addresses = dict.fromkeys(("dashboard_address", "worker_dashboard_address"), "127.0.0.1:0")
    return Client(
        processes=False, n_workers=1, threads_per_worker=threads, protocol="tcp", host="127.0.0.1", **addresses
    )


def succeeds(*arguments, **options):
    result = xsurvey(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def refusal(*arguments, **options):
    result = xsurvey(*arguments, **options)
    assert result.returncode != 0
    (line,) = [line for line in result.stderr.splitlines() if not line.startswith("waiting ")]
    return line
