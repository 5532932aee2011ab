"""Cluster profiles: where workers run and what each may use."""

import re
from datetime import time
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ByteSize, ConfigDict, Field, PositiveInt, model_validator

from xsurvey.errors import XsurveyError
from xsurvey.runtime import directives
from xsurvey.store.toml_file import read_toml, validated


def _seconds(value: Any) -> int:
    text = value.isoformat() if isinstance(value, time) else str(value)
    match = re.fullmatch(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)", text.strip())
    if not match:
        raise ValueError('should be "HH:MM:SS" or "D-HH:MM:SS"')
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


_lower = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
Seconds = Annotated[int, BeforeValidator(_seconds), Field(ge=60)]
# These go into a job's header, where nothing can be quoted in a way that every scheduler reads.
Word = Annotated[str, Field(pattern=r"^[\w.,:@+/-]+$")]
Line = Annotated[str, Field(pattern=r"^[^\r\n]*$")]


class Profile(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    system: Annotated[Literal["local", "slurm", "pbs"], _lower]
    device: Annotated[Literal["cpu", "gpu"], _lower] = "cpu"
    workers: PositiveInt | None = None
    workers_per_job: PositiveInt = 1
    memory_per_worker: Annotated[ByteSize, Field(ge=500_000_000)] = ByteSize(2_000_000_000)
    walltime: Seconds = 7200
    driver_walltime: Seconds = 43200
    queue: Word | None = None
    driver_queue: Word | None = None
    account: Word | None = None
    interface: Word | None = None
    directives: tuple[Line, ...] = ()
    driver_directives: tuple[Line, ...] = ()
    prologue: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _suits_its_system(self) -> "Profile":
        if self.system != "local" and self.workers is None:
            raise ValueError("workers is required: the most that may run at once")
        if self.system == "local" and (unused := self.model_fields_set - {"system", "device", "workers"}):
            raise ValueError(f"a local cluster has no {', '.join(sorted(unused))}")
        directives.check(self.system, self.directives + self.driver_directives)
        return self


def built_in() -> dict[str, Path]:
    paths = sorted(Path(str(file)) for file in files("xsurvey_clusters").iterdir())
    return {path.stem: path for path in paths if path.suffix == ".toml"}


def find_profile(name: str | PathLike[str]) -> Path:
    path = Path(name).expanduser()
    if path.is_file():
        return path.absolute()
    if str(name).lower() not in built_in():
        raise XsurveyError(f"{name}: no such cluster profile; give a TOML file, or one of {', '.join(built_in())}")
    return built_in()[str(name).lower()]


def read_profile(name: str | PathLike[str]) -> Profile:
    path = find_profile(name)
    return validated(Profile, read_toml(path), path)
