"""Outputs appear whole or not at all, and never replace anything unasked."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from xsurvey.errors import XsurveyError


def check_replaceable(path: Path, overwrite: bool, is_ours: Callable[[Path], bool]) -> None:
    if not path.exists():
        return
    if not overwrite:
        raise XsurveyError(f"{path}: already exists; choose another output, or pass --overwrite")
    if not is_ours(path):
        raise XsurveyError(f"{path}: is not an xsurvey output of this kind, so it stays; choose another output")


@contextmanager
def staged(output: str | PathLike[str], overwrite: bool, is_ours: Callable[[Path], bool]) -> Iterator[Path]:
    """A path to write in a scratch folder beside `output`, which takes its place on success."""
    path = Path(output).expanduser().resolve()
    check_replaceable(path, overwrite, is_ours)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=f"{path.name}.partial-", dir=path.parent))
    except OSError as error:
        raise XsurveyError(f"{path}: cannot be written ({error.strerror}); choose another output") from error
    try:
        yield scratch / "new"
        check_replaceable(path, overwrite, is_ours)
        if path.is_dir():
            path.rename(scratch / "old")
        (scratch / "new").replace(path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
