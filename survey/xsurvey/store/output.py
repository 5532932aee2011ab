"""Outputs appear whole or not at all, and never replace anything unasked."""

import errno
import io
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import Any

from xsurvey.errors import XsurveyError
from xsurvey.store.ownership import Contents

PICTURES = (".png", ".pdf", ".svg")
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def check_replaceable(
    path: Path, overwrite: bool, is_ours: Callable[[Path], bool], *, arrays: Sequence[str] = ()
) -> None:
    """A folder may hold only xsurvey's variables, and the further `arrays` named."""
    if not path.exists():
        return
    if not overwrite:
        raise XsurveyError(f"{path}: already exists; choose another output, or pass --overwrite")
    if not is_ours(path):
        raise XsurveyError(f"{path}: is not an xsurvey output of this kind, so it stays; choose another output")
    if path.is_dir():
        Contents(path, arrays).check_nothing_added()


@contextmanager
def staged(
    output: str | PathLike[str], overwrite: bool, is_ours: Callable[[Path], bool], *, arrays: Sequence[str] = ()
) -> Iterator[Path]:
    """A path to write in a scratch folder beside `output`, which takes its place on success."""
    path = Path(output).expanduser().resolve()
    check_replaceable(path, overwrite, is_ours, arrays=arrays)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=f"{path.name[:50]}.partial-", dir=path.parent))
    except OSError as error:
        raise XsurveyError(f"{path}: cannot be written ({error.strerror}); choose another output") from error
    try:
        yield scratch / "new"
        check_replaceable(path, overwrite, is_ours, arrays=arrays)
        if path.is_dir():
            path.rename(scratch / "old")
        (scratch / "new").replace(path)
    except OSError as error:
        if error.errno in NO_ROOM:
            raise XsurveyError(f"{path}: cannot be written ({error.strerror}); free some space") from error
        raise
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def suffix_of(output: str | PathLike[str], choices: Sequence[str]) -> str:
    """Which of `choices` the name ends in, in any letter case."""
    for suffix in choices:
        if Path(output).name.lower().endswith(suffix):
            return suffix
    raise XsurveyError(f"{output}: its name does not say what to write; end it in {', '.join(choices)}")


def made_by(creator: str) -> Callable[[Path], bool]:
    """Tells a file that names `creator` near its start or, as a PDF does, its end."""

    def is_ours(path: Path) -> bool:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            start = file.read(2**14)
            file.seek(max(path.stat().st_size - 2**17, 0))
            text = start + file.read() * start.startswith(b"%PDF")
        if start.startswith(b"\x1f\x8b"):
            with suppress(zlib.error):
                text = zlib.decompressobj(wbits=31).decompress(start, 2**14)
        return creator.encode() in text

    return is_ours


def write_picture(figure: Any, output: str | PathLike[str], creator: str, overwrite: bool, **options: Any) -> None:
    """A matplotlib figure, in the format that the name says."""
    with staged(output, overwrite, made_by(creator)) as path:
        picture = io.BytesIO()  # matplotlib's PDF writer fails obscurely on a full disk
        figure.savefig(picture, format=suffix_of(output, PICTURES)[1:], metadata={"Creator": creator}, **options)
        path.write_bytes(picture.getbuffer())
