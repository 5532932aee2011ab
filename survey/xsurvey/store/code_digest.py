"""Digests of xsurvey's own code and tables, by which results of other code are known."""

import hashlib
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import xsurvey_kernels
from xsurvey.store.provenance import software_versions

PACKAGES = {"xsurvey": Path(__file__).parents[1], "xsurvey_kernels": Path(xsurvey_kernels.__file__).parent}
TABLES = ("*.npz", "*.json")
# Parsing the files instead would slow every start. Ruff keeps imports absolute and one to a statement.
IMPORT = re.compile(r"^ *(?:import (xsurvey[\w.]*)|from (xsurvey[\w.]*) import (\([^)]*|.*))", re.MULTILINE)


def release() -> str:
    """Tells apart any two checkouts, whose results should not be mixed in one store."""
    return f"{software_versions()['xsurvey']}+{_whole_digest()[:8]}"


@cache
def module_digest(module: str) -> str:
    """Of a module, all of ours that it imports at any depth, and the tables shipped with its pipeline."""
    package, _, rest = module.partition(".")
    folders = [PACKAGES[package] / rest.partition(".")[0]] if package in PACKAGES else []
    return _digest([*imported_files(module), *_files(folders, TABLES)])


def imported_files(module: str) -> set[Path]:
    """The source of `module` and of what it imports from xsurvey, also inside functions and at second hand."""
    seen, waiting = set(), {module}
    while waiting:
        seen |= waiting
        waiting = {name for importer in waiting for name in _imports(importer)} - seen
    return {path for name in seen if (path := _source(name))}


@cache
def _source(module: str) -> Path | None:
    package, *parts = module.split(".")
    if package not in PACKAGES:
        return None
    place = PACKAGES[package].joinpath(*parts)
    return next((path for path in (place / "__init__.py", place.with_suffix(".py")) if path.is_file()), None)


@cache
def _imports(module: str) -> list[str]:
    """Dotted names, of which some are not modules."""
    names = []
    for plain, parent, members in IMPORT.findall(path.read_text("utf-8") if (path := _source(module)) else ""):
        names.append(plain or parent)
        if (source := _source(parent)) and source.name == "__init__.py":
            names += [f"{parent}.{member}" for member in re.findall(r"\w+", members)]
    return names


@cache
def _whole_digest() -> str:
    return _digest(_files(PACKAGES.values(), ("*.py", *TABLES)))


def _files(folders: Iterable[Path], patterns: Iterable[str]) -> list[Path]:
    return [path for folder in folders for pattern in patterns for path in folder.rglob(pattern)]


def _digest(paths: Iterable[Path]) -> str:
    return hashlib.sha256(b"".join(sorted(map(_file_digest, paths)))).hexdigest()


@cache
def _file_digest(path: Path) -> bytes:
    return hashlib.sha256(path.name.encode() + path.read_bytes()).digest()
