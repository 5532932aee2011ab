"""Cache entries that carry their own checksum. One that cannot be read, trusted or written only costs time."""

import os
import uuid
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np


def _checksum(path: Path, parts: Sequence[bytes | memoryview | np.ndarray]) -> int:
    """Covers the entry's name and its parts' sizes, so that one entry cannot pass for another."""
    crc = zlib.crc32(f"{path.name} {[len(part) for part in parts]}".encode())
    for part in parts:
        crc = zlib.crc32(part, crc)  # type: ignore[arg-type]
    return crc


def read_checked(path: Path) -> list[memoryview] | None:
    """The parts that `write_checked` was given, or None if the entry is missing or damaged."""
    try:
        with path.open("rb") as file:
            crc, *sizes = map(int, file.readline(2**20).split())
            if sum(map(abs, sizes)) != os.fstat(file.fileno()).st_size - file.tell():
                return None
            parts = [np.fromfile(file, np.uint8, size).data for size in sizes]
    except (OSError, ValueError):
        return None
    return parts if _checksum(path, parts) == crc else None


def write_checked(path: Path, parts: Sequence[bytes | memoryview]) -> None:
    """Replaces the entry in one step, or leaves it as it was."""
    draft = path.with_name(f"{path.name}.{uuid.uuid4().hex}.partial")
    header = " ".join(map(str, [_checksum(path, parts), *map(len, parts)]))
    with suppress(OSError):
        try:
            with draft.open("wb") as file:
                file.writelines([header.encode() + b"\n", *parts])
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
