"""What a result was made from: input fingerprints and software versions."""

import hashlib
import time
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.metadata import version
from os import PathLike
from pathlib import Path

from xsurvey.errors import XsurveyError
from xsurvey.store.ledger import FOLDER

WHOLE_FILE_BYTES = 512 * 1024**2
SAMPLES = 256
SAMPLE_BYTES = 64 * 1024


@dataclass(frozen=True)
class InputFile:
    """A file or Zarr folder, with a fingerprint that changes when it does."""

    path: Path
    fingerprint: str

    @classmethod
    def at(cls, path: str | PathLike[str]) -> "InputFile":
        path = Path(path).expanduser().absolute()
        if not path.exists():
            raise XsurveyError(f"{path}: no such file; check the path")
        return cls(path, _folder_fingerprint(path) if path.is_dir() else _file_fingerprint(path))

    @classmethod
    def unchanged(cls, record: dict[str, str]) -> "InputFile":
        if (file := cls.at(record["path"])).fingerprint != record["fingerprint"]:
            raise XsurveyError(
                f"{file.path}: has changed since the store was made; put the old file back, or run again"
            )
        return file

    def check_unchanged(self) -> None:
        """Refuses a file that is no longer the one that was fingerprinted."""
        if not self.path.exists() or InputFile.at(self.path) != self:
            raise XsurveyError(f"{self.path}: was changed or removed during the run; run again, and leave it alone")

    def record(self) -> dict[str, str]:
        return {"path": str(self.path), "fingerprint": self.fingerprint}


def _file_fingerprint(path: Path) -> str:
    info = path.stat()
    # A survey names one response many times. File times are coarse, so a fresh file may yet change unseen.
    settled = time.time() - info.st_ctime > 2
    return (_remembered if settled else _hashed)(path, info.st_size, info.st_mtime_ns, info.st_ctime_ns)


def _hashed(path: Path, size: int, modified: int, changed: int) -> str:
    with path.open("rb") as file:
        if size <= WHOLE_FILE_BYTES:
            return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()
        # Hashing all of a large input would take longer than analysing it.
        digest = hashlib.sha256(f"{size} {modified}".encode())
        for sample in range(SAMPLES):
            file.seek((size - SAMPLE_BYTES) * sample // (SAMPLES - 1))
            digest.update(file.read(SAMPLE_BYTES))
    return "sampled:" + digest.hexdigest()


_remembered = lru_cache(maxsize=2**16)(_hashed)


def _folder_fingerprint(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*")):
        # A finished store's lock and marks change whenever its command is rerun.
        if path.is_file() and path.relative_to(folder).parts[0] != FOLDER:
            info = path.stat()
            digest.update(f"{path.relative_to(folder)!r} {info.st_size} {info.st_mtime_ns}".encode())
    return "listing:" + digest.hexdigest()


@cache
def software_versions() -> dict[str, str]:
    packages = ("xsurvey", "jax", "jaxlib", "flax", "numpy", "astropy", "dask", "distributed", "zarr")
    return {name: version(name) for name in packages}
