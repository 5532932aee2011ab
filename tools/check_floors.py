"""Installs xsurvey with every direct dependency at exactly its floor, then runs the demo and some tests.

python tools/check_floors.py FOLDER [PYTEST ARGUMENTS]

FOLDER keeps the environment for the next time. Use the oldest Python that xsurvey supports.
"""

import os
import re
import shutil
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# Between them, these call every dependency.
SAMPLE = [
    "tests/test_fits_files.py",
    "tests/sky/test_regions.py",
    "tests/runtime/test_cache.py",
    "tests/runtime/test_queues.py",
    "tests/runtime/test_run_file.py",
    "tests/runtime/test_workers.py",
    "tests/results",
    "tests/spectra/test_options.py",
    "tests/spectra/test_networks.py::test_training_resumes_to_the_same_weights",
]


def floors() -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirements = project["dependencies"] + project["optional-dependencies"]["test"]
    return [f"{match[1]}=={match[2]}" for line in requirements if (match := re.match(r"([\w-]+)>=([\w.]+)", line))]


def main(folder: Path, tests: list[str]) -> None:
    python = folder / "venv/bin/python"
    if not python.exists():
        venv.create(folder / "venv", with_pip=True)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment |= {"XSURVEY_CACHE": str(folder / "cache"), "PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}"}
    shutil.rmtree(folder / "demo", ignore_errors=True)
    for step in (
        ["pip", "install", "--quiet", "--editable", ".[test]", *floors()],
        ["xsurvey", "demo", "--size", "24", "-o", folder / "demo"],
        ["pytest", "--quiet", *tests],
    ):
        if subprocess.run([python, "-m", *step], cwd=ROOT, env=environment).returncode:
            sys.exit(f"{step[0]} failed at the floors")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), sys.argv[2:] or SAMPLE)
