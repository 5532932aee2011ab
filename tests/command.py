"""Runs the command as a user would."""

import subprocess
import sys

COMMAND = [sys.executable, "-m", "xsurvey"]


def xsurvey(*arguments, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options)


def succeeds(*arguments, **options):
    result = xsurvey(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def refusal(*arguments, **options):
    result = xsurvey(*arguments, **options)
    assert result.returncode != 0
    (line,) = result.stderr.splitlines()
    return line
