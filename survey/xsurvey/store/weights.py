"""Network weights as safetensors, with a record of what they were trained for."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from xsurvey.errors import XsurveyError

FORMAT_VERSION = 2


def write_weights(path: Path, arrays: dict[str, np.ndarray], kind: str, record: dict[str, Any]) -> None:
    header = {"kind": kind, "format_version": FORMAT_VERSION, **record}
    path.write_bytes(save(arrays, {"xsurvey": json.dumps(header)}))


def read_record(path: Path, kind: str) -> dict[str, Any]:
    try:
        with safe_open(path, "numpy") as file:
            record = json.loads(file.metadata()["xsurvey"])
    except (SafetensorError, OSError, TypeError, KeyError, ValueError) as error:
        raise XsurveyError(f"{path}: not a whole xsurvey network; copy it again, or train a new one") from error
    if record["format_version"] > FORMAT_VERSION:
        raise XsurveyError(f"{path}: has weights format {record['format_version']}; upgrade xsurvey to read it")
    if record["kind"] != kind:
        raise XsurveyError(f"{path}: is a {record['kind']} network; give a {kind} one")
    return record


def is_weights(path: Path, kind: str) -> bool:
    try:
        read_record(path, kind)
    except XsurveyError:
        return False
    return True
