"""Reads the TOML files that people write, and names the place of each mistake."""

import difflib
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from xsurvey.errors import XsurveyError

ModelT = TypeVar("ModelT", bound=BaseModel)
UNION_BRANCH = re.compile(r"\.(str\b|int\b|list\[|tuple\[|function|constrained|json-or)")
HINTS = {
    r"[\\\u2018-\u201d]": "use straight quotes round text, and / in paths",
    r"[^\S \t]": "it has a no-break or other special space, so type its spaces again",
    r"=\s*(True|False|TRUE|FALSE)\b": "write true and false in lower case",
    r"=\s*[A-Za-z]": "put quotes round text",
}


def read_toml(path: Path) -> dict[str, Any]:
    """With keys in lower case."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        return _lowered(tomllib.loads(text), path)
    except OSError as error:
        raise XsurveyError(f"{path}: cannot be read ({error.strerror}); check the path") from error
    except UnicodeDecodeError as error:
        raise XsurveyError(
            f"{path}: is not UTF-8 text; check that it is the .toml file, and save it as UTF-8"
        ) from error
    except tomllib.TOMLDecodeError as error:
        number = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(number[1]) - 1][:100] if number else ""
        hints = [hint for pattern, hint in HINTS.items() if re.search(pattern, line)] or ["correct it"]
        raise XsurveyError(f"{path}: is not valid TOML: {error}{f' in {line!r}' * bool(line)}; {hints[0]}") from error


def _lowered(value: Any, path: Path) -> Any:
    if isinstance(value, list):
        return [_lowered(item, path) for item in value]
    if not isinstance(value, dict):
        return value
    lowered = {key.lower().replace("-", "_"): _lowered(item, path) for key, item in value.items()}
    if len(lowered) < len(value):
        raise XsurveyError(f"{path}: one of {', '.join(value)} is given twice, spelt two ways; keep one")
    return lowered


def validated(model: type[ModelT], data: dict[str, Any], path: Path, place: str = "") -> ModelT:
    """`place` is where in the file `data` stands."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        faults: dict[str, str] = {}
        for fault in error.errors():
            parts = [f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in fault["loc"]]
            # A key of several possible types fails once for each. The first, which is the usual one, speaks for all.
            branch = next((at for at, part in enumerate(parts) if at and UNION_BRANCH.match(part)), len(parts))
            key = "".join([place, *parts[:branch]]).lstrip(".")
            where = key + "".join(part for part in parts[branch:] if part.startswith("["))
            faults.setdefault(key, f"{where}: {_described(fault, model)}".lstrip(": "))
        raise XsurveyError(f"{path}: {'; '.join(faults.values())}") from error


def _described(fault: Any, model: type[BaseModel]) -> str:
    if fault["type"] == "missing":
        return "is required"
    if fault["type"] == "extra_forbidden":
        close = difflib.get_close_matches(fault["loc"][-1], set(_keys(model)) - {fault["loc"][-1]}, 1)
        return "unknown key" + (f" (did you mean {close[0]}?)" if close else " here")
    message = fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
    return message if isinstance(fault["input"], dict | list) else f"{message}, not {fault['input']!r}"


def _keys(annotation: Any) -> Iterator[str]:
    fields = getattr(annotation, "model_fields", {})
    yield from fields
    for inner in (*get_args(annotation), *(field.annotation for field in fields.values())):
        yield from _keys(inner)
