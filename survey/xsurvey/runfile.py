"""Run files: many observations, each with spectra, frames or both.

A section's keys are the keyword arguments of its pipeline's job, so the two cannot drift apart. A job that names
another's store waits for it, and spectra with no inputs are those of their observation's frames.
"""

import glob
import inspect
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, create_model

from xsurvey.errors import XsurveyError
from xsurvey.frames.pipeline import events_job
from xsurvey.runtime.job import Job
from xsurvey.spectra.models.expression import anchored
from xsurvey.spectra.pipeline import maps_job
from xsurvey.spectra.sky.options import NUMBER_LIST
from xsurvey.store.toml_file import read_toml, validated

PIPELINES: dict[str, tuple[Callable[..., Job], str]] = {
    "spectra": (maps_job, "maps.zarr"),
    "frames": (events_job, "events.zarr"),
}
MAX_OBSERVATIONS = 10_000
TEMPLATE = Path(__file__).with_name("survey.toml")


class _Tables(BaseModel):
    model_config = ConfigDict(extra="forbid")

    spectra: dict[str, Any] | None = None
    frames: dict[str, Any] | None = None


class _Observation(_Tables):
    name: Annotated[str, Field(coerce_numbers_to_str=True)]


class _RunFile(_Tables):
    output: str = "results"
    observation: Annotated[list[_Observation], Field(min_length=1, max_length=MAX_OBSERVATIONS)]


def read_run_file(path: Path) -> dict[str, Job]:
    """Jobs by "observation/pipeline". Mistakes in the file are raised now; those in the inputs, when a job starts."""
    path = path.expanduser().absolute()
    run = validated(_RunFile, read_toml(path), path)
    output, names, jobs = path.parent / Path(run.output).expanduser(), set(), {}
    named: dict[str, list[Path]] = {}  # every path in each job's arguments
    defaults = {name: _section(name, getattr(run, name) or {}, path, name) for name in PIPELINES}
    for number, observation in enumerate(run.observation, start=1):
        place, name = f"observation[{number}]", observation.name
        if name in ("", ".", "..") or re.search(r"[/\x00-\x1f]", name):
            raise XsurveyError(f"{path}: {place}.name: {name!r} cannot name a folder; change it")
        if name.casefold() in names:
            raise XsurveyError(f"{path}: {place}.name: {name!r} is used twice; change it")
        names.add(name.casefold())
        tables = {pipeline: table for pipeline in PIPELINES if (table := getattr(observation, pipeline)) is not None}
        if not tables:
            raise XsurveyError(f"{path}: {place}: has no work; add [observation.spectra] or [observation.frames]")
        for pipeline, table in tables.items():
            (make_job, store), where = PIPELINES[pipeline], f"{place}.{pipeline}"
            arguments = {**defaults[pipeline], **_section(pipeline, table, path, where)}
            if pipeline == "spectra" and "frames" in tables:
                arguments.setdefault("inputs", [output / name / PIPELINES["frames"][1]])
            named[f"{name}/{pipeline}"] = _paths_in(arguments)
            for key, parameter in inspect.signature(make_job).parameters.items():
                if parameter.default is parameter.empty and key not in {"output", *arguments}:
                    raise XsurveyError(f"{path}: {where}.{key}: is required; add it there or under [{pipeline}]")
            try:
                jobs[f"{name}/{pipeline}"] = make_job(output=output / name / store, **arguments)
            except XsurveyError as error:
                raise XsurveyError(f"{path}: {where}: {error}") from error
    return _chained(path, jobs, named)


def _paths_in(arguments: Mapping[str, Any]) -> list[Path]:
    items = [item for value in arguments.values() for item in (value if isinstance(value, list) else [value])]
    return [item for item in items if isinstance(item, Path)]


def _chained(path: Path, jobs: dict[str, Job], named: dict[str, list[Path]]) -> dict[str, Job]:
    makers = {os.path.realpath(job.output): name for name, job in jobs.items()}
    earlier = {
        name: [makers[real] for real in map(os.path.realpath, paths) if real in makers] for name, paths in named.items()
    }
    try:
        TopologicalSorter(earlier).prepare()
    except CycleError as error:
        raise XsurveyError(
            f"{path}: {error.args[1][0]} needs its own result; check its inputs and background"
        ) from None
    return {name: replace(job, after=[jobs[maker].output for maker in earlier[name]]) for name, job in jobs.items()}


@cache
def _section_model(pipeline: str) -> tuple[type[BaseModel], set[str]]:
    """A model in which every key is optional, and the keys that are paths."""
    parameters = inspect.signature(PIPELINES[pipeline][0]).parameters
    hints = {name: parameter.annotation for name, parameter in parameters.items() if name != "output"}
    paths = {name for name, hint in hints.items() if "Path" in str(hint)}
    types = {name: _path_type(hint) if name in paths else hint for name, hint in hints.items()}
    fields: dict[str, Any] = {name: (hint, None) for name, hint in types.items()}
    return create_model(pipeline, __config__=ConfigDict(extra="forbid", allow_inf_nan=False), **fields), paths


def _path_type(hint: Any) -> Any:
    """A path, or several; regions may also be lists of pixels."""
    if "Sequence[int]" in str(hint):
        return str | list[str | int | list[int]]
    return str | list[str] if "Sequence" in str(hint) else str


def _section(pipeline: str, table: Mapping[str, Any], path: Path, place: str) -> dict[str, Any]:
    model, paths = _section_model(pipeline)
    values = validated(model, dict(table), path, place).model_dump(exclude_unset=True)
    for key in paths & values.keys():
        if model.model_fields[key].annotation is not str:
            patterns = [values[key]] if isinstance(values[key], str) else values[key]
            values[key] = [file for pattern in patterns for file in _matches(pattern, path.parent)]
        elif key == "model":
            values[key] = anchored(values[key], path.parent)
        elif values[key].lower() != "none":
            values[key] = path.parent / Path(values[key]).expanduser()
    return values


def _matches(pattern: str | list[int], folder: Path) -> list[Any]:
    """In order of name. What matches nothing stays, for the job to report as missing."""
    if not isinstance(pattern, str):
        return [pattern]
    literal = folder / Path(pattern).expanduser()
    if NUMBER_LIST.fullmatch(pattern) and not literal.exists():  # of pixels
        return [pattern]
    found = [] if literal.exists() else glob.glob(str(Path(pattern).expanduser()), root_dir=folder, recursive=True)  # noqa: PTH207
    return [folder / name for name in sorted(found)] or [literal]
