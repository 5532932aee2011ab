"""The record, inside a store, of what it is for and which of its tasks are done.

A task's mark holds the checksum of every file that it wrote, so a mark is believed only as far as
the files bear it out. That covers a crash, a full disk and later damage alike.
"""

import json
import uuid
import zlib
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

FOLDER = "_run"
SCRATCH = f"{FOLDER}/scratch"
FINISH = "finish"
ATTRIBUTES = "attributes"  # a copy of the finished store's


class Mark(NamedTuple):
    key: str  # "stage/position"
    run: str  # digest of the inputs and settings
    result: Any
    files: dict[str, int]  # path in the store, and CRC-32
    warnings: Sequence[str] = ()


def checksum(path: Path) -> int | None:
    crc = 0
    try:
        with path.open("rb") as file:
            while block := file.read(1024**2):
                crc = zlib.crc32(block, crc)
    except FileNotFoundError:
        return None
    return crc


def _sealed(record: Any) -> bytes:
    text = json.dumps(record).encode()
    return b"%08x %s\n" % (zlib.crc32(text), text)


def _unsealed(line: bytes) -> Any:
    return json.loads(line[9:]) if line[:9] == b"%08x " % zlib.crc32(line[9:]) else None


def write_whole(path: Path, content: bytes) -> None:
    draft = path.with_name(f"{path.name}.{uuid.uuid4().hex}.partial")
    draft.write_bytes(content)
    draft.replace(path)


@dataclass(frozen=True)
class Ledger:
    store: Path

    @property
    def folder(self) -> Path:
        return self.store / FOLDER

    def write(self, name: str, record: Any) -> None:
        write_whole(self.folder / name, _sealed(record))

    def read(self, name: str) -> Any:
        """None if it is missing or damaged."""
        path = self.folder / name
        return _unsealed(path.read_bytes().removesuffix(b"\n")) if path.is_file() else None

    def mark(self, key: str, run: str, result: Any, files: Iterable[Path], warnings: Sequence[str] = ()) -> Mark:
        sums = {path.relative_to(self.store).as_posix(): checksum(path) for path in files}
        line = _sealed([key, run, result, sums, warnings])
        write_whole(self.folder / f"{key.replace('/', '-')}.mark", line)
        return Mark(*_unsealed(line[:-1]))  # as a resumed run will see it

    def _lines(self) -> list[bytes]:
        paths = [*self.folder.glob("marks"), *self.folder.glob("*.mark")]
        return [line for path in paths for line in path.read_bytes().splitlines()]

    def marks(self) -> dict[str, Mark]:
        return {record[0]: Mark(*record) for record in map(_unsealed, self._lines()) if record}

    def is_whole(self) -> bool:
        return self.read("identity") is not None and all(map(_unsealed, self._lines()))

    def gather(self, marks: Mapping[str, Mark]) -> None:
        """Into one file, since parallel file systems dislike many small ones."""
        write_whole(self.folder / "marks", b"".join(_sealed(marks[key]) for key in sorted(marks)))
        for path in self.folder.glob("*.mark"):
            path.unlink(missing_ok=True)

    def damage(self, marks: Iterable[Mark], scratch: bool = False) -> dict[str, list[str]]:
        """The missing or altered files of each mark that has any; scratch files count only if asked."""
        files = [
            (mark.key, name, crc)
            for mark in marks
            for name, crc in mark.files.items()
            if scratch or not name.startswith(SCRATCH)
        ]
        damaged: dict[str, list[str]] = {}
        with ThreadPoolExecutor(8) as pool:
            for (key, name, crc), found in zip(
                files, pool.map(checksum, [self.store / file[1] for file in files]), strict=True
            ):
                if found != crc:
                    damaged.setdefault(key, []).append(name)
        return damaged
